//! `stale-pointer`: a graph outlives what it points to. For a block of a framework's cache of pinned
//! memory that is `host-source-changed`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use graphwarden_core::event::{Body, Event, MemoryKind, Reference, Reuse, StackId, StalePointer};

use super::DetectInEvents;
use crate::detectors::fault_table::{FaultKey, FaultTable, MAX_FINDINGS, merge_call_sites};
use crate::detectors::found::Found;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::names::Names;

/// Why a stale pointer may be no fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    None,
    /// Mapping other memory at an address under a graph is legal, and done on purpose.
    MappedAgain,
    /// The word is inside a struct argument and is not an allocation's base, so it may be padding.
    MayBePadding,
    /// The pointer may only mark the end of the block before.
    MayBeEnd,
    /// The address is in a table, of which a kernel need not read every entry.
    MayBeUnread,
    /// A block of the same size is back at the address.
    SameBlock,
    /// And the call that allocated the old block allocated it.
    SameCallSite,
}

impl Doubt {
    fn severity(self) -> Severity {
        match self {
            Self::None => Severity::Error,
            Self::MayBeUnread | Self::SameBlock => Severity::Warning,
            _ => Severity::Note,
        }
    }
}

#[derive(Clone)]
pub struct StaleLaunch {
    pub stale: StalePointer,
    pub doubt: Doubt,
    pub names: Arc<Names>,
}

impl StaleLaunch {
    /// Whether the block only went back to a framework's allocator.
    pub fn is_cached(&self) -> bool {
        matches!(self.stale.memory, MemoryKind::CACHED | MemoryKind::CACHED_PINNED)
    }
}

#[derive(Default)]
pub struct Detector {
    table: FaultTable<StaleLaunch>,
    reallocations: Reallocations,
}

impl DetectInEvents for Detector {
    type Details = StaleLaunch;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        let Body::StalePointer(stale) = &event.body else { return false };
        self.add(stale, &state.names);
        true
    }

    fn found(&self, state: &ProcessState) -> Vec<(Found, StaleLaunch)> {
        let entries = self.table.entries().chain(self.reallocations.entries(&state.names));
        let found = merge_call_sites(entries, &state.names);
        if state.identity.follows_framework() { merge_kernels(found, &state.names) } else { found }
    }
}

/// One line of Python can drop tensors that many of a graph's kernels name.
fn merge_kernels(mut found: Vec<(Found, StaleLaunch)>, names: &Names) -> Vec<(Found, StaleLaunch)> {
    found.sort_by_key(|(found, _)| (found.severity, found.evidence));
    let (mut merged, mut places) = (Vec::<(Found, StaleLaunch)>::new(), HashMap::new());
    for (found, launch) in found {
        let StalePointer { built, freed, .. } = launch.stale;
        let mut at = merged.len();
        if launch.is_cached() && names.has_python(freed.stack) {
            let sites = [built.stack, freed.stack].map(|stack| names.call_site(stack));
            at = *places.entry((found.id, found.severity, sites)).or_insert(at);
        }
        match merged.get_mut(at) {
            Some((first, _)) => first.add_occurrences(found.count),
            None => merged.push((found, launch)),
        }
    }
    merged
}

fn finding_id(stale: &StalePointer) -> FindingId {
    match stale.memory {
        MemoryKind::CACHED_PINNED => FindingId::HostSourceChanged,
        _ => FindingId::StalePointer,
    }
}

impl Detector {
    fn add(&mut self, stale: &StalePointer, names: &Names) {
        let can_be_remapped = matches!(stale.memory, MemoryKind::MAPPED | MemoryKind::REGISTERED);
        let is_in_table = stale.table_entry != 0;
        let doubt = match stale.reference {
            _ if can_be_remapped && stale.reuse != Reuse::NONE => Doubt::MappedAgain,
            Reference::RANGE_END => Doubt::MayBeEnd,
            Reference::INFERRED if stale.address != stale.base && !is_in_table => {
                Doubt::MayBePadding
            }
            _ if stale.reuse == Reuse::SAME_BLOCK => return self.reallocations.add(stale),
            _ if is_in_table => Doubt::MayBeUnread,
            _ => Doubt::None,
        };
        self.table.add(fault_key(stale, doubt), 1, || grade(stale, doubt, names));
    }
}

fn grade(stale: &StalePointer, doubt: Doubt, names: &Names) -> (Found, StaleLaunch) {
    let is_same_block = matches!(doubt, Doubt::SameBlock | Doubt::SameCallSite);
    let found = Found::new(finding_id(stale), doubt.severity())
        .proven_if(stale.reference == Reference::DIRECT && !is_same_block);
    let calls = [
        stale.allocated,
        stale.built,
        stale.freed,
        stale.launched,
        stale.reallocated,
        stale.uploaded,
    ];
    let names = names.snapshot(&[stale.kernel], &[stale.stream], &calls.map(|call| call.thread));
    (found, StaleLaunch { stale: *stale, doubt, names })
}

fn fault_key(stale: &StalePointer, doubt: Doubt) -> FaultKey {
    let reference = if stale.table_entry != 0 { 3 } else { stale.reference.0.min(2) };
    let case = [doubt as u32, stale.memory.0.min(8), reference];
    let (kernel, stack) = match doubt.severity() {
        Severity::Note => Default::default(),
        _ => (stale.kernel, stale.built.stack),
    };
    FaultKey { id: finding_id(stale), case, kernel, stack }
}

/// The blocks that came back with the same size, by the stacks of their two allocations. Whether
/// those are one call site shows only once they have been named.
#[derive(Default)]
struct Reallocations(BTreeMap<(FaultKey, [StackId; 2]), (StalePointer, u64)>);

impl Reallocations {
    fn add(&mut self, stale: &StalePointer) {
        let fault = fault_key(stale, Doubt::SameBlock);
        let mut key = (fault, [stale.allocated.stack, stale.reallocated.stack]);
        let is_full = self.0.len() >= MAX_FINDINGS && !self.0.contains_key(&key);
        // An allocation whose stack was not walked counts with the graph's earlier ones.
        if is_full || key.1.contains(&StackId::NONE) {
            let mut alike =
                self.0.range((fault, [StackId::NONE; 2])..=(fault, [StackId::FAULT; 2]));
            let first = self.0.first_key_value().filter(|_| is_full);
            key = alike.next().or(first).map_or(key, |(&key, _)| key);
        }
        self.0.entry(key).or_insert((*stale, 0)).1 += 1;
    }

    fn entries(&self, names: &Names) -> impl Iterator<Item = (FaultKey, (Found, StaleLaunch))> {
        self.0.iter().map(|(&(_, [old, new]), &(stale, count))| {
            let frames = names.frames(old);
            let is_same = (old == new && old != StackId::NONE)
                || (!frames.is_empty() && frames == names.frames(new));
            let doubt = if is_same { Doubt::SameCallSite } else { Doubt::SameBlock };
            let (found, launch) = grade(&stale, doubt, names);
            (fault_key(&stale, doubt), (Found { count, ..found }, launch))
        })
    }
}
