//! Freed blocks, waiting to be handed out again.

use std::collections::BTreeMap;

use super::Address;
use crate::engine::OpId;
use crate::state::Id;

pub const ALIGNMENT: usize = 512;

#[derive(Clone, Copy)]
pub struct Block {
    pub address: Address,
    /// The stream and the operation of a stream-ordered free.
    pub freed_by: Option<(Id, OpId)>,
}

#[derive(Default)]
pub struct Heap {
    by_size: BTreeMap<usize, Vec<Block>>,
}

impl Heap {
    pub fn give(&mut self, size: usize, block: Block) {
        self.by_size.entry(size.next_multiple_of(ALIGNMENT)).or_default().push(block);
    }

    /// Takes the start of the smallest `usable` block that fits, the latest freed among equals.
    /// Blocks are never merged, so a free and an equal allocation give the same address.
    pub fn take(&mut self, size: usize, mut usable: impl FnMut(&Block) -> bool) -> Option<Address> {
        let size = size.next_multiple_of(ALIGNMENT);
        let mut classes = self.by_size.range_mut(size..);
        let (found, block, emptied) = classes.find_map(|(found, blocks)| {
            let block = blocks.remove(blocks.iter().rposition(&mut usable)?);
            Some((*found, block, blocks.is_empty()))
        })?;
        if emptied {
            self.by_size.remove(&found);
        }
        if found > size {
            let address = block.address.offset(size);
            self.give(found - size, Block { address, ..block });
        }
        Some(block.address)
    }
}
