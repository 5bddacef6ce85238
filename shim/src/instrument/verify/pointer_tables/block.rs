//! One life of a piece of device memory, whoever allocated it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::MemoryKind;

use crate::state::cache::{self, graphs, table};
use crate::state::memory::{Allocation, Stale, allocations};

#[derive(Clone)]
pub enum Block {
    Framework(Arc<cache::Block>),
    Driver(Arc<Allocation>),
}

fn in_framework(address: u64) -> Option<Arc<cache::Block>> {
    table::filter(true)(address).then(|| table::lock_table().at(address).cloned())?
}

fn in_driver(address: u64) -> Option<Arc<Allocation>> {
    allocations::latest_at(address).filter(|it| it.is_live())
}

impl Block {
    /// The live one that the device has at `address`. A framework's goes before the allocation round it.
    pub fn at(address: u64) -> Option<Self> {
        let allocation = in_driver(address)
            .filter(|it| !matches!(it.kind, MemoryKind::PINNED | MemoryKind::REGISTERED))?;
        Some(in_framework(address).map_or(Self::Driver(allocation), Self::Framework))
    }

    pub fn range(&self) -> Range<u64> {
        match self {
            Self::Framework(block) => block.range(),
            Self::Driver(allocation) => allocation.range(),
        }
    }

    pub fn is_live(&self) -> bool {
        match self {
            Self::Framework(block) => block.is_live(),
            Self::Driver(allocation) => allocation.is_live(),
        }
    }

    /// Whether the host or another process can write it with no call.
    pub fn is_written_unseen(&self) -> bool {
        let kind = in_driver(self.range().start).map(|it| it.kind);
        matches!(kind, Some(MemoryKind::MANAGED | MemoryKind::IMPORTED))
    }

    /// Its free will get a stack, and count as a change.
    pub fn watch(&self) {
        match self {
            Self::Framework(block) => {
                block.is_named_by_a_graph.store(true, Relaxed);
                table::lock_table().note_named(block);
            }
            Self::Driver(allocation) => allocation.is_named_by_a_graph.store(true, Relaxed),
        }
    }

    /// Whether it has been freed, and its allocator has handed `address` out again.
    pub fn is_replaced_at(&self, address: u64) -> bool {
        !self.is_live()
            && match self {
                Self::Framework(_) => in_framework(address).is_some(),
                Self::Driver(_) => in_driver(address).is_some(),
            }
    }

    /// `None` while it lives, and for memory that stays a graph's after its free.
    pub fn stale_at(&self, address: u64) -> Option<Stale> {
        match self {
            _ if self.is_live() => None,
            Self::Framework(block) => {
                let table = &mut *table::lock_table();
                let is_kept = table.is_in_private_pool(block) || block.is_scratch.load(Relaxed);
                (!is_kept).then(|| graphs::stale_block(block, table.at(address), true))
            }
            Self::Driver(allocation) if allocation.kind == MemoryKind::GRAPH => None,
            Self::Driver(allocation) => {
                let mut stale = Stale::new(allocation);
                in_driver(address).inspect(|new| stale.reused_by(new));
                Some(stale)
            }
        }
    }
}

/// While these stand still, no watched block has been freed.
pub fn changes() -> [u64; 2] {
    [allocations::changes(), table::changes()]
}
