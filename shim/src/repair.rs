//! Judges a pair of operations on two streams, and inserts the edge if it is missing.

use std::cmp::Reverse;
use std::sync::Arc;

use graphwarden_core::event::{MissingEdge, Unordered, Verdict};
use graphwarden_core::settings::Repairs;

use crate::boundary::cuda::{EventHandle, Status};
use crate::boundary::driver;
use crate::memory::{Allocation, Use, User, ledger};
use crate::objects::stream::Stream;
use crate::session;
use crate::thread::Out;

/// An allocation that the operation about to be submitted uses.
pub struct Need {
    pub allocation: Arc<Allocation>,
    pub user: User,
}

/// Puts the stream's next operation after the allocations that it uses.
pub fn before_use(out: &mut Out, stream: &Arc<Stream>, needs: &mut [Need]) {
    // One edge, from the latest allocation on a stream, covers that stream's earlier ones.
    needs.sort_unstable_by_key(|need| (Reverse(need.allocation.born.position), need.user.inferred));
    for Need { allocation, user } in needs {
        if !stream.follows(&allocation.born) {
            let earlier = Use {
                stamp: allocation.born.clone(),
                thread: allocation.thread,
                user: *user,
                announced: false,
            };
            order(out, MissingEdge::ALLOC_TO_USE, allocation, &earlier, stream);
        }
    }
}

/// Puts the stream's next operation, a free, after the allocation's uses.
pub fn before_free(out: &mut Out, stream: &Arc<Stream>, allocation: &Allocation) {
    for earlier in ledger::uses_of(allocation) {
        if !stream.follows(&earlier.stamp) {
            order(out, MissingEdge::USE_TO_FREE, allocation, &earlier, stream);
        }
    }
}

#[cold]
fn order(
    out: &mut Out,
    missing: MissingEdge,
    allocation: &Allocation,
    earlier: &Use,
    later: &Stream,
) -> Option<()> {
    let Use { stamp, user, .. } = earlier;
    let (verdict, repaired) =
        stamp.timeline.fences.with(stamp.position, |fence| judge(fence, earlier, later))??;
    out.emit(&Unordered {
        missing,
        verdict,
        repaired: repaired.into(),
        inferred: user.inferred.into(),
        address: allocation.base,
        bytes: allocation.bytes,
        earlier_stream: stamp.timeline.id,
        earlier_thread: earlier.thread,
        later_stream: later.id,
        exec: user.exec,
        kernel: user.kernel,
        use_kind: user.kind,
        reserved: 0,
    });
    Some(())
}

/// The verdict, and whether the edge was inserted. `None` once the context has failed.
fn judge(fence: EventHandle, earlier: &Use, later: &Stream) -> Option<(Verdict, bool)> {
    let stamp = &earlier.stamp;
    match driver::query_event(fence) {
        Status::SUCCESS => {
            stamp.timeline.finish(stamp.position);
            return Some((Verdict::FINISHED, false));
        }
        Status::NOT_READY => {}
        _ => return None,
    }
    // Behind a gate the later stream may be ordered already, and the earlier one may be waiting
    // for the later, so that an edge would close a cycle.
    if later.is_gated() || stamp.timeline.is_gated() {
        return Some((Verdict::UNSEEN_ORDER, false));
    }
    let repaired = session::repairs().contains(Repairs::EDGES)
        && driver::is_outside_capture(later.handle)
        && driver::wait_for_event(later.handle, fence).is_some();
    if repaired {
        later.put_after(stamp);
    }
    Some((if earlier.announced { Verdict::UNSEEN_ORDER } else { Verdict::LIVE }, repaired))
}
