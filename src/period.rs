//! The period of a loop, from its operations alone.

pub const FEWEST_REPEATS: usize = 3;
const FEWEST_OPERATIONS: usize = 1024;

#[derive(Default)]
pub struct Sequence {
    operations: Vec<u64>,
    /// For each prefix, the length of the longest other prefix that it ends with.
    borders: Vec<u32>,
}

impl Sequence {
    pub const fn new() -> Self {
        Self { operations: Vec::new(), borders: Vec::new() }
    }

    pub fn operation_count(&self) -> usize {
        self.operations.len()
    }

    pub fn clear(&mut self) {
        self.operations.clear();
        self.borders.clear();
    }

    /// Gives the period of all operations so far, if they repeat. A loop's first layers do too, and give way
    /// to the longer period. This is Knuth, Morris and Pratt's prefix function.
    pub fn push(&mut self, operation: u64) -> Option<u32> {
        let mut border = self.borders.last().map_or(0, |&it| it as usize);
        while border > 0 && self.operations[border] != operation {
            border = self.borders[border - 1] as usize;
        }
        border += usize::from(self.operations.get(border) == Some(&operation));
        self.operations.push(operation);
        self.borders.push(border as u32);
        let (length, period) = (self.operations.len(), self.operations.len() - border);
        (length >= FEWEST_OPERATIONS.max(FEWEST_REPEATS * period)).then_some(period as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(operations: impl Iterator<Item = u64>) -> Option<u32> {
        let mut sequence = Sequence::default();
        operations.fold(None, |known, it| sequence.push(it).or(known))
    }

    #[test]
    fn it_is_the_iterations_and_not_the_layers() {
        let model = || [1, 2, 3].repeat(500).into_iter().chain([9]);
        assert_eq!(period((0..4).flat_map(|_| model()).chain([7, 7])), Some(1501));
        assert_eq!(period(0..5000), None);
    }
}
