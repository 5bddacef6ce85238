//! Compares what a run did, and what the shim said of it, with the oracle.

/// Fails the judgement with a message.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

mod nodes;
mod report;
mod streams;

use std::collections::BTreeMap;

use graphwarden_core::event::{Body, Event, MissingEdge, StreamId};
pub use report::{coverage, findings};

use crate::effects::right_result;
use crate::oracle::{Pair, Rule, unordered_nodes, unordered_steps};
use crate::program::{Program, Step};
use crate::trace::Trace;

const UPDATE_FAILURE: u64 = 910;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Without the shim.
    Bare,
    Observe,
    Repair,
}

pub struct Run<'a> {
    pub mode: Mode,
    pub trace: &'a Trace,
    /// Those of the whole process, by time.
    pub events: &'a [Event],
    pub handles: &'a BTreeMap<StreamId, u64>,
}

impl Run<'_> {
    fn during(&self, step: usize) -> impl Iterator<Item = &Body> {
        let [began, ended] = [step, step + 1].map(|step| self.trace.times[step]);
        let rest = &self.events[self.events.partition_point(|event| event.time < began)..];
        rest.iter().take_while(move |event| event.time < ended).map(|event| &event.body)
    }
}

fn rule_of(missing: MissingEdge) -> Option<Rule> {
    match missing {
        MissingEdge::ALLOC_TO_USE => Some(Rule::AllocateBeforeUse),
        MissingEdge::USE_TO_FREE => Some(Rule::UseBeforeFree),
        _ => None,
    }
}

/// A program, what the oracle says of it, and what its runs have shown so far.
pub struct Case {
    program: Program,
    right_result: Vec<u64>,
    stream_pairs: Vec<Pair>,
    /// For each graph.
    node_pairs: Vec<Vec<Pair>>,
    wrong_bare: bool,
    /// It launches a graph that no edge at instantiation could put right.
    beyond_repair: bool,
    /// Of the latest run with repairs.
    stream_edges: usize,
    node_edges: usize,
}

impl Case {
    pub fn new(program: Program) -> Self {
        Self {
            right_result: right_result(&program),
            stream_pairs: unordered_steps(&program),
            node_pairs: program.graphs.iter().map(|graph| unordered_nodes(&graph.nodes)).collect(),
            program,
            wrong_bare: false,
            beyond_repair: false,
            stream_edges: 0,
            node_edges: 0,
        }
    }

    fn is_faulty(&self) -> bool {
        !self.stream_pairs.is_empty() || self.node_pairs.iter().any(|pairs| !pairs.is_empty())
    }

    pub fn judge(&mut self, run: &Run, may_be_faulty: bool) -> Result<(), String> {
        ensure!(may_be_faulty || !self.is_faulty(), "the generator made a fault by mistake");
        // The bare runs show that these are the driver's own answers.
        for (index, status) in run.trace.statuses.iter().enumerate() {
            let refused =
                matches!(self.program.steps.get(index), Some(Step::MismatchedUpdate { .. }));
            let expected = if refused { UPDATE_FAILURE } else { 0 };
            ensure!(*status == expected, "a call of step {index} gave {status}, not {expected}");
        }
        let mut must_be_right = !self.is_faulty();
        if run.mode != Mode::Bare {
            let (stream_edges, graphs) = (streams::judge(self, run)?, nodes::judge(self, run)?);
            if run.mode == Mode::Repair {
                (self.stream_edges, self.node_edges) = (stream_edges, graphs.edges);
                self.beyond_repair = graphs.launches_a_race;
                must_be_right = !self.beyond_repair;
            }
        }
        let mut words = run.trace.result.iter().zip(&self.right_result).enumerate();
        if let Some((slot, (found, right))) = words.find(|(_, (found, right))| found != right) {
            ensure!(!must_be_right, "buffer0[{slot}] holds {found}, not {right}");
            self.wrong_bare |= run.mode == Mode::Bare;
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub programs: u64,
    pub runs: u64,
    pub steps: u64,
    pub faulty: u64,
    pub wrong_bare: u64,
    /// Wrong without the shim, and right in every schedule with it.
    pub repaired_from_wrong: u64,
    pub beyond_repair: u64,
    pub stream_pairs: u64,
    pub node_pairs: u64,
    pub stream_edges: u64,
    pub node_edges: u64,
}

impl Tally {
    pub fn add(&mut self, case: &Case, runs: usize) {
        self.programs += 1;
        self.runs += runs as u64;
        self.steps += case.program.steps.len() as u64;
        self.faulty += u64::from(case.is_faulty());
        self.wrong_bare += u64::from(case.wrong_bare);
        self.repaired_from_wrong += u64::from(case.wrong_bare && !case.beyond_repair);
        self.beyond_repair += u64::from(case.beyond_repair);
        self.stream_pairs += case.stream_pairs.len() as u64;
        self.node_pairs += case.node_pairs.iter().flatten().count() as u64;
        self.stream_edges += case.stream_edges as u64;
        self.node_edges += case.node_edges as u64;
    }
}
