//! The analysis of one process.

use std::collections::BTreeSet;

use graphwarden_core::event::{AutoGraphed, Body, Event, GapKind, Tally};
use graphwarden_core::finding::{Finding, FindingId, Severity};
use graphwarden_core::recording::ProcessKey;

use super::counters::Counters;
use super::faults::Faults;
use super::identity::Identity;
use super::names::Names;
use super::speed::Speed;
use super::threads::view::ProcessThreads;
use super::threads::{self, Threads};
use super::{News, TracedStep};
use crate::advice::Clues;
use crate::report::{AutoGraphReport, Detail, Label, ProcessReport, ProcessStatus, Totals};
use crate::thresholds::Thresholds;

const MOST_GAPS: usize = 32;
const MOST_EARLIER_FINDINGS: usize = 128;
const UNFED: &str = "Memory that a framework's own allocator frees and reuses was not checked for stale \
                     pointers. For PyTorch and CuPy, `run --allocators` does that.";

/// All that a report shows of one process.
#[derive(Clone)]
pub struct Summary {
    pub(super) process: ProcessReport,
    pub(super) findings: Vec<Finding>,
    pub(super) gaps: Vec<String>,
    pub(super) blind_spots: [Option<&'static str>; 2],
    pub(super) counters: Counters,
}

#[derive(Default)]
pub struct Process {
    identity: Identity,
    /// What its analysis takes of the heap.
    pub bytes: isize,
    /// From before the analysis started afresh.
    earlier_findings: Vec<Finding>,
    tally: Tally,
    /// The latest totals of `--auto-graph`, and why it is off.
    auto: Option<(AutoGraphed, Option<String>)>,
    edges_inserted: u64,
    names: Names,
    clues: Clues,
    speed: Speed,
    faults: Faults,
    threads: Threads,
    /// The process has ended, or nothing more will be heard of it.
    closed: bool,
    gaps: BTreeSet<String>,
    /// The errors and warnings that have been news, and whether there can be more by now.
    told: BTreeSet<(FindingId, Severity)>,
    stirred: bool,
}

impl Process {
    pub fn new(key: ProcessKey, thresholds: Thresholds) -> Box<Self> {
        let mut process = Box::new(Self { speed: Speed::new(thresholds), ..Self::default() });
        process.identity.label.id = key.0;
        process
    }

    /// Gives back its memory, and keeps what has been found.
    pub fn start_afresh(&mut self) {
        self.earlier_findings = self.findings();
        self.earlier_findings.truncate(MOST_EARLIER_FINDINGS);
        self.speed.start_afresh();
        (self.names, self.faults, self.threads, self.bytes) = Default::default();
        self.gaps.insert(
            "A process's analysis reached its memory limit and started afresh, so keys and names are missing."
                .into(),
        );
    }

    /// Events that would tell another analysis who this is, and its names.
    pub fn introduction(&self) -> impl Iterator<Item = Event> {
        self.identity.introduction().chain(self.names.introduction())
    }

    pub fn trace(&mut self, tell: impl FnMut(TracedStep)) {
        self.speed.trace(&self.names, tell);
    }

    pub fn feed(&mut self, event: &Event) {
        self.stirred = true;
        self.speed.feed(event, &self.names);
        self.threads.feed(event, &self.names);
        match &event.body {
            _ if Identity::concerns(event) => self.identity.feed(event),
            Body::KeyNamed(named) => self.names.add_key(named.stream, &event.text()),
            Body::StackNamed(named) => self.names.add_stack(named.stack, &event.text()),
            Body::Tally(tally) => self.tally = *tally,
            Body::AutoGraphed(totals) => {
                let earlier = self.auto.take().and_then(|(_, reason)| reason);
                let reason = (!event.data.is_empty()).then(|| event.text().into());
                self.auto = Some((*totals, earlier.or(reason)));
            }
            Body::Gap(gap) => self.add_gap(gap.kind, &event.text()),
            Body::ThreadSurveyed(_) if !event.data.is_empty() => {
                self.names.add_thread(event.thread, &event.text())
            }
            Body::ThreadNamed(_) => self.names.add_thread(event.thread, &event.text()),
            Body::KernelNamed(named) => {
                self.clues.see(&event.text());
                self.names.add_kernel(named.kernel, &event.text());
            }
            Body::StreamSeen(stream) => self.names.add_stream(*stream),
            Body::GraphBuilt(built) => {
                self.edges_inserted = self.edges_inserted.saturating_add(built.edges_inserted)
            }
            Body::Unordered(pair) => {
                self.edges_inserted =
                    self.edges_inserted.saturating_add((pair.repaired != 0).into());
                self.faults.streams(pair, event.thread, &self.names);
            }
            Body::UnorderedNodes(pair) => self.faults.nodes(pair, &self.names),
            Body::StalePointer(stale) => self.faults.stale(stale, &self.names),
            Body::PageableCopy(copy) => self.faults.pageable(copy, &self.names),
            Body::GraphMemory(memory) => self.faults.leaks.observe(memory),
            _ => {}
        }
    }

    fn add_gap(&mut self, kind: GapKind, text: &str) {
        let gap = match kind {
            GapKind::UNKNOWN_ENTRY_POINT => {
                format!("The driver has a version of {text} that graphwarden does not know; calls to it were not seen.")
            }
            GapKind::NO_PARAMETER_INFO => {
                "Drivers before CUDA 12.4 do not describe kernel arguments, so kernels' uses of memory were not checked."
                    .into()
            }
            GapKind::STOPPED => "The shim failed and stopped; later calls were neither seen nor repaired.".into(),
            GapKind::UNREADABLE_GRAPH => "The driver would not describe part of a graph, which was not checked.".into(),
            GapKind::UNKNOWN_NODE => format!("A graph has a node of type {text}, which graphwarden does not know and did not check."),
            GapKind::REJOINED => "A process was attached to another daemon before, which got its earlier events.".into(),
            GapKind::CONTINUED => "This recording continues an earlier file, which has the earlier events.".into(),
            GapKind::GARBLED => "A process wrote over its shared memory, and was no longer followed.".into(),
            GapKind::UNMAPPED_RINGS => "graphwarden ran out of address space (`ulimit -v`), and could not read some threads' events.".into(),
            GapKind(other) => format!("The shim reported a limit (number {other}) that this version cannot explain."),
        };
        if self.gaps.len() < MOST_GAPS {
            self.gaps.insert(gap);
        }
    }

    pub fn close(&mut self) {
        (self.closed, self.stirred) = (true, true);
        self.speed.close();
    }

    /// The first error, and the first warning, of each id that has come up since the last call.
    pub fn news(&mut self) -> Vec<News> {
        if !std::mem::take(&mut self.stirred) {
            return Vec::new();
        }
        let mut findings = self.findings();
        findings.retain(|one| {
            one.severity != Severity::Note && self.told.insert((one.id, one.severity))
        });
        let tell = |finding| News { process: self.label().clone(), running: !self.closed, finding };
        findings.into_iter().map(tell).collect()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let faults = self.faults.findings(self.closed, &self.names);
        let mut findings =
            Vec::from_iter(faults.chain(self.speed.findings(self.closed, &self.names)));
        findings.extend(self.threads.findings(&self.names));
        for finding in &mut findings {
            (finding.pid, finding.processes) = (self.label().pid, vec![self.label().id]);
            // A variant that slowed down by itself has nothing to do with how graphs are cached.
            let is_drift =
                (finding.id, finding.severity) == (FindingId::LatencyCollapse, Severity::Note);
            let framework = self.clues.framework().filter(|_| !is_drift);
            finding.advice = framework.and_then(|known| known.advice(finding.id)).map(String::from);
            for operation in &mut finding.operations {
                operation.frames = self.names.frames(std::mem::take(&mut operation.stack));
                threads::complete_thread_name(operation);
            }
        }
        findings.splice(..0, self.earlier_findings.iter().cloned());
        findings
    }

    pub fn label(&self) -> &Label {
        &self.identity.label
    }

    pub fn counters(&self) -> Counters {
        let auto = self.auto.as_ref().map(|(totals, _)| *totals).unwrap_or_default();
        let totals = Totals {
            edges_inserted: self.edges_inserted,
            auto_launches: auto.launches,
            auto_graph_launches: auto.graph_launches,
            auto_patches: auto.patches,
            auto_saved_ms: auto.saved / 1_000_000,
            ..self.speed.totals()
        };
        let Tally { calls, dropped } = self.tally;
        Counters { calls, dropped, totals, latencies: self.speed.latencies() }
    }

    pub fn threads(&self) -> ProcessThreads {
        let mut activity = self.threads.activity(&self.names);
        if let Some(failure) = activity.as_mut().and_then(|it| it.first_failure.as_mut()) {
            failure.frames = self.names.frames(std::mem::take(&mut failure.stack));
        }
        ProcessThreads { pid: self.label().pid, name: self.label().name.clone(), activity }
    }

    pub fn status(&self, running: bool, findings: &[Finding]) -> ProcessStatus {
        let with = |severity: Severity| {
            findings.iter().filter(|finding| finding.severity == severity).count() as u64
        };
        let (Counters { calls, dropped, totals, .. }, started) =
            (self.counters(), self.identity.started);
        ProcessStatus {
            label: self.label().clone(),
            running,
            simulated: started.simulated != 0,
            driver_version: started.driver_version,
            repairs: started.repairs.names().into_iter().map(String::from).collect(),
            calls,
            dropped,
            errors: with(Severity::Error),
            warnings: with(Severity::Warning),
            totals,
        }
    }

    pub fn summary(&self, running: bool, detail: Detail) -> Summary {
        let (findings, counters) = (self.findings(), self.counters());
        let process = ProcessReport {
            status: self.status(running, &findings),
            framework: self.clues.framework().map(|known| known.name().into()),
            keys: self.speed.keys(&self.names, detail),
            auto_graph: self.auto.as_ref().map(|(totals, reason)| AutoGraphReport {
                executables_built: totals.built,
                spilled_launches: totals.spilled,
                deadline_flushes: totals.deadlines,
                probes: totals.probes,
                rests: totals.rests,
                off_because: reason.clone(),
            }),
        };
        let may_cache = self.identity.is_python || process.framework.is_some();
        let is_blind = may_cache && counters.totals.graph_launches > 0 && !self.identity.is_fed;
        let gaps = self.gaps.iter().cloned().collect();
        let blind_spots = [is_blind.then_some(UNFED), self.identity.blind_spot()];
        Summary { process, findings, gaps, blind_spots, counters }
    }
}
