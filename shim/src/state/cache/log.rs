//! Allocations and frees that the table has yet to take in. While one stream has all the work nothing
//! looks at the table, and a batch costs far fewer cache misses than its calls would. A graph's launch
//! goes by its own blocks and scratch memory, so the log takes no change to those.

use std::hash::BuildHasherDefault;
use std::ops::Range;

use graphwarden_core::event::Origin;
use graphwarden_core::hash::{WordMap, slot_of};
use rangemap::RangeSet;

use super::repeats::Repeats;
use super::table::Allocated;
use crate::sys::lock;
use crate::sys::spin_lock::SpinLock;

const LENGTH: usize = 1024;
/// For the blocks that are alive at once, of those that are soon freed.
const SLOTS: usize = 256;
/// A pool's memory comes in multiples of this, so its scratch memory makes few ranges.
const GRANULE: u64 = 2 << 20;

pub enum Change {
    Allocated(Allocated),
    Freed(u64),
}

#[derive(Clone, Copy)]
enum Entry {
    /// A block of PyTorch's outside any capture, which has no stack.
    Repeat {
        base: u64,
        bytes: u32,
        instructions: u64,
    },
    /// By its place in `blocks`.
    Block {
        base: u64,
        index: u32,
    },
    Freed {
        base: u64,
    },
    /// One of an allocation and its free.
    Cancelled,
}

#[repr(C)]
struct Log {
    /// A block outside these has to widen the table's filter at once. Empty while the log is closed.
    bounds: Range<u64>,
    entries: Vec<Entry>,
    /// Whole granules round the graphs' scratch memory, and the bases of the blocks that they name.
    scratch: Option<RangeSet<u64>>,
    named: WordMap<u64, ()>,
    repeats: Repeats,
    blocks: Vec<Allocated>,
    /// Of the latest block that had one, or of the latest capture.
    time: u64,
}

static LOG: SpinLock<Log> = SpinLock::new(Log::new());

impl Log {
    const fn new() -> Self {
        Self {
            bounds: 0..0,
            entries: Vec::new(),
            scratch: None,
            named: WordMap::with_hasher(BuildHasherDefault::new()),
            repeats: Repeats::new(),
            blocks: Vec::new(),
            time: 0,
        }
    }

    #[inline(always)]
    fn add(&mut self, entry: Entry, base: u64, bytes: u64) -> bool {
        let (Self { bounds, entries, scratch, .. }, end) = (self, base.saturating_add(bytes));
        let fits = bounds.start <= base
            && end <= bounds.end
            && entries.len() < entries.capacity()
            && scratch.as_ref().is_none_or(|it| !it.overlaps(&(base..end)));
        if fits {
            entries.push(entry);
        }
        fits
    }

    /// Most tensors are freed within a batch. Those that this misses only cost the table more.
    fn cancel_pairs(&mut self) {
        let mut latest = [(0, 0); SLOTS];
        for at in 0..self.entries.len() {
            match self.entries[at] {
                Entry::Repeat { base, .. } | Entry::Block { base, .. } => {
                    latest[slot_of::<SLOTS>(base)] = (base, at)
                }
                Entry::Freed { base } if latest[slot_of::<SLOTS>(base)].0 == base => {
                    let (_, allocated) = std::mem::take(&mut latest[slot_of::<SLOTS>(base)]);
                    (self.entries[allocated], self.entries[at]) =
                        (Entry::Cancelled, Entry::Cancelled);
                }
                _ => {}
            }
        }
    }

    fn drain(&mut self, mut take: impl FnMut(Change)) {
        self.cancel_pairs();
        for entry in self.entries.drain(..) {
            match entry {
                Entry::Repeat { base, bytes, instructions } => take(Change::Allocated(Allocated {
                    base,
                    bytes: bytes.into(),
                    origin: Origin { time: self.time, ..Origin::default() },
                    site: self.repeats.site(instructions),
                    is_pinned: false,
                    is_private: false,
                    has_pools_apart: true,
                })),
                Entry::Block { index, .. } => {
                    let block = self.blocks[index as usize];
                    self.time = self.time.max(block.origin.time);
                    take(Change::Allocated(block));
                }
                Entry::Freed { base } => take(Change::Freed(base)),
                Entry::Cancelled => {}
            }
        }
        self.time = self.blocks.drain(..).map(|it| it.origin.time).fold(self.time, u64::max);
    }
}

/// Says whether the log took it, as the next two do. With Python's `instructions`, it counts
/// towards [`add_repeat`].
#[inline(always)]
pub fn add_block(new: Allocated, instructions: Option<u64>) -> bool {
    let log = &mut *lock(&LOG);
    let entry = Entry::Block { base: new.base, index: log.blocks.len() as u32 };
    let is_added = log.add(entry, new.base, new.bytes);
    if is_added {
        log.blocks.push(new);
        instructions.inspect(|&instructions| log.repeats.count(instructions, new.site));
    }
    is_added
}

#[inline(always)]
pub fn add_repeat(instructions: u64, base: u64, bytes: u32) -> bool {
    let log = &mut *lock(&LOG);
    log.repeats.contains(instructions)
        && log.add(Entry::Repeat { base, bytes, instructions }, base, bytes.into())
}

#[inline(always)]
pub fn add_free(base: u64) -> bool {
    let log = &mut *lock(&LOG);
    !log.named.contains_key(&base) && log.add(Entry::Freed { base }, base, 1)
}

/// The caller has the table's lock, as for the rest of these.
pub fn set_named(base: u64, is_named: bool) {
    let named = &mut lock(&LOG).named;
    _ = if is_named { named.insert(base, ()) } else { named.remove(&base) };
}

pub fn set_time(time: u64) {
    lock(&LOG).time = time;
}

pub fn add_scratch(Range { start, end }: Range<u64>) {
    let end = end.checked_next_multiple_of(GRANULE).unwrap_or(end);
    lock(&LOG).scratch.get_or_insert_default().insert(start - start % GRANULE..end);
}

pub fn remove_scratch(range: Range<u64>) {
    if let Some(scratch) = &mut lock(&LOG).scratch {
        scratch.remove(range);
    }
}

pub fn open(bounds: Range<u64>) {
    let log = &mut *lock(&LOG);
    log.entries.reserve_exact(LENGTH);
    log.bounds = bounds;
}

/// Gives the changes in their order.
pub fn close(take: impl FnMut(Change)) {
    let log = &mut *lock(&LOG);
    log.bounds = 0..0;
    log.drain(take);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_leaves_the_live_blocks_and_the_frees_of_older_ones() {
        let mut log =
            Log { bounds: 1..u64::MAX, entries: Vec::with_capacity(LENGTH), ..Log::new() };
        log.repeats.count(7, 70);
        let repeat = |base, bytes| Entry::Repeat { base, bytes, instructions: 7 };
        let freed = |base| Entry::Freed { base };
        for entry in [freed(512), repeat(512, 1), repeat(1024, 2), freed(512), repeat(512, 3)] {
            assert!(log.add(entry, 512, 1));
        }
        let mut changes = Vec::new();
        log.drain(|change| match change {
            Change::Allocated(new) => changes.push((new.base, new.bytes, new.site)),
            Change::Freed(base) => changes.push((base, 0, 0)),
        });
        assert_eq!(changes, [(512, 0, 0), (1024, 2, 70), (512, 3, 70)]);
    }
}
