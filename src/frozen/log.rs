//! A thread's latest eager operations, and the steps among them.

use std::collections::VecDeque;

use crate::event::{NumberKind, NumberType, Origin, UseKind};
use crate::hash::KernelId;

/// A whole scalar parameter, a dimension of a grid, or the size of a copy or memset.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Number {
    pub kind: NumberKind,
    /// Of the parameter or the dimension, from 0.
    pub index: u32,
    pub declared: NumberType,
    pub bytes: u8,
    pub bits: u64,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub user: (UseKind, KernelId),
    pub origin: Origin,
    /// Parameters first. Which there are depends on the kernel alone.
    pub numbers: Vec<Number>,
    pub addresses: Vec<u64>,
    /// Whether the thread has recorded an event since its last operation, as it would to time this one.
    pub follows_event: bool,
}

/// Positions count all the operations that it has ever had.
#[derive(Default)]
pub struct Log {
    operations: VecDeque<Operation>,
    start: u64,
}

impl Log {
    pub const MOST_OPERATIONS: usize = 1 << 14;

    pub fn add(&mut self, operation: Operation) {
        if self.operations.len() == Self::MOST_OPERATIONS {
            self.operations.pop_front();
            self.start += 1;
        }
        self.operations.push_back(operation);
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.operations.len() as u64
    }

    pub(super) fn at(&self, position: u64) -> &Operation {
        &self.operations[(position - self.start) as usize]
    }

    /// Where the steps like `captured` begin, the latest first.
    pub(super) fn steps_before_end(&self, captured: &[Operation]) -> impl Iterator<Item = u64> {
        let mut end = self.end();
        std::iter::from_fn(move || {
            let latest = end.checked_sub(captured.len() as u64)?;
            end = (self.start..=latest).rev().find(|&it| self.has_step_at(it, captured))?;
            Some(end)
        })
    }

    /// Where the first such step from `position` on begins. Moves that past all that has been ruled out.
    pub(super) fn next_step(&self, captured: &[Operation], position: &mut u64) -> Option<u64> {
        *position = self.start.max(*position);
        while *position + captured.len() as u64 <= self.end() {
            let step = *position;
            if self.has_step_at(step, captured) {
                *position += captured.len() as u64;
                return Some(step);
            }
            *position += 1;
        }
        None
    }

    fn has_step_at(&self, position: u64, captured: &[Operation]) -> bool {
        let first = (position - self.start) as usize;
        let pairs = || self.operations.range(first..first + captured.len()).zip(captured);
        // Kernels of two modules can have one name.
        let is_alike = |(a, b): (&Operation, &Operation)| {
            a.user == b.user && a.numbers.len() >= b.numbers.len()
        };
        let shares_memory = |(a, b): (&Operation, &Operation)| {
            a.addresses.iter().any(|it| b.addresses.contains(it))
        };
        pairs().next_back().is_some_and(is_alike)
            && pairs().all(is_alike)
            && (pairs().any(shares_memory) || captured.iter().all(|it| it.addresses.is_empty()))
    }
}
