//! Findings about speed. Steps are recovered for each key and judged there; the making and
//! destroying of executables is judged for the whole process.

mod changes;
mod clock;
mod collapse;
mod comparer;
mod cost;
mod difference;
mod episodes;
mod executables;
mod growth;
mod history;
mod key;
mod listings;
mod parties;
mod rebuilds;
mod starvation;
mod steps;
mod storm;
mod stretches;
mod test_graphs;
mod timeline;
mod variant;
mod wording;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use graphwarden_core::churn::{Change, ChangeEvent};
use graphwarden_core::event::{Body, BuildKind, Event, GraphBuilt, GraphLaunched, StreamId};
use graphwarden_core::finding::Finding;
use graphwarden_core::hash::Work;

use super::TracedStep;
use super::counters::Latencies;
use super::names::Names;
use crate::report::{Detail, KeyReport, Totals, WAYS};
use crate::thresholds::Thresholds;
use clock::{Clock, Moment};
use comparer::Comparer;
use executables::{Built, Executables};
use growth::Growth;
use key::Key;
use rebuilds::Rebuilds;
pub use steps::Mode;
use steps::{Step, Steps};
use test_graphs::TestGraphs;

/// A graph's launch costs about what a few eager ones do, so smaller work has nothing to gain.
const FEWEST_LAUNCHES: u32 = 4;
const MOST_KEYS: usize = 4096;
/// Of the streams that are gone, the busiest keep their tables.
const MOST_PAST_KEYS: usize = 32;
const MOST_CHARTED_KEYS: usize = 16;
const RECAPTURES_SHOWN: usize = 3;

/// What all the keys of a process use.
#[derive(Default)]
struct Shared {
    thresholds: Thresholds,
    totals: Totals,
    clock: Clock,
    comparer: Comparer,
    /// How often an executable has been updated or destroyed, or may have been unseen.
    replacements: u64,
    latencies: [Latencies; WAYS.len()],
    /// The steps that have ended since they were last asked for, if anyone asks.
    trace: Option<Vec<Traced>>,
}

struct Traced {
    stream: StreamId,
    began: u64,
    latency: u64,
    way: usize,
    work: Work,
    is_reset: bool,
}

#[derive(Default)]
pub struct Speed {
    shared: Shared,
    keys: BTreeMap<StreamId, Box<Key>>,
    past_keys: Vec<KeyReport>,
    past_findings: Vec<Finding>,
    executables: Executables,
    test_graphs: TestGraphs,
    rebuilds: Rebuilds,
    growth: Growth,
}

impl Speed {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { shared: Shared { thresholds, ..Shared::default() }, ..Self::default() }
    }

    /// Forgets all but the totals and the time.
    pub fn start_afresh(&mut self) {
        let shared = Shared { comparer: Comparer::default(), ..std::mem::take(&mut self.shared) };
        *self = Self { shared, ..Self::default() };
    }

    /// Gives the steps that have ended since the last call. None is kept before the first.
    pub fn trace(&mut self, names: &Names, mut tell: impl FnMut(TracedStep)) {
        for step in self.shared.trace.get_or_insert_default().drain(..) {
            let Traced { stream, began, latency, way, work, is_reset } = step;
            tell(TracedStep {
                stream_name: names.stream(stream),
                began,
                latency,
                mode: WAYS[way],
                variant: variant::hex(work.variant().0),
                name: self.keys.get(&stream).and_then(|key| key.name_of(&work)),
                launches: work.kernels,
                first_kernel: names.mangled(work.lead),
                is_reset,
            });
        }
    }

    pub fn latencies(&self) -> [Latencies; WAYS.len()] {
        self.shared.latencies
    }

    pub fn feed(&mut self, event: &Event, names: &Names) {
        match &event.body {
            Body::StepNamed(named) => {
                self.open(named.stream, names);
                self.step(named.stream, |steps| {
                    steps.name(named.position, &event.text());
                    None
                });
            }
            Body::ProcessStarted(_) => self.shared.clock.origin = event.time,
            Body::Labelled(_) => self.test_graphs.labelled(&event.text()),
            Body::StreamGone(gone) => self.retire(gone.stream, names),
            Body::Listed(piece) => {
                self.shared.comparer.listings.add(event.thread, piece, &event.data)
            }
            Body::EagerRun(run) => {
                self.shared.totals.kernel_launches += u64::from(run.work.kernels);
                self.test_graphs.eager(run);
                self.open(run.stream, names);
                self.step(run.stream, |steps| steps.eager(run));
            }
            Body::GraphLaunched(launch) => {
                self.shared.totals.graph_launches += 1;
                self.open(launch.stream, names);
                let built = self.executables.get(launch.exec).map(|known| {
                    self.test_graphs.launched(launch, known.outline);
                    known.built
                });
                self.step(launch.stream, |steps| steps.graph(launch, event.time, built));
                self.launched(launch, event.time);
            }
            Body::HostCopy(copy) => {
                self.test_graphs.host_waited();
                self.step(copy.stream, |steps| {
                    steps.boundary(copy.waited);
                    None
                })
            }
            Body::Finished(seen) => {
                self.test_graphs.host_waited();
                self.step(seen.stream, |steps| steps.finished(seen, event.time))
            }
            Body::GraphBuilt(built) => self.built(built, event),
            Body::GraphGone(gone) => {
                self.shared.replacements += 1;
                if let Some(known) = self.executables.get(gone.exec) {
                    self.test_graphs.destroyed(gone.exec, known.outline);
                }
                self.executables.destroyed(gone.exec, self.shared.thresholds.spacing())
            }
            _ => {}
        }
    }

    fn built(&mut self, built: &GraphBuilt, event: &Event) {
        let Shared { totals, comparer, replacements, thresholds, .. } = &mut self.shared;
        *replacements += u64::from(built.kind != BuildKind::INSTANTIATED || built.took == 0);
        let (work, outline) = (built.work, built.outline);
        match built.kind {
            BuildKind::INSTANTIATED => {
                totals.instantiations += 1;
                // Without word of their destruction, all executables would seem to pile up.
                if built.took != 0 {
                    let time = event.time;
                    let is_test = self.test_graphs.instantiated(built, time, thresholds.repeats);
                    self.executables.instantiated(built, Built { time, is_test }, event.thread);
                    totals.peak_live_graphs = totals.peak_live_graphs.max(self.executables.live);
                }
            }
            BuildKind::UPDATED => {
                totals.updates += 1;
                if let Some(known) = self.executables.get(built.exec) {
                    known.update(built, event.time, thresholds.repeats);
                }
            }
            _ => {
                totals.refused_updates += 1;
                let Some(known) = self.executables.get(built.exec) else { return };
                // One that was never launched has no key of its own.
                let stream = Some(known.stream).filter(|stream| self.keys.contains_key(stream));
                let stream = stream.or(self.keys.keys().next_back().copied());
                if let Some(key) = stream.and_then(|stream| self.keys.get_mut(&stream)) {
                    let old = (known.work, known.outline);
                    let verdict = comparer.refused_update(old, (work, outline), built.refusal);
                    key.changes.add(ChangeEvent::RefusedUpdate, verdict);
                }
            }
        }
    }

    fn launched(&mut self, launch: &GraphLaunched, time: u64) {
        let Shared { clock, thresholds, .. } = &mut self.shared;
        let span = clock.work(launch.began.saturating_sub(launch.preparation), time);
        let round = self.executables.launched(launch);
        self.rebuilds.launched(self.executables.reuses);
        if let Some(round) = round {
            // The launch's own step is still open.
            let span = span.map(|moment| Moment { step: moment.step + 1, ..moment });
            self.rebuilds.round(round, span, self.executables.reuses, thresholds);
            self.growth.round(round, span, &self.executables, thresholds);
        }
    }

    fn open(&mut self, stream: StreamId, names: &Names) {
        if !self.keys.contains_key(&stream) {
            if let Some(&oldest) = self.keys.keys().next().filter(|_| self.keys.len() >= MOST_KEYS)
            {
                self.retire(oldest, names);
            }
            self.keys.insert(stream, Box::default());
        }
    }

    fn step(&mut self, stream: StreamId, advance: impl FnOnce(&mut Steps) -> Option<Step>) {
        if let Some(key) = self.keys.get_mut(&stream)
            && let Some(step) = advance(&mut key.steps)
        {
            key.record(stream, step, &mut self.shared);
        }
    }

    fn retire(&mut self, stream: StreamId, names: &Names) {
        self.step(stream, Steps::end);
        let Some(key) = self.keys.remove(&stream) else { return };
        for finding in key.findings(stream, names, &self.shared) {
            let crowded = self.past_findings.len() >= MOST_PAST_KEYS;
            let alike = |past: &&mut Finding| {
                crowded && (past.id, past.severity) == (finding.id, finding.severity)
            };
            match self.past_findings.iter_mut().find(alike) {
                Some(past) => past.count += finding.count,
                None => self.past_findings.push(finding),
            }
        }
        self.past_keys.extend(key.report(stream, names, &self.shared, Detail::Charts));
        self.past_keys.sort_by_key(|key| Reverse(key.steps));
        self.past_keys.truncate(MOST_PAST_KEYS);
    }

    /// Steps that are still open count as they are.
    pub fn close(&mut self) {
        for stream in Vec::from_iter(self.keys.keys().copied()) {
            self.step(stream, Steps::end);
        }
    }

    /// Those that steps and executables tell.
    pub fn totals(&self) -> Totals {
        Totals { live_graphs: self.executables.live, ..self.shared.totals }
    }

    /// `closed` says that the process has ended.
    pub fn findings(&self, closed: bool, names: &Names) -> Vec<Finding> {
        let thresholds = &self.shared.thresholds;
        let of_keys =
            self.keys.iter().flat_map(|(&stream, key)| key.findings(stream, names, &self.shared));
        let of_executables = (self.rebuilds.finding(closed, names, &self.shared).into_iter())
            .chain(self.growth.finding(&self.executables, closed, names, thresholds))
            .map(|finding| Finding { differences: self.recaptures(names), ..finding });
        self.past_findings.iter().cloned().chain(of_keys).chain(of_executables).collect()
    }

    /// What most often differed from one graph to the next, on any key.
    fn recaptures(&self, names: &Names) -> Vec<Change> {
        let wanted = |event| matches!(event, ChangeEvent::Recapture | ChangeEvent::RefusedUpdate);
        let past = self.past_keys.iter().flat_map(|key| &key.changes);
        let live = self.keys.values().flat_map(|key| key.changes.report(names, wanted));
        let mut all = changes::merged(past.filter(|one| wanted(one.event)).cloned().chain(live));
        all.truncate(RECAPTURES_SHOWN);
        all
    }

    pub fn keys(&self, names: &Names, detail: Detail) -> Vec<KeyReport> {
        let past = self.past_keys.iter().map(|key| key.steps);
        let mut steps = Vec::from_iter(past.chain(self.keys.values().map(|key| key.count)));
        steps.sort_by_key(|&steps| Reverse(steps));
        let uncharted = steps.get(MOST_CHARTED_KEYS).copied().unwrap_or(0);
        let detail = |steps| if steps > uncharted { detail } else { Detail::Plain };
        let mut keys = self.past_keys.clone();
        let plain = keys.iter_mut().filter(|key| detail(key.steps) == Detail::Plain);
        plain.for_each(KeyReport::drop_charts);
        keys.extend(self.keys.iter().filter_map(|(&stream, key)| {
            key.report(stream, names, &self.shared, detail(key.count))
        }));
        keys
    }
}
