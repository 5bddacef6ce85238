//! `--profile`: measures the GPU time of samples of a program's work.
//!
//! Two events round eager launches would also time the GPU's waits for the host. So the stream is
//! held until the host has submitted a batch of launches, which then run back to back.

mod batch;
mod holds;
pub mod nodes;
mod schedule;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{ExecId, TimedKind};

use self::batch::{Open, Submitted};
use self::schedule::Schedule;
use crate::state::stream::Stream;
use crate::state::{captures, kernel};
use crate::sys::os;
use crate::telemetry::EventWriter;

pub use self::batch::Work;

/// The most streams with an open batch, and the most batches that the GPU has yet to finish.
const MOST_OPEN: usize = 8;
const MOST_SUBMITTED: usize = 256;
/// How many nanoseconds a thread waits for another to leave the profiler.
const LONGEST_TURN: u64 = 1_000_000_000;

/// How many launches may take the fast paths before the schedule is asked again.
static UNWATCHED: AtomicU32 = AtomicU32::new(0);
static HAS_BATCHES: AtomicBool = AtomicBool::new(false);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
static PROFILER: Mutex<Profiler> = Mutex::new(Profiler {
    schedule: Schedule::new(),
    open: Vec::new(),
    submitted: VecDeque::new(),
});

struct Profiler {
    schedule: Schedule,
    open: Vec<Open>,
    submitted: VecDeque<Submitted>,
}

/// Whether a launch may take a fast path. `is_first_try` is true once for each launch.
#[inline(always)]
pub fn leaves_launch_alone(is_first_try: bool) -> bool {
    let left = UNWATCHED.load(Relaxed);
    if is_first_try && left > 0 {
        UNWATCHED.store(left - 1, Relaxed);
    }
    left > 0 && !nodes::is_noting_lines()
}

/// Whether the functions below have anything to do.
#[inline]
pub fn is_busy() -> bool {
    UNWATCHED.load(Relaxed) == 0 || HAS_BATCHES.load(Relaxed)
}

/// Does nothing while another thread is at it, since that one's driver call could be waiting for this
/// one's. Says whether it got its turn.
fn with_profiler(work: impl FnOnce(&mut Profiler)) -> bool {
    let profiler = PROFILER.try_lock().ok().filter(|_| !HAS_GIVEN_UP.load(SeqCst));
    let Some(mut profiler) = profiler else { return false };
    work(&mut profiler);
    HAS_BATCHES.store(!profiler.open.is_empty() || !profiler.submitted.is_empty(), Relaxed);
    true
}

/// For a call after which the batches' streams or events must not be used. Where another thread stays
/// in the driver, as at a full queue, nothing is ever used or sampled again.
fn with_profiler_soon(mut work: impl FnMut(&mut Profiler)) {
    let deadline = os::now() + LONGEST_TURN;
    while !with_profiler(&mut work) && !HAS_GIVEN_UP.load(SeqCst) {
        if os::now() > deadline {
            return HAS_GIVEN_UP.store(true, SeqCst);
        }
        std::thread::yield_now();
    }
}

/// Comes before a launch, copy or memset on a stream that is not capturing.
pub fn before_work(out: &mut EventWriter, stream: &Arc<Stream>, work: Work) {
    with_profiler(|profiler| {
        let (now, handle) = (os::now(), stream.handle.0);
        let may_block = work.kind == TimedKind::COPY;
        profiler
            .end_batches(out, handle, |it| may_block || (it.is_on(stream) && !it.takes(work, now)));
        if UNWATCHED.load(Relaxed) > 0 {
            return profiler.collect(out);
        }
        let begins_run = work.kind != TimedKind::LAUNCHES || !stream.has_open_run();
        if let Some(rest) = profiler.schedule.rest(now, begins_run, kernel::count()) {
            UNWATCHED.store(rest, Relaxed);
            profiler.end_batches(out, handle, |_| true);
            return profiler.collect(out);
        }
        if let Some(open) = profiler.open.iter_mut().find(|it| it.is_on(stream)) {
            open.thread = out.id;
        } else if profiler.schedule.is_sampling() {
            profiler.collect(out);
            let has_room =
                profiler.open.len() < MOST_OPEN && profiler.submitted.len() < MOST_SUBMITTED;
            if has_room && !captures::any_open() {
                profiler.open.extend(Open::begin(out, stream, work, now));
            }
        }
    });
}

/// Says whether this launch of `exec` is being sampled. If so that sample is given up, for another.
fn take_sample_of(exec: ExecId) -> bool {
    let mut taken = 0;
    if HAS_BATCHES.load(Relaxed) {
        with_profiler(|it| taken = it.open.extract_if(.., |it| it.is_of(exec)).count());
    }
    taken > 0
}

fn is_past_warm_up() -> bool {
    let mut is_past = false;
    with_profiler(|it| is_past = it.schedule.has_sampled_since(kernel::count()));
    is_past
}

/// Only eager launches share a batch, so any other ends with its call.
pub fn after_work(out: &mut EventWriter) {
    let thread = out.id;
    with_profiler(|profiler| profiler.end_batches(out, 0, |it| it.ends_with_call_of(thread)));
}

/// Comes before any other call, which may wait for the held work or put order round it. `stream` is
/// the handle that the call names, or zero.
pub fn before_other_call(out: &mut EventWriter, stream: u64) {
    if HAS_BATCHES.load(Relaxed) {
        with_profiler(|profiler| {
            profiler.end_batches(out, stream, |_| true);
            profiler.collect(out);
        });
    }
}

/// No event may be recorded on a stream once it captures, or has been destroyed.
pub fn before_stream_changes(out: &EventWriter, stream: u64) {
    with_profiler_soon(|profiler| profiler.end_batches(out, stream, |_| true));
}

/// The batches' events may be about to go with their context.
pub fn before_context_ends(out: &mut EventWriter) {
    with_profiler_soon(|profiler| {
        profiler.open.clear();
        profiler.collect(out);
        profiler.submitted.clear();
    });
}

impl Profiler {
    /// Another thread's batch is only released, unless it is on the `named` stream: its queue may be
    /// full, and waiting for this thread.
    fn end_batches(&mut self, out: &EventWriter, named: u64, is_due: impl Fn(&Open) -> bool) {
        for batch in self.open.extract_if(.., |it| is_due(it) && !HAS_GIVEN_UP.load(SeqCst)) {
            if batch.thread == out.id || batch.stream.handle.0 == named {
                self.submitted.extend(batch.end(out));
            }
        }
    }

    /// Sends the times of the oldest batches, as far as they have finished.
    fn collect(&mut self, out: &mut EventWriter) {
        while !HAS_GIVEN_UP.load(SeqCst)
            && self.submitted.front().is_some_and(|it| it.send_if_finished(out))
        {
            self.submitted.pop_front();
        }
    }
}
