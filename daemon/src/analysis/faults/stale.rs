//! `stale-pointer`: a graph outlives what it points to.

use std::collections::BTreeMap;

use graphwarden_core::event::{MemoryKind, Origin, Reference, Reuse, StackId, StalePointer};
use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};

use super::{Faults, Identity, MAY_BE_END, MOST_FINDINGS, block, evidence};
use crate::analysis::names::Names;
use crate::units::duration;

/// Why a stale pointer may be no fault.
#[derive(Clone, Copy, PartialEq)]
enum Excuse {
    None,
    /// Mapping other memory at an address under a graph is legal, and done on purpose.
    MappedAgain,
    /// The word is inside a struct argument and is not an allocation's base, so it may be padding.
    MayBePadding,
    MayBeEnd,
    /// A block of the same size is back at the address.
    SameBlock,
    /// And the call that allocated the old block allocated it.
    SameCallSite,
}

impl Excuse {
    fn severity(self) -> Severity {
        match self {
            Self::None => Severity::Error,
            Self::SameBlock => Severity::Warning,
            _ => Severity::Note,
        }
    }
}

fn identity(stale: &StalePointer, excuse: Excuse) -> Identity {
    let case = [excuse as u32, stale.memory.0.min(8), 0, stale.reference.0.min(2)];
    let (kernel, stack) = match excuse.severity() {
        Severity::Note => Default::default(),
        _ => (stale.kernel, stale.built.stack),
    };
    Identity { id: FindingId::StalePointer, case, kernel, stack }
}

/// The blocks that came back with the same size, by the stacks of their two allocations. Whether
/// those are one call site shows only once they have been named.
#[derive(Default)]
pub(super) struct Reallocations(BTreeMap<(Identity, [StackId; 2]), (StalePointer, u64)>);

impl Reallocations {
    fn add(&mut self, stale: &StalePointer) {
        let identity = identity(stale, Excuse::SameBlock);
        let mut key = (identity, [stale.allocated.stack, stale.reallocated.stack]);
        let is_full = self.0.len() >= MOST_FINDINGS && !self.0.contains_key(&key);
        // An allocation whose stack was not walked counts with the graph's earlier ones.
        if is_full || key.1.contains(&StackId::NONE) {
            let mut alike =
                self.0.range((identity, [StackId::NONE; 2])..=(identity, [StackId::FAULT; 2]));
            let first = self.0.first_key_value().filter(|_| is_full);
            key = alike.next().or(first).map_or(key, |(&key, _)| key);
        }
        self.0.entry(key).or_insert((*stale, 0)).1 += 1;
    }

    pub(super) fn findings(&self, names: &Names) -> impl Iterator<Item = (Identity, Finding)> {
        self.0.iter().map(|(&(_, [old, new]), &(stale, count))| {
            let frames = names.frames(old);
            let is_same = (old == new && old != StackId::NONE)
                || (!frames.is_empty() && frames == names.frames(new));
            let excuse = if is_same { Excuse::SameCallSite } else { Excuse::SameBlock };
            (identity(&stale, excuse), Finding { count, ..describe(&stale, excuse, names) })
        })
    }
}

impl Faults {
    pub fn stale(&mut self, stale: &StalePointer, names: &Names) {
        let can_be_remapped = matches!(stale.memory, MemoryKind::MAPPED | MemoryKind::REGISTERED);
        let excuse = match stale.reference {
            _ if can_be_remapped && stale.reuse != Reuse::NONE => Excuse::MappedAgain,
            Reference::RANGE_END => Excuse::MayBeEnd,
            Reference::INFERRED if stale.address != stale.base => Excuse::MayBePadding,
            _ if stale.reuse == Reuse::SAME_BLOCK => return self.reallocations.add(stale),
            _ => Excuse::None,
        };
        self.merge(identity(stale, excuse), 1, || describe(stale, excuse, names));
    }
}

fn sized(bytes: u64, base: u64) -> String {
    if bytes == 0 {
        format!("a block at {base:#x}")
    } else {
        format!("a block of {}", block(bytes, base))
    }
}

fn describe(stale: &StalePointer, excuse: Excuse, names: &Names) -> Finding {
    let (kind, allocated, freed) = match stale.memory {
        MemoryKind::MANAGED => ("managed", "allocated", "freed"),
        MemoryKind::PINNED => ("pinned", "allocated", "freed"),
        MemoryKind::REGISTERED => ("host", "registered", "unregistered"),
        MemoryKind::MAPPED => ("virtual", "mapped", "unmapped"),
        MemoryKind::POOLED => ("stream-ordered", "allocated", "freed"),
        MemoryKind::GRAPH => ("graph", "allocated", "freed"),
        MemoryKind::CACHED => ("cached", "allocated", "freed"),
        MemoryKind::IMPORTED => ("another process's", "opened", "closed"),
        _ => ("device", "allocated", "freed"),
    };
    let earlier = |what: String, origin: Origin| match origin.time {
        0 => names.call(what, origin),
        time => {
            let ago = duration(stale.launched.time.saturating_sub(time) as f64);
            names.call(format!("{what}, {ago} before the launch"), origin)
        }
    };
    let (graph, user) = (stale.exec.0, names.subject(stale.use_kind, stale.kernel));
    let launch = names
        .call(format!("graph {graph} was launched, naming {:#x}", stale.address), stale.launched);
    let cost = match (excuse, stale.reuse) {
        (Excuse::MappedAgain, _) => {
            "None if that is meant: the address has memory behind it again."
        }
        (Excuse::MayBePadding, _) => "None if the word is only padding in a struct argument.",
        (Excuse::MayBeEnd, _) => MAY_BE_END,
        (Excuse::SameCallSite, _) => {
            "None if the graph is meant to use the new block, which comes from the same call and has the same address and size."
        }
        (_, Reuse::NONE) if stale.memory == MemoryKind::CACHED => {
            "Nothing faults, since the allocator keeps the memory. The graph reads or writes whatever gets the block next."
        }
        (_, Reuse::NONE) => "The launch can fault, or touch whatever gets the address next.",
        (_, Reuse::SAME_BLOCK) => {
            "A block of the same size has the address now. Unless the graph is meant to use that one, it reads and \
             writes another owner's data."
        }
        _ => "Another allocation has the address now, and the graph reads or writes its data.",
    };
    let mut operations = vec![
        earlier(format!("{} was {allocated}", sized(stale.bytes, stale.base)), stale.allocated),
        earlier(format!("graph {graph} was captured or made"), stale.built),
        earlier(format!("the memory was {freed}"), stale.freed),
    ];
    let was_freed_first = (1..stale.built.time).contains(&stale.freed.time);
    let (when, cause, fix) = if was_freed_first {
        operations.swap(1, 2);
        (
            "before",
            "The graph was given a pointer to memory that was already gone.",
            "Give the graph a pointer to live memory, and keep that for as long as the graph is launched.",
        )
    } else {
        (
            "after",
            "A graph keeps the addresses that it was built with, and this one was not updated.",
            "Keep the memory for as long as the graph is launched, or update the graph when it is replaced.",
        )
    };
    let (kernel, stream) = (names.kernel(stale.kernel), Some(names.stream(stale.stream)));
    operations.push(Operation { kernel, stream, ..launch });
    if stale.reallocated.time != 0 {
        operations.push(earlier(format!("the address was {allocated} again"), stale.reallocated));
    }
    let is_same_block = matches!(excuse, Excuse::SameBlock | Excuse::SameCallSite);
    Finding {
        evidence: evidence(stale.reference == Reference::DIRECT && !is_same_block),
        summary: format!(
            "{user} in a graph names {kind} memory that was {freed} {when} the graph was built"
        ),
        operations,
        cause: cause.into(),
        cost: cost.into(),
        action: "Reported only: no edge cures it.".into(),
        fix: fix.into(),
        ..Finding::new(FindingId::StalePointer, excuse.severity())
    }
}
