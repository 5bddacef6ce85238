//! `latency-collapse`: a variant runs far slower than it has before.
//!
//! A step is slow only if the least that it can have taken is far above the most that the
//! variant used to take, so a host that looks late cannot cause an alarm.

use graphwarden_core::event::StreamId;
use graphwarden_core::hash::Work;

use super::DetectInSteps;
use crate::detectors::episodes::{Episodes, Present};
use crate::detectors::found::Found;
use crate::finding::{FindingId, Severity};
use crate::report::Mode;
use crate::state::clock::Moment;
use crate::state::cost::{Baseline, Basis, StepTimes};
use crate::state::key::NewStep;

/// A collapse begins when more than this many of a variant's latest 16 steps are slow. Steps without
/// their graph need only be more than a warm-up's: the time lost then decides the severity. Others
/// are slow by chance too, so most have to be.
const LOST_GRAPH_BEGINS_ABOVE: usize = 3;
const DRIFT_BEGINS_ABOVE: usize = 8;
const ENDS_AT: usize = 2;
/// Whatever the cause, the worst episode needs more slow steps than this.
const REPORTED_ABOVE: u64 = 8;
/// A smaller difference, in nanoseconds, is within what scheduling does to any step.
const NOISE: u64 = 50_000;

/// Some slow steps of one variant: what they took, and what they used to.
#[derive(Clone, Copy, Default)]
pub struct Slow {
    pub steps: u64,
    pub took: f64,
    pub before: f64,
}

impl Slow {
    fn lost(&self) -> f64 {
        self.took - self.before
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The slow steps were eager or captured, and are compared with replays.
    LostGraph,
    /// They are compared with the variant's best in the same mode.
    Drift,
}

pub struct Collapse {
    pub stream: StreamId,
    pub cause: Cause,
    /// The variant that lost the most, and its slow steps.
    pub work: Work,
    pub slow: Slow,
}

/// One variant's latest 16 steps.
#[derive(Default)]
pub struct Window {
    /// The newest step is the lowest bit.
    slow: u16,
    /// Slow steps that count only if a collapse begins while they are in the window.
    uncounted: Vec<([Moment; 2], StepTimes, Baseline)>,
    collapsed: bool,
    /// The first step after the latest slow one.
    fast_since: Option<u64>,
    total: Slow,
}

/// All of one key's collapses of one cause.
#[derive(Default)]
struct Collapses {
    episodes: Episodes,
    /// The variant that lost the most.
    worst: (Work, Slow),
}

impl Collapses {
    fn observe(
        &mut self,
        window: &mut Window,
        new: &NewStep,
        at_least: u64,
        before: Baseline,
        (factor, begins_above): (f64, usize),
    ) {
        let is_slow = at_least as f64 >= factor * before.latency as f64
            && at_least.saturating_sub(before.latency) >= NOISE;
        window.slow = window.slow << 1 | u16::from(is_slow);
        window.fast_since = window.fast_since.or(Some(new.number())).filter(|_| !is_slow);
        if is_slow {
            window.uncounted.push((new.span, StepTimes::on(new.step), before));
        }
        let in_window = window.slow.count_ones() as usize;
        window.uncounted.drain(..window.uncounted.len().saturating_sub(in_window));
        let was_collapsed = window.collapsed;
        window.collapsed = in_window > if was_collapsed { ENDS_AT } else { begins_above };
        if !window.collapsed {
            if let Some(step) = window.fast_since.filter(|_| was_collapsed) {
                self.episodes.recover(step);
            }
            return;
        }
        let Some(&([from, _], ..)) = window.uncounted.first() else { return };
        let loss_sum = self.episodes.extend([from, new.span[1]], new.thresholds.window);
        for (_, spent, before) in window.uncounted.drain(..) {
            loss_sum.add(spent, Basis::Measured(before));
            window.total.steps += 1;
            window.total.took += spent.took;
            window.total.before += before.latency as f64;
        }
        if window.total.lost() > self.worst.1.lost() {
            self.worst = (new.step.work, window.total);
        }
    }

    fn found(&self, stream: StreamId, cause: Cause, present: Present) -> Option<(Found, Collapse)> {
        let (work, slow) = Some(self.worst).filter(|(_, slow)| slow.steps > REPORTED_ABOVE)?;
        let severity = match cause {
            Cause::LostGraph => self.episodes.severity(present),
            // The same launches can have more to do, through a length kept in device memory, so a
            // program whose steps slow down by themselves may be healthy.
            Cause::Drift => Severity::Note,
        };
        let found = self.episodes.found(FindingId::LatencyCollapse, severity, present);
        Some((found.proven_if(cause == Cause::LostGraph), Collapse { stream, cause, work, slow }))
    }
}

#[derive(Default)]
pub struct Detector {
    lost_graph: Collapses,
    drift: Collapses,
}

impl DetectInSteps for Detector {
    /// One for each cause.
    type PerVariant = [Window; 2];
    type Details = Collapse;

    fn observe(&mut self, new: &NewStep, [lost_graph, drift]: &mut [Window; 2]) {
        let variant = new.variant;
        let is_first_launch = new.step.mode == Mode::Captured && !new.step.is_rebuilt();
        let Some(bounds) = new.step.bounds.filter(|_| !is_first_launch) else { return };
        let (is_replay, thresholds) = (new.step.mode == Mode::Replayed, new.thresholds);
        if let Some(replay) = variant.replayed.typical {
            let at_least = if is_replay || variant.is_tested { 0 } else { bounds.at_least };
            self.lost_graph.observe(
                lost_graph,
                new,
                at_least,
                replay,
                (thresholds.slow, LOST_GRAPH_BEGINS_ABOVE),
            );
        }
        let best = variant.like(new.step).best.filter(|_| !new.is_profiled);
        if let Some(best) = best.filter(|_| is_replay || variant.replayed.typical.is_none()) {
            self.drift.observe(
                drift,
                new,
                bounds.at_least,
                best,
                (thresholds.drift, DRIFT_BEGINS_ABOVE),
            );
        }
    }

    fn found(&self, stream: StreamId, present: Present) -> Vec<(Found, Collapse)> {
        let lost_graph = self.lost_graph.found(stream, Cause::LostGraph, present);
        lost_graph.into_iter().chain(self.drift.found(stream, Cause::Drift, present)).collect()
    }
}
