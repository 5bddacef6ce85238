//! Findings about memory and order. The shim has reached the verdict; here it is put into
//! words, and repeats are merged.

mod leaks;
mod nodes;
mod pageable;
mod stale;
mod streams;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use graphwarden_core::event::StackId;
use graphwarden_core::finding::{Evidence, Finding, FindingId};
use graphwarden_core::hash::KernelId;

use super::names::Names;
use crate::units::count;
use leaks::Leaks;
use stale::Reallocations;

/// Past this many findings, they are no longer told apart by kernel or stack.
const MOST_FINDINGS: usize = 1024;

/// Streams, graphs and addresses come and go, so only these make two faults different findings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    id: FindingId,
    /// A few bits that tell the cases of one id apart.
    case: [u32; 4],
    kernel: KernelId,
    /// The call that lacks the order, or for a graph's own faults where the graph was made.
    stack: StackId,
}

#[derive(Default)]
pub struct Faults {
    merged: BTreeMap<Identity, Finding>,
    reallocations: Reallocations,
    pub leaks: Leaks,
}

impl Faults {
    /// The identity under which a fault is counted.
    fn file_under(&self, mut identity: Identity) -> Identity {
        if self.merged.len() >= MOST_FINDINGS && !self.merged.contains_key(&identity) {
            (identity.kernel, identity.stack) = (KernelId::NONE, StackId::NONE);
        }
        // The shim does not walk every stack, and one that it skipped tells nothing apart.
        let mut alike =
            self.merged.range(identity..=Identity { stack: StackId::FAULT, ..identity });
        alike.next().filter(|_| identity.stack == StackId::NONE).map_or(identity, |(&it, _)| it)
    }

    fn merge(&mut self, identity: Identity, occurrences: u64, describe: impl FnOnce() -> Finding) {
        let entry = self.merged.entry(self.file_under(identity));
        let finding = entry.or_insert_with(|| Finding { count: 0, ..describe() });
        finding.count = finding.count.saturating_add(occurrences);
    }

    fn retract(&mut self, identity: Identity, occurrences: u64) {
        if let Entry::Occupied(mut entry) = self.merged.entry(self.file_under(identity)) {
            entry.get_mut().count = entry.get().count.saturating_sub(occurrences);
            if entry.get().count == 0 {
                entry.remove();
            }
        }
    }

    pub fn findings(&self, ended: bool, names: &Names) -> impl Iterator<Item = Finding> {
        // Stacks that differ only beyond the frames that are shown are one call site.
        let mut by_site = BTreeMap::<_, Finding>::new();
        let merged = self.merged.iter().map(|(identity, finding)| (*identity, finding.clone()));
        for (identity, finding) in merged.chain(self.reallocations.findings(names)) {
            let site =
                (Identity { stack: StackId::NONE, ..identity }, names.frames(identity.stack));
            let count = finding.count;
            by_site
                .entry(site)
                .and_modify(|first| first.count = first.count.saturating_add(count))
                .or_insert(finding);
        }
        by_site.into_values().chain(self.leaks.finding(ended, names))
    }
}

const MAY_BE_END: &str =
    "None if the pointer only marks the end of the block before, which the kernel names too.";

fn block(bytes: u64, address: u64) -> String {
    if bytes == 0 {
        format!("the buffer at {address:#x}")
    } else {
        format!("{} at {address:#x}", count(bytes, "byte"))
    }
}

fn evidence(proven: bool) -> Evidence {
    if proven { Evidence::Proven } else { Evidence::Inferred }
}
