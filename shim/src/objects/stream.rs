//! One stream: its place in the order, and its run of eager launches.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use graphwarden_core::event::{
    EagerRun, Event, Finished, HostCopy, KeyNamed, StreamGone, StreamId, StreamKind, StreamSeen,
};
use graphwarden_core::hash::Op;
use graphwarden_core::listing::Listing;
use graphwarden_core::order::{self, Clock, Timeline};

use super::context::Context;
use super::fence::Fences;
use super::flags::NamedFlags;
use super::registry::{Object, Retired};
use crate::auto::{self, Seat};
use crate::boundary::cuda::StreamHandle;
use crate::boundary::latch::Latch;
use crate::boundary::{driver, os};
use crate::captures::forks::Member;
use crate::listings::Tape;
use crate::lock;
use crate::thread::Out;

/// A point in the order: all that must finish before it.
pub type Mark = Clock<Stream>;
pub type Stamp = order::Stamp<Stream>;

/// Reading the clock costs as much as the rest of a launch, so only one in this many does.
const LAUNCHES_PER_CLOCK_READ: u32 = 8;
/// A longer run is sent in pieces, so that a live report keeps up.
const LONGEST_RUN: u32 = 4096;

// Threads on neighbouring streams must not share a cache line.
#[repr(align(128))]
pub struct Stream {
    pub id: StreamId,
    pub kind: StreamKind,
    /// Never null, so it means the same in every ABI.
    pub handle: StreamHandle,
    pub context: Arc<Context>,
    pub fences: Fences,
    pub flags: NamedFlags,
    pub seat: Seat,
    /// The launches of the open run that `--auto-graph` has made as graphs.
    pub auto_replayed: AtomicU32,
    /// When the host last saw it finish all that it had.
    pub drained_at: AtomicU64,
    /// The legacy stream's position when this one last caught up with it.
    pub legacy_seen: AtomicU64,
    pub member: Member,
    retired: Retired,
    finished: AtomicU64,
    /// The positions of the first and the latest of the pending waits for something that the shim
    /// cannot see.
    first_gate: AtomicU64,
    last_gate: AtomicU64,
    maybe_capturing: AtomicBool,
    /// Whether it has work whose end the daemon has not been told of. Only then is a wait timed.
    has_open_step: AtomicBool,
    /// A copy of the open run's length that can be read without the lock.
    run_length: AtomicU32,
    state: Latch<State>,
}

#[derive(Default)]
struct State {
    position: u64,
    /// What the next operation comes after, on other streams.
    after: Mark,
    /// The position at which that was last added to.
    joined_at: u64,
    run: EagerRun,
    tape: Tape,
    /// The position of the latest kernel, graph, device copy or memset.
    last_work: u64,
    /// The position that the daemon was last told had finished.
    reported: u64,
    /// What the program calls its key.
    name: Vec<u8>,
}

impl State {
    #[cold]
    fn begin_run(&mut self, time: u64) {
        self.run.began = if time == 0 { os::now() } else { time };
        self.tape.begin_run(self.run.began);
    }
}

impl Object for Stream {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

impl Timeline for Stream {
    #[inline]
    fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.context.spare_events).extend(self.fences.take_events());
    }
}

impl Stream {
    pub fn new(
        context: Arc<Context>,
        handle: StreamHandle,
        kind: StreamKind,
        out: &mut Out,
    ) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let id = StreamId(COUNT.fetch_add(1, Relaxed).wrapping_add(1));
        out.emit(&StreamSeen { stream: id, kind, handle: handle.0 });
        Self {
            id,
            kind,
            handle,
            context,
            fences: Fences::default(),
            flags: NamedFlags::default(),
            seat: Seat::default(),
            auto_replayed: AtomicU32::new(0),
            drained_at: AtomicU64::new(0),
            legacy_seen: AtomicU64::new(0),
            member: Member::default(),
            retired: Retired::default(),
            finished: AtomicU64::new(0),
            first_gate: AtomicU64::new(0),
            last_gate: AtomicU64::new(0),
            maybe_capturing: AtomicBool::new(false),
            has_open_step: AtomicBool::new(false),
            run_length: AtomicU32::new(0),
            state: Latch::default(),
        }
    }

    pub fn set_name(&self, out: &mut Out, name: &[u8]) {
        lock(&self.state).name = name.into();
        out.emit_named(&KeyNamed { stream: self.id, reserved: 0 }, name);
    }

    pub fn introduction(&self) -> Vec<Event> {
        let (stream, name) = (self.id, &lock(&self.state).name);
        let seen =
            Event::new(0, StreamSeen { stream, kind: self.kind, handle: self.handle.0 }, b"");
        let named = Event::new(0, KeyNamed { stream, reserved: 0 }, name);
        if name.is_empty() { vec![seen] } else { vec![seen, named] }
    }

    pub fn close(&self, out: &mut Out) {
        self.retired.set(true);
        self.seat.give_up();
        self.flush(out);
        out.emit(&StreamGone { stream: self.id, reserved: 0 });
    }

    /// The stream began a capture, or may have joined one.
    pub fn suspect_capture(&self) {
        self.maybe_capturing.store(true, Release);
    }

    /// A capture also ends for the streams that joined it, without a call that names them, so
    /// the driver is asked for as long as there is doubt.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.maybe_capturing.load(Acquire) && {
            let over = driver::is_outside_capture(self.handle);
            if over {
                self.maybe_capturing.store(false, Release);
            }
            !over
        }
    }

    /// Whether [`Stream::prepare`] would have nothing to do.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        !self.maybe_capturing.load(Acquire) && !self.context.is_ahead_of(self)
    }

    /// Readies the stream for an operation. `None` if that will be captured, not run.
    #[inline]
    pub fn prepare(&self) -> Option<()> {
        if self.is_capturing() {
            self.member.count_operation();
            return None;
        }
        self.context.catch_up(self);
        Some(())
    }

    pub fn position(&self) -> u64 {
        lock(&self.state).position
    }

    pub fn is_idle(&self) -> bool {
        self.position() <= self.finished()
    }

    /// Whether it has kernels, or a wait for something unseen, that the host has not seen finish.
    pub fn has_unseen_work(&self) -> bool {
        lock(&self.state).last_work.max(self.last_gate.load(Acquire)) > self.finished()
    }

    /// Counts an operation that is not work, such as an allocation or a wait.
    ///
    /// Operations are counted once the driver has them, and marks are taken before a call, so
    /// a mark never claims work that another thread had yet to submit.
    pub fn advance(&self) -> u64 {
        self.count(&mut lock(&self.state))
    }

    #[inline(always)]
    fn count(&self, state: &mut State) -> u64 {
        state.position += 1;
        self.context.advanced(self.kind, state.position);
        state.position
    }

    /// Sets `mark` to the end of the stream.
    pub fn mark(self: &Arc<Self>, mark: &mut Mark) {
        let state = lock(&self.state);
        mark.set(&state.after, self, state.position);
    }

    /// The operations on other streams that the next one comes after.
    pub fn predecessors(&self) -> Vec<(StreamId, u64)> {
        lock(&self.state).after.stamps().iter().map(|it| (it.timeline.id, it.position)).collect()
    }

    pub fn join(&self, mark: &Mark) {
        let mut state = lock(&self.state);
        state.after.join(mark);
        state.joined_at = state.position;
    }

    pub fn put_after(&self, earlier: &Stamp) {
        let mut state = lock(&self.state);
        state.after.raise(&earlier.timeline, earlier.position);
        state.joined_at = state.position;
    }

    /// Whether the stream's next operation is certain to start after `earlier`.
    pub fn follows(self: &Arc<Self>, earlier: &Stamp) -> bool {
        earlier.is_on(self) || earlier.is_finished() || lock(&self.state).after.covers(earlier)
    }

    /// The same for its operation at `position`. What it has waited for since says nothing of that.
    pub fn followed(self: &Arc<Self>, position: u64, earlier: &Stamp) -> bool {
        if earlier.is_on(self) {
            return earlier.position <= position;
        }
        let state = lock(&self.state);
        state.joined_at < position && state.after.covers(earlier)
    }

    /// Streams that waited for each other hold each other, until this.
    pub fn forget_order(&self) {
        let after = std::mem::take(&mut lock(&self.state).after);
        drop(after);
    }

    pub fn finish(&self, position: u64) {
        if self.finished() < position {
            self.finished.fetch_max(position, Release);
        }
    }

    pub fn set_gate(&self, position: u64) {
        if self.last_gate.fetch_max(position, Release) <= self.finished() {
            self.first_gate.store(position, Release);
        }
    }

    /// The latest of its operations up to `position` that may still be in a wait that the shim cannot
    /// see the other end of.
    pub fn gate_before(self: &Arc<Self>, position: u64) -> Option<Stamp> {
        let last = self.last_gate.load(Acquire);
        (last > self.finished() && self.first_gate.load(Acquire) <= position)
            .then(|| Stamp { timeline: Arc::clone(self), position: last.min(position) })
    }

    /// The position of its latest work, if the host has seen that finish since `time`.
    pub fn last_awaited_since(&self, time: u64) -> Option<u64> {
        (self.drained_at.load(Relaxed) >= time).then(|| lock(&self.state).last_work)
    }

    /// The time to give to [`Stream::eager`] for a launch about to be made; mostly zero.
    #[inline]
    pub fn launch_time(&self) -> u64 {
        if self.run_length.load(Relaxed).is_multiple_of(LAUNCHES_PER_CLOCK_READ) {
            os::now()
        } else {
            0
        }
    }

    /// Folds an operation into the open run, and returns its position. `list` is seldom called.
    #[inline(always)]
    pub fn eager(&self, out: &mut Out, op: Op, time: u64, list: impl FnOnce(&mut Listing)) -> u64 {
        let mut state = lock(&self.state);
        let position = self.count(&mut state);
        state.last_work = position;
        self.has_open_step.store(true, Relaxed);
        if state.run.work.ops == 0 {
            state.begin_run(time);
        }
        let State { run, tape, .. } = &mut *state;
        tape.add(list);
        run.submitted = run.submitted.max(time);
        run.position = position;
        run.work.push(op);
        self.run_length.store(run.work.ops, Relaxed);
        if run.work.ops >= LONGEST_RUN {
            self.send_run(&mut state, out, os::now());
        }
        position
    }

    /// Counts a graph launch that returned at `now`, and sets `mark` to its end.
    #[inline(always)]
    pub fn launched(self: &Arc<Self>, out: &mut Out, now: u64, mark: &mut Mark) -> u64 {
        let mut state = lock(&self.state);
        self.send_run(&mut state, out, now);
        state.tape.graph_launched();
        state.last_work = self.count(&mut state);
        self.has_open_step.store(true, Relaxed);
        mark.set(&state.after, self, state.position);
        state.position
    }

    #[inline]
    pub fn has_open_step(&self) -> bool {
        self.has_open_step.load(Relaxed)
    }

    /// Counts a copy to or from the host, which ends a step. The call began at `began`.
    pub fn host_copy(&self, out: &mut Out, began: Option<u64>) -> u64 {
        let mut state = lock(&self.state);
        if state.last_work > state.reported {
            let now = os::now();
            self.send_run(&mut state, out, now);
            state.tape.step_ended();
            out.emit_at(
                now,
                &HostCopy {
                    stream: self.id,
                    reserved: 0,
                    waited: now.saturating_sub(began.unwrap_or(now)),
                },
            );
        }
        self.count(&mut state)
    }

    /// The host has seen the stream reach `position`.
    pub fn seen_at(&self, out: &mut Out, position: u64, now: u64, waited: u64) {
        self.finish(position);
        let mut state = lock(&self.state);
        if position > state.reported && state.last_work > state.reported {
            if position >= state.last_work {
                self.drained_at.store(now, Relaxed);
                self.has_open_step.store(false, Relaxed);
            }
            state.reported = position;
            self.send_run(&mut state, out, now);
            state.tape.step_ended();
            out.emit_at(now, &Finished { stream: self.id, reserved: 0, position, waited });
        }
    }

    /// Whether the program has itself waited for the work at `position`.
    pub fn was_awaited(&self, position: u64) -> bool {
        lock(&self.state).reported >= position
    }

    pub fn flush(&self, out: &mut Out) {
        self.send_run(&mut lock(&self.state), out, os::now());
    }

    #[inline(always)]
    fn send_run(&self, state: &mut State, out: &mut Out, now: u64) {
        if state.run.work.ops > 0 {
            self.end_run(state, out, now);
        }
    }

    #[cold]
    fn end_run(&self, state: &mut State, out: &mut Out, now: u64) {
        state.tape.end_run(out, &state.run.work, now);
        let auto_replayed = if auto::is_wanted() { self.auto_replayed.swap(0, Relaxed) } else { 0 };
        let work = crate::listings::privacy::redacted(state.run.work);
        let run =
            EagerRun { stream: self.id, auto_replayed, work, ..std::mem::take(&mut state.run) };
        out.emit_at(now, &run);
        if auto_replayed > 0 {
            auto::tally::tell(out, "");
        }
        self.run_length.store(0, Relaxed);
    }
}
