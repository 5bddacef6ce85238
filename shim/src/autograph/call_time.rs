//! The time that the launching threads spend in CUDA calls, during a step in or before a probe.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::payoff::{CallTime, LONGEST_STEP};

use crate::cuda::Status;
use crate::sys::os;

const NOT_TIMED: u64 = u64::MAX;

static STEP_BEGAN: AtomicU64 = AtomicU64::new(NOT_TIMED);
static IN_CALLS: AtomicU64 = AtomicU64::new(0);
static IN_SHIM: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CALL_BEGAN: Cell<u64> = const { Cell::new(0) };
    /// What the open call has spent in the driver, once it has been passed on.
    static IN_DRIVER: Cell<Option<u64>> = const { Cell::new(None) };
    /// When the thread's latest timed launch ended.
    static LAUNCHED: Cell<u64> = const { Cell::new(0) };
}

#[inline(always)]
pub fn is_timed() -> bool {
    STEP_BEGAN.load(Relaxed) != NOT_TIMED
}

/// Comes inside a launch, of which only the rest counts.
pub(super) fn begin_step(now: u64) {
    IN_CALLS.store(0, Relaxed);
    IN_SHIM.store(0, Relaxed);
    STEP_BEGAN.store(now, Relaxed);
}

/// `None` for one that was not timed. The thread's open call counts until the step `ended`, since it
/// may have waited for the worker.
pub(super) fn end_step(ended: u64) -> Option<CallTime> {
    let began = Some(STEP_BEGAN.swap(NOT_TIMED, Relaxed)).filter(|&it| it != NOT_TIMED)?;
    let open = Some(CALL_BEGAN.get()).filter(|&it| it >= began);
    let all = IN_CALLS.load(Relaxed) + open.map_or(0, |call| ended.saturating_sub(call));
    Some(CallTime { all, in_shim: IN_SHIM.load(Relaxed) })
}

/// Surrounds a whole hook.
#[inline(always)]
pub fn count<T>(is_launch: bool, call: impl FnOnce() -> T) -> T {
    let began = (super::is_active() && is_timed()).then(|| begin_call(os::now()));
    let result = call();
    began.inspect(|&began| end_call(is_launch, began, os::now()));
    result
}

/// Surrounds the program's own call of the driver, inside a hook. In a poll that finds nothing, the
/// shim's time only takes the place of waiting.
#[inline(always)]
pub fn in_driver(call: impl FnOnce() -> Status) -> Status {
    let began = (super::is_active() && is_timed()).then(os::now);
    let status = call();
    if let Some(began) = began.filter(|_| status != Status::NOT_READY) {
        add_driver_time(os::now() - began);
    }
    status
}

#[cold]
fn add_driver_time(took: u64) {
    IN_DRIVER.set(Some(IN_DRIVER.get().unwrap_or(0) + took));
}

#[cold]
fn begin_call(now: u64) -> u64 {
    IN_DRIVER.set(None);
    CALL_BEGAN.set(now);
    now
}

/// The calls of a thread that has launched nothing in the step, such as a watchdog, are not counted.
#[cold]
fn end_call(is_launch: bool, began: u64, now: u64) {
    let step_began = STEP_BEGAN.load(Relaxed);
    if is_launch {
        LAUNCHED.set(now);
    }
    if now.saturating_sub(step_began) > LONGEST_STEP {
        _ = STEP_BEGAN.compare_exchange(step_began, NOT_TIMED, Relaxed, Relaxed);
    } else if LAUNCHED.get() >= step_began {
        let took = now - began.max(step_began);
        IN_CALLS.fetch_add(took, Relaxed);
        IN_SHIM.fetch_add(IN_DRIVER.get().map_or(0, |it| took.saturating_sub(it)), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(is_launch: bool, [began, ended]: [u64; 2]) {
        end_call(is_launch, begin_call(began), ended);
    }

    #[test]
    fn a_step_has_the_calls_of_its_launching_threads_until_it_is_too_long() {
        let on_another_thread = |is_launch, times| {
            std::thread::spawn(move || call(is_launch, times)).join().unwrap();
        };
        begin_step(1000);
        call(true, [900, 1001]);
        on_another_thread(true, [1100, 1120]);
        on_another_thread(false, [1000, 1900]);
        begin_call(1200);
        add_driver_time(270);
        end_call(false, 1200, 1500);
        begin_call(2000);
        assert_eq!(end_step(6000), Some(CallTime { all: 1 + 20 + 300 + 4000, in_shim: 30 }));
        assert_eq!(end_step(7000), None);

        begin_step(8000);
        call(false, [9000, 9000 + LONGEST_STEP]);
        assert!(!is_timed());
    }
}
