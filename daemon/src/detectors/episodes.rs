//! The episodes of one finding: when each began and ended, and what it cost.

use graphwarden_core::event::StreamId;

use super::found::Found;
use super::loss::{Loss, LossSum};
use crate::finding::churn::{Episode, EpisodeKind, Recovery};
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::clock::Moment;
use crate::state::key::Key;
use crate::thresholds::Thresholds;

/// Beyond this many, the first and the latest are kept, and the rest only in the sums.
const MAX_EPISODES: usize = 16;
/// A loss of this many times `least-loss` matters however long the process has run.
const LARGE_LOSS: f64 = 200.0;
/// A smaller one has to take this part of the share `loss` from the whole run.
const PART_OF_RUN: f64 = 0.2;

pub struct Span {
    pub from: Moment,
    /// The end of the latest step that showed the problem.
    pub to: Moment,
    pub recovered: Option<u64>,
    loss_sum: LossSum,
}

/// Where things stand after the latest step.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub thresholds: &'a Thresholds,
    /// `None` for episodes of the whole process.
    key: Option<&'a Key>,
    /// How long the process has been at work, in nanoseconds.
    active: u64,
    /// What the probes of `--auto-graph` have found it to save, if it has made any.
    probed_saving: Option<i64>,
}

impl<'a> Present<'a> {
    pub fn of_process(state: &'a ProcessState) -> Self {
        let probed = state.auto_graph.as_ref().filter(|(totals, _)| totals.probes > 0);
        Self {
            thresholds: state.thresholds(),
            key: None,
            active: state.work.shared.clock.active(),
            probed_saving: probed.map(|(totals, _)| totals.saved),
        }
    }

    pub fn of_key(stream: StreamId, state: &'a ProcessState) -> Self {
        Self { key: state.work.keys.get(&stream).map(Box::as_ref), ..Self::of_process(state) }
    }

    /// An episode whose last step is earlier than this one is over.
    fn horizon(self) -> u64 {
        self.key.map_or(0, |key| key.count.saturating_sub(self.thresholds.window))
    }

    fn has_auto_graph_saved_time(self) -> bool {
        let by_medians = || self.key.is_some_and(|key| key.auto_graph_saving() > 0.0);
        self.probed_saving.map_or_else(by_medians, |saved| saved > 0)
    }

    fn loss(self, loss_sum: &LossSum) -> Loss {
        loss_sum.loss(&|variant| self.key?.variant(variant)?.replayed.typical)
    }
}

#[derive(Default)]
pub struct Episodes {
    spans: Vec<Span>,
    /// Of the episodes that are no longer listed.
    past_loss: LossSum,
    past_active: u64,
    past_busy: u64,
}

impl Episodes {
    /// The problem showed from `from` to `to`. That continues the latest episode, unless that
    /// recovered before it or has been quiet for more than `longest_gap` steps.
    pub fn extend(&mut self, [from, to]: [Moment; 2], longest_gap: u64) -> &mut LossSum {
        let continues = |last: &&mut Span| match last.recovered {
            Some(recovered) => from.step <= recovered,
            None => from.step.saturating_sub(last.to.step) <= longest_gap,
        };
        let floor = self.spans.iter().nth_back(1).map_or(0, |before| before.to.step);
        if let Some(last) = self.spans.last_mut().filter(continues) {
            if (floor..last.from.step).contains(&from.step) {
                last.from = from;
            }
            (last.to, last.recovered) = (to, None);
        } else {
            if self.spans.len() == MAX_EPISODES {
                let past = self.spans.remove(1);
                self.past_active = self.past_active.saturating_add(past.active());
                self.past_busy = self.past_busy.saturating_add(past.busy());
                self.past_loss.absorb(past.loss_sum);
            }
            self.spans.push(Span { from, to, recovered: None, loss_sum: LossSum::default() });
        }
        &mut self.spans.last_mut().expect("one was continued or pushed").loss_sum
    }

    /// All has been well from `step` on.
    pub fn recover(&mut self, step: u64) {
        if let Some(last) = self.spans.last_mut().filter(|last| last.to.step <= step) {
            last.recovered.get_or_insert(step);
        }
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn loss(&self, present: Present) -> Loss {
        let mut loss = present.loss(&self.past_loss);
        self.spans.iter().for_each(|span| loss += present.loss(&span.loss_sum));
        loss
    }

    fn active(&self) -> f64 {
        self.spans.iter().map(Span::active).fold(self.past_active, u64::saturating_add) as f64
    }

    fn busy(&self) -> f64 {
        self.spans.iter().map(Span::busy).fold(self.past_busy, u64::saturating_add) as f64
    }

    /// The share that was lost of the time that all the process's steps took meanwhile.
    fn share_lost(&self, loss: &Loss) -> f64 {
        // Steps of several streams overlap, and a step that never ends has no latency yet.
        let time = if self.busy() == 0.0 { self.active() } else { self.active().min(self.busy()) };
        loss.total() / time.max(loss.took).max(1.0)
    }

    /// A warning if the loss is worth a user's time, and else a note.
    pub fn severity(&self, present: Present) -> Severity {
        let (loss, thresholds) = (self.loss(present), present.thresholds);
        // What `--auto-graph` saved is not known, and it is lost again without that option.
        let (lost, share) = match loss.auto {
            0 => (loss.total(), self.share_lost(&loss)),
            _ => (loss.took, 1.0),
        };
        let least = 1e6 * thresholds.least_loss;
        let of_run = PART_OF_RUN * thresholds.loss * present.active as f64;
        let is_costly = share >= thresholds.loss && lost >= of_run.clamp(least, LARGE_LOSS * least);
        if is_costly { Severity::Warning } else { Severity::Note }
    }

    fn report(&self, id: FindingId, present: Present) -> Vec<Episode> {
        let describe = |(index, span): (usize, &Span)| {
            let is_open = index + 1 == self.spans.len() && span.recovered.is_none();
            let is_for_good = is_open
                && present.key.and_then(Key::gave_up).is_some_and(|last| last <= span.to.step);
            Episode {
                kind: EpisodeKind::Finding(id),
                start_s: span.from.seconds(),
                end_s: (!is_open || span.to.step < present.horizon()).then(|| span.to.seconds()),
                first_step: span.from.step,
                last_step: span.to.step,
                recovery: (span.recovered.map(|_| Recovery::Recovered))
                    .or(is_for_good.then_some(Recovery::Never)),
                recovered_step: span.recovered,
                time_lost_ms: Some(present.loss(&span.loss_sum).total() / 1e6),
                variant: None,
                mean_us: None,
            }
        };
        self.spans.iter().enumerate().map(describe).collect()
    }

    /// A finding with these episodes and what they cost. Its count is their steps.
    pub fn found(&self, id: FindingId, severity: Severity, present: Present) -> Found {
        let loss = self.loss(present);
        // Where steps overlap, so do their losses.
        let time = self.active().max(self.busy()).max(loss.took).max(1.0);
        let speedup = loss.speedup(time);
        Found {
            repaired: 2 * loss.auto > loss.unreplayed && present.has_auto_graph_saved_time(),
            count: loss.steps,
            episodes: self.report(id, present),
            loss: Some(loss),
            speedup,
            ..Found::new(id, severity)
        }
    }
}

impl Span {
    fn active(&self) -> u64 {
        self.to.active.saturating_sub(self.from.active)
    }

    fn busy(&self) -> u64 {
        self.to.busy.saturating_sub(self.from.busy)
    }
}
