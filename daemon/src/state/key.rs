//! A key: one stream's cache slot, and the variants that pass through it.

use std::cell::Cell;
use std::cmp::Reverse;

use graphwarden_core::event::StreamId;
use graphwarden_core::hash::{Variant, WordMap, Work};

use super::changes::Changes;
use super::clock::{Clock, Moment};
use super::comparer::Comparer;
use super::cost::{Basis, StepTimes};
use super::counters::Latencies;
use super::history::{Entry, History};
use super::names::Names;
use super::replay_runs::ReplayRuns;
use super::steps::{Step, Steps};
use super::timeline::Timeline;
use super::variant::{VariantStats, hex};
use crate::finding::churn::ChangeEvent;
use crate::report::{Detail, KeyReport, MODE_NAMES, Mode, PatternStep, Totals};
use crate::thresholds::Thresholds;

/// Past this many, a quarter is forgotten: those that ran once, then those that ran longest ago.
const MAX_VARIANTS: usize = 128;

/// What all the keys of a process share.
#[derive(Default)]
pub struct Shared {
    pub thresholds: Thresholds,
    pub totals: Totals,
    pub clock: Clock,
    pub comparer: Comparer,
    /// How often an executable has been updated or destroyed, or may have been unseen.
    pub replacements: u64,
    pub latencies: [Latencies; MODE_NAMES.len()],
    /// The latest time at which a wait was a hang.
    pub hung_at: Option<u64>,
    /// For `export`: the steps that have ended since it last took them.
    pub step_log: Option<Vec<LoggedStep>>,
}

pub struct LoggedStep {
    pub stream: StreamId,
    pub began: u64,
    pub latency: u64,
    pub mode_index: usize,
    pub work: Work,
    pub is_reset: bool,
}

/// A step that has just ended, as the detectors get it.
pub struct NewStep<'a> {
    pub stream: StreamId,
    pub step: &'a Step,
    pub span: [Moment; 2],
    pub is_reset: bool,
    /// `--profile` has held its stream, in it or in the step before.
    pub is_profiled: bool,
    /// The step's variant, whose figures do not count the step yet.
    pub variant: &'a VariantStats,
    /// The key's latest steps, this one included.
    pub history: &'a History,
    /// The number of the key's latest step that launched a graph.
    pub last_graph: u64,
    /// Whether another key has replayed since this one's last step.
    pub replayed_elsewhere: bool,
    pub replacements: u64,
    pub thresholds: &'a Thresholds,
    /// The variants that the key dropped to make room for this one.
    pub evicted: &'a [Variant],
    is_alternation: Cell<bool>,
}

impl NewStep<'_> {
    pub fn number(&self) -> u64 {
        self.span[0].step
    }

    /// Has the key compare this step with the one before, as it does at a reset.
    pub fn mark_as_alternation(&self) {
        self.is_alternation.set(true);
    }
}

#[derive(Default)]
pub struct Key {
    pub steps: Steps,
    pub changes: Changes,
    pub count: u64,
    replays: u64,
    resets: u64,
    busy: u64,
    timeline: Timeline,
    variants: WordMap<Variant, Box<VariantStats>>,
    history: History,
    /// The pieces of the latest step, and the graphs of the latest that had any.
    previous: Vec<Work>,
    graphs: Vec<Work>,
    /// How many steps the process had replayed after the latest step.
    process_replays: Option<u64>,
    replay_runs: ReplayRuns,
    /// The number of the latest step that launched a graph.
    last_graph: u64,
    /// How many eager steps in a row were of one variant.
    eager_in_a_row: u64,
    has_given_up: bool,
}

impl Key {
    pub fn record(
        &mut self,
        stream: StreamId,
        mut step: Step,
        shared: &mut Shared,
        on_step: impl FnOnce(&NewStep),
    ) {
        // A memset or a device copy between two replays is housekeeping, not a missed graph.
        if step.mode == Mode::Eager && step.work.kernels == 0 {
            return;
        }
        // `hang` has told of such a step, which says nothing of the variant's speed.
        step.bounds.take_if(|_| shared.hung_at.is_some_and(|time| step.began <= time));
        let Shared {
            thresholds, totals, clock, comparer, replacements, latencies, step_log, ..
        } = shared;
        let (id, mode) = (step.work.variant(), step.mode);
        let is_reset =
            mode == Mode::Eager && self.history.last().is_some_and(|last| last.mode != Mode::Eager);
        let replayed_elsewhere = self.process_replays.is_some_and(|n| n < totals.replayed_steps);
        self.count += 1;
        self.replays += u64::from(mode == Mode::Replayed);
        self.resets += u64::from(is_reset);
        self.busy = self.busy.saturating_add(step.latency);
        latencies[step.mode_index()].add(step.latency);
        if let Some(log) = step_log {
            let Step { began, latency, work, .. } = step;
            log.push(LoggedStep {
                stream,
                began,
                latency,
                mode_index: step.mode_index(),
                work,
                is_reset,
            });
        }
        totals.resets += u64::from(is_reset);
        *match mode {
            Mode::Eager => &mut totals.eager_steps,
            Mode::Captured => &mut totals.captured_steps,
            Mode::Replayed => &mut totals.replayed_steps,
        } += 1;
        self.process_replays = Some(totals.replayed_steps);

        let is_full = self.variants.len() >= MAX_VARIANTS && !self.variants.contains_key(&id);
        let evicted = if is_full { self.make_room(thresholds.window) } else { Vec::new() };
        let variant = self.variants.entry(id).or_insert_with(|| VariantStats::new(step.work));
        if mode == Mode::Eager {
            let is_repeat = variant.ran_eager_just_before(self.count);
            self.eager_in_a_row = if is_repeat { self.eager_in_a_row + 1 } else { 1 };
            self.has_given_up |=
                variant.was_replayed() && self.eager_in_a_row >= thresholds.repeats;
        } else {
            (variant.is_tested, self.last_graph, self.has_given_up) =
                (step.is_test, self.count, false);
        }
        let span = clock.step(&step, self.count);
        self.timeline.add(&step, span);
        let basis = match (mode, step.bounds) {
            (Mode::Replayed, _) => Basis::Free,
            (_, Some(_)) => variant.basis(),
            (_, None) => Basis::Estimate,
        };
        let entry = Entry {
            from: span[0],
            variant: id,
            mode,
            is_reset,
            spent: StepTimes::on(&step),
            basis,
        };
        self.history.push(entry, thresholds.window);

        self.replay_runs.observe(&step, id, span, thresholds.repeats);
        let new = NewStep {
            stream,
            step: &step,
            span,
            is_reset,
            is_profiled: std::mem::take(&mut self.steps.is_profiled),
            variant,
            history: &self.history,
            last_graph: self.last_graph,
            replayed_elsewhere,
            replacements: *replacements,
            thresholds,
            evicted: &evicted,
            is_alternation: Cell::new(false),
        };
        on_step(&new);
        let is_alternation = new.is_alternation.get();
        variant.record(&step, self.count);

        if is_reset || is_alternation {
            let event = if is_reset { ChangeEvent::Reset } else { ChangeEvent::Alternation };
            self.changes.add(event, comparer.steps(&self.previous, &step.pieces));
        }
        // The variant's own earlier graph tells more than whichever came last.
        let earlier = if variant.graphs.is_empty() { &self.graphs } else { &variant.graphs };
        if step.is_rebuilt() && !earlier.is_empty() {
            self.changes.add(ChangeEvent::Recapture, comparer.steps(earlier, &step.graphs));
        }
        if mode != Mode::Eager {
            variant.graphs.clone_from(&step.graphs);
            std::mem::swap(&mut self.graphs, &mut step.graphs);
        }
        self.steps.recycle([std::mem::replace(&mut self.previous, step.pieces), step.graphs]);
    }

    pub fn variant(&self, id: Variant) -> Option<&VariantStats> {
        self.variants.get(&id).map(Box::as_ref)
    }

    /// The nanoseconds that `--auto-graph` saved, by the medians of the variants that also ran eager.
    pub fn auto_graph_saving(&self) -> f64 {
        let saved = self.variants.values().filter_map(|variant| {
            let (auto, eager) = (variant.auto.quantile(0.5)?, variant.eager.quantile(0.5)?);
            Some(variant.auto.steps as f64 * (eager as f64 - auto as f64))
        });
        saved.sum()
    }

    /// The key's last step with a graph, if since then a variant that it used to replay has run
    /// eager many times in a row: no warmup explains that.
    pub fn gave_up(&self) -> Option<u64> {
        self.has_given_up.then_some(self.last_graph)
    }

    /// Gives the variants that it dropped.
    fn make_room(&mut self, window: u64) -> Vec<Variant> {
        // A variant gets some time to recur before its single step counts against it.
        let worth = |variant: &VariantStats| {
            let is_new = self.count - variant.last_step() < window.min(MAX_VARIANTS as u64 / 2);
            (is_new || variant.steps() > 1, variant.last_step())
        };
        let mut all = Vec::from_iter(self.variants.values().map(|variant| worth(variant)));
        let least = *all.select_nth_unstable(MAX_VARIANTS / 4).1;
        self.variants.extract_if(|_, variant| worth(variant) < least).map(|(id, _)| id).collect()
    }

    /// Without its changes and the episodes of its findings, which the caller adds.
    pub fn report(
        &self,
        stream: StreamId,
        names: &Names,
        shared: &Shared,
        detail: Detail,
    ) -> Option<KeyReport> {
        let mut variants = Vec::from_iter(self.variants.values());
        variants.sort_by_key(|variant| (Reverse(variant.steps()), variant.last_step()));
        let pattern = self.history.pattern().into_iter();
        (self.count > 0).then(|| KeyReport {
            stream: names.stream(stream),
            name: names.key(stream).map(String::from),
            steps: self.count,
            replayed_steps: self.replays,
            busy_ms: self.busy as f64 / 1e6,
            timeline: if detail == Detail::Charts {
                self.timeline.bins().into()
            } else {
                Vec::new()
            },
            resets: self.resets,
            variants: variants.into_iter().map(|variant| variant.report(names, detail)).collect(),
            pattern: pattern.map(|(id, mode)| PatternStep { variant: hex(id.0), mode }).collect(),
            episodes: self.replay_runs.report(shared.thresholds.repeats).collect(),
            changes: Vec::new(),
        })
    }
}
