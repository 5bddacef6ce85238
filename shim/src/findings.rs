//! Turns the faults of a graph into events, a bounded number at a time.

use graphwarden_core::event::{NodeName, Origin, PageableCopy, StalePointer, UnorderedNodes};
use graphwarden_core::graph::Graph;
use graphwarden_core::graph::plan::{Pair, Party};

use crate::objects::exec::{Exec, News, Stale};
use crate::objects::stream::Stream;
use crate::origin;
use crate::thread::Out;

/// How many different kernels, or allocations, one launch names.
const MOST_NAMED: usize = 16;

/// One event for each kind of pair, with the number of pairs like it.
pub fn sample(graph: &Graph, pairs: &[Pair]) -> Vec<UnorderedNodes> {
    let name = |party: Party| {
        let (kind, kernel) = graph.nodes[party.node as usize].role.user();
        NodeName { kernel, kind, number: party.node }
    };
    let mut events: Vec<UnorderedNodes> = Vec::new();
    for &Pair { missing, outcome, earlier, later, address, bytes, inferred } in pairs {
        let (from, to) = (earlier.holder, later.holder);
        let (earlier, later, inferred) = (name(earlier), name(later), inferred.into());
        let crowded = events.len() >= MOST_NAMED;
        let alike = |known: &&mut UnorderedNodes| {
            (known.missing, known.outcome, known.inferred) == (missing, outcome, inferred)
                && (crowded
                    || (known.earlier.kernel, known.later.kernel) == (earlier.kernel, later.kernel))
        };
        match events.iter_mut().find(alike) {
            Some(known) => known.count += 1,
            None => {
                let blank = UnorderedNodes::default();
                events.push(UnorderedNodes {
                    missing,
                    outcome,
                    inferred,
                    count: 1,
                    address,
                    bytes,
                    earlier,
                    later,
                    from,
                    to,
                    ..blank
                });
            }
        }
    }
    events
}

/// `exec` is about to be launched on `stream`, which a stale pointer may make its last act.
#[cold]
pub fn report(out: &mut Out, exec: &Exec, stream: &Stream, built: Origin, news: News) {
    origin::send(out, [built.stack]);
    if !news.pairs.is_empty() {
        exec.draw(out, true);
    }
    news.pairs
        .into_iter()
        .for_each(|pair| out.emit(&UnorderedNodes { exec: exec.id, built, ..pair }));
    if let Some(first) = news.pageable.first() {
        let copies = news.pageable.len() as u32;
        out.emit(&PageableCopy {
            exec: exec.id,
            copies,
            address: first.address,
            bytes: first.bytes,
            built,
        });
    }
    if news.stale.is_empty() {
        return;
    }
    // For each allocation its best evidence, and the best evidence first.
    let is_weak =
        |(address, stale): &(u64, Stale)| (stale.user.inferred, *address != stale.allocation.base);
    let mut stale = Vec::from_iter(news.stale);
    stale.sort_by_key(|entry| (entry.1.allocation.base, is_weak(entry), entry.0));
    stale.dedup_by_key(|entry| entry.1.allocation.base);
    stale.sort_by_key(is_weak);
    let launched = origin::FINDINGS.origin(out);
    for (address, Stale { allocation, user, reuse }) in stale.into_iter().take(MOST_NAMED) {
        let freed = allocation.freed.get().copied().unwrap_or_default();
        origin::send(out, [allocation.origin.stack, freed.stack, launched.stack]);
        out.emit(&StalePointer {
            exec: exec.id,
            stream: stream.id,
            kernel: user.kernel,
            use_kind: user.kind,
            inferred: user.inferred.into(),
            memory: allocation.kind,
            reuse,
            address,
            base: allocation.base,
            bytes: if allocation.has_size { allocation.bytes } else { 0 },
            allocated: allocation.origin,
            built,
            freed,
            launched,
        });
    }
}
