//! The table of the process's launch queues, and their locks.
//!
//! A launch flushes every queue but its own, and any other call flushes all. So the driver gets
//! work in the order in which the program gave it, across streams and threads too.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use graphwarden_core::event::StreamKind;

use super::deadline;
use super::non_empty::NON_EMPTY;
use super::queue::LaunchQueue;
use crate::cuda::{StreamHandle, driver};
use crate::state::stream::Stream;
use crate::sys::spin_lock::SpinLock;
use crate::sys::{lock, os, spin_lock};
use crate::telemetry::run_ends::{self, RunEnd};

const COUNT: usize = u64::BITS as usize;
/// A flush can block behind a kernel that waits for work on another stream. That work has no order
/// against the flush, so it goes ahead after this long.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

#[repr(align(128))]
pub struct QueueSlot {
    queue: SpinLock<Option<Box<LaunchQueue>>>,
    /// Changes with every launch, so that a thread can tell whether the last was its own, and the
    /// deadline thread whether any has come.
    pub launch_count: AtomicU64,
    /// How many launches may still bypass the queue.
    pub bypasses: AtomicU32,
    /// Its stream's handle and kind, and whether it is building.
    handle: AtomicU64,
    kind: AtomicU32,
    building: AtomicBool,
}

pub static SLOTS: [QueueSlot; COUNT] = [const {
    QueueSlot {
        queue: SpinLock::new(None),
        launch_count: AtomicU64::new(0),
        bypasses: AtomicU32::new(0),
        handle: AtomicU64::new(0),
        kind: AtomicU32::new(0),
        building: AtomicBool::new(false),
    }
}; COUNT];

/// The set of the queues that belong to a stream.
static TAKEN: AtomicU64 = AtomicU64::new(0);
/// The threads that are in a call which gives a stream work, or something to wait for.
static SUBMITTING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The queue and launch count of this thread's last call, if that was a launch.
    static LAST_LAUNCH: Cell<Option<(usize, u64)>> = const { Cell::new(None) };
    /// A tool that watches the driver may make calls from inside ours.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub fn members(set: u64) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

/// Values of [`Stream::queue_index`], which otherwise holds the queue's index plus one.
const UNASSIGNED: u8 = 0;
const INELIGIBLE: u8 = u8::MAX;

/// `make` is `None` for a stream that can never have a queue.
#[inline]
pub fn assign(stream: &Arc<Stream>, make: impl FnOnce() -> Option<LaunchQueue>) -> Option<usize> {
    match stream.queue_index.load(Relaxed) {
        UNASSIGNED => assign_new(stream, make),
        _ => assigned(stream),
    }
}

#[inline(always)]
pub fn assigned(stream: &Stream) -> Option<usize> {
    usize::from(stream.queue_index.load(Relaxed)).checked_sub(1).filter(|&index| index < COUNT)
}

#[cold]
fn assign_new(stream: &Arc<Stream>, make: impl FnOnce() -> Option<LaunchQueue>) -> Option<usize> {
    let index = members(!TAKEN.load(Relaxed)).next()?;
    let Some(queue) = make() else {
        stream.queue_index.store(INELIGIBLE, Relaxed);
        return None;
    };
    if TAKEN.fetch_or(1 << index, SeqCst) & 1 << index != 0 {
        return None;
    }
    SLOTS[index].handle.store(stream.handle.0, SeqCst);
    SLOTS[index].kind.store(stream.kind.0, SeqCst);
    *lock(&SLOTS[index].queue) = Some(Box::new(queue));
    let assigned = stream.queue_index.compare_exchange(UNASSIGNED, index as u8 + 1, SeqCst, SeqCst);
    assigned.inspect_err(|_| free_slot(index)).ok().map(|_| index)
}

/// Counts a launch that bypasses the queue. `None` unless that is backing off or there can be none.
#[inline(always)]
pub fn count_bypass(stream: &Stream) -> Option<()> {
    match stream.queue_index.load(Relaxed) {
        UNASSIGNED => None,
        INELIGIBLE => Some(()),
        index => {
            let bypasses = &SLOTS[usize::from(index - 1) % COUNT].bypasses;
            bypasses.load(Relaxed).checked_sub(1).map(|left| bypasses.store(left, Relaxed))
        }
    }
}

/// The stream has been destroyed.
pub fn release_queue(stream: &Stream) {
    match stream.queue_index.swap(INELIGIBLE, SeqCst) {
        UNASSIGNED | INELIGIBLE => {}
        index => free_slot(usize::from(index) - 1),
    }
}

fn free_slot(index: usize) {
    with_locked(index, LaunchQueue::drop_graphs);
    *lock(&SLOTS[index].queue) = None;
    SLOTS[index].bypasses.store(0, Relaxed);

    TAKEN.fetch_and(!(1 << index), SeqCst);
}

/// A queue's lock. Releasing it, also in a panic, brings `NON_EMPTY` up to date.
struct QueueGuard {
    index: usize,
    queue: spin_lock::SpinGuard<'static, Option<Box<LaunchQueue>>>,
}

impl Drop for QueueGuard {
    #[inline]
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
        let has_queued = self.queue.as_ref().is_some_and(|queue| queue.has_queued());
        NON_EMPTY.update(self.index, has_queued, deadline::unpark);
    }
}

#[inline]
pub fn with_locked<T>(index: usize, work: impl FnOnce(&mut LaunchQueue) -> T) -> Option<T> {
    if HOLDS_LOCK.replace(true) {
        return None;
    }
    let mut guard = QueueGuard { index, queue: lock(&SLOTS[index].queue) };
    let queue = guard.queue.as_deref_mut()?;
    let (result, refusal) = (work(queue), queue.refusal.take());
    drop(guard);
    refusal.inspect(|&status| super::refused(status));
    Some(result)
}

/// False, with nothing done, if the thread already holds a queue's lock.
pub fn for_each(work: impl Fn(&mut LaunchQueue)) -> bool {
    os::keeping_errno(|| {
        members(TAKEN.load(SeqCst)).for_each(|index| _ = with_locked(index, &work))
    });
    !HOLDS_LOCK.get()
}

/// Ends this thread's run, and gives the driver all that any thread has queued. `stream` is the one
/// that the coming call is confined to, if it is.
#[inline]
pub fn flush_all(stream: Option<StreamHandle>, why: RunEnd) {
    if LAST_LAUNCH.take().is_some() {
        run_ends::count(why);
    }
    flush(NON_EMPTY.get(), stream);
}

/// The same before a launch on `own`, except for that queue. False if a blocked one was skipped.
#[inline]
pub fn flush_others(own: usize, stream: StreamHandle) -> bool {
    flush(NON_EMPTY.get() & !(1 << own), Some(stream))
}

#[inline]
fn flush(set: u64, stream: Option<StreamHandle>) -> bool {
    let flush_one = |all: bool, index| {
        let must = stream.is_none_or(|stream| becomes_unlocked(index) || is_ordered(index, stream));
        must.then(|| with_locked(index, LaunchQueue::flush));
        all && must
    };
    set == 0 || os::keeping_errno(|| members(set).fold(true, flush_one))
}

fn is_ordered(index: usize, stream: StreamHandle) -> bool {
    let (handle, kind) =
        (SLOTS[index].handle.load(SeqCst), StreamKind(SLOTS[index].kind.load(SeqCst)));
    let blocks = || {
        stream == StreamHandle::PER_THREAD
            || driver::describe_stream(stream).is_none_or(|(_, blocks)| blocks)
    };
    handle == stream.0
        || (stream == StreamHandle::LEGACY && kind != StreamKind::NON_BLOCKING)
        || (kind == StreamKind::LEGACY && blocks())
}

pub fn is_unlocked(index: usize) -> bool {
    SLOTS[index].queue.is_free()
}

fn becomes_unlocked(index: usize) -> bool {
    let mut since = None;
    while !is_unlocked(index) {
        let is_late = since.get_or_insert_with(Instant::now).elapsed() > LONGEST_WAIT;
        if HOLDS_LOCK.get() || (is_late && !SLOTS[index].building.load(SeqCst)) {
            return false;
        }
        std::thread::yield_now();
    }
    true
}

/// Counts a thread as submitting, from before it flushes until its work is in the stream's state.
pub struct Submitting(());

impl Submitting {
    #[inline]
    pub fn begin() -> Self {
        SUBMITTING.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Submitting {
    #[inline]
    fn drop(&mut self) {
        SUBMITTING.fetch_sub(1, SeqCst);
    }
}

/// For a submitting thread that holds the queue's lock. `work` gets true if no other thread has work
/// on its way to the driver. None can submit any meanwhile, since they wait as for a flush.
pub fn while_building(index: usize, work: impl FnOnce(bool)) {
    SLOTS[index].building.store(true, SeqCst);
    NON_EMPTY.insert(index, deadline::unpark);
    // In this order: a thread that queues a launch is counted until its queue is in the set.
    work(SUBMITTING.load(SeqCst) == 1 && NON_EMPTY.get() == 1 << index);
    SLOTS[index].building.store(false, SeqCst);
}

/// For a thread that holds the lock: makes its launch the queue's latest, and says whether the one
/// before was its own previous call.
#[inline]
pub fn count_launch(index: usize) -> bool {
    let launch_count = SLOTS[index].launch_count.load(Relaxed);
    SLOTS[index].launch_count.store(launch_count + 1, Relaxed);
    LAST_LAUNCH.replace(Some((index, launch_count + 1))) == Some((index, launch_count))
}

/// Comes before [`count_launch`], and counts the end of a run that no call of this thread's has ended.
pub fn count_switch(index: usize) {
    match LAST_LAUNCH.get() {
        Some((last, _)) if last != index => run_ends::count(RunEnd::OtherStream),
        Some(_) if !made_last_launch(index) => run_ends::count(RunEnd::OtherThread),
        _ => {}
    }
}

pub fn made_last_launch(index: usize) -> bool {
    LAST_LAUNCH.get() == Some((index, SLOTS[index].launch_count.load(Relaxed)))
}

pub fn end_run() {
    LAST_LAUNCH.set(None);
}
