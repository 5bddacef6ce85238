//! `stale-pointer` and `pageable-copy-in-graph`: a graph outlives what it points to.

use graphwarden_core::event::{MemoryKind, Origin, PageableCopy, Reuse, StalePointer};
use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::KernelId;

use super::{Faults, Identity, block, evidence};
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
}

impl Faults {
    pub fn stale(&mut self, stale: &StalePointer, names: &Names) {
        let can_be_remapped = matches!(stale.memory, MemoryKind::MAPPED | MemoryKind::REGISTERED);
        let excuse = match () {
            () if can_be_remapped && stale.reuse != Reuse::NONE => Excuse::MappedAgain,
            () if stale.inferred != 0 && stale.address != stale.base => Excuse::MayBePadding,
            () => Excuse::None,
        };
        let case = [excuse as u32, stale.memory.0.min(7), 0, stale.inferred.min(1)];
        let (kernel, stack) = if excuse == Excuse::None {
            (stale.kernel, stale.built.stack)
        } else {
            Default::default()
        };
        self.merge(Identity { id: FindingId::StalePointer, case, kernel, stack }, 1, || {
            describe(stale, excuse, names)
        });
    }

    pub fn pageable(&mut self, copy: &PageableCopy, names: &Names) {
        let (id, graph) = (FindingId::PageableCopyInGraph, copy.exec.0);
        let identity =
            Identity { id, case: [0; 4], kernel: KernelId::NONE, stack: copy.built.stack };
        self.merge(identity, copy.copies.into(), || Finding {
            summary: "a copy node rereads ordinary host memory at every replay".into(),
            operations: vec![
                Operation {
                    what: format!("a node of graph {graph} copies from {}", block(copy.bytes, copy.address)),
                    ..Operation::default()
                },
                names.call(format!("graph {graph} was captured or made"), copy.built),
            ],
            cause: "Outside a graph, a copy from pageable memory takes the bytes before it returns. A node keeps only \
                    the address."
                .into(),
            cost: "If the buffer is freed or reused after the capture, replays copy whatever is there then.".into(),
            fix: "Copy from pinned memory (cudaMallocHost) that lives as long as the graph, or copy outside the graph."
                .into(),
            ..Finding::new(id, Severity::Warning)
        });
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
    Finding {
        evidence: evidence(stale.inferred == 0),
        summary: format!("{user} in a graph names {kind} memory that was {freed} after the graph was built"),
        operations: vec![
            earlier(format!("{} was {allocated}", sized(stale.bytes, stale.base)), stale.allocated),
            earlier(format!("graph {graph} was captured or made"), stale.built),
            earlier(format!("the memory was {freed}"), stale.freed),
            Operation { kernel: names.kernel(stale.kernel), stream: Some(names.stream(stale.stream)), ..launch },
        ],
        cause: "A graph keeps the addresses that it was built with, and this one was not updated.".into(),
        cost: cost.into(),
        action: "Reported only: no edge cures it.".into(),
        fix: "Keep the memory for as long as the graph is launched, or update the graph when it is replaced.".into(),
        ..Finding::new(FindingId::StalePointer, if excuse == Excuse::None { Severity::Error } else { Severity::Note })
    }
}
