//! The process's launch queue: its two locks, and how a thread waits for it.
//!
//! It holds the operations of one thread at a time, in their order. So where the driver blocks on one,
//! that thread would have blocked there too, and nothing behind it can be what the GPU is waiting for.
//! Another thread's call can, and goes ahead after a while if it has no order against the queue.
//!
//! The submitter's lock is held across driver calls that block. No thread waits for it with the
//! producer's lock held, unless nothing is queued.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::ring::{Padded, Ring};
use super::runs::{self, Producer};
use super::streams;
use super::submitter::{Reader, Submitter};
use crate::cuda::StreamHandle;
use crate::sys::panics::catching_panics;
use crate::sys::spin_lock::SpinLock;
use crate::sys::{lock, os};

/// It holds any one launch, and is small enough to leave the program its caches.
pub const RING_WORDS: usize = 1 << 13;
/// In nanoseconds: how long the queue must stand still before another thread's call overtakes it.
const LONGEST_STALL: u64 = 50_000_000;
/// A waiter spins and yields for this long, and then sleeps for this long at a time.
const BUSY_WAIT: u64 = 2_000_000;
const SLEEP: Duration = Duration::from_micros(100);

pub static RING: Ring<RING_WORDS> = Ring::new();
pub static PRODUCER: Padded<SpinLock<Producer>> = Padded(SpinLock::new(Producer::new()));
static SUBMITTER: Padded<SpinLock<Submitter>> = Padded(SpinLock::new(Submitter::new()));

/// The threads that are in a call which gives a stream work, or something to wait for.
static WORK_CALLS: AtomicU32 = AtomicU32::new(0);
static IS_BUILDING: AtomicBool = AtomicBool::new(false);
/// The position at which the queue was last overtaken.
static STALLED_AT: AtomicU64 = AtomicU64::new(u64::MAX);

thread_local! {
    /// A tool that watches the driver may make calls from inside ours.
    static IS_IN_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Marks the thread as inside one of the mode's locks.
pub struct InLock(());

impl InLock {
    pub fn begin() -> Option<Self> {
        (!IS_IN_LOCK.replace(true)).then(|| Self(()))
    }
}

impl Drop for InLock {
    fn drop(&mut self) {
        IS_IN_LOCK.set(false);
    }
}

pub fn is_in_lock() -> bool {
    IS_IN_LOCK.get()
}

/// `None` if any thread has the lock.
pub fn try_submitter<T>(work: impl FnOnce(&mut Submitter) -> T) -> Option<T> {
    let mut submitter = SUBMITTER.0.try_lock()?;
    let in_lock = InLock::begin()?;
    let result = work(&mut submitter);
    let (refusal, panic) = (submitter.refusal.take(), submitter.panic.take());
    drop((in_lock, submitter));
    refusal.inspect(|&status| super::refused(status));
    if let Some(panic) = panic {
        catching_panics(|| std::panic::resume_unwind(panic));
    }
    Some(result)
}

/// Empties the queue and keeps it so. `None`, with nothing done, if the thread is inside one of its locks.
pub fn exclusively<T>(work: impl FnOnce(&mut Producer, &mut Submitter) -> T) -> Option<T> {
    (!is_in_lock()).then_some(())?;
    os::keeping_errno(|| {
        let _pause = runs::Pause::begin();
        drain(None);
        let _in_lock = InLock::begin()?;
        Some(work(&mut lock(&PRODUCER.0), &mut lock(&SUBMITTER.0)))
    })
}

/// Whether a call may go to the driver now.
#[inline(always)]
pub fn is_clear() -> bool {
    RING.is_drained() && !IS_BUILDING.load(SeqCst)
}

/// Gives the driver all that is queued. `stream` is the one that the coming call is confined to, if it
/// is. False if the queue was left as it is.
#[inline(always)]
pub fn drain(stream: Option<StreamHandle>) -> bool {
    is_clear() || drain_or_overtake(|| stream.is_some_and(|it| !streams::is_ordered_after_run(it)))
}

/// Another thread's stalled operations are left, if the caller `is_unordered` with them.
#[inline(never)]
pub fn drain_or_overtake(is_unordered: impl Fn() -> bool) -> bool {
    let end = RING.written();
    let is_done = || RING.submitted() >= end && !IS_BUILDING.load(SeqCst);
    let may_overtake = || !runs::is_last_writer() && !IS_BUILDING.load(SeqCst) && is_unordered();
    let submit = |it: &mut Submitter| {
        it.read(end, Reader::Helper);
        it.flush();
    };
    os::keeping_errno(|| wait(is_done, submit, may_overtake))
}

/// For the thread whose operations are queued. Launches may stay held for a graph.
pub fn read_up_to(end: u64, reader: Reader) {
    wait(|| RING.read_position() >= end, |it| it.read(end, reader), || false);
}

/// Does the work itself unless another thread is at it. Says whether it is done.
fn wait(
    is_done: impl Fn() -> bool,
    work: impl Fn(&mut Submitter),
    may_overtake: impl Fn() -> bool,
) -> bool {
    // Where the queue stands, and since when. No position is this large.
    let (mut stands_at, mut since) = (u64::MAX, 0);
    loop {
        if is_done() || try_submitter(&work).is_some() {
            return true;
        }
        let (now, position) = (os::now(), RING.read_position());
        if position != stands_at {
            (stands_at, since) = (position, now);
        }
        let is_stalled = now - since > LONGEST_STALL || STALLED_AT.load(Relaxed) == position;
        if is_in_lock() {
            return false;
        } else if is_stalled && may_overtake() {
            STALLED_AT.store(position, Relaxed);
            return false;
        } else if now - since < BUSY_WAIT {
            std::thread::yield_now();
        } else {
            os::uncancelled(|| std::thread::sleep(SLEEP));
        }
    }
}

/// Counts a call that gives a stream work, from before it flushes until its work is in the stream's state.
pub struct WorkCall(());

impl WorkCall {
    #[inline]
    pub fn begin() -> Self {
        WORK_CALLS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for WorkCall {
    #[inline]
    fn drop(&mut self) {
        WORK_CALLS.fetch_sub(1, SeqCst);
    }
}

/// For a thread in a [`WorkCall`] that has the submitter's lock. `work` gets true if no other thread has work
/// on its way to the driver. None can submit any meanwhile, since they wait as for a flush.
pub fn while_building<T>(work: impl FnOnce(bool) -> T) -> T {
    struct Building;
    impl Drop for Building {
        fn drop(&mut self) {
            IS_BUILDING.store(false, SeqCst);
        }
    }
    IS_BUILDING.store(true, SeqCst);
    let _building = Building;
    work(WORK_CALLS.load(SeqCst) == 1)
}
