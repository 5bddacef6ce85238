//! What surrounds an operation in a process whose allocator is followed.

use std::sync::Arc;

use graphwarden_core::event::{BlockUse, Direction};
use graphwarden_core::graph::{Access, Role};

use crate::checks::blocks::{check_overwritten, check_sources};
use crate::checks::graph_faults;
use crate::state::cache::Block;
use crate::state::cache::replays::{self, Footprint};
use crate::state::cache::sources::{self, Source};
use crate::state::cache::table::lock_table;
use crate::state::cache::uses::{self, Conflict, Named, Pointer, Use};
use crate::state::cache::watch::Moment;
use crate::state::exec::{Findings, Version};
use crate::state::memory::index;
use crate::state::stream::{Operation, Stream};
use crate::state::{cache, flags};
use crate::sys::{lock, python};
use crate::telemetry::run_ends::RunEnd;
use crate::telemetry::{EventWriter, origin};
use crate::{autograph, repair};

/// The operation that a thread is submitting, from the checks before the call to the record after it.
#[derive(Default)]
pub struct Submission {
    /// How many watched operations the thread has made, apart from memsets. A library clears its
    /// workspace between the allocation of an output and the kernel that writes it.
    pub operations: u32,
    named: Vec<Named>,
    conflicts: Vec<Conflict>,
    /// Each with its sample.
    sources: Vec<(Source, u64)>,
    replay: Option<(Arc<Footprint>, BlockUse)>,
}

/// Whether the block has been allocated for the operation that comes `now`. One Python call may launch
/// other kernels first, as a convolution does to change its input's layout.
fn is_new(block: &Block, now: Moment) -> bool {
    block.allocated_at.is_some_and(|then| {
        then == now
            || (then.is_in_stretch_of(&now)
                && lock(&block.uses).is_unused()
                && python::innermost_site() == Some(block.site))
    })
}

/// For an exempt stream: a replay can overwrite such a block on that very stream.
fn check_blocks_on_scratch(out: &mut EventWriter, role: Role, accesses: &[Access]) {
    let mut table = lock_table();
    let on_scratch = |access: &Access| {
        let pointer = Pointer::of(&role, access)?;
        let block = Arc::clone(table.surely_at(pointer.address).filter(|it| it.is_on_scratch)?);
        Some(Named { block, pointer: pointer.doubting_end(access, accesses, &mut table) })
    };
    let named = Vec::from_iter(accesses.iter().rev().filter_map(on_scratch));
    drop(table);
    named.iter().for_each(|named| check_overwritten(out, named));
}

impl Submission {
    pub fn before_eager(
        &mut self,
        out: &mut EventWriter,
        stream: &Arc<Stream>,
        role: Role,
        accesses: &[Access],
    ) {
        if cache::is_watched(stream) {
            let mut table = lock_table();
            table.count(stream.id, accesses.len());
            let now = table.watch.now(out.id, self.operations);
            for access in accesses {
                let Some(pointer) = Pointer::of(&role, access) else { continue };
                let mut pointer = pointer.doubting_end(access, accesses, &mut table);
                let is_same = |it: &Named| {
                    (it.pointer.address, it.pointer.by) == (pointer.address, pointer.by)
                };
                if self.named.iter().rev().take(8).any(is_same) {
                    continue;
                }
                let Some(block) = table.surely_at(pointer.address).filter(|it| !it.is_pinned)
                else {
                    continue;
                };
                if now.is_some_and(|now| is_new(block, now)) {
                    let uses = &mut *lock(&block.uses);
                    uses.has_producer |= uses.is_unused();
                    if uses.is_unused() && pointer.by.direction == Direction::UNKNOWN {
                        pointer.by.direction = Direction::PRODUCES;
                    }
                }
                self.named.push(Named { block: Arc::clone(block), pointer });
            }
            drop(table);
            self.operations =
                self.operations.wrapping_add(u32::from(!matches!(role, Role::Memset(_))));
            // An update in place has its output first, and reads before it writes.
            let on_scratch = self.named.iter().rev().filter(|it| it.block.is_on_scratch);
            on_scratch.for_each(|named| check_overwritten(out, named));
            self.put_in_order(out, stream);
        } else if accesses
            .iter()
            .any(|it| index::filter(index::has_blocks_on_scratch())(it.address))
        {
            check_blocks_on_scratch(out, role, accesses);
        }
        let pointers = accesses.iter().filter_map(|access| Pointer::of(&role, access));
        let pinned = pointers.filter(|it| index::filter(true)(it.address));
        pinned.filter_map(|it| Source::of(&it)).for_each(|it| self.sample(out, stream, it));
    }

    pub fn before_graph(&mut self, out: &mut EventWriter, stream: &Arc<Stream>, version: &Version) {
        let by = uses::launch_of(version.exec, version.built.stack);
        let is_watched = cache::is_watched(stream);
        let taken = version.with_blocks(|blocks| {
            let stale = blocks.take_stale();
            let live = blocks.named.iter().filter(|it| is_watched && it.block.is_live());
            self.named.extend(live.cloned());
            self.replay = blocks.footprint.clone().map(|footprint| (footprint, by));
            (stale, Arc::clone(&blocks.pool_inputs), Arc::clone(&blocks.sources))
        });
        let Some((stale, pool_inputs, sources)) = taken else { return };
        if !stale.is_empty() {
            graph_faults::report(out, version, stream, Findings { stale, ..Findings::default() });
        }
        // An eager write is seen only to a live block on scratch memory.
        let is_followed = |it: &&Named| match it.block.is_live() {
            true => it.block.is_on_scratch,
            false => it.block.is_from_a_capture(),
        };
        pool_inputs.iter().filter(is_followed).for_each(|named| check_overwritten(out, named));
        if is_watched {
            lock_table().count(stream.id, self.named.len());
            self.operations = self.operations.wrapping_add(1);
            if let Some((footprint, _)) = &self.replay {
                replays::find_conflicts(footprint, by, stream, &mut self.conflicts);
            }
            self.put_in_order(out, stream);
        }
        for mut source in sources.iter().cloned() {
            (source.pointer.by.exec, source.pointer.by.built) = (by.exec, by.built);
            self.sample(out, stream, source);
        }
    }

    fn put_in_order(&mut self, out: &mut EventWriter, stream: &Arc<Stream>) {
        let has_output = self.named.iter().any(|it| it.pointer.by.direction == Direction::PRODUCES);
        self.named.iter().for_each(|it| it.find_conflicts(stream, has_output, &mut self.conflicts));
        if !self.conflicts.is_empty() {
            autograph::flush_for(autograph::Scope::Everything, RunEnd::EagerLaunch);
            repair::blocks::repair(out, stream, &self.named, &mut self.conflicts);
        }
    }

    fn sample(&mut self, out: &mut EventWriter, stream: &Arc<Stream>, source: Source) {
        if sources::any() {
            check_sources(out, |it| it.allocation.base == source.allocation.base);
        }
        // A host function may be what fills the source, and a wait for a value may be for the host.
        if !flags::may_be_held_back(stream) {
            self.sources.extend(source.hash().map(|hash| (source, hash)));
        }
    }

    /// `position` is `None` if the driver has refused the operation.
    pub fn after(&mut self, out: &EventWriter, stream: &Arc<Stream>, position: Option<u64>) {
        let (named, sources) = (self.named.drain(..), self.sources.drain(..));
        let replay = self.replay.take();
        let has_any = named.len() + sources.len() > 0 || replay.is_some();
        let Some(position) = position.filter(|_| has_any) else { return };
        let operation = Operation { timeline: Arc::clone(stream), position };
        let (thread, stack) = (out.id, origin::of_site(out).0.stack);
        named.for_each(|it| it.record(&operation, thread, stack));
        if sources.len() > 0 && stream.fence(position).is_some() {
            for (Source { allocation, mut pointer }, hash) in sources {
                pointer.by.stack = stack;
                let copy = Use { operation: operation.clone(), thread, pointer, is_first: false };
                sources::add(allocation, copy, hash);
            }
        }
        if let Some((footprint, by)) = replay {
            replays::add(&footprint, operation, thread, BlockUse { stack, ..by });
        }
    }
}
