//! A process's work on the GPU: each stream's steps, and the executable graphs.

use std::collections::BTreeMap;

use graphwarden_core::event::{
    Body, BuildKind, Event, ExecId, GraphBuilt, GraphLaunched, StreamId,
};

use super::clock::Moment;
use super::comparer::Comparer;
use super::executables::{Built, Executables, Round};
use super::key::{Key, NewStep, Shared};
use super::steps::{Step, Steps};
use super::test_graphs::TestGraphs;
use crate::finding::churn::ChangeEvent;
use crate::report::{KeyReport, Totals};
use crate::thresholds::Thresholds;

const MAX_KEYS: usize = 4096;

#[derive(Default)]
pub struct GpuWork {
    pub shared: Shared,
    pub keys: BTreeMap<StreamId, Box<Key>>,
    /// The final reports of the busiest keys whose streams are gone.
    pub retired_keys: Vec<KeyReport>,
    pub executables: Executables,
    /// The round of instantiations that the latest graph launch ended, if it ended one, with the
    /// launch's start and end.
    pub ended_round: Option<(Round, [Moment; 2])>,
    test_graphs: TestGraphs,
}

impl GpuWork {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { shared: Shared { thresholds, ..Shared::default() }, ..Self::default() }
    }

    /// Forgets all but the totals and the time.
    pub fn restart(&mut self) {
        let shared = Shared { comparer: Comparer::default(), ..std::mem::take(&mut self.shared) };
        *self = Self { shared, ..Self::default() };
    }

    /// The key that has to be removed before `event` is fed: that of a destroyed stream, or the
    /// oldest if the event needs a new key and there is no room.
    #[inline]
    pub fn key_to_retire(&self, event: &Event) -> Option<StreamId> {
        let used = match &event.body {
            Body::StreamGone(gone) => return Some(gone.stream),
            _ if self.keys.len() < MAX_KEYS => return None,
            Body::StepNamed(named) => named.stream,
            Body::EagerRun(run) => run.stream,
            Body::GraphLaunched(launch) => launch.stream,
            _ => return None,
        };
        self.keys.keys().next().copied().filter(|_| !self.keys.contains_key(&used))
    }

    /// `on_step` gets the step that the event ends, if any.
    #[inline]
    pub fn feed(&mut self, event: &Event, on_step: impl FnOnce(&NewStep)) {
        match &event.body {
            Body::StepNamed(named) => {
                self.keys.entry(named.stream).or_default().steps.name(named.position, &event.text())
            }
            Body::LaunchSampled(sample) => {
                if let Some(key) = self.keys.get_mut(&sample.stream) {
                    key.steps.sampled_graph = sample.exec != ExecId::NONE;
                }
            }
            Body::WorkTimed(timed) => {
                if let Some(key) = self.keys.get_mut(&timed.stream) {
                    key.steps.is_profiled = true;
                }
            }
            Body::RangesSampled(sample) => {
                if let Some(key) = self.keys.get_mut(&sample.stream) {
                    key.steps.in_ranges(&event.text());
                }
            }
            Body::ProcessStarted(_) => self.shared.clock.origin = event.time,
            Body::Labelled(_) => self.test_graphs.labelled(&event.text()),
            Body::Traced(piece) => {
                self.shared.comparer.traces.add(event.thread, piece, &event.data)
            }
            Body::EagerRun(run) => {
                self.shared.totals.kernel_launches += u64::from(run.work.kernels);
                self.test_graphs.eager(run);
                let key = self.keys.entry(run.stream).or_default();
                if let Some(step) = key.steps.eager(run) {
                    key.record(run.stream, step, &mut self.shared, on_step);
                }
            }
            Body::GraphLaunched(launch) => {
                self.shared.totals.graph_launches += 1;
                let built = self.executables.get(launch.exec).map(|known| {
                    self.test_graphs.launched(launch, known.outline);
                    known.built
                });
                let key = self.keys.entry(launch.stream).or_default();
                if let Some(step) = key.steps.graph(launch, event.time, built) {
                    key.record(launch.stream, step, &mut self.shared, on_step);
                }
                self.launched(launch, event.time);
            }
            Body::HostCopy(copy) => {
                self.test_graphs.host_waited();
                if let Some(key) = self.keys.get_mut(&copy.stream) {
                    key.steps.boundary(copy.waited);
                }
            }
            Body::Finished(seen) => {
                self.test_graphs.host_waited();
                self.advance(seen.stream, |steps| steps.finished(seen, event.time), on_step)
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
                    let diff = comparer.refused_update(old, (work, outline), built.refusal);
                    key.changes.add(ChangeEvent::RefusedUpdate, diff);
                }
            }
        }
    }

    fn launched(&mut self, launch: &GraphLaunched, time: u64) {
        let span = self.shared.clock.work(launch.began.saturating_sub(launch.preparation), time);
        // The launch's own step is still open.
        let span = span.map(|moment| Moment { step: moment.step + 1, ..moment });
        self.ended_round = self.executables.launched(launch).map(|round| (round, span));
    }

    /// Counts a stream's open step as it is.
    pub fn end_step(&mut self, stream: StreamId, on_step: impl FnOnce(&NewStep)) {
        self.advance(stream, Steps::end, on_step);
    }

    fn advance(
        &mut self,
        stream: StreamId,
        advance: impl FnOnce(&mut Steps) -> Option<Step>,
        on_step: impl FnOnce(&NewStep),
    ) {
        if let Some(key) = self.keys.get_mut(&stream)
            && let Some(step) = advance(&mut key.steps)
        {
            key.record(stream, step, &mut self.shared, on_step);
        }
    }

    /// The totals that come from steps and executables.
    pub fn totals(&self) -> Totals {
        Totals { live_graphs: self.executables.live, ..self.shared.totals }
    }
}
