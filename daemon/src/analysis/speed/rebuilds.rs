//! `instantiate-churn`: the same structure is instantiated again and again.
//!
//! Graphs that are thrown away barely used prove it. Graphs that are kept may be a start-up that
//! captures every size, which nothing tells from churn until it ends, so they get more patience.

use std::collections::VecDeque;

use graphwarden_core::finding::{Evidence, Finding, FindingId, Operation, Severity};

use super::clock::Moment;
use super::cost::{Basis, Spent};
use super::episodes::{Episodes, Present};
use super::executables::Round;
use super::{FEWEST_LAUNCHES, Shared};
use crate::analysis::names::Names;
use crate::thresholds::Thresholds;
use crate::units::{count, duration};

struct Recent {
    round: Round,
    from: Moment,
    reuses: u64,
    is_counted: bool,
}

/// The churn of discarded graphs, of kept ones, or of those of tests.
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
pub struct Rebuilds {
    recent: VecDeque<Recent>,
    discarded: Churn,
    kept: Churn,
    of_tests: Churn,
    /// While churn goes on: the number of reuses at which it will have ended, and its last step.
    ends_at: Option<(u64, u64)>,
}

impl Rebuilds {
    pub fn launched(&mut self, reuses: u64) {
        if let Some((_, last_step)) = self.ends_at.take_if(|(end, _)| reuses >= *end) {
            self.recent.clear();
            for churn in [&mut self.discarded, &mut self.kept, &mut self.of_tests] {
                churn.episodes.recover(last_step + 1);
            }
        }
    }

    pub fn round(&mut self, round: Round, span: [Moment; 2], reuses: u64, thresholds: &Thresholds) {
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
        let bill = churn.episodes.extend([from, span[1]], u64::MAX);
        for recent in self.recent.iter_mut().filter(|recent| !recent.is_counted) {
            let (sum, took) = (churn.sum, recent.round.took);
            let managing = took as f64;
            bill.add(Spent { took: managing, managing, ..Spent::default() }, Basis::Estimate);
            churn.sum = Round {
                repeats: sum.repeats + recent.round.repeats,
                launches: sum.launches + recent.round.launches,
                took: sum.took.saturating_add(took),
                ..recent.round
            };
            (churn.slowest, recent.is_counted) = (churn.slowest.max(took), true);
        }
        // It is over after a pause of several times its own rhythm.
        self.ends_at = Some((reuses + 4 * reused / rounds + thresholds.repeats, span[1].step));
    }

    /// `closed` says that the process has ended.
    pub fn finding(&self, closed: bool, names: &Names, shared: &Shared) -> Option<Finding> {
        let thresholds = &shared.thresholds;
        let discarded = self.discarded.finding(names, shared, |churn, is_over| {
            let at_start = churn.reuses_before.is_some_and(|reuses| reuses < thresholds.window);
            !(is_over && at_start && churn.episodes.spans().len() == 1)
        });
        let kept = self.kept.finding(names, shared, |churn, is_over| {
            let mut spans = churn.episodes.spans().iter();
            (closed && !is_over)
                || spans.any(|span| span.to.seconds() - span.from.seconds() > thresholds.startup)
        });
        let discarded = discarded.map(|finding| Finding {
            cause: "Each executable is destroyed after a few launches at most, and one of the same structure is made in its place.".into(),
            fix: "Instantiate once. Keep what changes in device memory, or patch the executable with cudaGraphExecUpdate or cudaGraphExecKernelNodeSetParams.".into(),
            ..finding
        });
        let kept = kept.map(|finding| Finding {
            evidence: Evidence::Inferred,
            cause: "New executables of one structure are made all the time, and hardly replayed. That is healthy only as a start-up, which gives way to replay.".into(),
            fix: "Pad the inputs to a few sizes and keep them at fixed addresses, so that a few graphs serve them all; or update one executable.".into(),
            ..finding
        });
        let of_tests = self.of_tests.finding(names, shared, |_, _| false).map(|finding| Finding {
            evidence: Evidence::Inferred,
            cause: "Each graph has buffers, a warm-up or an eager reference of its own, as in a test suite.".into(),
            fix: "None, if these are tests. Otherwise keep the buffers and the executable from one use to the next.".into(),
            ..finding
        });
        discarded.into_iter().chain(kept).chain(of_tests).min_by_key(|finding| finding.severity)
    }
}

impl Churn {
    /// `is_lasting` is told whether the latest episode is over, and tells churn from a start-up.
    fn finding(
        &self,
        names: &Names,
        shared: &Shared,
        is_lasting: impl FnOnce(&Self, bool) -> bool,
    ) -> Option<Finding> {
        let is_over = self.episodes.spans().last()?.recovered.is_some();
        let Round { repeats, launches, took, work, origin, .. } = self.sum;
        let present = Present {
            horizon: 0,
            gave_up: None,
            replays: &|_| None,
            active: shared.clock.active(),
        };
        // One round in which the scheduler held the thread up makes no loss of a few brief ones.
        let is_spread =
            took.saturating_sub(self.slowest) as f64 >= 1e6 * shared.thresholds.least_loss;
        let is_grave = is_spread
            && launches >= repeats * u64::from(FEWEST_LAUNCHES)
            && is_lasting(self, is_over);
        let severity = if is_grave {
            self.episodes.severity(present, &shared.thresholds)
        } else {
            Severity::Note
        };
        let finding = Finding {
            count: repeats,
            summary: format!(
                "a graph of {} was instantiated again {}{}",
                count(work.kernels.into(), "launch"),
                count(repeats, "time"),
                if is_over { ", before replay took over" } else { "" },
            ),
            operations: vec![Operation {
                kernel: names.kernel(work.lead),
                ..names.call(
                    format!("each took {} to build", duration(took as f64 / repeats as f64)),
                    origin,
                )
            }],
            ..Finding::new(FindingId::InstantiateChurn, severity)
        };
        Some(self.episodes.complete(finding, present, |loss| {
            format!(
                "An estimated {} lost, all to graph management: the host's time in capturing and instantiating.",
                duration(loss.total())
            )
        }))
    }
}
