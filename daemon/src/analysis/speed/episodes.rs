//! The episodes of one kind of trouble: when each began and ended, and what it cost.

use graphwarden_core::churn::{Episode, EpisodeKind, Recovery};
use graphwarden_core::finding::{Finding, FindingId, Severity};

use super::clock::Moment;
use super::cost::{Bill, Loss, Replays};
use crate::thresholds::Thresholds;
use crate::units::count;

/// Beyond this many, the first and the latest are kept, and the rest only in the sums.
const MOST_EPISODES: usize = 16;
/// A loss of this many times `least-loss` matters however long the process has run.
const LARGE_LOSS: f64 = 200.0;
/// A smaller one has to take this part of the share `loss` from the whole run.
const PART_OF_RUN: f64 = 0.2;

pub struct Span {
    pub from: Moment,
    /// The end of the latest step that showed the trouble.
    pub to: Moment,
    pub recovered: Option<u64>,
    bill: Bill,
}

/// Where things stand after the latest step.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    /// An episode whose last step is earlier than this one is over.
    pub horizon: u64,
    /// Present if the key has given up graphs: its last step that had one.
    pub gave_up: Option<u64>,
    pub replays: Replays<'a>,
    /// How long the process has been at work, in nanoseconds.
    pub active: u64,
}

#[derive(Default)]
pub struct Episodes {
    spans: Vec<Span>,
    /// Of the episodes that are no longer listed.
    past_bill: Bill,
    past_active: u64,
    past_busy: u64,
}

impl Episodes {
    /// The trouble showed from `from` to `to`. That continues the latest episode, unless that
    /// recovered before it or has been quiet for more than `patience` steps.
    pub fn extend(&mut self, [from, to]: [Moment; 2], patience: u64) -> &mut Bill {
        let continues = |last: &&mut Span| match last.recovered {
            Some(recovered) => from.step <= recovered,
            None => from.step.saturating_sub(last.to.step) <= patience,
        };
        let floor = self.spans.iter().nth_back(1).map_or(0, |before| before.to.step);
        if let Some(last) = self.spans.last_mut().filter(continues) {
            if (floor..last.from.step).contains(&from.step) {
                last.from = from;
            }
            (last.to, last.recovered) = (to, None);
        } else {
            if self.spans.len() == MOST_EPISODES {
                let past = self.spans.remove(1);
                self.past_active = self.past_active.saturating_add(past.active());
                self.past_busy = self.past_busy.saturating_add(past.busy());
                self.past_bill.absorb(past.bill);
            }
            self.spans.push(Span { from, to, recovered: None, bill: Bill::default() });
        }
        &mut self.spans.last_mut().expect("one was continued or pushed").bill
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

    pub fn loss(&self, replays: Replays) -> Loss {
        let mut loss = self.past_bill.loss(replays);
        self.spans.iter().for_each(|span| loss += span.bill.loss(replays));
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
    pub fn severity(&self, present: Present, thresholds: &Thresholds) -> Severity {
        let loss = self.loss(present.replays);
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

    pub fn report(&self, id: FindingId, present: Present) -> Vec<Episode> {
        let describe = |(index, span): (usize, &Span)| {
            let is_open = index + 1 == self.spans.len() && span.recovered.is_none();
            let is_for_good = is_open && present.gave_up.is_some_and(|last| last <= span.to.step);
            Episode {
                kind: EpisodeKind::Trouble(id),
                start_s: span.from.seconds(),
                end_s: (!is_open || span.to.step < present.horizon).then(|| span.to.seconds()),
                first_step: span.from.step,
                last_step: span.to.step,
                recovery: (span.recovered.map(|_| Recovery::Recovered))
                    .or(is_for_good.then_some(Recovery::Never)),
                recovered_step: span.recovered,
                time_lost_ms: Some(span.bill.loss(present.replays).total() / 1e6),
                variant: None,
                mean_us: None,
            }
        };
        self.spans.iter().enumerate().map(describe).collect()
    }

    /// Gives a finding its episodes and its price, which `describe` puts into words.
    pub fn complete(
        &self,
        finding: Finding,
        present: Present,
        describe: fn(&Loss) -> String,
    ) -> Finding {
        /// Where nearly all the time was lost, the ratio tells only how little is left.
        const MOST_LOST: f64 = 0.95;
        let loss = self.loss(present.replays);
        // Where steps overlap, so do their losses.
        let time = self.active().max(self.busy()).max(loss.took).max(1.0);
        let speedup = (loss.total() < MOST_LOST * time).then(|| time / (time - loss.total()));
        let gain = speedup.filter(|&speedup| speedup >= 1.005).map(|speedup| {
            format!(" Without it, expect the program to run {speedup:.2} times as fast there.")
        });
        let repaired = 2 * loss.auto > loss.unreplayed;
        let action = (loss.auto > 0).then(|| {
            format!(
                "--auto-graph replayed {} of the {} that the program did not. The cost is what is left.",
                loss.auto,
                count(loss.unreplayed, "step")
            )
        });
        Finding {
            repaired,
            action: action.unwrap_or(finding.action),
            cost: describe(&loss) + &gain.unwrap_or_default(),
            time_lost_ms: (loss.measured > 0.0).then_some(loss.measured / 1e6),
            estimated_time_lost_ms: (loss.estimated > 0.0).then_some(loss.estimated / 1e6),
            time_went_to: Some(loss.breakdown()),
            speedup,
            episodes: self.report(finding.id, present),
            ..finding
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
