//! `latency-collapse`: a variant runs far slower than it has before.
//!
//! A step is slow only if the least that it can have taken is far above the most that the
//! variant used to take, so a host that looks late cannot cause an alarm.

use graphwarden_core::finding::{Evidence, Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::Work;

use super::names::Names;
use super::steps::{Mode, Step};
use super::variant::{VariantStats, label};
use crate::units::{count, duration};

/// A collapse begins when most of a variant's latest steps are slow, and ends when few are.
const WINDOW: usize = 16;
const BEGINS_ABOVE: usize = 8;
const ENDS_AT: usize = 2;
/// How many times slower than its replay an eager or captured step has to be.
const LOST_GRAPH_FACTOR: f64 = 1.5;
/// And than itself in the same mode, where data and other processes move the time too.
const DRIFT_FACTOR: f64 = 3.0;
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
    fn add(&mut self, other: Self) {
        self.steps += other.steps;
        self.took += other.took;
        self.before += other.before;
    }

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
    doubtful: Vec<Slow>,
    collapsed: bool,
    total: Slow,
}

impl Watch {
    /// Gives the steps that are now known to be part of a collapse.
    fn observe(&mut self, step: &Step, at_least: u64, before: u64, factor: f64) -> Slow {
        let is_slow =
            at_least as f64 >= factor * before as f64 && at_least.saturating_sub(before) >= NOISE;
        self.slow = self.slow << 1 | u16::from(is_slow);
        const { assert!(WINDOW == u16::BITS as usize) };
        let in_window = self.slow.count_ones() as usize;
        if is_slow {
            self.doubtful.push(Slow { steps: 1, took: step.latency as f64, before: before as f64 });
        }
        self.doubtful.drain(..self.doubtful.len().saturating_sub(in_window));
        self.collapsed = in_window > if self.collapsed { ENDS_AT } else { BEGINS_ABOVE };
        let mut certain = Slow::default();
        if self.collapsed {
            self.doubtful.drain(..).for_each(|slow| certain.add(slow));
            self.total.add(certain);
        }
        certain
    }
}

/// All of one key's collapses of one cause.
#[derive(Default)]
struct Collapse {
    total: Slow,
    /// The variant that lost the most.
    worst: (Work, Slow),
}

impl Collapse {
    fn observe(&mut self, watch: &mut Watch, step: &Step, at_least: u64, before: u64, factor: f64) {
        self.total.add(watch.observe(step, at_least, before, factor));
        if watch.total.lost() > self.worst.1.lost() {
            self.worst = (step.work, watch.total);
        }
    }

    /// The finding for a lost graph.
    fn finding(&self, stream: &str, names: &Names) -> Option<Finding> {
        let (work, slow) = Some(self.worst).filter(|(_, slow)| slow.steps > 0)?;
        let mean = |sum: f64| duration(sum / slow.steps as f64);
        let operation = |what| Operation {
            what,
            kernel: names.kernel(work.lead),
            stream: Some(stream.into()),
            ..Operation::default()
        };
        Some(Finding {
            count: self.total.steps,
            summary: format!(
                "{} on {stream} runs {:.1} times slower than it did",
                label(&work),
                slow.took / slow.before.max(1.0)
            ),
            operations: vec![
                operation(format!("it used to take {}", mean(slow.before))),
                operation(format!("then {} took {} on average", count(slow.steps, "step"), mean(slow.took))),
            ],
            cause: "The slow steps were launched eagerly or captured again, where the fast ones were replayed.".into(),
            cost: format!("{} over {} on this stream.", duration(self.total.lost()), count(self.total.steps, "step")),
            time_lost_ms: Some(self.total.lost() / 1e6),
            fix: "Keep this variant's graph while other shapes run, and go on replaying it.".into(),
..Finding::new(FindingId::LatencyCollapse, Severity::Warning)
        })
    }
}

#[derive(Default)]
pub struct Collapses {
    lost_graph: Collapse,
    drift: Collapse,
}

impl Collapses {
    /// `variant` does not hold the step yet.
    pub fn observe(&mut self, step: &Step, variant: &mut VariantStats) {
        let Some(bounds) = step.bounds else { return };
        let is_replay = step.mode == Mode::Replayed;
        if let Some(replay) = variant.replayed.typical {
            let at_least = if is_replay { 0 } else { bounds.at_least };
            self.lost_graph.observe(
                &mut variant.lost_graph,
                step,
                at_least,
                replay,
                LOST_GRAPH_FACTOR,
            );
        }
        if let Some(best) =
            variant.of(step.mode).best.filter(|_| is_replay || variant.replayed.typical.is_none())
        {
            self.drift.observe(&mut variant.drift, step, bounds.at_least, best, DRIFT_FACTOR);
        }
    }

    pub fn findings(&self, stream: &str, names: &Names) -> impl Iterator<Item = Finding> + use<> {
        // The same launches can have more to do, through a length kept in device memory, so a
        // program whose steps slow down by themselves may be healthy.
        let drift = self.drift.finding(stream, names).map(|finding| Finding {
            severity: Severity::Note,
            evidence: Evidence::Inferred,
            cause: "The steps ran the same way as before, so the work grew or the machine was busier.".into(),
            fix: "If the work did not grow, look for other users of the GPU or the CPU, and for throttling.".into(),
            ..finding
        });
        self.lost_graph.finding(stream, names).into_iter().chain(drift)
    }
}
