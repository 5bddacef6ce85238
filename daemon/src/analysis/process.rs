//! The analysis of one process: each event goes to its state, and then to the detectors.

use std::collections::BTreeSet;

use graphwarden_core::event::{Allocator, Body, Event, StreamId};
use graphwarden_core::recording::ProcessKey;

use super::keys::Keys;
use super::loops;
use crate::detectors::process::ProcessDetectors;
use crate::finding::{Finding, FindingId, Severity};
use crate::report::threads::ProcessThreads;
use crate::report::{AutoGraphReport, Detail, Label, MODE_NAMES, ProcessReport, ProcessStatus};
use crate::state::ProcessState;
use crate::state::counters::Counters;
use crate::state::key::LoggedStep;
use crate::state::variant::hex;
use crate::state::waits::ranks::{Peer, Ranks};
use crate::thresholds::Thresholds;
use crate::wording::undescribed::Undescribed;
use crate::wording::{gaps, threads};

const MAX_GAPS: usize = 32;
const MAX_EARLIER_FINDINGS: usize = 128;

/// A process's first error, or first warning, of one id. Or the start or the end of any of its hangs.
#[derive(Clone, Debug)]
pub struct Alert {
    pub process: Label,
    pub running: bool,
    pub finding: Finding,
}

/// One step. Times are nanoseconds of the process's clock.
pub struct TracedStep<'a> {
    pub stream: StreamId,
    pub stream_name: String,
    pub began: u64,
    pub latency: u64,
    pub mode: &'static str,
    pub variant: String,
    pub name: Option<&'a str>,
    pub launches: u32,
    /// Mangled.
    pub first_kernel: Option<&'a str>,
    pub is_reset: bool,
}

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
    state: ProcessState,
    detectors: ProcessDetectors,
    keys: Keys,
    /// What its analysis takes of the heap.
    pub bytes: isize,
    /// From before the analysis was restarted at its memory limit.
    earlier_findings: Vec<Finding>,
    gaps: BTreeSet<String>,
    /// The errors and warnings for which there has been an alert.
    alerted: BTreeSet<(FindingId, Severity)>,
    /// The stages of hangs for which there has been one: a start, an end if any, and a severity.
    alerted_hangs: Vec<(f64, Option<f64>, Severity)>,
    /// Whether any event has come since alerts were last looked for.
    has_new_events: bool,
    /// Whether one of them can change what any detector has found: a stack's frames, which tell call
    /// sites apart, or the end of the process.
    all_may_have_changed: bool,
}

impl Process {
    pub fn new(key: ProcessKey, thresholds: Thresholds) -> Box<Self> {
        let mut process =
            Box::new(Self { state: ProcessState::new(thresholds), ..Self::default() });
        process.state.identity.label.id = key.0;
        process
    }

    /// Gives back its memory, and keeps what has been found.
    pub fn restart(&mut self) {
        self.earlier_findings = self.findings();
        self.earlier_findings.truncate(MAX_EARLIER_FINDINGS);
        self.state.restart();
        (self.detectors, self.keys, self.bytes) = Default::default();
        self.gaps.insert(gaps::MEMORY_LIMIT.into());
    }

    /// Events that would tell another analysis who this is, and its names.
    pub fn introduction(&self) -> impl Iterator<Item = Event> {
        self.state.identity.introduction().chain(self.state.names.introduction())
    }

    /// Gives the steps that have ended since the last call. None is kept before the first.
    pub fn trace(&mut self, mut tell: impl FnMut(TracedStep)) {
        let ProcessState { work: gpu, names, .. } = &mut self.state;
        for step in gpu.shared.step_log.get_or_insert_default().drain(..) {
            let LoggedStep { stream, began, latency, mode_index, work, is_reset } = step;
            let variant = gpu.keys.get(&stream).and_then(|key| key.variant(work.variant()));
            tell(TracedStep {
                stream,
                stream_name: names.stream(stream),
                began,
                latency,
                mode: MODE_NAMES[mode_index],
                variant: hex(work.variant().0),
                name: variant.and_then(|variant| variant.name.as_deref()),
                launches: work.kernels,
                first_kernel: names.mangled(work.lead),
                is_reset,
            });
        }
    }

    pub fn feed(&mut self, event: &Event) {
        self.has_new_events = true;
        if let Some(stream) = self.state.work.key_to_retire(event) {
            self.keys.retire(stream, &mut self.state);
        }
        self.state.feed(event, |new| self.keys.observe(new));
        self.detectors.observe(event, &self.state);
        match &event.body {
            Body::Gap(gap) if self.gaps.len() < MAX_GAPS => {
                self.gaps.insert(gaps::of_event(gap.kind, &event.text()));
            }
            Body::PythonFinding(_)
                if matches!(self.state.python_findings.completed, Some(Err(_))) =>
            {
                self.gaps.insert(gaps::UNREADABLE_FINDING.into());
            }
            Body::StackNamed(_) => self.all_may_have_changed = true,
            _ => {}
        }
    }

    /// For once the process has ended. Steps that are still open count as they are.
    pub fn close(&mut self) {
        (self.state.has_ended, self.has_new_events, self.all_may_have_changed) = (true, true, true);
        for stream in Vec::from_iter(self.state.work.keys.keys().copied()) {
            self.state.work.end_step(stream, |new| self.keys.observe(new));
        }
    }

    /// What the detectors have found: all of them, or those that have changed since the last alerts.
    fn found(&self, only_changed: bool) -> Vec<Undescribed> {
        let mut found = Vec::new();
        self.detectors.found(&self.state, only_changed, &mut found);
        found.extend(self.keys.found(&self.state, only_changed));
        found
    }

    /// Of those in `found` and those whose detectors are gone, the findings that are `wanted`. The
    /// others are not put into words.
    fn describe(
        &self,
        found: Vec<Undescribed>,
        mut wanted: impl FnMut(FindingId, Severity) -> bool,
    ) -> Vec<Finding> {
        let mut is_wanted = |finding: &Finding| wanted(finding.id, finding.severity);
        let mut findings =
            Vec::from_iter(self.earlier_findings.iter().filter(|it| is_wanted(it)).cloned());
        let retired = self.keys.retired_findings.iter().filter(|it| is_wanted(&it.finding));
        findings.extend(retired.map(|it| it.clone().complete(&self.state)));
        let found = found.into_iter().filter(|it| wanted(it.found.id, it.found.severity));
        findings.extend(found.map(|it| it.describe(&self.state).complete(&self.state)));
        findings
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.describe(self.found(false), |_, _| true);
        loops::add_findings(&self.state, &mut findings);
        findings
    }

    /// The first error, and the first warning, of each id that has come up since the last call.
    pub fn alerts(&mut self) -> Vec<Alert> {
        if !std::mem::take(&mut self.has_new_events) {
            return Vec::new();
        }
        let (found, mut alerted) =
            (self.found(!self.all_may_have_changed), std::mem::take(&mut self.alerted));
        let findings = self.describe(found, |id, severity| {
            id != FindingId::Hang && severity != Severity::Note && alerted.insert((id, severity))
        });
        (self.alerted, self.all_may_have_changed) = (alerted, false);
        let hangs = self.alerts_of_hangs();
        self.detectors.clear_changes();
        self.keys.clear_changes();
        findings.into_iter().map(|finding| self.alert(finding)).chain(hangs).collect()
    }

    /// The latest hang, if it has begun, grown graver or ended since the last call.
    pub fn alerts_of_hangs(&mut self) -> Vec<Alert> {
        const MOST_STAGES: usize = 128;
        if !self.state.has_had_hang() {
            return Vec::new();
        }
        let stage = |it: &Undescribed| {
            let episode = it.found.episodes.last().filter(|_| it.found.id == FindingId::Hang)?;
            Some((episode.start_s, episode.end_s, it.found.severity))
        };
        let mut found = Vec::new();
        self.detectors.found(&self.state, true, &mut found);
        let mut staged = Vec::from_iter(found.into_iter().filter_map(|it| Some((stage(&it)?, it))));
        if !staged.is_empty() && self.alerted_hangs.len() > MOST_STAGES {
            self.alerted_hangs.retain(|old| staged.iter().any(|(stage, _)| stage == old));
        }
        staged.retain(|(stage, _)| !self.alerted_hangs.contains(stage));
        staged.sort_by(|(one, _), (other, _)| one.0.total_cmp(&other.0));
        self.alerted_hangs.extend(staged.iter().map(|(stage, _)| *stage));
        let describe = |it: Undescribed| it.describe(&self.state).complete(&self.state);
        staged.into_iter().map(|(_, it)| self.alert(describe(it))).collect()
    }

    fn alert(&self, finding: Finding) -> Alert {
        Alert { process: self.label().clone(), running: !self.state.has_ended, finding }
    }

    pub fn ranks(&self) -> &Ranks {
        &self.state.waits.ranks
    }

    pub fn ranks_mut(&mut self) -> &mut Ranks {
        &mut self.state.waits.ranks
    }

    pub fn as_peer(&self) -> Option<Peer> {
        self.state.waits.as_peer(self.label().pid)
    }

    pub fn label(&self) -> &Label {
        &self.state.identity.label
    }

    pub fn counters(&self) -> Counters {
        self.state.counters()
    }

    pub fn threads(&self) -> ProcessThreads {
        let names = &self.state.names;
        let mut activity = self.state.surveys.latest(names).as_ref().map(threads::activity);
        if let Some(failure) = activity.as_mut().and_then(|it| it.first_failure.as_mut()) {
            failure.frames = names.frames(std::mem::take(&mut failure.stack));
        }
        ProcessThreads { pid: self.label().pid, name: self.label().name.clone(), activity }
    }

    pub fn status(&self, running: bool) -> ProcessStatus {
        let earlier = self
            .earlier_findings
            .iter()
            .chain(self.keys.retired_findings.iter().map(|it| &it.finding));
        let found = self.found(false).into_iter().map(|it| it.found.severity);
        let severities = Vec::from_iter(found.chain(earlier.map(|it| it.severity)));
        let with = |severity| severities.iter().filter(|&&it| it == severity).count() as u64;
        let (Counters { calls, dropped, totals, .. }, started) =
            (self.counters(), self.state.identity.started);
        let hung = self.state.waits.hangs(self.state.thresholds()).map(|it| it.latest.waited).max();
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
            hung_s: hung.filter(|_| running).map(|nanoseconds| nanoseconds as f64 / 1e9),
        }
    }

    pub fn summary(&self, running: bool, detail: Detail) -> Summary {
        let (findings, counters) = (self.findings(), self.counters());
        let process = ProcessReport {
            status: self.status(running),
            framework: self.state.framework_hints.framework().map(|known| known.name().into()),
            keys: self.keys.reports(&self.state, detail),
            graphs: self.state.inventory.report(&self.state.names),
            loops: self.state.loops.report(&self.state.names, self.state.thresholds().repeats),
            stalls: self
                .state
                .stalls
                .report(&self.state.names, self.state.work.shared.clock.origin),
            auto_graph: self.state.auto_graph.as_ref().map(|(totals, reason)| AutoGraphReport {
                executables_built: totals.built,
                worker_launches: totals.worker_launches,
                reused_captures: totals.reused_captures,
                spilled_launches: totals.spilled,
                deadline_flushes: totals.deadlines,
                probes: totals.probes,
                saved_margin_ms: totals.saved_margin.div_ceil(1_000_000),
                rests: totals.rests,
                runs_ended_by: self.state.run_ends.clone(),
                off_because: reason.clone(),
            }),
        };
        let identity = &self.state.identity;
        let may_cache = identity.is_python || process.framework.is_some();
        // In a recording of 0.1.0, CuPy's blocks come through the C API.
        let lacks_cupy = self.state.framework_hints.shows_cupy()
            && !identity.follows(Allocator::CUPY)
            && !identity.follows(Allocator::C_API);
        let has_graphs = counters.totals.graph_launches > 0;
        let is_blind = lacks_cupy || (may_cache && has_graphs && !identity.follows_any_allocator());
        let gaps = self.gaps.iter().cloned().collect();
        let blind_spots = [
            is_blind.then_some(gaps::NO_ALLOCATOR_BLOCKS),
            identity.lacks_python_frames.then_some(gaps::NO_PYTHON_FRAMES),
        ];
        Summary { process, findings, gaps, blind_spots, counters }
    }
}
