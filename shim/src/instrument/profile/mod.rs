//! `--profile`: measures the GPU time of samples of a program's work.
//!
//! Two events round eager launches would also time the GPU's waits for the host. So the stream is
//! held until the host has submitted a batch of launches, which then run back to back.

mod batch;
mod holds;
mod schedule;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::TimedKind;

use self::batch::{Open, Submitted};
use self::schedule::Schedule;
use crate::state::stream::Stream;
use crate::state::{captures, kernel};
use crate::sys::{lock, os};
use crate::telemetry::EventWriter;

pub use self::batch::Work;

/// The most streams with an open batch, and the most batches that the GPU has yet to finish.
const MOST_OPEN: usize = 8;
const MOST_SUBMITTED: usize = 256;

/// How many launches may take the fast paths before the schedule is asked again.
static UNWATCHED: AtomicU32 = AtomicU32::new(0);
static HAS_BATCHES: AtomicBool = AtomicBool::new(false);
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
    left > 0
}

/// Whether the functions below have anything to do.
#[inline]
pub fn is_busy() -> bool {
    UNWATCHED.load(Relaxed) == 0 || HAS_BATCHES.load(Relaxed)
}

/// Does nothing while another thread is at it, since that one's driver call could be waiting for this one's.
fn with_profiler(work: impl FnOnce(&mut Profiler)) {
    if let Ok(mut profiler) = PROFILER.try_lock() {
        work(&mut profiler);
        HAS_BATCHES.store(!profiler.open.is_empty() || !profiler.submitted.is_empty(), Relaxed);
    }
}

/// Comes before a launch, copy or memset on a stream that is not capturing.
pub fn before_work(out: &mut EventWriter, stream: &Arc<Stream>, work: Work) {
    with_profiler(|profiler| {
        let now = os::now();
        let may_block = work.kind == TimedKind::COPY;
        profiler.end_batches(out, |it| may_block || (it.is_on(stream) && !it.takes(work, now)));
        if UNWATCHED.load(Relaxed) > 0 {
            return profiler.collect(out);
        }
        let begins_run = work.kind != TimedKind::LAUNCHES || !stream.has_open_run();
        if let Some(rest) = profiler.schedule.rest(now, begins_run, kernel::count()) {
            UNWATCHED.store(rest, Relaxed);
            profiler.end_batches(out, |_| true);
            return profiler.collect(out);
        }
        if profiler.schedule.is_sampling() && !profiler.open.iter().any(|it| it.is_on(stream)) {
            profiler.collect(out);
            let has_room =
                profiler.open.len() < MOST_OPEN && profiler.submitted.len() < MOST_SUBMITTED;
            if has_room && !captures::any_open() {
                profiler.open.extend(Open::begin(out, stream, work, now));
            }
        }
    })
}

/// Only eager launches share a batch, so any other ends with its call.
pub fn after_work(out: &mut EventWriter) {
    let thread = out.id;
    with_profiler(|profiler| profiler.end_batches(out, |it| it.ends_with_call_of(thread)))
}

/// Comes before any other call, which may wait for the held work or put order round it.
pub fn before_other_call(out: &mut EventWriter) {
    if HAS_BATCHES.load(Relaxed) {
        with_profiler(|profiler| {
            profiler.end_batches(out, |_| true);
            profiler.collect(out);
        })
    }
}

/// No event may be recorded on a stream once it captures.
pub fn before_capture(out: &EventWriter) {
    lock(&PROFILER).end_batches(out, |_| true);
}

/// The batches' events may be about to go with their context.
pub fn before_context_ends(out: &mut EventWriter) {
    let profiler = &mut *lock(&PROFILER);
    profiler.end_batches(out, |_| true);
    profiler.collect(out);
    profiler.submitted.clear();
}

impl Profiler {
    fn end_batches(&mut self, out: &EventWriter, is_due: impl Fn(&Open) -> bool) {
        let ended = self.open.extract_if(.., |it| is_due(it));
        self.submitted.extend(ended.filter_map(|it| it.end(out)));
    }

    /// Sends the times of the oldest batches, as far as they have finished.
    fn collect(&mut self, out: &mut EventWriter) {
        while self.submitted.front().is_some_and(|it| it.send_if_finished(out)) {
            self.submitted.pop_front();
        }
    }
}
