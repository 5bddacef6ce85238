//! Turns the faults of a graph into events, a bounded number at a time.

use graphwarden_core::event::{Origin, PageableCopy, Reference, Reuse, StalePointer};
use graphwarden_core::graph::{Access, Memory};

use super::stale_kernels;
use crate::cuda::driver;
use crate::cuda::driver::Residence;
use crate::state::exec::{Findings, Version};
use crate::state::memory::{Stale, User};
use crate::state::stream::Stream;
use crate::telemetry::{EventWriter, drawings, origin};

/// How many different allocations one launch names.
pub const MOST_NAMED: usize = 16;

/// `version` is about to be launched on `stream`, which a stale pointer may make its last act.
#[cold]
pub fn report(out: &mut EventWriter, version: &Version, stream: &Stream, findings: Findings) {
    let (exec, built) = (version.exec, version.built);
    stale_kernels::report(out, "cuGraphLaunch", (exec, built), &findings.unloaded);
    let is_direct = |reference| reference == Reference::DIRECT;
    if findings.pairs.iter().any(|pair| is_direct(pair.reference))
        || findings.stale.iter().any(|(_, user, _)| is_direct(user.reference))
        || !findings.pageable.is_empty()
    {
        origin::note_faulty_graph();
    }
    origin::send(out, [built.stack]);
    if !findings.pairs.is_empty() {
        version.with_analysis(|it| drawings::send(out, exec, &it.graph, &version.inserted, true));
    }
    findings.pairs.iter().for_each(|pair| out.emit(pair));
    let (lasting, others): (Vec<_>, Vec<_>) =
        findings.pageable.into_iter().partition(|source| driver::is_static(source.address));
    for (sources, is_static) in [(others, 0), (lasting, 1)] {
        if let Some(&Access { address, bytes, .. }) = sources.first() {
            let copies = sources.len() as u32;
            out.emit(&PageableCopy { exec, copies, address, bytes, built, is_static });
        }
    }
    if findings.stale.is_empty() {
        return;
    }
    // For each allocation its best evidence, and the best evidence first.
    let is_weak = |(address, user, stale): &(u64, User, Stale)| {
        (user.reference, *address != stale.allocation.base)
    };
    let mut stale = findings.stale;
    // A pool keeps its addresses, and the driver goes on knowing them.
    stale.retain(|(address, _, stale)| {
        !(stale.was_already_freed && stale.reuse == Reuse::NONE)
            || stale.allocation.memory() == Memory::Ordered
            || driver::residence(*address) == Residence::Unknown
    });
    stale.sort_by_key(|entry| (entry.2.allocation.base, is_weak(entry), entry.0));
    stale.dedup_by_key(|entry| entry.2.allocation.base);
    stale.sort_by_key(is_weak);
    let launched = origin::FINDINGS.origin(out);
    for stale in stale.into_iter().take(MOST_NAMED) {
        let event = stale_pointer(out, version, stream, launched, stale);
        out.emit(&event);
    }
}

/// Sends the stacks of the block and of the launch, and gives the event that refers to them.
pub fn stale_pointer(
    out: &mut EventWriter,
    version: &Version,
    stream: &Stream,
    launched: Origin,
    (address, user, Stale { allocation, reuse, reallocated, .. }): (u64, User, Stale),
) -> StalePointer {
    let freed = allocation.freed.get().copied().unwrap_or_default();
    origin::send(out, [allocation.origin.stack, freed.stack, reallocated.stack, launched.stack]);
    StalePointer {
        exec: version.exec,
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
        built: version.built,
        freed,
        launched,
        reallocated,
        ..StalePointer::default()
    }
}
