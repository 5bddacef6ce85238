//! llama.cpp's rule for when a cache slot uses its graph.

/// How a call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Eager,
    /// Capture, update or instantiate, and launch.
    Capture,
    Replay,
}

/// A slot trusts a shape only once it has seen it twice running, and any other shape resets that.
#[derive(Default)]
pub struct Warmup {
    previous_batch: Option<usize>,
    complete: bool,
}

impl Warmup {
    pub fn next_call(&mut self, batch: usize) -> Mode {
        let repeated = self.previous_batch.replace(batch) == Some(batch);
        let was_complete = std::mem::replace(&mut self.complete, repeated);
        match (repeated, was_complete) {
            (false, _) => Mode::Eager,
            (true, false) => Mode::Capture,
            (true, true) => Mode::Replay,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Mode::{Capture, Eager, Replay};
    use super::*;

    fn modes(batches: &[usize]) -> Vec<Mode> {
        let mut warmup = Warmup::default();
        (batches.iter().map(|&batch| warmup.next_call(batch))).collect()
    }

    #[test]
    fn a_fixed_batch_is_captured_once() {
        assert_eq!(modes(&[4; 4]), [Eager, Capture, Replay, Replay]);
    }

    #[test]
    fn strict_alternation_never_gets_a_graph() {
        assert_eq!(modes(&[1, 4].repeat(3)), [Eager; 6]);
    }

    #[test]
    fn every_interruption_costs_another_capture() {
        let cycle = [Eager, Capture, Replay, Eager];
        assert_eq!(modes(&[1, 1, 1, 4].repeat(3)), cycle.repeat(3));
    }
}
