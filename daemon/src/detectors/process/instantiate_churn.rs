//! `instantiate-churn`: the same structure is instantiated again and again.
//!
//! Graphs that are thrown away barely used prove it. Graphs that are kept may be a start-up that
//! captures every size, which nothing tells from churn until it ends, so they are given longer.

use std::collections::VecDeque;

use graphwarden_core::event::{Body, Event};

use super::DetectInEvents;
use crate::detectors::episodes::{Episodes, Present};
use crate::detectors::found::Found;
use crate::detectors::loss::MIN_LAUNCHES;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;
use crate::state::clock::Moment;
use crate::state::cost::{Basis, StepTimes};
use crate::state::executables::Round;
use crate::thresholds::Thresholds;

/// What becomes of the executables.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Discarded,
    Kept,
    OfTests,
}

pub struct Rebuilds {
    pub kind: Kind,
    /// The sums of the rounds, with the latest one's work and origin.
    pub sum: Round,
    pub is_over: bool,
}

struct Recent {
    round: Round,
    from: Moment,
    reuses: u64,
    is_counted: bool,
}

/// The churn of one [`Kind`].
#[derive(Default)]
struct Churn {
    episodes: Episodes,
    /// The sums of its rounds, with the latest one's work and origin.
    sum: Round,
    /// What its slowest round took.
    slowest: u64,
    /// The process's reuses when it began.
    reuses_before: Option<u64>,
}

#[derive(Default)]
pub struct Detector {
    recent: VecDeque<Recent>,
    discarded: Churn,
    kept: Churn,
    of_tests: Churn,
    /// While churn goes on: the number of reuses at which it will have ended, and its last step.
    ends_at: Option<(u64, u64)>,
}

impl DetectInEvents for Detector {
    type Details = Rebuilds;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        let Body::GraphLaunched(_) = event.body else { return false };
        let reuses = state.work.executables.reuses;
        self.launched(reuses);
        if let Some((round, span)) = state.work.ended_round {
            self.round(round, span, reuses, state.thresholds());
        }
        true
    }

    fn found(&self, state: &ProcessState) -> Vec<(Found, Rebuilds)> {
        let all = [
            (Kind::Discarded, &self.discarded),
            (Kind::Kept, &self.kept),
            (Kind::OfTests, &self.of_tests),
        ];
        let found = all.into_iter().filter_map(|(kind, churn)| churn.found(kind, state));
        Vec::from_iter(found.min_by_key(|(found, _)| found.severity))
    }
}

impl Detector {
    fn launched(&mut self, reuses: u64) {
        if let Some((_, last_step)) = self.ends_at.take_if(|(end, _)| reuses >= *end) {
            self.recent.clear();
            for churn in [&mut self.discarded, &mut self.kept, &mut self.of_tests] {
                churn.episodes.recover(last_step + 1);
            }
        }
    }

    fn round(&mut self, round: Round, span: [Moment; 2], reuses: u64, thresholds: &Thresholds) {
        if round.repeats == 0 {
            return;
        }
        if self.recent.len() as u64 >= thresholds.repeats {
            self.recent.pop_front();
        }
        self.recent.push_back(Recent { round, from: span[0], reuses, is_counted: false });
        let (rounds, from, reuses_before) =
            (self.recent.len() as u64, self.recent[0].from, self.recent[0].reuses);
        let made: u64 = self.recent.iter().map(|recent| recent.round.repeats).sum();
        let reused = reuses - reuses_before;
        // No reuse of the latest round's graphs has been seen yet.
        if rounds < thresholds.repeats || reused > thresholds.spacing() * (made - round.repeats) {
            return;
        }
        let in_half = |holds: fn(&Round) -> bool| {
            2 * self.recent.iter().filter(|recent| holds(&recent.round)).count() as u64 >= rounds
        };
        let churn = match (in_half(|round| round.is_test), in_half(|round| round.discards)) {
            (true, _) => &mut self.of_tests,
            (false, true) => &mut self.discarded,
            (false, false) => &mut self.kept,
        };
        churn.reuses_before.get_or_insert(reuses_before);
        let loss_sum = churn.episodes.extend([from, span[1]], u64::MAX);
        for recent in self.recent.iter_mut().filter(|recent| !recent.is_counted) {
            let (sum, took) = (churn.sum, recent.round.took);
            let managing = took as f64;
            loss_sum.add(
                StepTimes { took: managing, managing, ..StepTimes::default() },
                Basis::Estimate,
            );
            churn.sum = Round {
                repeats: sum.repeats + recent.round.repeats,
                evicted: sum.evicted + recent.round.evicted,
                launches: sum.launches + recent.round.launches,
                took: sum.took.saturating_add(took),
                ..recent.round
            };
            (churn.slowest, recent.is_counted) = (churn.slowest.max(took), true);
        }
        // It is over after a pause of several times the usual distance between rounds.
        self.ends_at = Some((reuses + 4 * reused / rounds + thresholds.repeats, span[1].step));
    }
}

impl Churn {
    /// Tells churn from a start-up. `is_over` is of the latest episode.
    fn is_lasting(&self, kind: Kind, is_over: bool, state: &ProcessState) -> bool {
        let (spans, thresholds) = (self.episodes.spans(), state.thresholds());
        match kind {
            Kind::Discarded => {
                let at_start = self.reuses_before.is_some_and(|reuses| reuses < thresholds.window);
                !(is_over && at_start && spans.len() == 1)
            }
            Kind::Kept => {
                (state.has_ended && !is_over)
                    || spans
                        .iter()
                        .any(|span| span.to.seconds() - span.from.seconds() > thresholds.startup)
            }
            Kind::OfTests => false,
        }
    }

    fn found(&self, kind: Kind, state: &ProcessState) -> Option<(Found, Rebuilds)> {
        let is_over = self.episodes.spans().last()?.recovered.is_some();
        let (Round { repeats, launches, took, .. }, present) =
            (self.sum, Present::of_process(state));
        // The slowest round is left out, since the scheduler may have held the thread up in it.
        let is_spread =
            took.saturating_sub(self.slowest) as f64 >= 1e6 * present.thresholds.least_loss;
        let is_grave = is_spread
            && launches >= repeats * u64::from(MIN_LAUNCHES)
            && self.is_lasting(kind, is_over, state);
        let severity = if is_grave { self.episodes.severity(present) } else { Severity::Note };
        let found = self.episodes.found(FindingId::InstantiateChurn, severity, present);
        let found = Found { count: repeats, ..found.proven_if(kind == Kind::Discarded) };
        Some((found, Rebuilds { kind, sum: self.sum, is_over }))
    }
}
