//! Turns the faults of a graph into events, a bounded number at a time.

use graphwarden_core::event::{
    NodeName, Origin, PageableCopy, Reference, Reuse, StalePointer, UnorderedNodes,
};
use graphwarden_core::graph::plan::{Pair, Party};
use graphwarden_core::graph::{Access, Graph, Memory};

use crate::boundary::driver::{self, Residence};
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
    for &Pair { missing, outcome, earlier, later, address, bytes, reference } in pairs {
        let (from, to) = (earlier.holder, later.holder);
        let (earlier, later) = (name(earlier), name(later));
        let crowded = events.len() >= MOST_NAMED;
        let alike = |known: &&mut UnorderedNodes| {
            (known.missing, known.outcome, known.reference) == (missing, outcome, reference)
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
                    reference,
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
    let is_direct = |reference| reference == Reference::DIRECT;
    if news.pairs.iter().any(|pair| is_direct(pair.reference))
        || news.stale.values().any(|stale| is_direct(stale.user.reference))
        || !news.pageable.is_empty()
    {
        origin::note_faulty_graph();
    }
    origin::send(out, [built.stack]);
    if !news.pairs.is_empty() {
        exec.draw(out, true);
    }
    news.pairs
        .into_iter()
        .for_each(|pair| out.emit(&UnorderedNodes { exec: exec.id, built, ..pair }));
    let (lasting, others): (Vec<_>, Vec<_>) =
        news.pageable.into_iter().partition(|source| driver::is_static(source.address));
    for (sources, is_static) in [(others, 0), (lasting, 1)] {
        if let Some(&Access { address, bytes, .. }) = sources.first() {
            let copies = sources.len() as u32;
            out.emit(&PageableCopy { exec: exec.id, copies, address, bytes, built, is_static });
        }
    }
    if news.stale.is_empty() {
        return;
    }
    // For each allocation its best evidence, and the best evidence first.
    let is_weak =
        |(address, stale): &(u64, Stale)| (stale.user.reference, *address != stale.allocation.base);
    let mut stale = Vec::from_iter(news.stale);
    // A pool keeps its addresses, and the driver goes on knowing them.
    stale.retain(|(address, stale)| {
        !(stale.was_already_freed && stale.reuse == Reuse::NONE)
            || stale.allocation.memory() == Memory::Ordered
            || driver::residence(*address) == Residence::Unknown
    });
    stale.sort_by_key(|entry| (entry.1.allocation.base, is_weak(entry), entry.0));
    stale.dedup_by_key(|entry| entry.1.allocation.base);
    stale.sort_by_key(is_weak);
    let launched = origin::FINDINGS.origin(out);
    for (address, Stale { allocation, user, reuse, reallocated, .. }) in
        stale.into_iter().take(MOST_NAMED)
    {
        let freed = allocation.freed.get().copied().unwrap_or_default();
        origin::send(
            out,
            [allocation.origin.stack, freed.stack, reallocated.stack, launched.stack],
        );
        out.emit(&StalePointer {
            exec: exec.id,
            stream: stream.id,
            kernel: user.kernel,
            use_kind: user.kind,
            reference: user.reference,
            memory: allocation.kind,
            reuse,
            address,
            base: allocation.base,
            bytes: if allocation.has_size { allocation.bytes } else { 0 },
            allocated: allocation.origin,
            built,
            freed,
            launched,
            reallocated,
        });
    }
}
