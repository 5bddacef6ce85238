//! The live blocks by address, and the freed ones whose uses may still be running.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasherDefault;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use graphwarden_core::event::{Origin, StreamId};
use graphwarden_core::hash::WordMap;
use rangemap::RangeSet;

use super::log::{self, Change};
use super::watch::Watch;
use super::{Block, is_followed, replays};
use crate::state::captures;
use crate::state::memory::{allocations, index};
use crate::sys::lock;

/// Of this many captures the blocks are kept, for a graph that is instantiated later.
const MOST_CAPTURES: usize = 16;

struct Entry {
    /// Without a size, the start of the nearest block that has been beside it.
    end: u64,
    block: Arc<Block>,
}

/// What is known of a block when it is allocated.
#[derive(Clone, Copy)]
pub struct Allocated {
    pub base: u64,
    pub bytes: u64,
    pub origin: Origin,
    pub site: u64,
    pub is_pinned: bool,
    pub is_private: bool,
    pub has_pools_apart: bool,
}

impl From<Allocated> for Block {
    fn from(new: Allocated) -> Self {
        let Allocated { base, bytes, origin, site, is_pinned, has_pools_apart, .. } = new;
        let is_private = new.is_private.into();
        Self {
            base,
            bytes,
            origin,
            site,
            is_pinned,
            is_private,
            has_pools_apart,
            ..Self::default()
        }
    }
}

/// What an allocator did during one capture.
#[derive(Clone, Default)]
pub struct Captured {
    began: u64,
    pub allocated: Vec<Arc<Block>>,
    /// Blocks that are older than the capture.
    pub freed: Vec<Arc<Block>>,
}

pub struct Table {
    /// No two overlap. A freed block may be in several pieces.
    by_start: BTreeMap<u64, Entry>,
    /// Allocated while a stream was exempt. Most are freed before anything looks for an address.
    unsorted: WordMap<u64, Allocated>,
    captures: VecDeque<Captured>,
    /// The memory that graphs have as scratch, in private pools and in others.
    scratch: [RangeSet<u64>; 2],
    /// The driver's allocations that are known to belong to a private pool.
    private: RangeSet<u64>,
    is_logging: bool,
    pub watch: Watch,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
    Mutex::new(Table {
        by_start: BTreeMap::new(),
        unsorted: WordMap::with_hasher(BuildHasherDefault::new()),
        captures: VecDeque::new(),
        scratch: Default::default(),
        private: RangeSet::new(),
        is_logging: false,
        watch: Watch::new(),
    })
});
/// They never narrow: a false hit costs only a lookup.
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub fn lock_table() -> MutexGuard<'static, Table> {
    let mut table = lock(&*TABLE);
    if table.is_logging {
        table.take_log();
    }
    table
}

/// Counts the allocations and frees that can make a graph stale.
pub fn changes() -> u64 {
    CHANGES.load(Acquire)
}

/// A test that is false for most words that are in no block, and unless `is_wanted`, for all.
#[inline(always)]
pub fn filter(is_wanted: bool) -> impl Fn(u64) -> bool + Copy {
    let lowest = LOWEST.load(Relaxed);
    let width = if is_wanted { HIGHEST.load(Relaxed).saturating_sub(lowest) } else { 0 };
    move |address| address.wrapping_sub(lowest) < width
}

/// `capture` is where the one began that it is for, and `operations` the thread's count of watched ones.
#[inline(always)]
pub fn allocated(
    new: Allocated,
    capture: Option<Origin>,
    operations: u32,
    instructions: Option<u64>,
) {
    if new.bytes == 0 || capture.is_some() || !log::add_block(new, instructions) {
        allocated_now(new, capture, operations);
    }
}

#[inline(never)]
fn allocated_now(new: Allocated, capture: Option<Origin>, operations: u32) {
    let (range, table) = (new.base..new.base + new.bytes.max(1), &mut *lock_table());
    if !is_followed() {
        table.watch.all();
    }
    let overlaps = table.scratch.each_ref().map(|it| !it.is_empty() && it.overlaps(&range));
    if table.watch.is_any_exempt() && new.bytes != 0 && capture.is_none() && overlaps == [false; 2]
    {
        widen_bounds(&range);
        table.unsorted.insert(new.base, new);
        table.is_logging = true;
        log::open(LOWEST.load(Relaxed)..HIGHEST.load(Relaxed));
    } else {
        table.add(
            Block { capture: capture.unwrap_or_default(), ..new.into() },
            overlaps,
            operations,
        );
    }
}

fn widen_bounds(range: &Range<u64>) {
    if range.start < LOWEST.load(Relaxed) || range.end > HIGHEST.load(Relaxed) {
        LOWEST.fetch_min(range.start, Relaxed);
        HIGHEST.fetch_max(range.end, Relaxed);
    }
}

/// Says whether it is done with, which otherwise takes [`freed`].
#[inline(always)]
pub fn log_free(base: u64) -> bool {
    !captures::any_open() && log::add_free(base)
}

/// `origin` is asked only where a finding may need it, and with no lock held.
pub fn freed(base: u64, origin: impl FnOnce(&Block) -> Origin) -> Option<()> {
    let mut table = lock_table();
    let in_capture = captures::any_open();
    log::set_named(base, false);
    if in_capture {
        table.sort();
    } else if table.unsorted.remove(&base).is_some() {
        return Some(());
    }
    let block = Arc::clone(&table.by_start.get(&base).filter(|it| it.block.is_live())?.block);
    let is_named = block.is_named_by_a_graph.load(Relaxed);
    let pending_streams = lock(&block.uses).pending_streams();
    let mut freed = Origin::default();
    if is_named || in_capture || pending_streams > 1 {
        drop(table);
        freed = origin(&block);
        table = lock_table();
    }
    _ = block.freed.set(freed);
    table.keep_if_pending(&block, pending_streams > 0);
    if in_capture {
        for began in captures::open_where(|_| true).iter().map(|it| it.began.time) {
            if began == block.capture.time {
                block.is_scratch.store(true, Relaxed);
            } else if block.origin.time < began {
                table.capture(began).freed.push(Arc::clone(&block));
            }
        }
    }
    if is_named {
        CHANGES.fetch_add(1, Release);
    }
    Some(())
}

/// A logged block has no time of its own, and from here on must not seem older than the capture.
pub fn capture_began(time: u64) {
    if is_followed() {
        let _table = lock_table();
        log::set_time(time);
    }
}

/// No graph will be stale for the block that holds `address`.
pub fn retained(address: u64) -> Option<()> {
    lock_table().surely_at(address).map(|block| block.is_private.store(true, Relaxed))
}

/// The driver has allocated this memory for a private pool.
pub fn note_private(range: Range<u64>) {
    lock_table().private.insert(range);
}

/// The driver has taken this memory back.
pub fn released(range: Range<u64>) {
    if !is_followed() {
        return;
    }
    let table = &mut *lock_table();
    table.sort();
    let inside = Vec::from_iter(table.by_start.range(range.clone()).map(|(start, _)| *start));
    for start in inside {
        table.by_start.remove(&start).inspect(|entry| entry.block.forget());
    }
    let Table { scratch, private, .. } = table;
    scratch.iter_mut().chain([private]).for_each(|set| set.remove(range.clone()));
    log::remove_scratch(range);
}

impl Table {
    #[inline(never)]
    fn take_log(&mut self) {
        self.is_logging = false;
        log::close(|change| match change {
            Change::Allocated(new) => _ = self.unsorted.insert(new.base, new),
            Change::Freed(base) if self.unsorted.remove(&base).is_some() => {}
            Change::Freed(base) => {
                if let Some(Entry { block, .. }) = self.by_start.remove(&base) {
                    _ = block.freed.set(Origin::default());
                }
            }
        });
    }

    #[inline(never)]
    fn add(&mut self, mut block: Block, [on_private, on_shared]: [bool; 2], operations: u32) {
        block.is_on_scratch =
            !block.is_pinned && (on_private || (on_shared && block.is_from_a_capture()));
        if block.is_on_scratch {
            index::add_block_on_scratch(block.range());
            self.watch.all();
        } else if on_shared {
            CHANGES.fetch_add(1, Release);
        }
        block.allocated_at = self.watch.now(block.origin.thread, operations);
        block.intact_until = replays::count().into();
        let block = Arc::new(block);
        if block.is_from_a_capture() {
            self.capture(block.capture.time).allocated.push(Arc::clone(&block));
        }
        self.sort();
        self.insert(block);
    }

    fn sort(&mut self) {
        if !self.unsorted.is_empty() {
            let mut all = Vec::from_iter(std::mem::take(&mut self.unsorted).into_values());
            all.sort_unstable_by_key(|block| block.origin.time);
            all.into_iter().for_each(|block| self.insert(Arc::new(block.into())));
        }
    }

    fn insert(&mut self, block: Arc<Block>) {
        let Range { start: base, mut end } = block.range();
        while let Some((&start, entry)) = self.by_start.range_mut(..end).next_back()
            && entry.end > base
        {
            let (old, old_end) = (Arc::clone(&entry.block), entry.end);
            let was_freed = !old.is_live();
            if start < base && (was_freed || old.bytes == 0) {
                entry.end = base;
            } else {
                self.by_start.remove(&start);
                old.forget();
            }
            if was_freed && lock(&block.uses).inherit(&old, base..end) && old_end > end {
                self.by_start.insert(end, Entry { end: old_end, block: old });
            }
        }
        if block.bytes == 0 {
            let next = self.by_start.range(base..).next().map_or(u64::MAX, |(&next, _)| next);
            end = allocations::end_of_memory(base, next).unwrap_or(end);
        }
        widen_bounds(&(base..end));
        self.by_start.insert(base, Entry { end, block });
    }

    /// A freed block stays for as long as the next one in its memory may have to inherit its uses.
    fn keep_if_pending(&mut self, block: &Arc<Block>, is_pending: bool) {
        if let Occupied(mut entry) = self.by_start.entry(block.base)
            && Arc::ptr_eq(&entry.get().block, block)
        {
            match is_pending && !self.watch.is_any_exempt() {
                true => entry.get_mut().end = block.range().end,
                false => _ = entry.remove(),
            }
        }
    }

    fn capture(&mut self, began: u64) -> &mut Captured {
        let index = self.captures.iter().position(|it| it.began == began).unwrap_or_else(|| {
            self.captures.truncate(MOST_CAPTURES - 1);
            self.captures.push_front(Captured { began, ..Captured::default() });
            0
        });
        &mut self.captures[index]
    }

    pub fn captured(&self, began: u64) -> Option<Captured> {
        self.captures.iter().find(|it| it.began == began).cloned()
    }

    /// The live block that reaches `address`.
    pub fn at(&mut self, address: u64) -> Option<&Arc<Block>> {
        self.sort();
        let (_, entry) = self.by_start.range(..=address).next_back()?;
        (address < entry.end && entry.block.is_live()).then_some(&entry.block)
    }

    /// The same, but a block of unknown size has only its base.
    pub fn surely_at(&mut self, address: u64) -> Option<&Arc<Block>> {
        self.at(address).filter(|block| block.range().contains(&address))
    }

    /// The live blocks that overlap `range`.
    pub fn overlapping(&mut self, range: Range<u64>) -> impl Iterator<Item = &Arc<Block>> {
        self.sort();
        let entries = self.by_start.range(..range.end).rev().map(|(_, entry)| entry);
        let blocks = entries.take_while(move |it| it.end > range.start).map(|it| &it.block);
        blocks.filter(|block| block.is_live())
    }

    pub fn is_in_private_pool(&self, block: &Block) -> bool {
        block.is_private() || self.private.contains(&block.base)
    }

    /// For a block of a private pool, whose neighbours may have been allocated outside any capture.
    pub fn note_private_around(&mut self, block: &Block) {
        if block.has_pools_apart && !self.private.contains(&block.base) {
            allocations::latest_at(block.base).inspect(|it| self.private.insert(it.range()));
        }
    }

    pub fn add_scratch(&mut self, block: &Block) {
        self.scratch[usize::from(!block.is_private())].insert(block.range());
        log::add_scratch(block.range());
    }

    /// A graph's launches will go by the block, with no look at the table.
    pub fn note_named(&mut self, block: &Block) {
        if block.is_live() {
            log::set_named(block.base, true);
        }
    }

    /// Counts a watched operation.
    pub fn count(&mut self, stream: StreamId, pointers: usize) {
        if self.watch.count(stream, pointers) {
            self.by_start.retain(|_, entry| entry.block.is_live());
        }
    }
}
