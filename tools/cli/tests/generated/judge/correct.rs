//! What the shim may say of a correct program, and do to it.

use graphwarden_core::event::{Body, Verdict};

use super::{Kind, Problem, Run, rule_of};
use crate::effects::contains;
use crate::program::{HostWait, Job, Program, Step, Work};

/// Gives the counts of repairs between streams and inside graphs. Where all the order is visible
/// and every pointer is followed, there are none, and no notes either.
pub fn judge(program: &Program, run: &Run) -> Result<(usize, usize), Problem> {
    let misleads = contains(program, |work| matches!(work, Work::Unfollowed { .. }));
    let awaits = |job: &Job| matches!(job, Job::Work(Work::Await { .. }));
    let graphs_hide_order = program
        .graphs
        .iter()
        .any(|graph| graph.signal.is_none() && graph.nodes.iter().any(|node| awaits(&node.job)));
    let mut repairs = (0, 0);
    for body in run.during_program() {
        match body {
            Body::Unordered(report) => {
                let is_fair_note = report.verdict != Verdict::LIVE && hides_order(program);
                ensure!(misleads || is_fair_note, FalseReport, "{report:?}");
                repairs.0 += usize::from(report.repaired != 0);
            }
            // The report says whether this became more than a note.
            Body::UnorderedNodes(report) if rule_of(report.missing).is_some() => {
                ensure!(misleads || graphs_hide_order, FalseReport, "{report:?}");
            }
            Body::GraphBuilt(built) => repairs.1 += built.edges_inserted as usize,
            _ => {}
        }
    }
    let is_untouched = repairs.1 == 0 && run.trace.foreign_edges.is_empty();
    ensure!(misleads || graphs_hide_order || is_untouched, WrongRepair, "a graph got edges");
    Ok(repairs)
}

fn hides_order(program: &Program) -> bool {
    let mut nodes = program.graphs.iter().flat_map(|graph| &graph.nodes);
    contains(program, |work| matches!(work, Work::Await { .. }))
        || program.steps.iter().any(|step| matches!(step, Step::Host(HostWait::Flag(_))))
        || nodes.any(|node| matches!(node.job, Job::Work(work) if work.is_host_function()))
}
