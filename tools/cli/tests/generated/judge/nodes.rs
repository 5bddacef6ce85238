//! Pairs of nodes inside one graph.

use std::collections::BTreeMap;

use graphwarden_core::event::{Body, Outcome, Reference};

use super::{Case, Kind, Mode, Problem, Run, ends, rule_of};
use crate::effects::{Effects, each_work};
use crate::oracle::{Pair, Rule, node_order, unordered};
use crate::program::{Job, Node, Step};

#[derive(Default)]
pub struct Summary {
    pub edges: usize,
    pub launches_a_race: bool,
}

struct Exec {
    /// The edges that the driver says were added to the graph that it was last given.
    inserted: Vec<(usize, usize)>,
    /// The shim reports on an executable at its first launch after each change.
    changed: bool,
}

pub fn judge(case: &Case, run: &Run) -> Result<Summary, Problem> {
    let (mut execs, mut summary) = (BTreeMap::new(), Summary::default());
    for (index, step) in case.program.steps.iter().enumerate() {
        let at_step = |Problem { kind, message }| Problem {
            kind,
            message: format!("step {index}: {message}"),
        };
        match *step {
            Step::Instantiate { exec, graph } => {
                let [earlier, added] = run.trace.foreign_edges_at(index);
                let inserted = in_force(case, graph, earlier, &added);
                check_edges(case, run, index, graph, &inserted, &added).map_err(at_step)?;
                summary.edges += added.len();
                execs.insert(exec, Exec { inserted, changed: true });
            }
            Step::Update { exec, graph } => {
                let [earlier, added] = run.trace.foreign_edges_at(index);
                let (all, old) = ([&earlier[..], &added].concat(), &execs[&exec].inserted);
                // Otherwise the shim has made a new executable.
                let is_same = all.len() == old.len() && all.iter().all(|edge| old.contains(edge));
                let inserted = if is_same { all } else { in_force(case, graph, earlier, &added) };
                let old = execs.insert(exec, Exec { inserted, changed: true });
                let is_untouched = old.is_some_and(|old| old.inserted.is_empty())
                    && execs[&exec].inserted.is_empty();
                ensure!(
                    run.mode == Mode::Repair || is_untouched,
                    WrongRepair,
                    "step {index} got edges"
                );
            }
            Step::Patch { exec, .. } => {
                execs.entry(exec).and_modify(|exec| exec.changed = true);
            }
            Step::Launch { exec, graph, .. } => {
                let exec = execs.get_mut(&exec).expect("it was instantiated");
                if std::mem::take(&mut exec.changed) {
                    let (nodes, pairs) =
                        (&case.program.graphs[graph].nodes, &case.node_pairs[graph]);
                    let left = unordered(pairs, &node_order(nodes, &exec.inserted));
                    check_reports(run, index, nodes, pairs, &left).map_err(at_step)?;
                    summary.launches_a_race |= !left.is_empty();
                }
            }
            _ => {}
        }
    }
    Ok(summary)
}

/// A wait that an earlier call left in the graph is turned off once no pair needs it.
fn in_force(
    case: &Case,
    graph: usize,
    mut earlier: Vec<(usize, usize)>,
    added: &[(usize, usize)],
) -> Vec<(usize, usize)> {
    let pairs = &case.node_pairs[graph];
    earlier.retain(|edge| pairs.iter().any(|pair| (pair.first, pair.second) == *edge));
    [&earlier[..], added].concat()
}

/// `inserted` also has the edges that earlier calls left in the graph.
fn check_edges(
    case: &Case,
    run: &Run,
    step: usize,
    graph: usize,
    inserted: &[(usize, usize)],
    added: &[(usize, usize)],
) -> Result<(), Problem> {
    let counted = run.during(step).find_map(|body| match body {
        Body::GraphBuilt(built) => Some(built.edges_inserted as usize),
        _ => None,
    });
    ensure!(
        counted.is_some_and(|counted| (added.len()..=inserted.len()).contains(&counted)),
        WrongRepair,
        "{counted:?} edges were counted for {inserted:?}"
    );

    let (nodes, pairs) = (&case.program.graphs[graph].nodes, &case.node_pairs[graph]);
    // Only a use that depends on its own free comes after it in the list. Its edge would close a
    // cycle, so the graph must be left alone.
    let repairs = run.mode == Mode::Repair && pairs.iter().all(|pair| pair.first < pair.second);
    let seems_to_use = |user: usize, other: usize| {
        ends::seems_to_use(&case.program, run.trace, &nodes[user].job, &nodes[other].job)
    };
    let is_needed = |edge| repairs && pairs.iter().any(|pair| (pair.first, pair.second) == edge);
    ensure!(added.iter().copied().all(is_needed), WrongRepair, "needless edges in {added:?}");
    let mut left = unordered(pairs, &node_order(nodes, inserted));
    // What may be an end pointer gets no edge.
    left.retain(|pair| {
        !seems_to_use(pair.first, pair.second) && !seems_to_use(pair.second, pair.first)
    });
    ensure!(!repairs || left.is_empty(), WrongRepair, "{inserted:?} do not order {left:?}");
    Ok(())
}

/// Like pairs share an event, so they are compared by their number.
fn check_reports(
    run: &Run,
    step: usize,
    nodes: &[Node],
    pairs: &[Pair],
    left: &[Pair],
) -> Result<(), Problem> {
    for rule in [Rule::AllocateBeforeUse, Rule::UseBeforeFree] {
        for repaired in [true, false] {
            let (mut sure, mut guessed) = (0, 0);
            for body in run.during(step) {
                if let Body::UnorderedNodes(report) = body
                    && rule_of(report.missing) == Some(rule)
                    && (report.outcome == Outcome::REPAIRED) == repaired
                {
                    let is_guess = report.reference == Reference::RANGE_END;
                    *if is_guess { &mut guessed } else { &mut sure } += report.count as usize;
                }
            }
            let alike =
                pairs.iter().filter(|pair| pair.rule == rule && left.contains(pair) != repaired);
            let right = alike.map(|pair| users(nodes, pair)).sum::<usize>();
            let said =
                || format!("{sure} pairs and {guessed} guesses for {rule:?}, repaired {repaired}");
            // A copy from one block to the start of the next looks like a range.
            ensure!(sure + guessed >= right, MissedPair, "{}, not {right}: {pairs:?}", said());
            ensure!(sure <= right, FalseReport, "{}, not {right}: {pairs:?}", said());
        }
    }
    Ok(())
}

/// The shim counts a pair for each node inside a child graph that uses the buffer.
fn users(nodes: &[Node], pair: &Pair) -> usize {
    let user = if pair.rule == Rule::UseBeforeFree { pair.first } else { pair.second };
    let mut count = usize::from(matches!(nodes[user].job, Job::Free(_)));
    each_work(&nodes[user].job, &mut |work| {
        count += usize::from(Effects::of_job(&Job::Work(work)).used().contains(&pair.buffer));
    });
    count
}
