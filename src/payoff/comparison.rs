//! Compares a probe's eager steps with the latest queued ones of about their length.

use std::collections::{BTreeMap, VecDeque};

use super::samples::{self, Sample};

/// The queued steps that an eager one is compared with.
const NEIGHBOURS: usize = 5;

#[derive(Default)]
pub struct Comparison {
    /// By their rounded lengths.
    queued: BTreeMap<u64, VecDeque<Sample>>,
    eager: Vec<(u64, Sample)>,
}

/// Keeps its three highest bits.
fn rounded(operations: u64) -> u64 {
    let dropped = operations.ilog2().saturating_sub(2);
    operations >> dropped << dropped
}

impl Comparison {
    pub fn add(&mut self, is_eager: bool, operations: u64, nanoseconds: u64) {
        let sample = Sample::of_step(operations, nanoseconds);
        if is_eager {
            self.eager.push((rounded(operations), sample));
        } else {
            let latest = self.queued.entry(rounded(operations)).or_default();
            latest.truncate(NEIGHBOURS - 1);
            latest.push_front(sample);
        }
    }

    /// For each operation of this probe's eager steps.
    pub fn eager_time(&self) -> Option<f64> {
        samples::mean(self.eager.iter().map(|&(_, sample)| sample))
    }

    /// Ends the probe. Gives what queueing would have saved each of its eager steps.
    pub fn take_gains(&mut self) -> Vec<Sample> {
        let gain = |(length, eager): (u64, Sample)| {
            let queued = samples::mean(self.queued.get(&length)?.iter().copied())?;
            Some(Sample { value: eager.value - queued, ..eager })
        };
        self.eager.drain(..).filter_map(gain).collect()
    }
}
