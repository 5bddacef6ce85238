//! The Python instructions that allocate over and over. Their blocks need no stack, and so take a
//! path that touches few cache lines.

use graphwarden_core::event::Origin;
use graphwarden_core::hash::slot_of;

use super::table::Allocated;

const SLOTS: usize = 256;
/// By then it has had its stacks.
const OFTEN: u32 = 64;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Repeat {
    instructions: u64,
    site: u64,
    count: u32,
}

#[repr(C)]
pub struct Repeats {
    /// Of the latest allocation that was counted.
    time: u64,
    slots: [Repeat; SLOTS],
}

impl Repeats {
    pub const fn new() -> Self {
        Self { time: 0, slots: [Repeat { instructions: 0, site: 0, count: 0 }; SLOTS] }
    }

    pub fn count(&mut self, instructions: u64, new: &Allocated) {
        let slot = &mut self.slots[slot_of::<SLOTS>(instructions)];
        if (slot.instructions, slot.site) != (instructions, new.site) {
            *slot = Repeat { instructions, site: new.site, count: 0 };
        }
        slot.count = slot.count.saturating_add(1);
        self.time = self.time.max(new.origin.time);
    }

    /// A block of PyTorch's outside any capture, if its instructions have been counted often.
    #[inline(always)]
    pub fn block(&self, instructions: u64, base: u64, bytes: u64) -> Option<Allocated> {
        let slot = &self.slots[slot_of::<SLOTS>(instructions)];
        (slot.instructions == instructions && slot.count >= OFTEN).then_some(Allocated {
            base,
            bytes,
            origin: Origin { time: self.time, ..Origin::default() },
            site: slot.site,
            is_pinned: false,
            is_private: false,
            has_pools_apart: true,
        })
    }
}
