//! Findings about memory and order. The shim has reached the verdict; here it is put into
//! words, and repeats are merged.

mod leaks;
mod lifetime;
mod nodes;
mod streams;

use std::collections::BTreeMap;

use graphwarden_core::event::StackId;
use graphwarden_core::finding::{Evidence, Finding, FindingId};
use graphwarden_core::hash::KernelId;

use super::names::Names;
use crate::units::count;
use leaks::Leaks;

/// Past this many findings, they are no longer told apart by kernel or stack.
const MOST_FINDINGS: usize = 64;

/// Streams, graphs and addresses come and go, so only these make two faults different findings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    id: FindingId,
    /// A few bits that tell the cases of one id apart.
    case: [u32; 4],
    kernel: KernelId,
    /// Where the graph was made, for the faults that are a graph's own.
    stack: StackId,
}

#[derive(Default)]
pub struct Faults {
    merged: BTreeMap<Identity, Finding>,
    pub leaks: Leaks,
}

impl Faults {
    fn merge(
        &mut self,
        mut identity: Identity,
        occurrences: u64,
        describe: impl FnOnce() -> Finding,
    ) {
        if self.merged.len() >= MOST_FINDINGS && !self.merged.contains_key(&identity) {
            (identity.kernel, identity.stack) = (KernelId::NONE, StackId::NONE);
        }
        // The shim does not walk every stack, and one that it skipped tells nothing apart.
        if identity.stack == StackId::NONE
            && let Some((&alike, _)) =
                self.merged.range(identity..=Identity { stack: StackId::FAULT, ..identity }).next()
        {
            identity = alike;
        }
        let finding =
            self.merged.entry(identity).or_insert_with(|| Finding { count: 0, ..describe() });
        finding.count = finding.count.saturating_add(occurrences);
    }

    pub fn findings(&self, ended: bool, names: &Names) -> impl Iterator<Item = Finding> {
        self.merged.values().cloned().chain(self.leaks.finding(ended, names))
    }
}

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
