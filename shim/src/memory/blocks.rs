//! Every live allocation by address, and the latest freed ones until their addresses are reused.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use graphwarden_core::hash::slot_of;

use super::Allocation;

/// A freed block matters only to a graph that was captured before the free and is instantiated
/// after it, so a short memory will do.
const MOST_FREED: usize = 1024;
const RECENT: usize = 4096;

pub struct Blocks {
    /// No two overlap.
    by_base: BTreeMap<u64, Arc<Allocation>>,
    freed: VecDeque<Arc<Allocation>>,
    recent: [Option<Arc<Allocation>>; RECENT],
}

impl Blocks {
    pub const fn new() -> Self {
        Self { by_base: BTreeMap::new(), freed: VecDeque::new(), recent: [const { None }; RECENT] }
    }

    pub fn find(&mut self, address: u64) -> Option<&Arc<Allocation>> {
        let slot = &mut self.recent[slot_of::<RECENT>(address)];
        // A live block is always in the map, so the cache cannot be wrong about one.
        if !slot.as_ref().is_some_and(|block| block.holds(address) && block.is_live()) {
            let (_, block) = self
                .by_base
                .range(..=address)
                .next_back()
                .filter(|(_, block)| block.holds(address))?;
            *slot = Some(Arc::clone(block));
        }
        slot.as_ref()
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Arc<Allocation>> {
        self.by_base
            .range(..range.end)
            .rev()
            .map(|(_, block)| block)
            .take_while(move |block| block.end() > range.start)
    }

    /// Whatever it overlaps is forgotten.
    pub fn insert(&mut self, block: &Arc<Allocation>) {
        loop {
            let Some(base) = self.overlapping(block.base..block.end()).next().map(|old| old.base)
            else {
                break;
            };
            self.by_base.remove(&base);
        }
        self.by_base.insert(block.base, Arc::clone(block));
    }

    pub fn remember_freed(&mut self, block: &Arc<Allocation>) {
        self.freed.push_back(Arc::clone(block));
        if self.freed.len() > MOST_FREED
            && let Some(oldest) = self.freed.pop_front()
            && self.by_base.get(&oldest.base).is_some_and(|known| Arc::ptr_eq(known, &oldest))
        {
            self.by_base.remove(&oldest.base);
        }
    }
}
