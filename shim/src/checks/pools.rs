//! Finds the stream-ordered allocations that map memory which their pool had given back.
//!
//! A busy machine also makes a call slow, so the pool's own size has to prove it. The driver is asked
//! for that only around a slow allocation, and a thread that has none times only a sample.

use graphwarden_core::event::PoolRemapped;

use crate::cuda::pools::{PoolSize, PoolSource};
use crate::sys::os;
use crate::telemetry::{EventWriter, origin};

/// In nanoseconds. An allocation from memory that the pool has takes one or two microseconds. One that
/// maps memory takes longer than this, and so does a wait that unmaps some.
const SLOW: u64 = 25_000;
/// This many allocations in a row are timed, after each remapping and once in each period.
const SAMPLE: u32 = 512;
const PERIOD: u64 = 200_000_000;

/// One thread's.
#[derive(Default)]
pub struct PoolWatch {
    left_to_time: u32,
    next_sample: u64,
    /// When the latest timed allocation returned.
    returned: u64,
    /// Whether the latest slow allocation's pool may give memory back.
    is_suspect: bool,
    /// What a pool had when it was last asked, if no wait can have come since.
    known: Option<(PoolSource, PoolSize)>,
}

impl PoolWatch {
    /// Gives the time if this allocation is timed.
    #[inline(always)]
    pub fn before(&mut self, source: PoolSource) -> Option<u64> {
        (self.left_to_time > 0).then(|| self.begin(source))
    }

    /// `now` is when the shim had recorded an allocation that was not timed.
    #[inline(always)]
    pub fn passed(&mut self, now: u64) {
        if now >= self.next_sample {
            *self = Self { left_to_time: SAMPLE, next_sample: now + PERIOD, ..Self::default() };
        }
    }

    #[cold]
    fn begin(&mut self, source: PoolSource) -> u64 {
        self.left_to_time -= 1;
        let now = os::now();
        if !self.is_suspect || now - self.returned < SLOW {
            return now;
        }
        self.known = source.size().map(|size| (source, size));
        os::now()
    }

    /// Comes directly after a timed allocation of `bytes` has succeeded.
    #[cold]
    pub fn after(&mut self, out: &mut EventWriter, source: PoolSource, bytes: u64, began: u64) {
        self.returned = os::now();
        let took = self.returned - began;
        if took < SLOW {
            return;
        }
        let Some(now) = source.size() else { return };
        self.is_suspect = now.release_threshold < now.peak;
        let before = self.known.replace((source, now)).map(|(_, size)| size);
        let Some(before) = before.filter(|it| self.is_suspect && it.pool == now.pool) else {
            return;
        };
        // What lies beyond the earlier peak is growth, which no threshold would have saved.
        let remapped = now.reserved.min(before.peak).saturating_sub(before.reserved);
        if remapped > 0 {
            self.left_to_time = SAMPLE;
            let stack = origin::FINDINGS.origin(out).stack;
            origin::send(out, [stack]);
            out.emit(&PoolRemapped {
                pool: now.pool.0,
                release_threshold: now.release_threshold,
                peak: now.peak,
                bytes,
                mapped: now.reserved - before.reserved,
                remapped,
                took,
                stack,
                is_given: matches!(source, PoolSource::Given(_)).into(),
            });
        }
    }
}
