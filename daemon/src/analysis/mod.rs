//! From events to findings. Events come from other processes and from files, so any field may
//! hold any value, and every table has a limit.

pub mod drawings;
mod keys;
mod loops;
pub mod merge;
mod process;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use graphwarden_core::event::{Body, Event, Gap, GapKind};
use graphwarden_core::recording::ProcessKey;

use crate::finding::{Finding, Severity};
use crate::meter;
use crate::report::threads::ProcessThreads;
use crate::report::{Coverage, Detail, KeyReport, Label, ProcessStatus, Report, SCHEMA, Totals};
use crate::state::counters::Counters;
use crate::thresholds::Thresholds;
use crate::wording::{gaps, page};
use process::Process;
pub use process::{Alert, Summary, TracedStep};

const MAX_FINAL_ALERTS: usize = 1024;
/// The heap that one process's analysis may take, and that all may.
const MAX_BYTES: [isize; 2] = [128 << 20, 512 << 20];
const MAX_RUNNING: usize = 16_384;
/// Past this many, an ended process with no error, warning or gap only adds to the totals.
const MAX_LISTED: usize = 8192;
const MAX_ENDED: usize = 16_384;
const MAX_GAPS: usize = 64;
/// An ended process keeps the tables of its busiest keys.
const MAX_ENDED_KEYS: usize = 256;

#[derive(Default)]
pub struct Analysis {
    thresholds: Thresholds,
    running: BTreeMap<ProcessKey, Box<Process>>,
    /// An ended process keeps only what a report shows.
    ended: BTreeMap<ProcessKey, Summary>,
    /// The alerts of processes that have ended, until they are asked for.
    final_alerts: Vec<Alert>,
    /// The sum over `running`.
    bytes: isize,
    /// Some processes found no room, and are left out.
    is_overcrowded: bool,
    /// An ended process with an error or a warning has been forgotten.
    has_forgotten: bool,
    /// The driver calls and the totals of the processes past [`MAX_LISTED`].
    unlisted: (u64, Totals),
    /// The most executable graphs that a listed, ended process had. A budget is checked on that list.
    peak_live_graphs: u64,
    /// The gaps that belong to no process.
    gaps: BTreeSet<String>,
}

impl Analysis {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, ..Self::default() }
    }

    pub fn feed(&mut self, key: ProcessKey, event: &Event) {
        match event.body {
            Body::ProcessEnded(_) => return self.end(key),
            Body::Gap(Gap { kind: GapKind::NOT_FOLLOWED, .. }) => {
                return self.gaps.extend((self.gaps.len() < MAX_GAPS).then(|| event.text().into()));
            }
            Body::Waiting(_) => self.show_peers_to(key),
            _ => {}
        }
        let Some(process) = self.running.get_mut(&key) else {
            if self.admit(key).is_some() {
                self.feed(key, event);
            }
            return;
        };
        let growth = meter::growth(|| process.feed(event));
        if growth != 0 {
            process.bytes += growth;
            let bytes = process.bytes;
            self.bytes += growth;
            if bytes > MAX_BYTES[0] || self.bytes > MAX_BYTES[1] {
                self.restart_largest();
            }
        }
    }

    /// Feeds an event, and tells of the steps that it ends.
    pub fn trace(&mut self, key: ProcessKey, event: &Event, mut tell: impl FnMut(TracedStep)) {
        if !matches!(event.body, Body::Gap(_))
            && let Some(process) = self.admit(key)
        {
            if let Body::ProcessEnded(_) = event.body {
                process.close();
            }
            process.trace(&mut tell);
        }
        self.feed(key, event);
        self.running.get_mut(&key).into_iter().for_each(|process| process.trace(&mut tell));
    }

    #[cold]
    fn admit(&mut self, key: ProcessKey) -> Option<&mut Process> {
        if self.running.len() >= MAX_RUNNING && !self.running.contains_key(&key) {
            self.is_overcrowded = true;
            return None;
        }
        Some(self.running.entry(key).or_insert_with(|| Process::new(key, self.thresholds)))
    }

    /// Tells a process what the other ranks of its job are doing.
    #[cold]
    fn show_peers_to(&mut self, key: ProcessKey) {
        let Some(own) = self.running.get(&key).filter(|it| it.ranks().rank().is_some()) else {
            return;
        };
        let others = self.running.values().filter(|other| other.ranks().is_peer_of(own.ranks()));
        let peers = others.filter_map(|other| other.as_peer()).collect();
        self.running.entry(key).and_modify(|own| own.ranks_mut().set_peers(peers));
    }

    #[cold]
    fn restart_largest(&mut self) {
        if let Some(largest) = self.running.values_mut().max_by_key(|process| process.bytes) {
            self.bytes -= largest.bytes;
            largest.restart();
        }
    }

    fn end(&mut self, key: ProcessKey) {
        let Some(mut ended) = self.running.remove(&key) else { return };
        self.bytes -= ended.bytes;
        if let Some(peer) = ended.as_peer() {
            let others =
                self.running.values_mut().filter(|it| it.ranks().is_peer_of(ended.ranks()));
            others.for_each(|other| other.ranks_mut().peer_ended(&peer));
        }
        ended.close();
        self.final_alerts.truncate(MAX_FINAL_ALERTS);
        self.final_alerts.extend(ended.alerts());
        let mut summary = ended.summary(false, Detail::Charts);
        if summary.process.keys.len() > MAX_ENDED_KEYS {
            summary.process.keys.sort_by_key(|key| Reverse(key.steps));
            summary.process.keys.truncate(MAX_ENDED_KEYS);
        }
        let Counters { calls, dropped, totals, .. } = summary.counters;
        let is_unremarkable =
            summary.findings.iter().all(|finding| finding.severity == Severity::Note)
                && (summary.gaps.len(), dropped) == (0, 0)
                && totals.peak_live_graphs <= self.peak_live_graphs;
        if self.ended.len() >= MAX_LISTED && is_unremarkable {
            self.unlisted.0 = self.unlisted.0.saturating_add(calls);
            return self.unlisted.1.add(&totals);
        }
        self.peak_live_graphs = self.peak_live_graphs.max(totals.peak_live_graphs);
        self.ended.insert(key, summary);
        self.is_overcrowded |= self.ended.len() > MAX_ENDED;
        self.keep_ended(MAX_ENDED);
    }

    /// Forgets ended processes beyond `most`: those with the least grave findings, the oldest first.
    pub fn keep_ended(&mut self, most: usize) {
        while self.ended.len() > most {
            let gravity = |(&key, summary): (&ProcessKey, &Summary)| {
                (summary.findings.iter().map(|finding| Reverse(finding.severity)).max(), key)
            };
            let Some((gravest, least_grave)) = self.ended.iter().map(gravity).min() else { return };
            self.has_forgotten |= gravest > Some(Reverse(Severity::Note));
            self.ended.remove(&least_grave);
        }
    }

    pub fn running(&self) -> Vec<ProcessKey> {
        self.running.keys().copied().collect()
    }

    /// The running and the ended, in the order in which they came.
    pub fn processes(&self) -> Vec<ProcessKey> {
        let mut keys = Vec::from_iter(self.running.keys().chain(self.ended.keys()).copied());
        keys.sort();
        keys.dedup();
        keys
    }

    /// The new alerts of one running process, and of all that have ended since the last call.
    pub fn alerts(&mut self, key: Option<ProcessKey>) -> Vec<Alert> {
        let process = key.and_then(|key| self.running.get_mut(&key));
        self.final_alerts.drain(..).chain(process.into_iter().flat_map(|it| it.alerts())).collect()
    }

    /// The same for its hangs alone.
    pub fn alerts_of_hangs(&mut self, key: ProcessKey) -> Option<Vec<Alert>> {
        Some(self.running.get_mut(&key)?.alerts_of_hangs())
    }

    /// Asks a running process in one way, or an ended one in another.
    fn ask<'a, T>(
        &'a self,
        key: ProcessKey,
        running: impl FnOnce(&'a Process) -> T,
        ended: impl FnOnce(&'a Summary) -> T,
    ) -> Option<T> {
        self.running.get(&key).map(|it| running(it)).or_else(|| self.ended.get(&key).map(ended))
    }

    pub fn label(&self, key: ProcessKey) -> Option<&Label> {
        self.ask(key, Process::label, |summary| &summary.process.status.label)
    }

    pub fn counters(&self, key: ProcessKey) -> Option<Counters> {
        self.ask(key, Process::counters, |summary| summary.counters)
    }

    pub fn findings(&self, key: ProcessKey) -> Option<Vec<Finding>> {
        self.ask(key, Process::findings, |summary| summary.findings.clone())
    }

    pub fn status(&self, key: ProcessKey) -> Option<ProcessStatus> {
        self.ask(key, |it| it.status(true), |it| it.process.status.clone())
    }

    pub fn summary(&self, key: ProcessKey, detail: Detail) -> Option<Summary> {
        let ended = |summary: &Summary| {
            let mut summary = summary.clone();
            if detail == Detail::Plain {
                summary.process.keys.iter_mut().for_each(KeyReport::drop_charts);
            }
            summary
        };
        self.ask(key, |process| process.summary(true, detail), ended)
    }

    /// What a running process was doing at its latest survey.
    pub fn threads(&self, key: ProcessKey) -> Option<ProcessThreads> {
        self.running.get(&key).map(|process| process.threads())
    }

    /// Events that would tell another analysis who a running process is, and its names.
    pub fn introduction(&self, key: ProcessKey) -> impl Iterator<Item = Event> {
        self.running.get(&key).into_iter().flat_map(|process| process.introduction())
    }

    /// The last report: steps that are still open count as they are.
    pub fn finish(self) -> Report {
        self.finish_with(Detail::Plain)
    }

    pub fn finish_with(mut self, detail: Detail) -> Report {
        self.running.values_mut().for_each(|process| process.close());
        self.report(detail)
    }

    pub fn report(&self, detail: Detail) -> Report {
        self.assemble(self.processes().into_iter().flat_map(|key| self.summary(key, detail)))
    }

    pub fn assemble(&self, summaries: impl IntoIterator<Item = Summary>) -> Report {
        let ((gaps, blind_spots), (calls, totals)) = (Default::default(), self.unlisted);
        let mut report = Report {
            schema: SCHEMA,
            simulated: false,
            coverage: Coverage { calls, dropped: 0, complete: true, gaps, blind_spots },
            totals,
            findings: Vec::new(),
            processes: Vec::new(),
            thresholds: self.thresholds,
            suppressions: Vec::new(),
            baseline: None,
            gate: None,
        };
        for Summary { process, findings, gaps, blind_spots, .. } in summaries {
            let (status, coverage) = (&process.status, &mut report.coverage);
            report.simulated |= status.simulated;
            coverage.calls = coverage.calls.saturating_add(status.calls);
            coverage.dropped = coverage.dropped.saturating_add(status.dropped);
            coverage.blind_spots.extend(blind_spots.into_iter().flatten().map(String::from));
            coverage.blind_spots.sort();
            coverage.blind_spots.dedup();
            report.totals.add(&status.totals);
            report.findings.extend(findings);
            report.processes.push(process);
            gaps.into_iter().for_each(|gap| report.add_gap(gap));
        }
        self.gaps.iter().for_each(|gap| report.add_gap(gap.clone()));
        if report.processes.is_empty() {
            report.add_gap(gaps::NO_CALLS.into());
        }
        if self.is_overcrowded {
            report.add_gap(gaps::too_many_processes(MAX_ENDED));
        }
        if self.has_forgotten {
            report.add_gap(gaps::FORGOTTEN.into());
        }
        if report.coverage.dropped > 0 {
            report.add_gap(gaps::dropped(report.coverage.dropped));
        }
        report.findings = merge::across_processes(report.findings);
        report
            .findings
            .sort_by_key(|finding| (finding.severity, page(finding.id).order, finding.id));
        report
    }
}
