//! Judges a pair of operations on two streams, and inserts the edge if it is missing.

use std::cmp::Reverse;
use std::sync::Arc;

use graphwarden_core::event::{ExecId, MissingEdge, StreamId, Unordered, Verdict};
use graphwarden_core::graph::Role;
use graphwarden_core::settings::Repairs;

use crate::boundary::cuda::{EventHandle, Status};
use crate::boundary::driver;
use crate::memory::{Allocation, Usage, User, ledger};
use crate::objects::flags;
use crate::objects::stream::{Stamp, Stream};
use crate::thread::Out;
use crate::{origin, session};

/// An allocation that the operation about to be submitted uses, through `address`.
pub struct Need {
    pub address: u64,
    pub allocation: Arc<Allocation>,
    pub user: User,
}

/// Puts the stream's next operation after the allocations that it uses.
#[inline]
pub fn before_use(out: &mut Out, stream: &Arc<Stream>, needs: &mut [Need]) {
    if needs
        .iter()
        .filter_map(|need| need.allocation.born.as_ref())
        .all(|born| stream.follows(born))
    {
        return;
    }
    // One edge, from the latest allocation on a stream, covers that stream's earlier ones.
    needs.sort_unstable_by_key(|need| {
        (Reverse(need.allocation.born.as_ref().map(|born| born.position)), need.user.inferred)
    });
    for need in needs {
        after_allocation(out, &need.allocation, need.user, Some(stream));
    }
}

/// Puts a free after the allocation's uses, and says whether any executable names it. A free
/// by the host has no stream, and cannot be repaired without blocking.
pub fn before_free(out: &mut Out, stream: Option<&Arc<Stream>>, allocation: &Allocation) -> bool {
    let (uses, is_named) = ledger::uses_of(allocation);
    let mut reported = false;
    for (stamp, usage) in &uses {
        reported |=
            order(out, MissingEdge::USE_TO_FREE, allocation, stamp, usage, stream).is_some();
    }
    // A block that was never used can still go to a new owner before the old one is done.
    if !reported {
        let free = Role::Free { address: allocation.base, bytes: allocation.bytes };
        after_allocation(out, allocation, User::new(&free, false, ExecId::NONE), stream);
    }
    is_named
}

fn after_allocation(
    out: &mut Out,
    allocation: &Allocation,
    user: User,
    later: Option<&Arc<Stream>>,
) -> Option<()> {
    let usage = Usage { thread: allocation.origin.thread, user, announced: false };
    order(out, MissingEdge::ALLOC_TO_USE, allocation, allocation.born.as_ref()?, &usage, later)
}

/// `None` if there was nothing to report.
fn order(
    out: &mut Out,
    missing: MissingEdge,
    allocation: &Allocation,
    earlier: &Stamp,
    usage: &Usage,
    later: Option<&Arc<Stream>>,
) -> Option<()> {
    if later.map_or(earlier.is_finished(), |later| later.follows(earlier)) {
        return None;
    }
    let (verdict, repaired) = earlier
        .timeline
        .fences
        .with(earlier.position, |fence| judge(fence, earlier, usage.announced, later))??;
    let stacks = [origin::FINDINGS.origin(out).stack, allocation.origin.stack];
    origin::send(out, stacks);
    out.emit(&Unordered {
        missing,
        verdict,
        repaired: repaired.into(),
        inferred: usage.user.inferred.into(),
        address: allocation.base,
        bytes: allocation.bytes,
        earlier_stream: earlier.timeline.id,
        earlier_thread: usage.thread,
        later_stream: later.map_or(StreamId::NONE, |later| later.id),
        exec: usage.user.exec,
        kernel: usage.user.kernel,
        use_kind: usage.user.kind,
        later_stack: stacks[0],
        allocation_stack: stacks[1],
        reserved: 0,
    });
    Some(())
}

/// The verdict, and whether the edge was inserted. `None` once the context has failed.
#[cold]
fn judge(
    fence: EventHandle,
    earlier: &Stamp,
    announced: bool,
    later: Option<&Arc<Stream>>,
) -> Option<(Verdict, bool)> {
    match driver::query_event(fence) {
        Status::SUCCESS => {
            earlier.timeline.finish(earlier.position);
            return Some((Verdict::FINISHED, false));
        }
        Status::NOT_READY => {}
        _ => return None,
    }
    let verdict = if announced { Verdict::UNSEEN_ORDER } else { Verdict::LIVE };
    let Some(later) = later else { return Some((verdict, false)) };
    // The later stream may be ordered already, and the earlier one may be waiting for the
    // later, so that an edge would close a cycle.
    if later.is_gated(u64::MAX)
        || earlier.timeline.is_gated(earlier.position)
        || flags::may_connect(earlier, later)
    {
        return Some((Verdict::UNSEEN_ORDER, false));
    }
    let repaired = session::repairs().contains(Repairs::EDGES)
        && driver::is_outside_capture(later.handle)
        && driver::wait_for_event(later.handle, fence).is_some();
    if repaired {
        later.put_after(earlier);
    }
    Some((verdict, repaired))
}
