//! What is known of one process, brought up to date by each event. It makes no judgement: the
//! detectors read it.

mod bounded;
pub mod changes;
pub mod clock;
pub mod comparer;
pub mod cost;
pub mod counters;
pub mod difference;
pub mod executables;
pub mod history;
mod identity;
mod inventory;
pub mod key;
pub mod loops;
pub mod names;
pub mod python_findings;
mod ranges;
mod replay_runs;
mod stalls;
pub mod steps;
pub mod survey;
mod test_graphs;
mod timeline;
mod traces;
pub mod variant;
pub mod waits;
pub mod work;

use std::collections::BTreeMap;

use graphwarden_core::event::{AutoGraphed, Body, Event, Tally};

use crate::framework::FrameworkHints;
use crate::report::Totals;
use crate::thresholds::Thresholds;
use counters::Counters;
use identity::Identity;
use inventory::Inventory;
use key::NewStep;
use loops::Loops;
use names::Names;
use python_findings::PythonFindings;
use stalls::Stalls;
use survey::Surveys;
use waits::Waits;
use work::GpuWork;

const MAX_REASONS: usize = 256;

#[derive(Default)]
pub struct ProcessState {
    pub identity: Identity,
    pub names: Names,
    pub framework_hints: FrameworkHints,
    pub work: GpuWork,
    pub inventory: Inventory,
    pub loops: Loops,
    pub stalls: Stalls,
    pub surveys: Surveys,
    pub waits: Waits,
    pub python_findings: PythonFindings,
    /// The latest totals of `--auto-graph`, and why it is off.
    pub auto_graph: Option<(AutoGraphed, Option<String>)>,
    /// How many of its runs have ended, by reason.
    pub run_ends: BTreeMap<String, u64>,
    /// The process has ended, or nothing more will be heard of it.
    pub has_ended: bool,
    tally: Tally,
    edges_inserted: u64,
}

impl ProcessState {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { work: GpuWork::new(thresholds), ..Self::default() }
    }

    pub fn thresholds(&self) -> &Thresholds {
        &self.work.shared.thresholds
    }

    pub fn has_had_hang(&self) -> bool {
        self.work.shared.hung_at.is_some()
    }

    /// Empties the tables, and keeps the process's identity and totals.
    pub fn restart(&mut self) {
        self.work.restart();
        self.waits.restart();
        (self.names, self.inventory, self.surveys, self.python_findings) = Default::default();
        self.loops = Loops::default();
    }

    /// `on_step` gets the step that the event ends, if any.
    #[inline]
    pub fn feed(&mut self, event: &Event, on_step: impl FnOnce(&NewStep)) {
        self.work.feed(event, |new| {
            self.inventory.time(new);
            on_step(new)
        });
        self.inventory.feed(event);
        self.loops.feed(event);
        self.surveys.feed(event);
        self.waits.feed(event, &self.work.shared.thresholds);
        match &event.body {
            Body::Waiting(_) if self.waits.hangs(self.thresholds()).next().is_some() => {
                self.work.shared.hung_at = Some(event.time)
            }
            _ if Identity::concerns(event) => self.identity.feed(event),
            Body::KeyNamed(named) => self.names.add_key(named.stream, &event.text()),
            Body::StackNamed(named) => self.names.add_stack(named.stack, &event.text()),
            Body::PythonFinding(piece) => self.python_findings.feed(piece, event),
            Body::Stalled(stall) => self.stalls.add(stall, event.time),
            Body::Tally(tally) => self.tally = *tally,
            Body::RunsEnded(ended) if self.run_ends.len() < MAX_REASONS => {
                self.run_ends.insert(event.text().into(), ended.count);
            }
            Body::AutoGraphed(totals) => {
                let earlier = self.auto_graph.take().and_then(|(_, reason)| reason);
                let reason = (!event.data.is_empty()).then(|| event.text().into());
                self.auto_graph = Some((*totals, earlier.or(reason)));
            }
            Body::ThreadSurveyed(_) if !event.data.is_empty() => {
                self.names.add_thread(event.thread, &event.text())
            }
            Body::ThreadNamed(_) => self.names.add_thread(event.thread, &event.text()),
            Body::KernelNamed(named) => {
                self.framework_hints.see(&event.text());
                self.names.add_kernel(named.kernel, &event.text());
            }
            Body::StreamSeen(stream) => self.names.add_stream(*stream),
            Body::GraphBuilt(built) => {
                self.edges_inserted = self.edges_inserted.saturating_add(built.edges_inserted)
            }
            Body::Unordered(pair) => {
                self.edges_inserted =
                    self.edges_inserted.saturating_add((pair.repaired != 0).into());
            }
            _ => {}
        }
    }

    pub fn counters(&self) -> Counters {
        let auto = self.auto_graph.as_ref().map(|(totals, _)| *totals).unwrap_or_default();
        let totals = Totals {
            edges_inserted: self.edges_inserted,
            auto_launches: auto.launches,
            auto_graph_launches: auto.graph_launches,
            auto_patches: auto.patches,
            auto_saved_ms: auto.saved / 1_000_000,
            ..self.work.totals()
        };
        let Tally { calls, dropped } = self.tally;
        Counters { calls, dropped, totals, latencies: self.work.shared.latencies }
    }
}
