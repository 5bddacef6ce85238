//! `latency-collapse`: a variant runs far slower than it has before.
//!
//! A step is slow only if the least that it can have taken is far above the most that the
//! variant used to take, so a host that looks late cannot cause an alarm.

use graphwarden_core::churn::ChangeEvent;
use graphwarden_core::finding::{Evidence, Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::Work;

use super::clock::Moment;
use super::cost::{Baseline, Basis, Loss, Spent};
use super::episodes::Episodes;
use super::key::{Seen, View};
use super::steps::Mode;
use super::variant::{VariantStats, label};
use crate::units::{count, duration};

/// A collapse begins when most of a variant's latest 16 steps are slow, and ends when few are.
const BEGINS_ABOVE: usize = 8;
const ENDS_AT: usize = 2;
/// A smaller difference, in nanoseconds, is within what scheduling does to any step.
const NOISE: u64 = 50_000;

/// Some slow steps of one variant: what they took, and what they used to.
#[derive(Clone, Copy, Default)]
struct Slow {
    steps: u64,
    took: f64,
    before: f64,
}

impl Slow {
    fn lost(&self) -> f64 {
        self.took - self.before
    }
}

/// One variant's window.
#[derive(Default)]
pub struct Watch {
    /// The newest step is the lowest bit.
    slow: u16,
    /// Slow steps that count only if a collapse begins while they are in the window.
    doubtful: Vec<([Moment; 2], Spent, Baseline)>,
    collapsed: bool,
    /// The first step after the latest slow one.
    fast_since: Option<u64>,
    total: Slow,
}

/// All of one key's collapses of one cause.
#[derive(Default)]
pub struct Collapse {
    pub episodes: Episodes,
    /// The variant that lost the most.
    worst: (Work, Slow),
}

impl Collapse {
    fn observe(
        &mut self,
        watch: &mut Watch,
        seen: &Seen,
        at_least: u64,
        before: Baseline,
        factor: f64,
    ) {
        let is_slow = at_least as f64 >= factor * before.latency as f64
            && at_least.saturating_sub(before.latency) >= NOISE;
        watch.slow = watch.slow << 1 | u16::from(is_slow);
        watch.fast_since = watch.fast_since.or(Some(seen.number())).filter(|_| !is_slow);
        if is_slow {
            watch.doubtful.push((seen.span, Spent::on(seen.step), before));
        }
        let in_window = watch.slow.count_ones() as usize;
        watch.doubtful.drain(..watch.doubtful.len().saturating_sub(in_window));
        let was_collapsed = watch.collapsed;
        watch.collapsed = in_window > if was_collapsed { ENDS_AT } else { BEGINS_ABOVE };
        if !watch.collapsed {
            if let Some(step) = watch.fast_since.filter(|_| was_collapsed) {
                self.episodes.recover(step);
            }
            return;
        }
        let Some(&([from, _], ..)) = watch.doubtful.first() else { return };
        let bill = self.episodes.extend([from, seen.span[1]], seen.thresholds.window);
        for (_, spent, before) in watch.doubtful.drain(..) {
            bill.add(spent, Basis::Measured(before));
            watch.total.steps += 1;
            watch.total.took += spent.took;
            watch.total.before += before.latency as f64;
        }
        if watch.total.lost() > self.worst.1.lost() {
            self.worst = (seen.step.work, watch.total);
        }
    }

    /// All but the words that depend on the cause.
    fn finding(
        &self,
        view: &View,
        severity: Severity,
        against: fn(&Loss) -> String,
    ) -> Option<Finding> {
        let (work, slow) = Some(self.worst).filter(|(_, slow)| slow.steps > 0)?;
        let mean = |sum: f64| duration(sum / slow.steps as f64);
        let operation = |what| Operation { what, ..view.operation(&work, "") };
        let finding = Finding {
            count: self.episodes.loss(view.present.replays).steps,
            summary: format!(
                "{} on {} runs {:.1} times slower than it did",
                label(&work),
                view.stream,
                slow.took / slow.before.max(1.0)
            ),
            operations: vec![
                operation(format!("it used to take {}", mean(slow.before))),
                operation(format!(
                    "then {} took {} on average",
                    count(slow.steps, "step"),
                    mean(slow.took)
                )),
            ],
            ..Finding::new(FindingId::LatencyCollapse, severity)
        };
        Some(self.episodes.complete(finding, view.present, against))
    }
}

#[derive(Default)]
pub struct Collapses {
    pub lost_graph: Collapse,
    pub drift: Collapse,
}

impl Collapses {
    /// `variant` does not hold the step yet.
    pub fn observe(&mut self, seen: &Seen, variant: &mut VariantStats) {
        let is_first_launch = seen.step.mode == Mode::Captured && !seen.step.is_rebuilt();
        let Some(bounds) = seen.step.bounds.filter(|_| !is_first_launch) else { return };
        let (is_replay, thresholds) = (seen.step.mode == Mode::Replayed, seen.thresholds);
        if let Some(replay) = variant.replayed.typical {
            let at_least = if is_replay || variant.is_tested { 0 } else { bounds.at_least };
            self.lost_graph.observe(
                &mut variant.lost_graph,
                seen,
                at_least,
                replay,
                thresholds.slow,
            );
        }
        let best = variant.like(seen.step).best;
        if let Some(best) = best.filter(|_| is_replay || variant.replayed.typical.is_none()) {
            self.drift.observe(&mut variant.drift, seen, bounds.at_least, best, thresholds.drift);
        }
    }

    pub fn findings(&self, view: &View) -> impl Iterator<Item = Finding> + use<> {
        let severity = self.lost_graph.episodes.severity(view.present, view.thresholds);
        let lost_graph = self.lost_graph.finding(view, severity, Loss::against_replays);
        let lost_graph = lost_graph.map(|finding| Finding {
            cause: "The slow steps were launched eagerly or captured again, where the fast ones were replayed.".into(),
            differences: view.differences(&[ChangeEvent::Reset, ChangeEvent::Recapture]),
            fix: "Keep this variant's graph while other shapes run, and go on replaying it.".into(),
            ..finding
        });
        // The same launches can have more to do, through a length kept in device memory, so a
        // program whose steps slow down by themselves may be healthy.
        let drift = self.drift.finding(view, Severity::Note, Loss::against_best);
        let drift = drift.map(|finding| Finding {
            evidence: Evidence::Inferred,
            cause: "The steps ran the same way as before, so the work grew or the machine was busier.".into(),
            fix: "If the work did not grow, look for other users of the GPU or the CPU, and for throttling.".into(),
            ..finding
        });
        lost_graph.into_iter().chain(drift)
    }
}
