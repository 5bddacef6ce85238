//! The period of a loop that neither waits nor copies, from the hashes of a long run's operations.

use graphwarden_core::event::{RunHashed, StreamId};
use graphwarden_core::hash::WordMap;

const MAX_STREAMS: usize = 16;
const MAX_OPERATIONS: usize = 1 << 14;
const FEWEST_REPEATS: usize = 3;

#[derive(Default)]
struct Sequence {
    operations: Vec<u64>,
    /// For each prefix, the length of the longest other prefix that it ends with.
    borders: Vec<u32>,
    period: Option<u32>,
}

#[derive(Default)]
pub struct Periods(WordMap<StreamId, Sequence>);

impl Periods {
    pub fn feed(&mut self, hashed: &RunHashed, data: &[u8]) {
        if self.0.len() >= MAX_STREAMS && !self.0.contains_key(&hashed.stream) {
            self.0.clear();
        }
        let sequence = self.0.entry(hashed.stream).or_default();
        if hashed.earlier == 0 {
            *sequence = Sequence { period: sequence.period, ..Sequence::default() };
        }
        // An event may have been dropped.
        if sequence.operations.len() == hashed.earlier as usize
            && sequence.operations.len() < MAX_OPERATIONS
        {
            data.as_chunks().0.iter().for_each(|&word| sequence.push(u64::from_le_bytes(word)));
        }
    }

    /// In operations.
    pub fn of(&self, stream: StreamId) -> Option<u32> {
        self.0.get(&stream)?.period
    }
}

impl Sequence {
    /// Knuth, Morris and Pratt's prefix function.
    fn push(&mut self, operation: u64) {
        let mut border = self.borders.last().map_or(0, |&it| it as usize);
        while border > 0 && self.operations[border] != operation {
            border = self.borders[border - 1] as usize;
        }
        border += usize::from(self.operations.get(border) == Some(&operation));
        self.operations.push(operation);
        self.borders.push(border as u32);
        let (length, period) = (self.operations.len(), self.operations.len() - border);
        // What follows the loop's end does not take its period away. Its first layers repeat too,
        // and give way to the longer period.
        if length >= FEWEST_REPEATS * period && length >= 1024 {
            self.period = Some(period as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(operations: impl Iterator<Item = u64>) -> Option<u32> {
        let mut sequence = Sequence::default();
        operations.for_each(|it| sequence.push(it));
        sequence.period
    }

    #[test]
    fn it_is_the_iterations_and_not_the_layers() {
        let model = || [1, 2, 3].repeat(500).into_iter().chain([9]);
        assert_eq!(period((0..4).flat_map(|_| model()).chain([7, 7])), Some(1501));
        assert_eq!(period(0..5000), None);
    }
}
