//! The time that queueing has saved: the probes' gain for an operation, times the operations queued.
//!
//! A few whole steps say little, since the program's own time varies by as much as the gain. The time in
//! CUDA calls has little of that noise, but misses warmer caches and a host that waits without a call.
//! So the gain is the one in calls, as far as the whole steps allow it.

use std::collections::VecDeque;

use super::samples::{self, Estimate, Sample};

const PROBES_REMEMBERED: usize = 8;
/// How far the gain may lie from that of the whole steps. It is never more than twice theirs.
const STANDARD_ERRORS: f64 = 3.0;

struct Probe {
    /// What queueing would have saved each of its eager steps, in all and in calls.
    whole: Vec<Sample>,
    in_calls: Vec<Sample>,
    /// Those that were queued since the probe before.
    operations: u64,
}

#[derive(Default)]
pub struct Saving {
    probes: VecDeque<Probe>,
    /// By those probes, in nanoseconds for each operation.
    gain: f64,
    /// Queued since the last probe.
    operations: u64,
    /// In nanoseconds. A probe can correct it downwards.
    pub total: f64,
}

impl Saving {
    pub fn queued(&mut self, operations: u64) {
        self.operations += operations;
        self.total += self.gain * operations as f64;
    }

    /// The probe's operations took `time` each. The gain is the driver's share of that and stays about the
    /// same, while the noise grows with the rest. So a probe among compilations counts for little.
    pub fn probed(&mut self, mut whole: Vec<Sample>, mut in_calls: Vec<Sample>, time: f64) {
        whole.iter_mut().chain(&mut in_calls).for_each(|it| it.weight /= time.max(1.0).powi(2));
        self.probes.truncate(PROBES_REMEMBERED - 1);
        let operations = std::mem::take(&mut self.operations);
        self.probes.push_front(Probe { whole, in_calls, operations });
        let gain = self.estimate().unwrap_or(0.0);
        let operations = self.probes.iter().map(|probe| probe.operations).sum::<u64>();
        self.total += (gain - std::mem::replace(&mut self.gain, gain)) * operations as f64;
    }

    fn estimate(&self) -> Option<f64> {
        let of = |gains: fn(&Probe) -> &Vec<Sample>| {
            samples::estimate(self.probes.iter().flat_map(gains).copied())
        };
        let (whole, in_calls) = (of(|it| &it.whole)?, of(|it| &it.in_calls)?);
        let margin = STANDARD_ERRORS * whole.standard_error;
        let (least, shown) = (whole.mean - margin, beyond_noise(whole));
        Some(beyond_noise(in_calls).max(least).min(shown + shown.max(0.0).min(margin)))
    }
}

/// A James-Stein estimate: zero within one standard error, and close to the mean from a few on.
fn beyond_noise(Estimate { mean, standard_error }: Estimate) -> f64 {
    if mean.abs() > standard_error { mean - standard_error.powi(2) / mean } else { 0.0 }
}
