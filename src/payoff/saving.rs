//! The time that queueing has saved: the probes' gain for an operation, times the operations queued.
//!
//! A few whole steps say little, since the program's own time varies by as much as the gain. The time in
//! CUDA calls has little of that noise, but misses warmer caches and a host that waits without a call.
//! So the gain is the one in calls, as far as the whole steps allow it. What the shim adds to an eager
//! step is then taken off, since the bare program does not spend that.

use std::collections::VecDeque;

use super::samples::{self, Estimate, Sample};

const PROBES_REMEMBERED: usize = 8;
/// In standard errors, how far the gain may lie below and above that of the whole steps. Warmer caches are
/// the rule, and waits without a call the exception.
const MOST_BELOW: f64 = 1.5;
const MOST_ABOVE: f64 = 3.0;
/// The margin of error, in standard errors. It is wide, since a probe's eager steps are all compared with the same
/// queued ones, whose noise the standard error leaves out.
const MARGIN: f64 = 3.0;

pub struct Probe {
    /// What queueing would have saved each of its eager steps, in all and in calls.
    pub whole: Vec<Sample>,
    pub in_calls: Vec<Sample>,
    /// What the shim added to each.
    pub in_shim: Vec<Sample>,
}

#[derive(Default)]
pub struct Saving {
    /// Each with the operations that were queued since the one before.
    probes: VecDeque<(Probe, u64)>,
    /// By those probes, in nanoseconds for each operation.
    gain: f64,
    gain_margin: f64,
    /// Queued since the last probe, and in all.
    operations: u64,
    all_operations: u64,
    /// In nanoseconds. A probe can correct it downwards.
    pub total: f64,
}

impl Saving {
    pub fn queued(&mut self, operations: u64) {
        self.operations += operations;
        self.all_operations += operations;
        self.total += self.gain * operations as f64;
    }

    /// How far the total may be off, either way.
    pub fn margin(&self) -> f64 {
        self.gain_margin * self.all_operations as f64
    }

    /// The probe's operations took `time` each. The gain is the driver's share of that and stays about the
    /// same, while the noise grows with the rest. So a probe among compilations counts for little.
    pub fn probed(&mut self, mut probe: Probe, time: f64) {
        let samples = probe.whole.iter_mut().chain(&mut probe.in_calls).chain(&mut probe.in_shim);
        samples.for_each(|it| it.weight /= time.max(1.0).powi(2));
        self.probes.truncate(PROBES_REMEMBERED - 1);
        self.probes.push_front((probe, std::mem::take(&mut self.operations)));
        let whole = self.pooled(|it| &it.whole);
        self.gain_margin = whole.as_ref().map_or(0.0, |it| MARGIN * it.standard_error);
        let gain = whole.and_then(|whole| self.estimate(whole)).unwrap_or(0.0);
        let operations = self.probes.iter().map(|(_, operations)| operations).sum::<u64>();
        self.total += (gain - std::mem::replace(&mut self.gain, gain)) * operations as f64;
    }

    fn pooled(&self, part: fn(&Probe) -> &Vec<Sample>) -> Option<Estimate> {
        samples::estimate(self.probes.iter().flat_map(|(probe, _)| part(probe)).copied())
    }

    fn estimate(&self, whole: Estimate) -> Option<f64> {
        let in_calls = self.pooled(|it| &it.in_calls)?;
        let least = whole.mean - MOST_BELOW * whole.standard_error;
        let (most_above, shown) = (MOST_ABOVE * whole.standard_error, beyond_noise(whole));
        // It is never more than twice that of the whole steps.
        let gain = beyond_noise(in_calls).max(least).min(shown + shown.max(0.0).min(most_above));
        // Where the GPU is the limit the shim costs nothing, so it cannot make a loss.
        Some(gain - self.pooled(|it| &it.in_shim)?.mean.min(gain.max(0.0)))
    }
}

/// A James-Stein estimate: zero within one standard error, and close to the mean from a few on.
fn beyond_noise(Estimate { mean, standard_error }: Estimate) -> f64 {
    if mean.abs() > standard_error { mean - standard_error.powi(2) / mean } else { 0.0 }
}
