//! What a graph's own allocation and free nodes add up to.

use std::collections::BTreeMap;
use std::ops::Range;

use graphwarden_core::graph::{Graph, Role};

#[derive(Clone, Default)]
pub struct OwnMemory {
    /// All that its nodes allocate: sorted, and merged where an address is reused.
    ranges: Vec<Range<u64>>,
    /// The end and the base of each allocation, sorted.
    ends: Vec<(u64, u64)>,
    /// The base and size of what is still allocated when a launch ends.
    pub outliving: Vec<(u64, u64)>,
    /// What it frees of other graphs' memory.
    pub foreign: Vec<u64>,
}

impl OwnMemory {
    pub fn of(graph: &Graph) -> Self {
        let mut own = Self::default();
        // For each address, allocations less frees, and the latest size.
        let mut balances: BTreeMap<u64, (i64, u64)> = BTreeMap::new();
        let is_memory = |role| matches!(role, Role::Allocate { .. } | Role::Free { .. });
        let mut nodes: Vec<_> = graph.nodes.iter().filter(|node| is_memory(node.role)).collect();
        nodes.sort_by_key(|node| node.added);
        for node in nodes {
            match node.role {
                Role::Allocate { address, bytes } => {
                    let balance = balances.entry(address).or_default();
                    *balance = (balance.0 + 1, bytes);
                    own.ranges.push(address..address.saturating_add(bytes));
                }
                Role::Free { address, .. } => balances.entry(address).or_default().0 -= 1,
                _ => {}
            }
        }
        for (address, (balance, bytes)) in balances {
            own.outliving.extend((balance > 0).then_some((address, bytes)));
            own.foreign.extend((balance < 0).then_some(address));
        }
        own.ends = own.ranges.iter().map(|range| (range.end, range.start)).collect();
        own.ends.sort_unstable();
        own.ranges.sort_unstable_by_key(|range| range.start);
        own.ranges.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        own
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.foreign.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    pub fn base_of(&self, address: u64) -> Option<u64> {
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end <= address))?;
        range.contains(&address).then_some(range.start)
    }

    /// The largest allocation that ends at `end`.
    pub fn ending_at(&self, end: u64) -> Option<Range<u64>> {
        let &(found, base) = self.ends.get(self.ends.partition_point(|it| it.0 < end))?;
        (found == end).then_some(base..end)
    }

    pub fn outlives(&self, address: u64) -> bool {
        self.outliving.binary_search_by_key(&address, |(base, _)| *base).is_ok()
    }
}
