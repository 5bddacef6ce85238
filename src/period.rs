//! The period of a loop, from its operations alone.

const FEWEST_REPEATS: usize = 3;
const FEWEST_OPERATIONS: usize = 1024;

#[derive(Default)]
pub struct Sequence {
    operations: Vec<u64>,
    /// For each prefix, the length of the longest other prefix that it ends with.
    borders: Vec<u32>,
    period: Option<u32>,
}

impl Sequence {
    pub const fn new() -> Self {
        Self { operations: Vec::new(), borders: Vec::new(), period: None }
    }

    pub fn operation_count(&self) -> usize {
        self.operations.len()
    }

    /// In operations.
    pub fn period(&self) -> Option<u32> {
        self.period
    }

    /// Forgets the operations. The period stays until another is found.
    pub fn restart(&mut self) {
        self.operations.clear();
        self.borders.clear();
    }

    pub fn clear(&mut self) {
        self.restart();
        self.period = None;
    }

    /// Knuth, Morris and Pratt's prefix function.
    pub fn push(&mut self, operation: u64) {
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
        if length >= FEWEST_OPERATIONS.max(FEWEST_REPEATS * period) {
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
