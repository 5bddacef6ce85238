//! A stream's eager launches, graph launches and host waits, from which the daemon makes steps.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use graphwarden_core::event::{EagerRun, Finished, HostCopy};
use graphwarden_core::hash::{Op, Work};
use graphwarden_core::trace::Trace;

use super::{Clock, State, Stream};
use crate::state::memory::allocations;
use crate::sys::{lock, os, settings};
use crate::telemetry::sampling::{self, Sampler};
use crate::telemetry::traces::TraceRecorder;
use crate::telemetry::{EventWriter, autograph_totals, privacy};

/// Reading the clock costs as much as the rest of a launch, so only one in this many does.
const LAUNCHES_PER_CLOCK_READ: u32 = 16;

/// The part that is read without the stream's lock.
#[derive(Default)]
pub struct Activity {
    /// The launches of the open run that `--auto-graph` has made as graphs.
    pub auto_replayed: AtomicU32,
    /// When the host last saw the stream finish all that it had.
    pub drained_at: AtomicU64,
    /// Whether it has work whose end the daemon has not been told of. Only then is a wait timed.
    has_open_step: AtomicBool,
    /// A copy of the open run's length.
    run_length: AtomicU32,
    /// A copy of [`TraceRecorder::wants_arguments`].
    wants_arguments: AtomicBool,
    only_counts: AtomicBool,
    /// `--profile` needs to know when a run's last launch was.
    times_every_launch: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self { times_every_launch: settings::profiles(), ..Self::default() }
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Steps {
    run: EagerRun,
    /// The position of the latest kernel, graph, device copy or memset.
    pub last_work: u64,
    /// The run's length at which it next needs [`Stream::checkpoint`].
    next_checkpoint: u32,
    recorder: TraceRecorder,
    /// The position that the daemon was last told had finished.
    reported: u64,
    sampler: Sampler,
}

impl Stream {
    /// The position of its latest work, if the host has seen that finish since `time`.
    pub fn last_awaited_since(&self, time: u64) -> Option<u64> {
        (self.activity.drained_at.load(Relaxed) >= time).then(|| lock(&self.state).steps.last_work)
    }

    /// The time to give to [`Stream::eager`] for a launch about to be made; mostly zero.
    #[inline]
    pub fn launch_time(&self) -> u64 {
        let Activity { run_length, times_every_launch, .. } = &self.activity;
        if run_length.load(Relaxed).is_multiple_of(LAUNCHES_PER_CLOCK_READ) | times_every_launch {
            os::now()
        } else {
            0
        }
    }

    pub fn has_open_run(&self) -> bool {
        self.activity.run_length.load(Relaxed) > 0
    }

    #[inline(always)]
    pub fn wants_argument_hashes(&self) -> bool {
        self.activity.wants_arguments.load(Relaxed)
    }

    fn update_wants_arguments(&self, steps: &Steps) {
        self.activity.wants_arguments.store(steps.recorder.wants_arguments(), Relaxed);
    }

    /// Whether a run is open whose launches are neither traced nor have their arguments hashed.
    #[inline(always)]
    pub fn only_counts_launches(&self) -> bool {
        self.activity.only_counts.load(Relaxed)
    }

    /// Folds an operation into the open run, and returns its position. `list` is seldom called.
    #[inline(always)]
    pub fn eager(
        &self,
        out: &mut EventWriter,
        op: Op,
        time: u64,
        list: impl FnOnce(&mut Trace),
    ) -> u64 {
        let mut state = lock(&self.state);
        if state.steps.run.work.ops == 0 {
            self.begin_run(&mut state.steps, time);
        }
        state.steps.recorder.add(list);
        self.add_to_run(state, out, op, time)
    }

    /// The same after [`Stream::only_counts_launches`].
    #[inline(always)]
    pub fn count_launch(&self, out: &mut EventWriter, op: Op, time: u64) {
        let mut state = lock(&self.state);
        if !self.only_counts_launches() {
            self.join_new_run(&mut state.steps, time);
        }
        self.add_to_run(state, out, op, time);
    }

    /// Another thread has ended the run meanwhile. The next one's trace would lack this launch.
    #[cold]
    fn join_new_run(&self, steps: &mut Steps, time: u64) {
        if steps.run.work.ops == 0 {
            self.begin_run(steps, time);
        }
        steps.recorder.drop_trace();
    }

    #[cold]
    fn begin_run(&self, steps: &mut Steps, time: u64) {
        steps.run.began = if time == 0 { os::now() } else { time };
        steps.recorder.begin_run(steps.run.began);
        steps.next_checkpoint = steps.sampler.next_checkpoint(0).min(EagerRun::LONGEST);
        let only_counts = !steps.recorder.is_tracing() && !steps.recorder.wants_arguments();
        self.activity.only_counts.store(only_counts, Relaxed);
    }

    #[inline(always)]
    fn add_to_run(
        &self,
        mut state: impl DerefMut<Target = State>,
        out: &mut EventWriter,
        op: Op,
        time: u64,
    ) -> u64 {
        let position = self.count(&mut state);
        let Steps { run, last_work, next_checkpoint, .. } = &mut state.steps;
        (*last_work, run.position, run.submitted) = (position, position, run.submitted.max(time));
        run.work.push(op);
        self.activity.has_open_step.store(true, Relaxed);
        self.activity.run_length.store(run.work.ops, Relaxed);
        if run.work.ops >= *next_checkpoint {
            self.checkpoint(state, out, op);
        }
        position
    }

    /// All that only a few launches need, behind one comparison.
    #[cold]
    #[inline(never)]
    fn checkpoint(&self, mut state: impl DerefMut<Target = State>, out: &mut EventWriter, op: Op) {
        let steps = &mut state.steps;
        let sample = steps.sampler.checkpoint(out, self.id, &steps.run.work, op);
        if steps.run.work.ops >= EagerRun::LONGEST {
            self.end_run(&mut state, out, os::now());
        } else {
            steps.next_checkpoint =
                steps.sampler.next_checkpoint(steps.run.work.ops).min(EagerRun::LONGEST);
        }
        // Walking a stack takes too long for a spin lock.
        drop(state);
        if let Some(launches) = sample
            && !sampling::send_eager(out, self.id, launches)
        {
            lock(&self.state).steps.sampler.put_back(launches);
        }
    }

    /// The latest time at which it is known to have been given eager work, or to have run out of work.
    pub fn last_active(&self) -> u64 {
        lock(&self.state).steps.run.submitted.max(self.activity.drained_at.load(Relaxed))
    }

    /// Counts a graph launch that returned at `now`, and sets `clock` to its end.
    #[inline(always)]
    pub fn launched(
        self: &Arc<Self>,
        out: &mut EventWriter,
        now: u64,
        work: &Work,
        clock: &mut Clock,
    ) -> u64 {
        let mut state = lock(&self.state);
        self.send_run(&mut state, out, now);
        state.steps.recorder.graph_launched(work);
        self.activity.wants_arguments.store(true, Relaxed);
        state.steps.last_work = self.count(&mut state);
        self.activity.has_open_step.store(true, Relaxed);
        clock.set(&state.order.after, self, state.order.position);
        state.order.position
    }

    #[inline]
    pub fn has_open_step(&self) -> bool {
        self.activity.has_open_step.load(Relaxed)
    }

    /// Counts a copy to or from the host, which ends a step. The call began at `began`.
    pub fn host_copy(&self, out: &mut EventWriter, began: Option<u64>, copy: &HostCopy) -> u64 {
        let mut state = lock(&self.state);
        if state.steps.last_work > state.steps.reported {
            let now = os::now();
            self.send_run(&mut state, out, now);
            state.steps.recorder.step_ended();
            self.update_wants_arguments(&state.steps);
            let waited = now.saturating_sub(began.unwrap_or(now));
            out.emit_at(now, &HostCopy { stream: self.id, waited, ..*copy });
        }
        self.count(&mut state)
    }

    /// The host has seen the stream reach `position`. `wait` has what is the same for all streams.
    pub fn seen_at(&self, out: &mut EventWriter, position: u64, now: u64, wait: &Finished) {
        self.finish(position);
        let mut state = lock(&self.state);
        if position > state.steps.reported && state.steps.last_work > state.steps.reported {
            if position >= state.steps.last_work {
                self.activity.drained_at.store(now, Relaxed);
                self.activity.has_open_step.store(false, Relaxed);
            }
            state.steps.reported = position;
            self.send_run(&mut state, out, now);
            state.steps.recorder.step_ended();
            self.update_wants_arguments(&state.steps);
            out.emit_at(now, &Finished { stream: self.id, position, ..*wait });
        }
    }

    /// Whether the program has itself waited for the work at `position`.
    pub fn was_awaited(&self, position: u64) -> bool {
        lock(&self.state).steps.reported >= position
    }

    /// The eager operations that the daemon has yet to be told of.
    pub fn open_run(&self) -> EagerRun {
        let run = lock(&self.state).steps.run;
        EagerRun { work: privacy::redacted(run.work), ..run }
    }

    pub fn flush(&self, out: &mut EventWriter) {
        self.send_run(&mut lock(&self.state), out, os::now());
    }

    #[inline(always)]
    fn send_run(&self, state: &mut State, out: &mut EventWriter, now: u64) {
        if state.steps.run.work.ops > 0 {
            self.end_run(state, out, now);
        }
    }

    #[cold]
    fn end_run(&self, state: &mut State, out: &mut EventWriter, now: u64) {
        let Steps { run, recorder, sampler, .. } = &mut state.steps;
        sampler.end_run(out, self.id, (run.work.ops, run.work.ops < EagerRun::LONGEST), now);
        recorder.end_run(
            out,
            (&run.work, run.work.ops < EagerRun::LONGEST),
            now,
            allocations::try_keep_addresses,
        );
        self.update_wants_arguments(&state.steps);
        let auto_replayed = match self.activity.auto_replayed.load(Relaxed) {
            0 => 0,
            _ => self.activity.auto_replayed.swap(0, Relaxed),
        };
        let work = privacy::redacted(state.steps.run.work);
        let run = EagerRun {
            stream: self.id,
            auto_replayed,
            work,
            ..std::mem::take(&mut state.steps.run)
        };
        out.emit_at(now, &run);
        if auto_replayed > 0 || autograph_totals::is_due() {
            autograph_totals::send(out, "");
        }
        self.activity.run_length.store(0, Relaxed);
        self.activity.only_counts.store(false, Relaxed);
    }
}
