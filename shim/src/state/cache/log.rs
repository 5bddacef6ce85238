//! Allocations and frees that the table has yet to take in. While one stream has all the work and no
//! graph exists nothing looks at the table, and a batch costs far fewer cache misses than its calls would.

use std::ops::Range;

use super::repeats::Repeats;
use super::table::Allocated;
use crate::sys::lock;
use crate::sys::spin_lock::SpinLock;

const LENGTH: usize = 256;
/// Most tensors are freed within this many changes, and then cancel out.
const RECENT: usize = 12;

#[derive(Clone, Copy)]
pub enum Change {
    Allocated(Allocated),
    Freed(u64),
}

#[repr(C)]
struct Log {
    /// A block outside these has to widen the table's filter at once. Empty while the log is closed.
    bounds: Range<u64>,
    changes: Vec<Change>,
    repeats: Repeats,
}

static LOG: SpinLock<Log> =
    SpinLock::new(Log { bounds: 0..0, changes: Vec::new(), repeats: Repeats::new() });

impl Log {
    #[inline(always)]
    fn add(&mut self, change: Change, range: Range<u64>) -> bool {
        let Self { bounds, changes, .. } = self;
        let fits = bounds.start <= range.start
            && range.end <= bounds.end
            && changes.len() < changes.capacity();
        if fits {
            changes.push(change);
        }
        fits
    }
}

/// Says whether the log took it, as the next two do. With Python's `instructions`, it counts
/// towards [`add_repeat`].
#[inline(always)]
pub fn add_block(new: Allocated, instructions: Option<u64>) -> bool {
    let log = &mut *lock(&LOG);
    let is_added = log.add(Change::Allocated(new), new.base..new.base + new.bytes);
    if let Some(instructions) = instructions.filter(|_| is_added) {
        log.repeats.count(instructions, &new);
    }
    is_added
}

#[inline(always)]
pub fn add_repeat(instructions: u64, base: u64, bytes: u64) -> bool {
    let log = &mut *lock(&LOG);
    let new = log.repeats.block(instructions, base, bytes);
    new.is_some_and(|new| log.add(Change::Allocated(new), base..base.saturating_add(bytes)))
}

#[inline(always)]
pub fn add_free(base: u64) -> bool {
    let log = &mut *lock(&LOG);
    let mut recent = log.changes.iter().enumerate().rev().take(RECENT);
    let is_its = |it: &Change| matches!(it, Change::Allocated(new) if new.base == base);
    if let Some((index, _)) = recent.find(|(_, it)| is_its(it)) {
        // A few moves, where `remove` would call into the C library.
        (index + 1..log.changes.len()).for_each(|next| log.changes.swap(next - 1, next));
        return log.changes.pop().is_some();
    }
    log.add(Change::Freed(base), base..base.saturating_add(1))
}

/// The caller has the table's lock, as for [`close`].
pub fn open(bounds: Range<u64>) {
    let log = &mut *lock(&LOG);
    log.changes.reserve_exact(LENGTH);
    log.bounds = bounds;
}

/// Gives the changes in their order.
pub fn close(take: impl FnMut(Change)) {
    let log = &mut *lock(&LOG);
    log.bounds = 0..0;
    log.changes.drain(..).for_each(take);
}
