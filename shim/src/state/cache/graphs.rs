//! The blocks that one executable names, and which of them have gone stale.
//!
//! A block that is older than the capture is stale from its free on, and so is an output. One that
//! was freed within the capture is the graph's scratch memory, and is stale only while it has another
//! owner. No block of a private pool is ever stale.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{
    BlockUse, Direction, ExecId, Origin, Reference, Reuse, StackId, UseKind,
};
use graphwarden_core::graph::{Memory, Node, Role};
use graphwarden_core::hash::{KernelId, WordMap};
use rangemap::RangeSet;

use super::replays::Footprint;
use super::table::{self, Captured, Table, lock_table};
use super::uses::{Named, Pointer};
use super::{Block, sources};
use crate::state::memory::{Stale, User};

/// Of the addresses in one block, this many count as uses.
const MOST_IN_A_BLOCK: usize = 4;
const MOST_SOURCES: usize = 8;

/// What the graph does at one address.
#[derive(Clone, Copy)]
struct Address {
    /// The surest of its pointers, and a write before a read.
    pointer: Pointer,
    /// A copy or another kernel that names it. One kernel on two streams is taken to share its work.
    rival: Option<(UseKind, KernelId)>,
    /// The first to run, and its node's rank.
    first: (u32, Pointer),
}

/// The blocks of its capture that its nodes name.
#[derive(Default)]
pub struct OwnBlocks {
    /// Named or not.
    pub(super) memory: RangeSet<u64>,
    pub(super) outputs: Vec<Arc<Block>>,
    pub(super) scratch: Vec<Arc<Block>>,
}

#[derive(Default)]
pub struct GraphBlocks {
    /// Its live blocks, as a launch uses them.
    pub named: Vec<Named>,
    /// The blocks that it begins by reading, and that another graph can overwrite.
    pub pool_inputs: Arc<[Named]>,
    /// `None` if it writes nothing in a pool that graphs share.
    pub footprint: Option<Arc<Footprint>>,
    pub sources: Arc<[sources::Source]>,
    /// Inductor compares its inputs' addresses before each replay, and keeps order in its pool.
    is_inductors: bool,
    pub own: OwnBlocks,
    /// The block that each address outside its own means.
    older: WordMap<u64, Arc<Block>>,
    /// Those that can still go stale: from their free on, and while they have another owner.
    watched: [Vec<Named>; 2],
    /// [`table::changes`] at the last look, or `None` before the first.
    changes: Option<u64>,
    /// A node has changed.
    pub is_outdated: bool,
}

fn addresses(
    exec: ExecId,
    built: StackId,
    nodes: &[Node],
    table: &mut Table,
) -> BTreeMap<u64, Address> {
    let mut all = BTreeMap::<u64, Address>::new();
    let worth = |it: &Pointer| (Reverse(it.by.reference), it.writes(), !it.reads());
    for Node { role, accesses, rank, .. } in nodes {
        for access in accesses {
            let Some(pointer) = Pointer::of(role, access) else { continue };
            let mut pointer = pointer.doubting_end(access, accesses, table);
            pointer.by = BlockUse { exec, built, ..pointer.by };
            let new = Address { pointer, rival: None, first: (*rank, pointer) };
            let known = all.entry(pointer.address).or_insert(new);
            let lesser = match worth(&pointer) > worth(&known.pointer) {
                true => std::mem::replace(&mut known.pointer, pointer),
                false => pointer,
            };
            if lesser.by.kernel != known.pointer.by.kernel {
                known.rival = Some((lesser.by.kind, lesser.by.kernel));
            }
            // A copy from the host has the rank of the operation after it.
            let order =
                |(rank, it): &(u32, Pointer)| (*rank, it.by.kind == UseKind::KERNEL, !it.reads());
            if order(&new.first) < order(&known.first) {
                known.first = new.first;
            }
        }
    }
    all
}

impl OwnBlocks {
    fn new(captured: &Captured, addresses: &BTreeMap<u64, Address>) -> Self {
        let mut own = Self::default();
        let mut scratch = BTreeMap::new();
        for block in &captured.allocated {
            own.memory.insert(block.range());
            if !block.is_scratch.load(Relaxed) {
                own.outputs.push(Arc::clone(block));
            } else if addresses.range(block.range()).next().is_some() {
                scratch.insert((block.base, block.bytes), Arc::clone(block));
            }
        }
        Self { scratch: scratch.into_values().collect(), ..own }
    }
}

impl GraphBlocks {
    /// `old` is that of the version which an update replaces.
    pub fn new(
        (exec, built): (ExecId, Origin),
        nodes: &[Node],
        is_inductors: bool,
        old: Option<&Self>,
    ) -> Self {
        let table = &mut *lock_table();
        let addresses = addresses(exec, built.stack, nodes, table);
        let captured = table.captured(built.time).unwrap_or_default();
        let own = OwnBlocks::new(&captured, &addresses);
        let mut older = WordMap::default();
        for block in &captured.freed {
            older.extend(addresses.range(block.range()).map(|(at, _)| (*at, Arc::clone(block))));
        }
        for (&address, named) in addresses.iter().filter(|(at, _)| !own.memory.contains(at)) {
            // A node can be added or changed long after its graph was begun.
            let is_sure = named.pointer.by.reference == Reference::DIRECT;
            let block = match table.at(address) {
                Some(live) => Some(live).filter(|it| is_sure || it.origin.time < built.time),
                None => old.and_then(|old| old.older.get(&address)),
            };
            block.map(|block| older.entry(address).or_insert_with(|| Arc::clone(block)));
        }
        let mut new = Self { is_inductors, own, older, ..Self::default() };
        new.derive(table, &addresses, nodes);
        new
    }

    /// The program has given a node these addresses, and so means whatever is there now.
    pub fn renew(&mut self, addresses: Vec<u64>) {
        let table = &mut *lock_table();
        self.is_outdated = true;
        for address in addresses {
            if let Some(block) = table.at(address).cloned() {
                block.is_named_by_a_graph.store(true, Relaxed);
                table.note_named(&block);
                self.older.insert(address, block);
            }
        }
    }

    pub fn refresh(&mut self, (exec, built): (ExecId, Origin), nodes: &[Node]) {
        let table = &mut *lock_table();
        let addresses = addresses(exec, built.stack, nodes, table);
        self.derive(table, &addresses, nodes);
    }

    fn derive(&mut self, table: &mut Table, addresses: &BTreeMap<u64, Address>, nodes: &[Node]) {
        let Self { own, older, is_inductors, .. } = self;
        older.retain(|at, _| addresses.contains_key(at) && !own.memory.contains(at));
        older.values().chain(&own.outputs).for_each(|block| table.note_named(block));
        let (mut named, mut pool_inputs) = (Vec::<Named>::new(), Vec::new());
        let (mut footprint, mut watched) = (Footprint::default(), [Vec::new(), Vec::new()]);
        let blocks = BTreeMap::from_iter(older.values().map(|it| ((it.base, it.origin.time), it)));
        for block in blocks.into_values() {
            let is_its = |at: &u64| older.get(at).is_some_and(|it| Arc::ptr_eq(it, block));
            let end = if block.bytes == 0 { u64::MAX } else { block.range().end };
            let inside = addresses.range(block.base..end);
            let inside = inside.take_while(|(at, _)| block.bytes != 0 || is_its(at));
            let inside = Vec::from_iter(inside.filter(|(at, _)| is_its(at)).map(|(_, it)| it));
            let with = |pointer| Named { block: Arc::clone(block), pointer };
            let doubt = |it: &&&Address| (it.pointer.by.reference, it.pointer.address);
            let Some(surest) = inside.iter().min_by_key(doubt) else { continue };
            if !table.is_in_private_pool(block) {
                watched[0].push(with(surest.pointer));
            }
            for Address { pointer, rival, .. } in inside.iter().take(MOST_IN_A_BLOCK) {
                let by = rival.filter(|_| !pointer.writes()).map(|(kind, kernel)| BlockUse {
                    kind,
                    kernel,
                    ..pointer.by
                });
                named.extend(by.map(|by| with(Pointer { by, ..*pointer })));
                named.push(with(*pointer));
            }
            if (block.is_from_a_capture() || block.is_on_scratch) && !*is_inductors {
                let first = inside.iter().map(|it| it.first).min_by_key(|(rank, _)| *rank);
                pool_inputs.extend(first.map(|(_, it)| it).filter(Pointer::reads).map(with));
                if inside.iter().any(|it| !it.pointer.reads()) {
                    footprint.results.insert(block.range());
                }
            }
        }
        for (blocks, is_output) in [(&own.outputs, true), (&own.scratch, false)] {
            for block in blocks {
                if is_output {
                    footprint.results.insert(block.range());
                }
                let Some((_, first)) = addresses.range(block.range()).next() else { continue };
                let mut entry = Named { block: Arc::clone(block), pointer: first.pointer };
                // PyTorch 2.11 never reuses a pinned block that a capture has allocated.
                if !block.is_private() {
                    watched[usize::from(!is_output || block.is_pinned)].push(entry.clone());
                }
                if block.is_pinned {
                    table.add_scratch(block);
                    continue;
                }
                footprint.own.insert(block.range());
                if block.is_private() {
                    table.note_private_around(block);
                }
                if is_output {
                    (entry.pointer.address, entry.pointer.bytes) = (block.base, block.bytes);
                    entry.pointer.by.direction = Direction::WRITES;
                    named.push(entry);
                } else if !*is_inductors {
                    footprint.scratch.insert(block.range());
                    table.add_scratch(block);
                }
            }
        }
        footprint.results.iter().for_each(|range| footprint.scratch.remove(range.clone()));
        watched[0].iter().for_each(|it| it.block.is_named_by_a_graph.store(true, Relaxed));
        named.retain(|it| !it.block.is_pinned);
        let writes_in_pool = !(footprint.own.is_empty() && footprint.results.is_empty());
        self.footprint = writes_in_pool.then(|| Arc::new(footprint));
        (self.named, self.pool_inputs, self.watched) = (named, pool_inputs.into(), watched);
        (self.sources, self.changes, self.is_outdated) =
            (pinned_sources(nodes).into(), None, false);
    }

    /// The blocks outside its own that it names, each once for each address.
    pub fn older(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.older.values()
    }

    pub fn is_empty(&self) -> bool {
        self.older.is_empty() && self.own.memory.is_empty() && self.sources.is_empty()
    }

    /// Each is given once.
    pub fn take_stale(&mut self) -> Vec<(u64, User, Stale)> {
        let (changes, mut found) = (Some(table::changes()), Vec::new());
        if std::mem::replace(&mut self.changes, changes) == changes {
            return found;
        }
        let (table, [by_free, by_owner]) = (&mut *lock_table(), &mut self.watched);
        by_free.retain_mut(|named| {
            if named.block.is_live() || table.is_in_private_pool(&named.block) {
                return named.block.is_live();
            }
            let (address, owner) = (named.pointer.address, table.at(named.pointer.address));
            if let Some(new) = owner.filter(|it| self.is_inductors && it.base == named.block.base) {
                new.is_named_by_a_graph.store(true, Relaxed);
                named.block = Arc::clone(new);
                table.note_named(&named.block);
                return true;
            }
            found.push(stale(named, owner, !named.block.is_from_a_capture()));
            self.older.remove(&address);
            false
        });
        by_owner.retain(|named| {
            let mut owners = table.overlapping(named.block.range());
            let owner = owners.find(|it| !it.is_from_a_capture());
            owner.inspect(|_| found.push(stale(named, owner, false))).is_none()
        });
        self.named.retain(|it| it.block.is_live());
        found
    }
}

fn stale(named: &Named, owner: Option<&Arc<Block>>, may_be_meant: bool) -> (u64, User, Stale) {
    let Named { block, pointer: Pointer { address, by, .. } } = named;
    let user = User { kind: by.kind, kernel: by.kernel, exec: by.exec, reference: by.reference };
    (*address, user, stale_block(block, owner, may_be_meant))
}

/// `may_be_meant` is whether a program could replay on purpose with a new block in its place.
pub fn stale_block(old: &Block, owner: Option<&Arc<Block>>, may_be_meant: bool) -> Stale {
    let mut allocation = old.as_allocation();
    let (mut reuse, mut reallocated) = (Reuse::NONE, Origin::default());
    if let Some(new) = owner {
        let is_same = may_be_meant && old.base == new.base && is_same_size(old.bytes, new.bytes);
        reuse = if is_same { Reuse::SAME_BLOCK } else { Reuse::OTHER_BLOCK };
        reallocated = new.origin;
        // The finding depends on whether one line made both, and either may have got no stack.
        let stacks = [allocation.origin.stack, reallocated.stack];
        if old.site != 0 && old.site == new.site && stacks.contains(&StackId::NONE) {
            let stack = stacks[0].max(stacks[1]);
            (allocation.origin.stack, reallocated.stack) = (stack, stack);
        }
    }
    Stale { allocation: Arc::new(allocation), reuse, reallocated, was_already_freed: false }
}

/// An allocator tells the size of the block, not of the request. PyTorch's splits a large block only
/// if more than 1 MiB would be left, so one request can get either of two such sizes.
fn is_same_size(old: u64, new: u64) -> bool {
    const UNSPLIT: u64 = 1 << 20;
    new != 0 && (old == new || (old.min(new) > UNSPLIT && old.abs_diff(new) <= UNSPLIT))
}

/// None in a graph that can hold a copy back until the host has filled its source, or that tells the
/// host of its progress.
fn pinned_sources(nodes: &[Node]) -> Vec<sources::Source> {
    let pinned = nodes.iter().flat_map(|Node { role, accesses, .. }| {
        let pinned = accesses.iter().filter(|access| access.memory == Memory::Pinned);
        pinned.filter_map(|access| sources::Source::of(&Pointer::of(role, access)?))
    });
    let mut all = Vec::from_iter(pinned);
    let signals = |node: &Node| {
        matches!(node.role, Role::HostFunction | Role::ValueOrSemaphore | Role::RecordEvent(_))
    };
    all.truncate(if nodes.iter().any(signals) { 0 } else { MOST_SOURCES });
    all
}
