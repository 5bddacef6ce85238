//! `graph-shared-across-threads`: two threads inside calls on one graph object.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use graphwarden_core::event::{
    Event, GraphShared, ObjectKind, Origin, OverlapEnded, StackId, ThreadId,
};
use graphwarden_core::finding::{Finding, FindingId, Severity};

use super::merged::{MOST_PLACES, at_further_places};
use super::words::call;
use crate::analysis::names::Names;

/// The two calls in alphabetical order, and whether one changes the object and one was held.
type Kind = ([String; 2], bool, bool);

type Stacks = Option<[StackId; 2]>;

/// The thread, object and name of a call.
type Call = (ThreadId, u64, String);

#[derive(Default)]
pub struct Shared {
    /// By the stacks of both calls, where there was room. With the first call, for as long as its
    /// own stack has not come.
    merged: BTreeMap<(Kind, Stacks), (Finding, Option<Call>)>,
    /// The overlapped call can return before the other thread has finished telling of it.
    latest_ended: Option<(Call, StackId)>,
}

impl Shared {
    pub fn overlap(&mut self, shared: &GraphShared, event: &Event, names: &Names) {
        let text = event.text();
        let (first, second) = text.split_once(' ').unwrap_or(("a call", "a call"));
        let mut calls = [first, second].map(String::from);
        calls.sort();
        let kind = (calls, shared.changes != 0, shared.repaired != 0);
        let mut key = (kind, Some([shared.other_stack, shared.stack]));
        if self.merged.len() >= MOST_PLACES && !self.merged.contains_key(&key) {
            key.1 = None;
        }
        if let Some((finding, _)) = self.merged.get_mut(&key) {
            finding.count = finding.count.saturating_add(1);
        } else if self.merged.len() < 2 * MOST_PLACES {
            let finding = describe(shared, [first, second], event.thread, names);
            let entry = match key.1 {
                // A repeat is only counted, and no stack of it will come.
                Some([StackId::NONE, StackId::NONE]) => (finding, None),
                Some(_) => (finding, Some((shared.other, shared.handle, first.into()))),
                None => (at_further_places(finding), None),
            };
            self.merged.insert(key, entry);
            self.settle();
        }
    }

    pub fn ended(&mut self, ended: &OverlapEnded, event: &Event) {
        self.latest_ended = Some(((event.thread, ended.handle, event.text().into()), ended.stack));
        self.settle();
    }

    fn settle(&mut self) {
        let Some((ended, stack)) = self.latest_ended.clone() else { return };
        for (finding, awaited) in self.merged.values_mut() {
            if awaited.take_if(|awaited| *awaited == ended).is_some() {
                (finding.operations[0].stack, self.latest_ended) = (stack, None);
            }
        }
    }

    /// One for each pair of places, whichever of the two calls came first.
    pub fn findings(&self, names: &Names) -> Vec<Finding> {
        let mut named =
            Vec::from_iter(self.merged.iter().map(|((kind, stacks), (finding, awaited))| {
                let mut finding = finding.clone();
                // Until the first call's own stack has come, it has that of an earlier call.
                let own = finding.operations.iter().skip(awaited.is_some().into());
                let frames = own.map(|call| names.frames(call.stack));
                let places = Vec::from_iter(frames.filter(|frames| !frames.is_empty()));
                let first = &mut finding.operations[0];
                if awaited.is_some() && first.stack != StackId::NONE {
                    first.what += " (the stack is of this thread's first such call)";
                }
                ((kind, stacks.is_some()), places, finding)
            }));
        // A stack that the shim did not walk tells nothing apart, so those with both come first.
        named.sort_by_key(|(_, places, _)| Reverse(places.len()));
        let mut shown: Vec<(_, Vec<Vec<String>>, Finding)> = Vec::new();
        for (kind, places, finding) in named {
            let is_among = |known: &[Vec<String>]| match &places[..] {
                [a, b] => known == places || known.iter().eq([b, a]),
                _ => places.iter().all(|place| known.contains(place)),
            };
            match shown.iter_mut().find(|(known, at, _)| *known == kind && is_among(at)) {
                Some((.., known)) => known.count = known.count.saturating_add(finding.count),
                None => shown.push((kind, places, finding)),
            }
        }
        shown.into_iter().map(|(.., finding)| finding).collect()
    }
}

fn describe(shared: &GraphShared, calls: [&str; 2], thread: ThreadId, names: &Names) -> Finding {
    let [first, second] = calls;
    let object = match shared.kind {
        ObjectKind::EXEC => "executable graph",
        ObjectKind::NODE => "node",
        _ => "graph",
    };
    let by = |thread, stack| Origin { time: 0, thread, stack };
    let (severity, cost) = match shared.changes {
        0 => (
            Severity::Warning,
            "Neither call is meant to change the object, so it may well work, but nothing promises that.",
        ),
        _ => (Severity::Error, "The driver can lose nodes, fail later calls, hang or crash."),
    };
    Finding {
        repaired: shared.repaired != 0,
        summary: format!("two threads were inside calls on one {object} at once"),
        operations: vec![
            call(format!("{first} was under way on {object} {:#x}", shared.handle), by(shared.other, shared.other_stack), names),
            call(format!("{second} was called on it"), by(thread, shared.stack), names),
        ],
        cause: "Graph objects have no locks. CUDA allows no two calls on one at the same time, not even calls that \
                seem only to read it."
            .into(),
        cost: cost.into(),
        action: match shared.repaired {
            0 => "Reported only. --repair locks makes such calls take turns.",
            _ => "The second call was held until the first had returned.",
        }
        .into(),
        fix: "Give each thread a graph of its own, or hold one mutex around every call on this one.".into(),
        ..Finding::new(FindingId::GraphSharedAcrossThreads, severity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_are_told_apart_by_their_places_and_not_by_which_call_came_first() {
        let (mut shared, mut names) = (Shared::default(), Names::default());
        (1..=3).for_each(|n| names.add_stack(StackId(n), &format!("f{n} (a.c:1)\n")));
        for [other_stack, stack] in [[1, 2], [2, 1], [0, 0], [1, 3]].map(|pair| pair.map(StackId)) {
            let overlap = GraphShared { stack, other_stack, ..GraphShared::default() };
            shared.overlap(
                &overlap,
                &Event::new(0, overlap, b"cuGraphLaunch cuGraphLaunch"),
                &names,
            );
            let ended = OverlapEnded { stack: other_stack, ..OverlapEnded::default() };
            if stack != StackId::NONE {
                shared.ended(&ended, &Event::new(0, ended, b"cuGraphLaunch"));
            }
        }
        assert_eq!(Vec::from_iter(shared.findings(&names).iter().map(|one| one.count)), [3, 1]);
    }
}
