//! Sets what is known of a process's loops beside its keys' findings, so that nothing is told twice.

use crate::detectors::loops;
use crate::finding::{Finding, FindingId, Operation, Severity};
use crate::state::ProcessState;
use crate::wording::loops::iterations;
use crate::wording::undescribed::Undescribed;

/// It tells why a loop is eager.
fn is_cause(finding: &Finding) -> bool {
    match finding.id {
        FindingId::GraphStarvation => finding.severity != Severity::Note,
        id => id == FindingId::WarmupResetStorm,
    }
}

pub fn add_findings(state: &ProcessState, findings: &mut Vec<Finding>) {
    if findings.iter().any(is_cause) {
        return add_lines(state, findings);
    }
    // Its chunks are no eager launches, though the program makes them as such.
    if state.auto_graph.is_some() {
        return;
    }
    let mut found = Vec::<Undescribed>::new();
    // A key's note is about pieces of the loops' iterations.
    if loops::found(state, &mut found) {
        findings.retain(|it| it.id != FindingId::GraphStarvation);
    }
    findings.extend(found.into_iter().map(|it| it.describe(state).complete(state)));
}

/// The lines come from samples, so baselines and suppressions must not go by them.
fn add_lines(state: &ProcessState, findings: &mut [Finding]) {
    let all = state.loops.report(&state.names, state.thresholds().repeats);
    if let Some(eager) =
        all.iter().find(|it| it.eager_launches > it.graphed_operations && !it.frames.is_empty())
    {
        for finding in findings.iter_mut().filter(|it| is_cause(it)) {
            finding.operations.push(Operation { bystander: true, ..iterations(eager) });
        }
    }
}
