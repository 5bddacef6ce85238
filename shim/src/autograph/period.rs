//! The period of a loop that makes no other call. Its runs are cut after whole iterations. Otherwise
//! each would begin elsewhere in the loop, and every launch would come to begin a chunk of its own.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::period::Sequence;

const MOST_OPERATIONS: usize = 1 << 13;

/// One where none is known.
static PERIOD: AtomicU32 = AtomicU32::new(1);

/// The operations that have been read since the latest run that did not follow a cut.
pub struct History(Sequence);

impl History {
    pub const fn new() -> Self {
        Self(Sequence::new())
    }

    pub fn clear(&mut self) {
        self.0.clear();
        self.publish();
    }

    pub fn add(&mut self, operation: u64) {
        if self.0.operation_count() < MOST_OPERATIONS {
            self.0.push(operation);
            self.publish();
        } else if self.0.period().is_none() {
            // The loop may have begun later.
            self.0.restart();
        }
    }

    fn publish(&self) {
        let period = self.0.period().unwrap_or(1);
        if PERIOD.load(Relaxed) != period {
            PERIOD.store(period, Relaxed);
        }
    }
}

/// Rounds a number of operations up. The queue must be drained.
pub fn whole_iterations(operations: u32) -> u32 {
    operations.next_multiple_of(PERIOD.load(Relaxed))
}
