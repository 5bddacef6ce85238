//! A key: one stream's cache slot, and the variants that pass through it.

use std::cmp::Reverse;

use graphwarden_core::churn::{Change, ChangeEvent};
use graphwarden_core::event::StreamId;
use graphwarden_core::finding::{Finding, Operation, Severity};
use graphwarden_core::hash::{Variant, WordMap, Work};

use super::changes::Changes;
use super::clock::Moment;
use super::collapse::Collapses;
use super::cost::{Basis, Spent};
use super::episodes::Present;
use super::history::{Entry, History};
use super::starvation::Starvation;
use super::steps::{Mode, Step, Steps};
use super::storm::Storm;
use super::stretches::Stretches;
use super::timeline::Timeline;
use super::variant::{VariantStats, hex, label};
use super::{Shared, Traced};
use crate::analysis::names::Names;
use crate::report::{Detail, KeyReport, PatternStep};
use crate::thresholds::Thresholds;

/// Past this many, a quarter is forgotten: those that ran once, then those that ran longest ago.
const MOST_VARIANTS: usize = 128;
/// How many differences of each event a finding repeats from its key.
const DIFFERENCES_SHOWN: usize = 2;

/// A step, as the detectors get it.
pub struct Seen<'a> {
    pub step: &'a Step,
    pub span: [Moment; 2],
    pub is_reset: bool,
    /// Whether another key has replayed since this one's last step.
    pub replayed_elsewhere: bool,
    pub replacements: u64,
    pub thresholds: &'a Thresholds,
}

impl Seen<'_> {
    pub fn number(&self) -> u64 {
        self.span[0].step
    }
}

/// What the detectors word their findings with.
pub struct View<'a> {
    pub stream: &'a str,
    pub present: Present<'a>,
    pub thresholds: &'a Thresholds,
    names: &'a Names,
    key: &'a Key,
}

impl View<'_> {
    /// What a variant did, with its median in each mode.
    pub fn operation(&self, work: &Work, what: &str) -> Operation {
        let variant = self.key.variants.get(&work.variant());
        let medians = variant.map(|variant| variant.medians()).unwrap_or_default();
        let name = variant.and_then(|variant| Some(format!(", \"{}\",", variant.name.as_ref()?)));
        Operation {
            what: format!("{}{} {what}{medians}", label(work), name.unwrap_or_default()),
            kernel: self.names.kernel(work.lead),
            stream: Some(self.stream.into()),
            ..Operation::default()
        }
    }

    pub fn differences(&self, events: &[ChangeEvent]) -> Vec<Change> {
        let of_event = |&wanted: &ChangeEvent| {
            let changes = self.key.changes.report(self.names, |event| event == wanted);
            let most = changes.first().map_or(0, |first| first.count + first.similar);
            // A prefill's reset, once, is no part of the story.
            let is_frequent = move |change: &Change| 4 * (change.count + change.similar) >= most;
            changes.into_iter().take(DIFFERENCES_SHOWN).filter(is_frequent)
        };
        events.iter().flat_map(of_event).collect()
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
    stretches: Stretches,
    storm: Storm,
    starvation: Starvation,
    collapses: Collapses,
}

impl Key {
    pub fn record(&mut self, stream: StreamId, mut step: Step, shared: &mut Shared) {
        // A memset or a device copy between two replays is housekeeping, not a missed graph.
        if step.mode == Mode::Eager && step.work.kernels == 0 {
            return;
        }
        let Shared { thresholds, totals, clock, comparer, replacements, latencies, trace } = shared;
        let (id, mode) = (step.work.variant(), step.mode);
        let is_reset =
            mode == Mode::Eager && self.history.last().is_some_and(|last| last.mode != Mode::Eager);
        let replayed_elsewhere = self.process_replays.is_some_and(|n| n < totals.replayed_steps);
        self.count += 1;
        self.replays += u64::from(mode == Mode::Replayed);
        self.resets += u64::from(is_reset);
        self.busy = self.busy.saturating_add(step.latency);
        latencies[step.way()].add(step.latency);
        if let Some(trace) = trace {
            let Step { began, latency, work, .. } = step;
            trace.push(Traced { stream, began, latency, way: step.way(), work, is_reset });
        }
        totals.resets += u64::from(is_reset);
        *match mode {
            Mode::Eager => &mut totals.eager_steps,
            Mode::Captured => &mut totals.captured_steps,
            Mode::Replayed => &mut totals.replayed_steps,
        } += 1;
        self.process_replays = Some(totals.replayed_steps);

        if self.variants.len() >= MOST_VARIANTS && !self.variants.contains_key(&id) {
            self.make_room(thresholds.window);
        }
        let variant = self.variants.entry(id).or_insert_with(|| VariantStats::new(step.work));
        if mode != Mode::Eager {
            variant.is_tested = step.is_test;
        }
        let span = clock.step(&step, self.count);
        self.timeline.add(&step, span);
        let basis = match (mode, step.bounds) {
            (Mode::Replayed, _) => Basis::Free,
            (_, Some(_)) => variant.basis(),
            (_, None) => Basis::Estimate,
        };
        let entry =
            Entry { from: span[0], variant: id, mode, is_reset, spent: Spent::on(&step), basis };
        self.history.push(entry, thresholds.window);

        let seen = Seen {
            step: &step,
            span,
            is_reset,
            replayed_elsewhere,
            replacements: *replacements,
            thresholds,
        };
        self.stretches.observe(&step, id, span, thresholds.repeats);
        self.storm.observe(&seen, variant, &self.history);
        self.collapses.observe(&seen, variant);
        let alternated = self.starvation.observe(&seen, variant);
        variant.record(&step, self.count);

        if is_reset || alternated {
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

    pub fn name_of(&self, work: &Work) -> Option<&str> {
        self.variants.get(&work.variant())?.name.as_deref()
    }

    fn make_room(&mut self, window: u64) {
        // A variant gets some time to recur before its single step counts against it.
        let worth = |variant: &VariantStats| {
            let is_new = self.count - variant.last_step() < window.min(MOST_VARIANTS as u64 / 2);
            (is_new || variant.steps() > 1, variant.last_step())
        };
        let mut all = Vec::from_iter(self.variants.values().map(|variant| worth(variant)));
        let least = *all.select_nth_unstable(MOST_VARIANTS / 4).1;
        self.variants.retain(|_, variant| worth(variant) >= least);
    }

    pub fn findings(&self, stream: StreamId, names: &Names, shared: &Shared) -> Vec<Finding> {
        let thresholds = &shared.thresholds;
        let replays = |variant| self.variants.get(&variant)?.replayed.typical;
        let present = Present {
            horizon: self.count.saturating_sub(thresholds.window),
            gave_up: self.starvation.gave_up(),
            replays: &replays,
            active: shared.clock.active(),
        };
        let view = View { stream: &names.stream(stream), present, thresholds, names, key: self };
        let storm = self.storm.finding(&view);
        // The variant that causes a storm's resets starves too, and is named there.
        let starvation = self.starvation.finding(&view);
        let starvation = starvation.filter(|one| storm.is_none() || one.severity != Severity::Note);
        storm.into_iter().chain(starvation).chain(self.collapses.findings(&view)).collect()
    }

    pub fn report(
        &self,
        stream: StreamId,
        names: &Names,
        shared: &Shared,
        detail: Detail,
    ) -> Option<KeyReport> {
        let thresholds = &shared.thresholds;
        let mut variants = Vec::from_iter(self.variants.values());
        variants.sort_by_key(|variant| (Reverse(variant.steps()), variant.last_step()));
        let troubles = self.findings(stream, names, shared).into_iter();
        let mut episodes = Vec::from_iter(
            troubles.flat_map(|one| one.episodes).chain(self.stretches.report(thresholds.repeats)),
        );
        episodes.sort_by_key(|episode| episode.first_step);
        let pattern = self.history.pattern().into_iter();
        (self.count > 0).then(|| KeyReport {
            stream: names.stream(stream),
            name: names.key(stream).map(String::from),
            steps: self.count,
            replayed_steps: self.replays,
            busy_ms: self.busy as f64 / 1e6,
            timeline: if detail == Detail::Charts {
                self.timeline.stretches().into()
            } else {
                Vec::new()
            },
            resets: self.resets,
            variants: variants.into_iter().map(|variant| variant.report(names, detail)).collect(),
            pattern: pattern.map(|(id, mode)| PatternStep { variant: hex(id.0), mode }).collect(),
            episodes,
            changes: self.changes.report(names, |_| true),
        })
    }
}
