//! The device memory that is known to hold pointers, followed through all that may write it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::Reference;
use graphwarden_core::graph::Access;
use graphwarden_core::graph::operands::Operand;
use graphwarden_core::hash::KernelId;
use rangemap::RangeSet;

use super::block::{self, Block};
use super::scan::{Entries, Entry, remove_among};
use crate::state::memory::Stale;

/// Beyond these, the tables that were written longest ago are forgotten.
const MOST_TABLES: usize = 4096;
const MOST_ENTRIES: usize = 1 << 17;
const WORD: u64 = 8;

/// The pointers in one block.
struct Table {
    holder: Block,
    /// By their places, each with the start of the copy that brought it.
    entries: BTreeMap<u64, (u64, Arc<Entry>)>,
    /// What copies of pointers have covered. A kernel's pointer reaches to the end of its range.
    uploaded: RangeSet<u64>,
    /// The first kernel to get it, whether another has, and whether any may write it.
    kernel: Option<KernelId>,
    has_other_kernels: bool,
    may_be_written: bool,
    is_in_doubt: Arc<AtomicBool>,
    /// [`block::changes`] when its entries were last looked at.
    checked: Option<[u64; 2]>,
    /// The places of those whose blocks were gone then.
    gone: Vec<u64>,
    serial: u64,
}

/// An entry whose block has been freed.
pub struct Dangling {
    pub place: u64,
    pub entry: Arc<Entry>,
    pub stale: Stale,
    is_in_doubt: Arc<AtomicBool>,
}

impl Dangling {
    /// Whether it has turned out since that a kernel may write its table.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Relaxed)
    }
}

pub struct Tables {
    /// No two holders overlap.
    by_base: BTreeMap<u64, Table>,
    /// At least as many as there are.
    entries: usize,
    uploads: u64,
}

impl Table {
    fn new(holder: Block) -> Self {
        Self {
            holder,
            entries: BTreeMap::new(),
            uploaded: RangeSet::new(),
            kernel: None,
            has_other_kernels: false,
            may_be_written: false,
            is_in_doubt: Arc::default(),
            checked: None,
            gone: Vec::new(),
            serial: 0,
        }
    }

    /// A write at the start of an earlier copy ends all of that: a shorter list has replaced a longer.
    fn overwrite(&mut self, range: &Range<u64>) {
        let touched = range.start.saturating_sub(WORD - 1)..range.end;
        remove_among(&mut self.entries, touched, |_| true);
        if let Some(rest) = self.uploaded.get(&range.end).map(|it| range.end..it.end) {
            remove_among(&mut self.entries, rest, |(start, _)| *start == range.start);
        }
    }

    fn gone(&mut self) -> &[u64] {
        let changes = Some(block::changes());
        if std::mem::replace(&mut self.checked, changes) != changes {
            let gone = self.entries.iter().filter(|(_, (_, it))| !it.target.is_live());
            self.gone = gone.map(|(&place, _)| place).collect();
        }
        &self.gone
    }
}

impl Tables {
    pub const fn new() -> Self {
        Self { by_base: BTreeMap::new(), entries: 0, uploads: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.by_base.is_empty()
    }

    /// The bases of the tables whose blocks overlap `range`.
    fn overlapping(&self, range: &Range<u64>) -> Vec<u64> {
        let before = self.by_base.range(..range.end).rev();
        let inside = before.take_while(|(_, it)| it.holder.range().end > range.start);
        inside.map(|(&base, _)| base).collect()
    }

    fn at(&mut self, address: u64) -> Option<&mut Table> {
        let (_, table) = self.by_base.range_mut(..=address).next_back()?;
        (table.holder.range().contains(&address) && table.holder.is_live()).then_some(table)
    }

    /// With no extent, it may have changed all of its block.
    pub fn overwrite(&mut self, address: u64, bytes: Option<u64>) {
        let range = address..address.saturating_add(bytes.unwrap_or(1));
        for base in self.overlapping(&range) {
            let is_left = self.by_base.get_mut(&base).is_some_and(|table| {
                table.overwrite(&range);
                bytes.is_some() && !table.entries.is_empty() && table.holder.is_live()
            });
            if !is_left {
                self.by_base.remove(&base);
            }
        }
    }

    pub fn upload(&mut self, to: u64, bytes: u64, entries: Entries) {
        self.overwrite(to, Some(bytes));
        if entries.is_empty() || !to.is_multiple_of(WORD) {
            return;
        }
        let Some(holder) = Block::at(to).filter(|it| !it.is_written_unseen()) else { return };
        let block = holder.range();
        if !block.contains(&to) {
            return;
        }
        self.make_room(entries.len());
        if self.at(to).is_none_or(|known| known.holder.range() != block) {
            self.overlapping(&block).iter().for_each(|base| _ = self.by_base.remove(base));
        }
        self.uploads += 1;
        let table = self.by_base.entry(block.start).or_insert_with(|| Table::new(holder));
        let entries = entries.into_iter().map(|(offset, entry)| (to + offset, (to, entry)));
        table.entries.extend(entries.filter(|(place, _)| block.contains(place)));
        table.uploaded.insert(to..to.saturating_add(bytes));
        (table.checked, table.serial) = (None, self.uploads);
    }

    fn make_room(&mut self, entries: usize) {
        self.entries += entries;
        if self.entries <= MOST_ENTRIES && self.by_base.len() < MOST_TABLES {
            return;
        }
        let live = self.by_base.values().filter(|it| it.holder.is_live());
        let mut newest_first = Vec::from_iter(live.map(|it| (it.serial, it.entries.len())));
        newest_first.sort_unstable_by(|one, other| other.cmp(one));
        let (mut oldest, mut kept) = (u64::MAX, 0);
        for (serial, entries) in newest_first.into_iter().take(MOST_TABLES / 2) {
            if kept + entries > MOST_ENTRIES / 2 {
                break;
            }
            (oldest, kept) = (serial, kept + entries);
        }
        self.by_base.retain(|_, it| it.serial >= oldest && it.holder.is_live());
        self.entries = kept + entries;
    }

    /// Within the device.
    pub fn copy(&mut self, from: u64, to: u64, bytes: u64) {
        // What the one kernel that has had it may have done is not carried along.
        let source = self.at(from).filter(|it| !it.may_be_written);
        let inside =
            source.iter().flat_map(|it| it.entries.range(from..from.saturating_add(bytes)));
        let moved = inside.map(|(place, (_, entry))| (place - from, Arc::clone(entry)));
        let entries = moved.filter(|(offset, _)| offset + WORD <= bytes).collect();
        self.upload(to, bytes, entries);
    }

    /// A kernel runs with these arguments. Few say that they only read a table, so one that may write it
    /// is taken for its reader for as long as no other kernel has had it.
    pub fn give_to(&mut self, kernel: KernelId, accesses: &[Access]) {
        // Where no output is known, it may be among what is taken for padding, as in a list of tensors.
        let has_output = accesses.iter().any(|it| it.operand == Operand::Written);
        for access in accesses.iter().filter(|it| !(has_output && it.operand == Operand::Padding)) {
            let Some(table) = self.at(access.address) else { continue };
            let is_output = matches!(access.operand, Operand::Written | Operand::Padding);
            if is_output || may_follow_pointers(access) {
                table.has_other_kernels |= *table.kernel.get_or_insert(kernel) != kernel;
                table.may_be_written |= access.operand != Operand::Read;
            }
            if is_output || (table.has_other_kernels && table.may_be_written) {
                table.is_in_doubt.store(true, Relaxed);
                self.overwrite(access.address, None);
            }
        }
    }

    /// The entries that a kernel with these arguments can reach, whose blocks have been freed.
    pub fn dangling(&mut self, accesses: &[Access]) -> Vec<Dangling> {
        let mut found = Vec::new();
        let readers = accesses.iter().filter(|it| may_follow_pointers(it));
        for &Access { address, .. } in readers.filter(|it| it.reference != Reference::RANGE_END) {
            let Some(table) = self.at(address) else { continue };
            let Some(reach) = table.uploaded.get(&address).map(|it| address..it.end) else {
                continue;
            };
            let gone = Vec::from_iter(table.gone().iter().copied().filter(|it| reach.contains(it)));
            found.extend(gone.into_iter().filter_map(|place| {
                let (_, entry) =
                    table.entries.get(&place).filter(|it| !it.1.is_told.load(Relaxed))?;
                let (stale, entry) = (entry.target.stale_at(entry.address)?, Arc::clone(entry));
                Some(Dangling { place, entry, stale, is_in_doubt: Arc::clone(&table.is_in_doubt) })
            }));
        }
        found
    }
}

/// To the kernels of PyTorch's whose operands are known, a table is only numbers.
fn may_follow_pointers(access: &Access) -> bool {
    match access.operand {
        Operand::Read => !access.is_untyped,
        Operand::Written | Operand::Padding => false,
        Operand::Parameter | Operand::FirstMember | Operand::Possible => true,
    }
}
