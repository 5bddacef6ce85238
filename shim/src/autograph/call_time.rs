//! The time that the launching thread spends in CUDA calls during a step in or before a probe.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::runs;
use crate::sys::os;

const NOT_TIMED: u64 = u64::MAX;

static STEP_BEGAN: AtomicU64 = AtomicU64::new(NOT_TIMED);
static SUM: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn is_timed() -> bool {
    STEP_BEGAN.load(Relaxed) != NOT_TIMED
}

pub(super) fn begin_step(now: u64) {
    SUM.store(0, Relaxed);
    STEP_BEGAN.store(now, Relaxed);
}

/// `None` for one that was not timed.
pub(super) fn end_step() -> Option<u64> {
    (STEP_BEGAN.swap(NOT_TIMED, Relaxed) != NOT_TIMED).then(|| SUM.load(Relaxed))
}

/// Surrounds a whole hook.
#[inline(always)]
pub fn count<T>(call: impl FnOnce() -> T) -> T {
    let began = (super::is_active() && is_timed()).then(os::now);
    let result = call();
    began.inspect(|&began| add(began));
    result
}

/// The call that begins a step is left out, since it may have built graphs or waited for the last step.
#[cold]
fn add(began: u64) {
    if began >= STEP_BEGAN.load(Relaxed) && runs::is_last_writer() {
        SUM.fetch_add(os::now() - began, Relaxed);
    }
}
