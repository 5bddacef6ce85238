//! The period of a loop that neither waits nor copies, from the hashes of a long run's operations.

use graphwarden_core::event::{RunHashed, StreamId};
use graphwarden_core::hash::WordMap;
use graphwarden_core::period::Sequence;

const MAX_STREAMS: usize = 16;
const MAX_OPERATIONS: usize = 1 << 14;

/// What follows a loop's end does not take its period away.
#[derive(Default)]
pub struct Periods(WordMap<StreamId, (Sequence, Option<u32>)>);

impl Periods {
    pub fn feed(&mut self, hashed: &RunHashed, data: &[u8]) {
        if self.0.len() >= MAX_STREAMS && !self.0.contains_key(&hashed.stream) {
            self.0.clear();
        }
        let (sequence, period) = self.0.entry(hashed.stream).or_default();
        if hashed.earlier == 0 {
            sequence.clear();
        }
        // An event may have been dropped.
        if sequence.operation_count() == hashed.earlier as usize
            && sequence.operation_count() < MAX_OPERATIONS
        {
            for &word in data.as_chunks().0 {
                *period = sequence.push(u64::from_le_bytes(word)).or(*period);
            }
        }
    }

    /// In operations.
    pub fn of(&self, stream: StreamId) -> Option<u32> {
        self.0.get(&stream)?.1
    }
}
