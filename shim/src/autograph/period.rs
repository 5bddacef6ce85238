//! The period of a loop that only launches. Its runs are cut after whole iterations. Otherwise each run
//! would begin elsewhere in the loop, and a loop of N launches would need up to N graphs.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::period::{FEWEST_REPEATS, Sequence};

const MOST_OPERATIONS: usize = 1 << 13;

/// It stays until another is found, so that neither a wait nor a probe's eager runs move the cuts.
static PERIOD: AtomicU32 = AtomicU32::new(1);

/// The latest queued operations with no other call between them.
pub struct History(Sequence);

impl History {
    pub const fn new() -> Self {
        Self(Sequence::new())
    }

    pub fn add(&mut self, operation: u64, begins_run: bool) {
        if begins_run || self.0.operation_count() == MOST_OPERATIONS {
            self.0.clear();
        }
        // In less than a few of the known loop's iterations, what repeats may be only its layers.
        let known = PERIOD.load(Relaxed);
        if let Some(found) = self.0.push(operation).filter(|&it| it != known)
            && self.0.operation_count() >= FEWEST_REPEATS * known as usize
        {
            PERIOD.store(found, Relaxed);
        }
    }
}

/// Rounds a number of operations up. The queue must be drained.
pub fn whole_iterations(operations: u32) -> u32 {
    operations.next_multiple_of(PERIOD.load(Relaxed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_outlasts_waits_and_gaps_and_gives_way_to_another_loops() {
        let mut history = History::new();
        let mut periods = |operations: &mut dyn Iterator<Item = u64>, after_wait: bool| {
            let mut seen = Vec::from_iter(operations.enumerate().map(|(index, operation)| {
                history.add(operation, after_wait && index == 0);
                PERIOD.load(Relaxed)
            }));
            seen.dedup();
            seen
        };
        let layered = |at: u64| if at % 2001 == 2000 { 99 } else { at % 2001 % 80 };
        assert_eq!(periods(&mut (0..30_000).map(layered), true), [1, 80, 2001]);
        assert_eq!(periods(&mut (0..1500).chain(2600..30_000).map(layered), true), [2001]);
        assert_eq!(periods(&mut (0..30_000).map(|at| at % 64), false), [2001, 64]);
    }
}
