//! Chooses the work of a step or a node.

use super::{Generator, Scope};
use crate::program::{Cell, RESULT_SLOTS, RESULTS, SLOTS, Via, Work};

impl Generator {
    pub(super) fn work(&mut self, scope: &Scope) -> Work {
        if let Some(buffer) = self.random.pick(&scope.nameable).filter(|_| self.random.chance(25)) {
            return Work::Unfollowed { buffer, via: self.range_via() };
        }
        let (via, slot) = (self.via(), self.random.below(SLOTS));
        let target = self.random.pick(&scope.buffers).map(|buffer| Cell { buffer, slot });
        if let Some(from) = self
            .random
            .pick(&scope.readable)
            .filter(|_| self.features.end_pointers && self.random.chance(25))
        {
            return self.read_to_end(from);
        }
        match (self.random.below(100), self.random.pick(&scope.readable), target) {
            (0..40, Some(from), _) => Work::Copy { from, to: self.result_cell(), via },
            (40..60, Some(from), Some(to)) if from != to => Work::Copy { from, to, via },
            (0..88, _, Some(to)) => self.fill(to),
            _ => self.spin(),
        }
    }

    pub(super) fn fill(&mut self, to: Cell) -> Work {
        let via = self.random.one_of([Via::Driver, Via::Arguments, Via::Extra]);
        Work::Fill { to, value: 1 + self.random.below(99_999) as u32, via }
    }

    pub(super) fn work_for_node(&mut self, scope: &Scope) -> Work {
        loop {
            let work = self.work(scope);
            if self.features.copy_nodes || !work.is_transfer() {
                return work;
            }
        }
    }

    pub(super) fn read_to_end(&mut self, from: Cell) -> Work {
        Work::ReadToEnd { from, via: self.range_via() }
    }

    pub(super) fn spin(&mut self) -> Work {
        Work::Spin { nanoseconds: self.random.one_of([2_000, 20_000, 200_000]) }
    }

    pub(super) fn via(&mut self) -> Via {
        use Via::*;
        self.random.one_of([Driver, Arguments, Extra, Struct, MangledKernel])
    }

    fn range_via(&mut self) -> Via {
        // Two kernels that name one word and have no types may well be a signal and its wait.
        let untyped = if self.features.hidden_order { Via::Arguments } else { Via::MangledKernel };
        self.random.one_of([untyped, Via::Extra, Via::Struct, Via::MangledKernel])
    }

    pub(super) fn result_cell(&mut self) -> Cell {
        self.results_used += 1;
        Cell { buffer: RESULTS, slot: self.results_used % RESULT_SLOTS }
    }
}
