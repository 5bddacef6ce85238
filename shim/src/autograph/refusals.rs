//! Launches that were queued, and so returned success, and that the driver then refused.
//!
//! The program gets the error as it gets a kernel's own: from the first wait that covers the launch.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use graphwarden_core::order::Timeline;

use crate::cuda::Status;
use crate::cuda::call_info::CallNumber;
use crate::state::stream::Stream;
use crate::sys::lock;

struct Refusal {
    stream: Arc<Stream>,
    /// Where the stream was when the driver refused.
    position: u64,
    status: Status,
}

/// The first refusal stops the mode, so there are few.
static REFUSALS: Mutex<Vec<Refusal>> = Mutex::new(Vec::new());
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Comes before the launch counts as submitted, since a wait on another thread then goes ahead.
#[cold]
pub(super) fn add(stream: &Arc<Stream>, status: Status) {
    let refusal = Refusal { stream: Arc::clone(stream), position: stream.position(), status };
    let mut refusals = lock(&REFUSALS);
    refusals.push(refusal);
    HAS_ANY.store(true, SeqCst);
}

/// The error to return from a call that has just succeeded, if it waited for a refused launch.
#[inline(always)]
pub fn take(call: CallNumber) -> Option<Status> {
    HAS_ANY.load(SeqCst).then(|| take_finished(call))?
}

#[cold]
fn take_finished(call: CallNumber) -> Option<Status> {
    let name = call.name();
    let is_blocking_copy = name.starts_with(b"cuMemcpy") && !name.ends_with(b"Async");
    (is_blocking_copy || name.ends_with(b"Synchronize") || name.ends_with(b"Query"))
        .then_some(())?;
    let mut refusals = lock(&REFUSALS);
    let index = refusals.iter().position(|it| it.position <= it.stream.finished())?;
    let Refusal { status, .. } = refusals.remove(index);
    HAS_ANY.store(!refusals.is_empty(), SeqCst);
    Some(status)
}
