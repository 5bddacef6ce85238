//! The time that queueing has saved: the probes' gain for an operation, times the operations queued.

use std::collections::VecDeque;

use super::samples::{self, Estimate, Sample};

const PROBES_REMEMBERED: usize = 8;

struct Probe {
    /// What queueing would have saved each of its eager steps.
    gains: Vec<Sample>,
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
    pub fn probed(&mut self, mut gains: Vec<Sample>, time: f64) {
        gains.iter_mut().for_each(|it| it.weight /= time.max(1.0).powi(2));
        self.probes.truncate(PROBES_REMEMBERED - 1);
        self.probes.push_front(Probe { gains, operations: std::mem::take(&mut self.operations) });
        let all = self.probes.iter().flat_map(|probe| probe.gains.iter().copied());
        let gain = samples::estimate(all).map_or(0.0, beyond_noise);
        let operations = self.probes.iter().map(|probe| probe.operations).sum::<u64>();
        self.total += (gain - std::mem::replace(&mut self.gain, gain)) * operations as f64;
    }
}

/// A James-Stein estimate: zero within one standard error, and close to the mean from a few on.
fn beyond_noise(Estimate { mean, standard_error }: Estimate) -> f64 {
    if mean.abs() > standard_error { mean - standard_error.powi(2) / mean } else { 0.0 }
}
