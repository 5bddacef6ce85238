//! Allocations and frees that the table has yet to take in. While one stream has all the work and no
//! graph exists nothing looks at the table, and a batch costs far fewer cache misses than its calls would.

use std::ops::Range;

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

struct Log {
    /// A block outside these has to widen the table's filter at once. Empty while the log is closed.
    bounds: Range<u64>,
    changes: Vec<Change>,
}

static LOG: SpinLock<Log> = SpinLock::new(Log { bounds: 0..0, changes: Vec::new() });

/// Says whether the log took it.
#[inline(always)]
pub fn add(change: Change) -> bool {
    let (start, end) = match change {
        Change::Allocated(new) => (new.base, new.base + new.bytes),
        Change::Freed(base) => (base, base.saturating_add(1)),
    };
    let Log { bounds, changes } = &mut *lock(&LOG);
    if let Change::Freed(base) = change {
        let mut recent = changes.iter().enumerate().rev().take(RECENT);
        let is_its = |it: &Change| matches!(it, Change::Allocated(new) if new.base == base);
        if let Some((index, _)) = recent.find(|(_, it)| is_its(it)) {
            changes.remove(index);
            return true;
        }
    }
    let fits = bounds.start <= start && end <= bounds.end && changes.len() < changes.capacity();
    if fits {
        changes.push(change);
    }
    fits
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
