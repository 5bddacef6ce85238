//! Finds the allocation that an address falls in. It is sharded by address because eager
//! launches look here, and they must not share a lock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphwarden_core::graph::Access;

use super::Allocation;
use crate::lock;

const SHARDS: u64 = 64;
/// Each 2 MiB of addresses belongs to one shard. An allocation is in all that it touches.
const GRANULE_BITS: u32 = 21;

#[repr(align(128))]
struct Shard(Mutex<BTreeMap<u64, Arc<Allocation>>>);

static INDEX: [Shard; SHARDS as usize] =
    [const { Shard(Mutex::new(BTreeMap::new())) }; SHARDS as usize];
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);

/// The addresses between the lowest and the highest ever allocated. Most argument words fall
/// outside it, and in a program with no stream-ordered memory all do.
#[derive(Clone, Copy)]
pub struct Span {
    start: u64,
    end: u64,
}

#[inline]
pub fn span() -> Span {
    Span { start: LOWEST.load(Relaxed), end: HIGHEST.load(Relaxed) }
}

impl Span {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn holds(self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The access to an address that is known to be a pointer.
    pub fn access(self, address: u64) -> Option<Access> {
        self.holds(address).then_some(Access { address, inferred: false })
    }
}

fn shard(granule: u64) -> &'static Mutex<BTreeMap<u64, Arc<Allocation>>> {
    &INDEX[(granule % SHARDS) as usize].0
}

fn shards_of(
    allocation: &Allocation,
) -> impl Iterator<Item = &'static Mutex<BTreeMap<u64, Arc<Allocation>>>> + use<> {
    (allocation.base >> GRANULE_BITS..=(allocation.end() - 1) >> GRANULE_BITS)
        .take(SHARDS as usize)
        .map(shard)
}

pub fn find(address: u64) -> Option<Arc<Allocation>> {
    let shard = lock(shard(address >> GRANULE_BITS));
    shard
        .range(..=address)
        .next_back()
        .map(|(_, found)| found)
        .filter(|found| address < found.end())
        .cloned()
}

/// Whatever it overlaps has been freed, by a call that is still returning or was not seen.
pub(super) fn insert(new: &Arc<Allocation>) {
    LOWEST.fetch_min(new.base, Relaxed);
    HIGHEST.fetch_max(new.end(), Relaxed);
    for shard in shards_of(new) {
        loop {
            let last = lock(shard).range(..new.end()).next_back().map(|(_, old)| Arc::clone(old));
            let Some(old) = last.filter(|old| old.end() > new.base) else { break };
            remove(&old);
        }
        lock(shard).insert(new.base, Arc::clone(new));
    }
}

pub(super) fn remove(allocation: &Arc<Allocation>) {
    for shard in shards_of(allocation) {
        let mut shard = lock(shard);
        if shard.get(&allocation.base).is_some_and(|found| Arc::ptr_eq(found, allocation)) {
            shard.remove(&allocation.base);
        }
    }
}
