//! The allocations that a thread makes over and over, told apart by their size and the depth of its
//! native stack. Reading Python's frames is most of what a block costs, and these can do without.

use graphwarden_core::event::{Origin, StackId, ThreadId};
use graphwarden_core::hash::slot_of;

use super::table::Allocated;

const SLOTS: usize = 512;
/// By then each line that makes it has had its stacks.
const OFTEN: u32 = 64;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Repeat {
    depth_and_bytes: u64,
    /// The Python call site of all of them, or zero.
    site: u64,
    thread: ThreadId,
    count: u32,
}

#[repr(C)]
pub struct Repeats {
    /// Of the latest allocation that was counted.
    time: u64,
    slots: [Repeat; SLOTS],
}

#[inline(always)]
fn key(depth: u64, bytes: u64) -> u64 {
    depth ^ bytes.rotate_left(32)
}

impl Repeats {
    pub const fn new() -> Self {
        Self {
            time: 0,
            slots: [Repeat { depth_and_bytes: 0, site: 0, thread: ThreadId(0), count: 0 }; SLOTS],
        }
    }

    pub fn count(&mut self, depth: u64, new: &Allocated) {
        let depth_and_bytes = key(depth, new.bytes);
        let slot = &mut self.slots[slot_of::<SLOTS>(depth_and_bytes)];
        if slot.depth_and_bytes != depth_and_bytes {
            *slot = Repeat { depth_and_bytes, site: new.site, thread: new.origin.thread, count: 0 };
        }
        slot.site = if slot.site == new.site { new.site } else { 0 };
        slot.count = slot.count.saturating_add(1);
        self.time = self.time.max(new.origin.time);
    }

    /// A block of PyTorch's outside any capture, if its like has been counted often.
    #[inline(always)]
    pub fn block(&self, depth: u64, base: u64, bytes: u64) -> Option<Allocated> {
        let Repeat { depth_and_bytes, site, thread, count } =
            self.slots[slot_of::<SLOTS>(key(depth, bytes))];
        let origin = Origin { time: self.time, thread, stack: StackId::NONE };
        (depth_and_bytes == key(depth, bytes) && count >= OFTEN).then_some(Allocated {
            base,
            bytes,
            origin,
            site,
            is_pinned: false,
            is_private: false,
            has_pools_apart: true,
        })
    }
}
