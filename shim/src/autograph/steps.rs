//! Joins runs into the steps that the [`PayoffMeter`] compares.
//!
//! A step goes from the first operation after a wait until the host sees the stream drained. Where the
//! program seldom waits, it is a stretch of about a thousand operations.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::hash::KernelId;
use graphwarden_core::payoff::{EndedStep, LaunchMode, PayoffMeter, Timing};
use graphwarden_core::settings::AutoGraph;

use super::{call_time, idle};
use crate::state::stream::Stream;
use crate::sys::{os, settings};
use crate::telemetry::autograph_totals::{self, TOTALS};

/// From the first length on, a step ends where a run begins as it did, so that it has whole iterations.
/// From the second on, it ends with any run.
const STRETCHES: [u64; 2] = [768, 4096];
/// The nanoseconds that the GPU is given to finish a stretch.
const GRACE: u64 = 300_000;
const STEPS_BETWEEN_TOTALS: u32 = 8;

struct Step {
    began: u64,
    first: KernelId,
    /// That of its latest run.
    stream: Arc<Stream>,
    operations: u64,
    has_built: bool,
}

#[derive(Default)]
pub struct Steps {
    meter: PayoffMeter,
    open: Option<Step>,
    count: u32,
    /// By the end of the last step, the launches that had been replayed or offloaded, and the worker's.
    taken_over: u64,
    by_worker: u64,
    /// The nanoseconds of all builds.
    build_time: u64,
}

impl Steps {
    /// The run before had `length` operations, and `is_cut` if it only grew too long. Nothing is queued.
    /// Graphs have just been `building` for so many nanoseconds.
    pub fn begin_run(
        &mut self,
        stream: &Arc<Stream>,
        first: KernelId,
        (length, is_cut): (u32, bool),
        building: Option<u64>,
    ) -> LaunchMode {
        let has_built = building.is_some();
        self.build_time += building.unwrap_or(0);
        if let Some(mut step) = self.open.take() {
            step.operations += u64::from(length);
            let drained = step.stream.activity.drained_at.load(Relaxed);
            let is_aligned = is_cut || first == step.first;
            if drained > step.began {
                self.end(&step, Timing::Took(drained - step.began));
            } else if step.operations >= STRETCHES[usize::from(!is_aligned)] {
                step.has_built |= has_built;
                self.end(&step, self.time_stretch(&step));
            } else {
                step.has_built |= has_built;
                self.open = Some(Step { stream: Arc::clone(stream), ..step });
                return self.meter.mode();
            }
        } else {
            self.meter.resume();
        }
        let mode = self.meter.mode();
        if !matches!(mode, LaunchMode::BackOff(_)) {
            let (began, stream) = (os::now(), Arc::clone(stream));
            if self.meter.times_calls() && settings::auto_graph() == AutoGraph::On {
                call_time::begin_step(began);
            }
            self.open = Some(Step { began, first, stream, operations: 0, has_built: false });
        }
        mode
    }

    /// The host's time says little if the GPU has fallen behind.
    fn time_stretch(&self, step: &Step) -> Timing {
        match self.meter.wants_timing() && idle::has_caught_up(&step.stream, GRACE) {
            true => Timing::Took(os::now() - step.began),
            false => Timing::GpuBehind,
        }
    }

    fn end(&mut self, step: &Step, timing: Timing) {
        let probes = self.meter.counts.probes;
        let took = if let Timing::Took(took) = timing { took } else { 0 };
        let is_good_part =
            |before: &mut u64, now| 4 * (now - std::mem::replace(before, now)) >= step.operations;
        let taken_over = TOTALS.launches.load(Relaxed) + TOTALS.offloaded.load(Relaxed);
        if settings::auto_graph() == AutoGraph::On {
            self.meter.end_step(EndedStep {
                operations: step.operations,
                is_helped: is_good_part(&mut self.taken_over, taken_over),
                is_by_worker: is_good_part(&mut self.by_worker, TOTALS.by_worker.load(Relaxed)),
                has_built: step.has_built,
                timing,
                in_calls: call_time::end_step(step.began + took),
            });
        }
        self.count = self.count.wrapping_add(1);
        if self.count.is_multiple_of(STEPS_BETWEEN_TOTALS) || self.meter.counts.probes != probes {
            autograph_totals::make_due();
        }
        TOTALS.probes.store(self.meter.counts.probes, Relaxed);
        TOTALS.back_offs.store(self.meter.counts.back_offs, Relaxed);
        TOTALS.saved.store(self.meter.saved() as i64 - self.build_time as i64, Relaxed);
        TOTALS.saved_margin.store(self.meter.saved_margin() as u64, Relaxed);
    }
}
