//! Decides whether `--auto-graph` pays.
//!
//! Queueing saves the program's thread time, but takes a core and can hold work back from the GPU, and
//! no formula tells which weighs more. So now and then a probe alternates eager and queued steps, and
//! compares each eager one with the latest queued ones of about its length, by the time for an operation.

mod comparison;
mod samples;
mod saving;
#[cfg(test)]
mod tests;

use comparison::Comparison;
use samples::Sample;
use saving::{Probe, Saving};

/// Which steps of a probe are eager. A host's speed drifts, so the two have to be mixed, and
/// in this order every position in a cycle of up to four steps gets both.
const PROBE: [bool; 12] =
    [true, false, false, true, true, true, false, true, false, false, true, false];
/// The steps between probes double from the least to the most, for as long as queueing pays.
const SPACINGS: std::ops::RangeInclusive<u64> = 24..=1536;
/// A step's time counts only if the one before was timed too, so it takes several to find the thread's own work.
const TIMED_BEFORE_PROBE: u64 = 3;
/// In nanoseconds. A longer step holds idle time, or so much work that nothing here can matter to it.
pub const LONGEST_STEP: u64 = 500_000_000;
/// How many probes in a row must find no gain, since a single one is mostly noise.
const LOSSES_TO_BACK_OFF: u8 = 2;
/// In operations. Back-offs grow fourfold from the first to the longest.
const BACK_OFFS: std::ops::RangeInclusive<u32> = 1 << 14..=1 << 22;
/// Steps count as one until they have this many operations together. Otherwise the short ones between a
/// program's waits could take a probe's eager turns from those that matter.
const LEAST_OPERATIONS: u64 = 64;
/// The share of the time that is worth a core. From the second on it is beyond doubt, and counts twice.
const LEAST_GAIN: f64 = 0.02;
const CLEAR_GAIN: f64 = 0.1;
/// A worker that does not keep up still helps a thread that spends this share of a step outside CUDA.
const LEAST_OWN_WORK: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchMode {
    Queue,
    /// Launch eagerly, to compare.
    Compare,
    /// Launch this many eagerly, and then [`PayoffMeter::resume`].
    BackOff(u32),
}

#[derive(Clone, Copy)]
pub enum Timing {
    /// In nanoseconds, until the GPU had finished.
    Took(u64),
    GpuBehind,
}

/// The nanoseconds that the launching threads spent in CUDA calls, waits included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallTime {
    pub all: u64,
    /// The part that the program would not have spent without the shim.
    pub in_shim: u64,
}

#[derive(Clone, Copy)]
pub struct EndedStep {
    pub operations: u64,
    /// A good part of it was replayed, or made by a worker that kept up.
    pub is_helped: bool,
    /// A good part was made by the worker, at whatever pace.
    pub is_by_worker: bool,
    pub has_built: bool,
    pub timing: Timing,
    /// Where [`PayoffMeter::times_calls`].
    pub in_calls: Option<CallTime>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Queueing,
    Probing,
    BackingOff,
}

#[derive(Default)]
pub struct PayoffCounts {
    pub probes: u64,
    pub back_offs: u64,
}

#[derive(Default)]
pub struct PayoffMeter {
    phase: Phase,
    /// Of the present phase, and whether any has been helped.
    steps: u64,
    has_helped: bool,
    /// The latest queued step whose calls were timed spent [`LEAST_OWN_WORK`] outside them.
    has_own_work: bool,
    /// Of the steps since the last one that was counted.
    uncounted_operations: u64,
    whole_steps: Comparison,
    in_calls: Comparison,
    /// Of this probe's eager steps.
    in_shim: Vec<Sample>,
    saving: Saving,
    /// The last step has ended with work still on the GPU, or with no look.
    is_gpu_behind: bool,
    /// Whether in this probe the GPU has fallen behind a queued step.
    has_fallen_behind: bool,
    /// How many probes in a row have found a gain, or none, and how many back-offs have not helped.
    gains: u32,
    losses: u8,
    back_offs: u32,
    pub counts: PayoffCounts,
}

impl PayoffMeter {
    /// Of the next step.
    pub fn mode(&self) -> LaunchMode {
        match self.phase {
            Phase::Probing if PROBE[self.steps as usize] => LaunchMode::Compare,
            Phase::BackingOff => {
                let length = u64::from(*BACK_OFFS.start()) << (2 * (self.back_offs - 1).min(16));
                LaunchMode::BackOff(length.min((*BACK_OFFS.end()).into()) as u32)
            }
            _ => LaunchMode::Queue,
        }
    }

    fn is_probing(&self) -> bool {
        self.phase == Phase::Probing
    }

    /// Whether the next step is in a probe, or among those that lead up to one.
    pub fn times_calls(&self) -> bool {
        self.is_probing() || self.steps + SPACINGS.start() >= self.spacing()
    }

    /// Whether the present step is in a probe or among the last before one.
    pub fn wants_timing(&self) -> bool {
        self.is_probing() || self.steps + TIMED_BEFORE_PROBE >= self.spacing()
    }

    /// In nanoseconds.
    pub fn saved(&self) -> f64 {
        self.saving.total
    }

    /// Its margin of error.
    pub fn saved_margin(&self) -> f64 {
        self.saving.margin()
    }

    fn spacing(&self) -> u64 {
        (SPACINGS.start() << self.gains.min(16)).min(*SPACINGS.end())
    }

    /// Comes before the first step, and ends a back-off.
    pub fn resume(&mut self) {
        self.is_gpu_behind = true;
        if self.phase == Phase::BackingOff {
            self.enter(Phase::Queueing);
        }
    }

    pub fn end_step(&mut self, step: EndedStep) {
        let EndedStep { operations, has_built, timing, in_calls, .. } = step;
        let is_helped = step.is_helped || (step.is_by_worker && self.has_own_work);
        let (is_eager, is_probe) = (self.mode() == LaunchMode::Compare, self.is_probing());
        let operations = operations.max(1);
        if !is_eager && is_helped {
            self.saving.queued(operations);
        }
        // If it was, this step's time includes that of earlier ones.
        let was_gpu_behind = self.is_gpu_behind;
        self.is_gpu_behind = matches!(timing, Timing::GpuBehind);
        match timing {
            _ if has_built => {}
            Timing::Took(took @ ..LONGEST_STEP) if !was_gpu_behind => {
                self.whole_steps.add(is_eager, operations, took);
                if let Some(CallTime { all, in_shim }) = in_calls {
                    self.in_calls.add(is_eager, operations, all);
                    if is_eager {
                        self.in_shim.push(Sample::of_step(operations, in_shim));
                    } else if operations >= LEAST_OPERATIONS {
                        self.has_own_work = 1.0 - all as f64 / took as f64 >= LEAST_OWN_WORK;
                    }
                }
            }
            Timing::GpuBehind => self.has_fallen_behind |= !is_eager,
            _ => {}
        }
        self.has_helped |= is_helped;
        self.uncounted_operations += operations;
        if self.uncounted_operations < LEAST_OPERATIONS {
            return;
        }
        (self.steps, self.uncounted_operations) = (self.steps + 1, 0);
        if is_probe && self.steps == PROBE.len() as u64 {
            self.end_probe();
        } else if !is_probe && self.steps >= self.spacing() {
            if self.has_helped { self.enter(Phase::Probing) } else { self.back_off() }
        }
    }

    fn back_off(&mut self) {
        (self.gains, self.back_offs) = (0, self.back_offs.saturating_add(1));
        self.counts.back_offs += 1;
        self.enter(Phase::BackingOff);
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.steps) = (phase, 0);
        (self.has_helped, self.has_fallen_behind) = (false, false);
    }

    fn end_probe(&mut self) {
        let (time, gains) = (self.whole_steps.eager_time(), self.whole_steps.take_gains());
        let measured = samples::mean(gains.iter().copied()).zip(time);
        let share = measured.map(|(gain, time)| gain / time);
        let slower = measured.map_or(0.0, |(gain, time)| time.max(time - gain));
        let (in_calls, in_shim) = (self.in_calls.take_gains(), std::mem::take(&mut self.in_shim));
        self.saving.probed(Probe { whole: gains, in_calls, in_shim }, slower);
        self.counts.probes += 1;
        // The host was the limit, and no longer is.
        let has_outrun_gpu = time.is_some() && self.has_fallen_behind;
        if share.map_or(has_outrun_gpu, |share| share > LEAST_GAIN) {
            self.gains = self.gains.saturating_add(1 + u32::from(share > Some(CLEAR_GAIN)));
            (self.losses, self.back_offs) = (0, self.back_offs / 2);
        } else {
            (self.gains, self.losses) = (0, self.losses.saturating_add(1));
        }
        if self.losses >= LOSSES_TO_BACK_OFF {
            return self.back_off();
        }
        self.enter(Phase::Queueing);
    }
}
