//! `alloc-not-ordered`, `free-not-ordered` and `unordered-nodes` inside a graph.

use graphwarden_core::event::{MissingEdge, NodeName, Outcome, Reference, UnorderedNodes, UseKind};
use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::KernelId;

use super::streams::{ALLOC_RISK, FREE_RISK};
use super::{Faults, Identity, MAY_BE_END, block, evidence};
use crate::analysis::names::Names;

impl Faults {
    pub fn nodes(&mut self, pair: &UnorderedNodes, names: &Names) {
        let (id, user) = match pair.missing {
            MissingEdge::ALLOC_TO_USE => (FindingId::AllocNotOrdered, pair.later.kernel),
            MissingEdge::USE_TO_FREE => (FindingId::FreeNotOrdered, pair.earlier.kernel),
            MissingEdge::HAZARD => (FindingId::UnorderedNodes, KernelId::NONE),
            _ => return,
        };
        // A hazard that each update brings along again is still one finding.
        let is_unrepaired_hazard =
            id == FindingId::UnorderedNodes && pair.outcome == Outcome::AFTER_INSTANTIATION;
        let outcome = if is_unrepaired_hazard { Outcome::REPORTED } else { pair.outcome };
        let identity = |outcome: Outcome| {
            let case = [1, outcome.0.min(8), 0, pair.reference.0.min(2)];
            Identity { id, case, kernel: user, stack: pair.built.stack }
        };
        if outcome == Outcome::RELEASED {
            self.retract(identity(Outcome::REPAIRED), pair.count);
        }
        self.merge(identity(outcome), pair.count, || describe(id, pair, names));
    }
}

fn describe(id: FindingId, pair: &UnorderedNodes, names: &Names) -> Finding {
    let (graph, block) = (pair.exec.0, block(pair.bytes, pair.address));
    let [earlier, later] =
        [pair.earlier, pair.later].map(|node| names.subject(node.kind, node.kernel));
    let operation = |node: NodeName| {
        let verb = match node.kind {
            UseKind::ALLOCATE => "allocates",
            UseKind::FREE => "frees",
            UseKind::MEMSET => "sets",
            UseKind::COPY => "copies to or from",
            _ => "names",
        };
        let what = format!("node {} of graph {graph} {verb} {block}", node.number);
        Operation { what, kernel: names.kernel(node.kernel), ..Operation::default() }
    };
    let (is_direct, may_be_end) =
        (pair.reference == Reference::DIRECT, pair.reference == Reference::RANGE_END);
    let (summary, cost) = match id {
        _ if may_be_end => (
            format!("{earlier} and {later} have no order, and one may name the other's memory"),
            MAY_BE_END,
        ),
        FindingId::AllocNotOrdered => {
            (format!("{later} can run before the node that allocates its memory"), ALLOC_RISK)
        }
        FindingId::FreeNotOrdered => {
            (format!("a free node can run while {earlier} still uses the memory"), FREE_RISK)
        }
        _ if is_direct => (
            format!("{earlier} and {later} in one graph touch the same bytes in no order"),
            "One of them writes, so the result depends on which runs first.",
        ),
        _ => (
            format!("{earlier} and {later} in one graph share a buffer in no order"),
            "None if they keep to different parts of it, or neither does write. Otherwise the result depends on \
             which runs first.",
        ),
    };
    let (from, to) = (pair.from, pair.to);
    let is_hazard = id == FindingId::UnorderedNodes;
    let action = match pair.outcome {
        Outcome::REPAIRED => "Gave the executable that order.",
        Outcome::RELEASED => "Made the later node wait, but the wait stalled and was released.",
        Outcome::CYCLE => "Left the graph alone: the edge would close a cycle.",
        Outcome::BESIDE_CYCLE => {
            "Left the graph alone: another edge that it needs would close a cycle."
        }
        Outcome::UNSEEN_ORDER | Outcome::MAY_HANG => {
            "Left the graph alone: its branches may wait for each other through a flag or a host node, and the edge could hang it."
        }
        _ if is_hazard => {
            "Reported only. `--repair hazards` orders the pairs that a graph has when it is instantiated."
        }
        Outcome::AFTER_INSTANTIATION => {
            "Reported only: it was found at an update, which cannot change edges."
        }
        _ => "Reported only.",
    };
    let may_be_ordered = pair.outcome == Outcome::UNSEEN_ORDER;
    // A guess that the graph's own order contradicts is most likely an old pointer in padding.
    let is_note = may_be_end
        || may_be_ordered
        || (!is_direct && (is_hazard || pair.outcome == Outcome::CYCLE));
    let mut finding = Finding {
        evidence: evidence(is_direct && !may_be_ordered),
        repaired: pair.outcome == Outcome::REPAIRED,
        summary,
        operations: vec![
            operation(pair.earlier),
            operation(pair.later),
            names.call(format!("graph {graph} was captured or made"), pair.built),
        ],
        cause: format!("No path from node {from} to node {to}."),
        cost: cost.into(),
        action: action.into(),
        fix: format!(
            "Make node {to} depend on node {from}. In a capture, have its stream wait for an event recorded after \
             node {from}."
        ),
        ..Finding::new(id, if is_note { Severity::Note } else { Severity::Error })
    };
    if pair.outcome == Outcome::CYCLE {
        finding.cause = format!(
            "The graph puts node {to} before node {from}, so the memory is used outside its life."
        );
        finding.fix = "Use the memory only between its allocation node and its free node.".into();
    }
    finding
}
