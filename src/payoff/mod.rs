//! Decides whether `--auto-graph` pays.
//!
//! Queueing saves the program's thread time, but takes a core and can hold work back from the GPU, and
//! no formula tells which weighs more. So now and then a probe alternates eager and queued steps, and
//! compares each eager one with the latest queued ones of about its length, by the time for an operation.

mod samples;
mod saving;

use std::collections::{BTreeMap, VecDeque};

use samples::Sample;
use saving::Saving;

/// Which steps of a probe are eager. A host's speed drifts, so the two have to be mixed, and
/// in this order every position in a cycle of up to four steps gets both.
const PROBE: [bool; 12] =
    [true, false, false, true, true, true, false, true, false, false, true, false];
/// The steps between probes double from the least to the most, for as long as queueing pays.
const SPACINGS: std::ops::RangeInclusive<u64> = 24..=1536;
/// In nanoseconds. A longer step holds idle time, or so much work that nothing here can matter to it.
const LONGEST_STEP: u64 = 500_000_000;
/// How many probes in a row must find no gain, since a single one is mostly noise.
const LOSSES_TO_BACK_OFF: u8 = 2;
/// In operations. Back-offs grow fourfold from the first to the longest.
const BACK_OFFS: std::ops::RangeInclusive<u32> = 1 << 14..=1 << 22;
/// The queued steps that an eager one is compared with.
const NEIGHBOURS: usize = 5;
/// Steps count as one until they have this many operations together. Otherwise the short ones between a
/// program's waits could take a probe's eager turns from those that matter.
const LEAST_OPERATIONS: u64 = 64;
/// The share of the time that is worth a core. From the second on it is beyond doubt, and counts twice.
const LEAST_GAIN: f64 = 0.02;
const CLEAR_GAIN: f64 = 0.1;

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
    /// Of the steps since the last one that was counted.
    uncounted_operations: u64,
    /// The times of the latest queued steps of each length, and of this probe's eager ones.
    queued: BTreeMap<u64, VecDeque<Sample>>,
    eager: Vec<(u64, Sample)>,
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

/// Keeps its three highest bits.
fn rounded(operations: u64) -> u64 {
    let dropped = operations.ilog2().saturating_sub(2);
    operations >> dropped << dropped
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

    /// Whether the present step is in a probe, or the next will be.
    pub fn wants_timing(&self) -> bool {
        self.phase == Phase::Probing || self.steps + 1 >= self.spacing()
    }

    /// In nanoseconds.
    pub fn saved(&self) -> f64 {
        self.saving.total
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

    /// A step `is_helped` if a good part of it was replayed, or made by a worker that kept up.
    pub fn end_step(&mut self, operations: u64, is_helped: bool, has_built: bool, timing: Timing) {
        let (is_eager, is_probe) =
            (self.mode() == LaunchMode::Compare, self.phase == Phase::Probing);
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
                let sample =
                    Sample { value: took as f64 / operations as f64, weight: operations as f64 };
                if is_eager {
                    self.eager.push((rounded(operations), sample));
                } else {
                    let latest = self.queued.entry(rounded(operations)).or_default();
                    latest.truncate(NEIGHBOURS - 1);
                    latest.push_front(sample);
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
        let eager = std::mem::take(&mut self.eager);
        let gains = Vec::from_iter(eager.iter().filter_map(|(length, eager)| {
            let queued = samples::mean(self.queued.get(length)?.iter().copied())?;
            Some(Sample { value: eager.value - queued, ..*eager })
        }));
        let time = samples::mean(eager.into_iter().map(|(_, sample)| sample));
        let measured = samples::mean(gains.iter().copied()).zip(time);
        let share = measured.map(|(gain, time)| gain / time);
        self.saving.probed(gains, measured.map_or(0.0, |(gain, time)| time.max(time - gain)));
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

#[cfg(test)]
mod tests {
    use super::*;

    const US: u64 = 1000;

    struct Outcome {
        queued: f64,
        backed_off: f64,
        /// In microseconds.
        saved: f64,
    }

    /// `step` is given its number and whether it is queued. The shares are of the steps.
    fn drive(steps: u64, step: impl Fn(u64, bool) -> (u64, Timing)) -> Outcome {
        let (mut meter, mut bypassed) = (PayoffMeter::default(), 0);
        let (mut queued, mut backed_off) = (0, 0);
        for number in 0..steps {
            let mode = meter.mode();
            let (operations, timing) = step(number, mode == LaunchMode::Queue);
            if let LaunchMode::BackOff(length) = mode {
                (backed_off, bypassed) = (backed_off + 1, bypassed + operations);
                if bypassed >= length.into() {
                    bypassed = 0;
                    meter.resume();
                }
            } else {
                queued += u64::from(mode == LaunchMode::Queue);
                meter.end_step(operations, true, false, timing);
            }
        }
        let [queued, backed_off] = [queued, backed_off].map(|it| it as f64 / steps as f64);
        Outcome { queued, backed_off, saved: meter.saved() / US as f64 }
    }

    fn timed(steps: u64, took: impl Fn(u64, bool) -> u64) -> Outcome {
        drive(steps, |step, is_queued| (500, Timing::Took(took(step, is_queued) * US)))
    }

    #[test]
    fn a_gain_is_measured_in_steps_of_two_kinds_and_seldom_probed() {
        let it = drive(10_000, |step, is_queued| {
            let (operations, eager) = [(460, 3000), (760, 8000)][step as usize % 2];
            (operations, Timing::Took((eager - 1000 * u64::from(is_queued)) * US))
        });
        assert!(it.queued > 0.99 && it.backed_off == 0.0);
        assert!((it.saved / (it.queued * 10_000.0 * 1000.0) - 1.0).abs() < 0.1, "{}", it.saved);
    }

    #[test]
    fn a_host_that_speeds_up_does_not_look_like_a_loss() {
        let it = timed(
            200,
            |step, is_queued| if step < 24 { 9000 } else { 3000 } - 300 * u64::from(is_queued),
        );
        assert_eq!(it.saved.round(), (it.queued * 200.0).round() * 300.0);
    }

    #[test]
    fn a_loss_or_a_tiny_gain_leads_to_longer_and_longer_back_offs() {
        for took in [3100, 2990] {
            let it = timed(100_000, |_, is_queued| if is_queued { took } else { 3000 });
            assert!(it.queued < 0.01 && (it.saved < 0.0) == (took > 3000), "{}", it.queued);
        }
    }

    #[test]
    fn a_loss_that_ends_lets_queueing_resume() {
        let took = |step, is_queued| if is_queued == (step < 1000) { 3000 } else { 2000 };
        assert!(timed(20_000, took).queued > 0.8);
    }

    #[test]
    fn pauses_and_stray_slow_steps_do_not_hide_a_gain() {
        let took = |step: u64, is_queued| {
            let noise = [(7, 20_000), (50, 2_000_000)];
            let noise = noise.map(|(every, us)| us * u64::from(step.is_multiple_of(every)));
            noise.iter().sum::<u64>() + if is_queued { 2700 } else { 3000 }
        };
        assert_eq!(timed(20_000, took).backed_off, 0.0);
    }

    #[test]
    fn a_disturbed_first_probe_soon_counts_for_little() {
        let noise = |step| if step < 40 { crate::hash::mix(step, 1) % 30_000 } else { 0 };
        let it = timed(1000, |step, is_queued| noise(step) + if is_queued { 2000 } else { 3000 });
        assert!((it.saved / (it.queued * 1000.0 * 1000.0) - 1.0).abs() < 0.25, "{}", it.saved);
    }

    /// In microseconds, for each step: what a compiler takes, between `least` and twice that.
    fn compiling(step: u64, seed: u64, least: u64) -> u64 {
        least + crate::hash::mix(step, seed) % least
    }

    #[test]
    fn a_start_up_that_fills_half_the_probes_does_not_spoil_the_time_saved() {
        for seed in 0..50 {
            let it = timed(260, |step, is_queued| {
                let jitter = crate::hash::mix(step, seed) % 500;
                let start_up = if step < 72 { compiling(step, seed, 60_000) } else { 0 };
                start_up + jitter + if is_queued { 7500 } else { 10_000 }
            });
            assert!((it.saved / (it.queued * 260.0 * 2500.0) - 1.0).abs() < 0.25, "{seed}");
        }
    }

    #[test]
    fn noise_alone_is_mostly_no_time_saved_or_lost() {
        let is_silent =
            |seed: &u64| timed(60, |step, _| compiling(step, *seed, 60_000)).saved == 0.0;
        assert!((0..100).filter(is_silent).count() > 40);
    }

    #[test]
    fn short_steps_between_the_long_ones_take_no_turn_of_a_probe() {
        for short in 1..8 {
            let (mut meter, mut compared) = (PayoffMeter::default(), 0);
            while meter.counts.probes == 0 {
                (0..short).for_each(|_| meter.end_step(3, true, false, Timing::Took(50 * US)));
                compared += u32::from(meter.mode() == LaunchMode::Compare);
                meter.end_step(1000, true, false, Timing::Took(9000 * US));
            }
            assert_eq!(compared, 6, "{short}");
        }
    }

    #[test]
    fn steps_that_never_repeat_are_compared_by_their_operations() {
        let it = drive(20_000, |step, is_queued| {
            let operations = 300 + crate::hash::mix(step, 1) % 400;
            (operations, Timing::Took(operations * if is_queued { 8 } else { 10 } * US))
        });
        assert!(
            it.queued > 0.98 && (it.saved / (it.queued * 20_000.0 * 1000.0) - 1.0).abs() < 0.02
        );
    }

    #[test]
    fn steps_that_nothing_helps_need_no_probe_to_back_off() {
        let mut meter = PayoffMeter::default();
        (0..*SPACINGS.start()).for_each(|_| meter.end_step(250, false, false, Timing::Took(US)));
        assert_eq!((meter.mode(), meter.counts.probes), (LaunchMode::BackOff(1 << 14), 0));
    }

    #[test]
    fn a_wait_for_the_work_of_earlier_steps_is_no_time_saved() {
        for period in 2..12 {
            let it = drive(10_000, |step, is_queued| match step % period {
                0 => (1000, Timing::Took((period + u64::from(!is_queued)) * 14_000 * US)),
                _ => (1000, Timing::GpuBehind),
            });
            assert!(it.saved == 0.0 && it.backed_off > 0.9, "{period}");
        }
    }

    #[test]
    fn a_gpu_that_is_behind_means_a_gain_only_if_eager_steps_leave_it_idle() {
        assert!(drive(100_000, |_, _| (1000, Timing::GpuBehind)).backed_off > 0.98);
        let it = drive(10_000, |_, is_queued| {
            (1000, if is_queued { Timing::GpuBehind } else { Timing::Took(3000 * US) })
        });
        assert!(it.backed_off == 0.0 && it.saved == 0.0);
    }
}
