//! The side of the program's threads. A *run* is one thread's launches, memsets and copies with no other
//! call between them. Its first operation decides whether they are queued, and the others only append.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use graphwarden_core::event::StreamKind;
use graphwarden_core::hash::KernelId;
use graphwarden_core::payoff::LaunchMode;

use super::chunker::CHUNK_ENDS;
use super::queue::{self, PRODUCER, RING, RING_WORDS};
use super::record::{Header, LaunchCall, Place};
use super::ring::Writer;
use super::steps::Steps;
use super::submitter::Reader;
use super::validated::{TransferCall, Validated};
use super::{call_time, idle, period, streams, worker};
use crate::cuda::driver;
use crate::state::captures;
use crate::state::stream::Stream;
use crate::sys::{lock, os};
use crate::telemetry::run_ends::{self, RunEnd};

/// A program that makes no other call still gets runs, so that graphs are built and the payoff is
/// measured. Those after the first have only the longest chunks.
const RUN_BEFORE_CUT: u32 = CHUNK_ENDS.0 + 15 * CHUNK_ENDS.1;
const RUN_AFTER_CUT: u32 = 16 * CHUNK_ENDS.1;

/// Values of `OPEN_RUN` that are no thread's number.
const NONE: u32 = u32::MAX;
const BACKING_OFF: u32 = u32::MAX - 1;

/// The thread whose run is open, and the one that began the latest.
static OPEN_RUN: AtomicU32 = AtomicU32::new(NONE);
static LAST_WRITER: AtomicU32 = AtomicU32::new(NONE);
/// How many operations may still bypass the queue, in an eager run or while backing off.
static BYPASSES: AtomicU32 = AtomicU32::new(0);
static PAUSES: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Zero until it begins a run.
    static THREAD_NUMBER: Cell<u32> = const { Cell::new(0) };
}

pub enum Operation<'a> {
    Launch(LaunchCall<'a>),
    Transfer(TransferCall),
}

/// What the producer's lock guards.
#[repr(C)]
pub struct Producer {
    pub writer: Writer,
    /// How many more operations the open run may queue, and the place of the next.
    left: u32,
    place: Place,
    pub validated: Validated,
    /// How many operations the open run could have at its start, queued or eager.
    longest: u32,
    steps: Option<Box<Steps>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NotQueued {
    /// The thread has no open run, or that has reached its length.
    NoRun,
    /// The driver has yet to accept one like it.
    NotValidated,
    NoRoom,
}

impl Producer {
    pub const fn new() -> Self {
        Self {
            writer: Writer::new(),
            left: 0,
            place: Place::Within,
            validated: Validated::new(),
            longest: 0,
            steps: None,
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        stream_index: u8,
        head: impl FnOnce(Header) -> [u64; 4],
        rest: &[u64],
    ) -> Result<(), NotQueued> {
        let header = Header { stream_index, place: self.place, is_launched: false };
        streams::add_to_run(stream_index);
        RING.write(&mut self.writer, &head(header), rest).ok_or(NotQueued::NoRoom)?;
        (self.left, self.place) = (self.left - 1, Place::Within);
        Ok(())
    }
}

#[inline(always)]
pub fn has_open_run() -> bool {
    OPEN_RUN.load(Relaxed) == THREAD_NUMBER.get()
}

pub fn is_last_writer() -> bool {
    LAST_WRITER.load(SeqCst) == THREAD_NUMBER.get()
}

/// Ends this thread's run, if it has one.
#[inline(always)]
pub fn end_own(why: RunEnd) {
    let open = OPEN_RUN.load(Relaxed);
    if open < BACKING_OFF
        && open == THREAD_NUMBER.get()
        && OPEN_RUN.compare_exchange(open, NONE, SeqCst, Relaxed).is_ok()
    {
        run_ends::count(why);
    }
}

/// Ends any thread's.
pub fn end_any() {
    _ = OPEN_RUN.fetch_update(SeqCst, SeqCst, |open| (open != BACKING_OFF).then_some(NONE));
}

/// Nothing is written to the queue while there is one.
pub struct Pause(());

impl Pause {
    pub fn begin() -> Self {
        PAUSES.fetch_add(1, SeqCst);
        let _producer = lock(&PRODUCER.0);
        end_any();
        Self(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        PAUSES.fetch_sub(1, SeqCst);
    }
}

/// A hint that [`count_bypass`] will succeed, and that the call need not be timed.
#[inline(always)]
pub fn is_bypassing() -> bool {
    BYPASSES.load(Relaxed) > 0 && !call_time::is_timed()
}

/// Counts an operation that is made at once. `None` unless the run is eager, or the mode is backing off.
#[inline(always)]
pub fn count_bypass() -> Option<()> {
    let left = BYPASSES.load(Relaxed).checked_sub(1)?;
    (OPEN_RUN.load(Relaxed) != NONE).then(|| BYPASSES.store(left, Relaxed))
}

/// Has the producer's lock for `write`, in this thread's open run.
#[inline(always)]
fn in_run(write: impl FnOnce(&mut Producer) -> Result<(), NotQueued>) -> Result<(), NotQueued> {
    let mut producer = PRODUCER.0.try_lock().ok_or(NotQueued::NoRun)?;
    if !has_open_run() || producer.left == 0 {
        return Err(NotQueued::NoRun);
    }
    write(&mut producer)?;
    let must_wake = producer.writer.take_sleeping_worker();
    drop(producer);
    if must_wake {
        worker::wake();
    }
    if !worker::has_core() {
        queue::read_up_to(RING.written(), Reader::Program);
    }
    Ok(())
}

/// The stream's context must be the current one.
#[inline(always)]
pub fn append(stream: &Stream, operation: &Operation) -> Result<(), NotQueued> {
    let (index, context) = (streams::index_of(stream), stream.context.handle);
    in_run(
        #[inline(always)]
        |producer| {
            // Under the lock, since a destroyed stream's index may go to another.
            let index = index.filter(|_| !streams::is_ineligible(stream));
            let index = index.ok_or(NotQueued::NotValidated)?;
            match operation {
                Operation::Launch(call) => {
                    let id = producer.validated.find(call, context);
                    let id = id.ok_or(NotQueued::NotValidated)?;
                    producer.write(index, |it| it.with_launch(id, call.launch), call.arguments)
                }
                Operation::Transfer(call) if producer.validated.has_transfer(call, context) => {
                    producer.write(index, |it| it.with_transfer(call.transfer), &[])
                }
                Operation::Transfer(_) => Err(NotQueued::NotValidated),
            }
        },
    )
}

/// Waits until half of the ring is free, or for a larger record all of it.
pub fn make_room(operation: &Operation) {
    let is_large =
        matches!(operation, Operation::Launch(it) if it.arguments.len() > RING_WORDS / 4);
    let kept = if is_large { 0 } else { RING_WORDS as u64 / 2 };
    queue::read_up_to(RING.written().saturating_sub(kept), Reader::Helper);
}

/// The driver has taken an operation that [`append`] did not know. Says whether the tables are full.
pub fn accept(stream: &Arc<Stream>, operation: &Operation) -> bool {
    let (context, mut is_full) = (stream.context.handle, false);
    _ = in_run(|producer| {
        is_full = producer.validated.is_full();
        let accepted = queue::try_submitter(|submitter| {
            let index = streams::assign(stream, submitter)?;
            match operation {
                Operation::Launch(call) => {
                    let id = producer.validated.accept(call, context, &mut submitter.functions);
                    Some((index, id, call))
                }
                Operation::Transfer(call) => {
                    producer.validated.accept_transfer(call, context);
                    None
                }
            }
        });
        let (index, id, call) = accepted.flatten().ok_or(NotQueued::NotValidated)?;
        let head = |it| Header { is_launched: true, ..it }.with_launch(id, call.launch);
        producer.write(index, head, call.arguments)
    });
    is_full
}

/// For a thread in a `WorkCall` that has flushed the queue. Says whether the run's operations are queued.
pub fn begin(stream: &Arc<Stream>, operation: &Operation) -> bool {
    static NUMBERS: AtomicU32 = AtomicU32::new(0);
    if THREAD_NUMBER.get() == 0 {
        THREAD_NUMBER.set(1 + NUMBERS.fetch_add(1, Relaxed) % (BACKING_OFF - 1));
    }
    let building = streams::index_of(stream).and_then(build);
    let Some(mut guard) = PRODUCER.0.try_lock() else { return false };
    // During a capture, a launch on the legacy stream may be refused.
    if PAUSES.load(SeqCst) > 0 || !RING.is_drained() || captures::any_open() {
        return false;
    }
    let (producer, is_cut) = (&mut *guard, has_open_run());
    match OPEN_RUN.load(Relaxed) {
        NONE | BACKING_OFF => {}
        _ => run_ends::count(if is_cut { RunEnd::Length } else { RunEnd::OtherThread }),
    }
    let length = producer.longest.saturating_sub(producer.left + BYPASSES.load(Relaxed));
    let first = match operation {
        Operation::Launch(call) => call.shape.kernel,
        Operation::Transfer(_) => KernelId::default(),
    };
    let steps = producer.steps.get_or_insert_default();
    let mode = steps.begin_run(stream, first, (length, is_cut), building);
    let (place, longest) = match is_cut {
        true => (Place::AfterCut, period::whole_iterations(RUN_AFTER_CUT)),
        false => (Place::First, RUN_BEFORE_CUT),
    };
    let own = THREAD_NUMBER.get();
    let (open, left, bypasses) = match mode {
        LaunchMode::Queue => (own, longest, 0),
        LaunchMode::Compare => (own, 0, longest - 1),
        LaunchMode::BackOff(launches) => (BACKING_OFF, 0, launches),
    };
    (producer.left, producer.longest, producer.place) = (left, longest, place);
    streams::begin_run();
    BYPASSES.store(bypasses, Relaxed);
    LAST_WRITER.store(own, SeqCst);
    OPEN_RUN.store(open, SeqCst);
    mode == LaunchMode::Queue
}

/// Builds the stream's pending executables, if the GPU is idle. Gives the nanoseconds that this took.
fn build(index: u8) -> Option<u64> {
    queue::try_submitter(|submitter| {
        RING.is_drained().then_some(())?;
        let (chunker, functions) = submitter.chunker(index.into())?;
        chunker.wants_to_build(functions).then_some(())?;
        let began = os::now();
        let has_built = queue::while_building(|is_alone| {
            chunker.build(is_alone && idle::is_gpu_idle(&chunker.stream), functions)
        });
        has_built.then(|| os::now() - began)
    })?
}

/// The default streams are looked up by the current context, so only the others can be of another.
#[inline(always)]
pub fn is_current(stream: &Stream) -> bool {
    stream.kind == StreamKind::LEGACY || driver::current_context() == Some(stream.context.handle)
}
