//! The time that steps lost.
//!
//! Where the variant has been replayed, the loss is measured against its replays. Elsewhere it is
//! an estimate, which is kept apart and always labelled.

use std::ops::AddAssign;

use graphwarden_core::hash::Variant;

use crate::finding::churn::Breakdown;
use crate::state::cost::{Baseline, Basis, StepTimes};

/// A graph's launch costs about what a few eager ones do, so smaller work has nothing to gain.
pub const MIN_LAUNCHES: u32 = 4;
/// The part of the host's launching, while the GPU kept up with it, that a replay is taken to
/// save: the kernels still have to run. And the nanoseconds that it saves on a launch even where
/// the GPU has a backlog. `docs/measurements.md` holds both against measurements.
const SAVED_SHARE: f64 = 0.5;
const SAVED_PER_LAUNCH: f64 = 1000.0;
/// How many variants of one sum can wait for their first replays.
const MAX_WAITING: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub steps: u64,
    pub unreplayed: u64,
    pub auto: u64,
    pub took: f64,
    pub measured: f64,
    pub estimated: f64,
    /// Of the whole loss. The rest went to the GPU.
    launching: f64,
    managing: f64,
}

impl Loss {
    fn of(spent: &StepTimes, basis: Basis) -> Self {
        let StepTimes { steps, unreplayed, auto, launches, took, launching, managing, backlog } =
            *spent;
        let nothing = Self { steps, unreplayed, auto, took, ..Self::default() };
        match basis {
            Basis::Free => nothing,
            Basis::Measured(baseline) => {
                let beyond = |sum: f64, each: u64| (sum - each as f64 * steps as f64).max(0.0);
                let measured = beyond(took, baseline.latency);
                let managing = beyond(managing, baseline.managing).min(measured);
                let launching = beyond(launching, baseline.launching).min(measured - managing);
                Self { measured, launching, managing, ..nothing }
            }
            Basis::Pending(_) | Basis::Estimate if managing > 0.0 => {
                let managing = managing.min(took);
                Self { estimated: managing, managing, ..nothing }
            }
            Basis::Pending(_) | Basis::Estimate => {
                let launching = (SAVED_SHARE * (launching - backlog))
                    .max(SAVED_PER_LAUNCH * launches)
                    .min(SAVED_SHARE * took);
                Self { estimated: launching, launching, ..nothing }
            }
        }
    }

    /// Time that was measured inside eager calls.
    pub fn in_host_calls(measured: f64) -> Self {
        Self { took: measured, measured, launching: measured, ..Self::default() }
    }

    /// What a change to the program is predicted to save of the time that some steps `took`.
    pub fn predicted(estimated: f64, took: f64) -> Self {
        Self { took, estimated, launching: estimated, ..Self::default() }
    }

    /// How many times as fast a stretch of `time` would have been without it.
    pub fn speedup(&self, time: f64) -> Option<f64> {
        /// Where nearly all the time was lost, the ratio tells only how little is left.
        const MAX_LOST: f64 = 0.95;
        (self.total() < MAX_LOST * time).then(|| time / (time - self.total()))
    }

    pub fn total(&self) -> f64 {
        self.measured + self.estimated
    }

    pub fn breakdown(&self) -> Breakdown {
        Breakdown {
            eager_launching_ms: self.launching / 1e6,
            graph_management_ms: self.managing / 1e6,
            gpu_ms: (self.total() - self.launching - self.managing).max(0.0) / 1e6,
        }
    }
}

impl AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.unreplayed += other.unreplayed;
        self.auto += other.auto;
        self.took += other.took;
        self.measured += other.measured;
        self.estimated += other.estimated;
        self.launching += other.launching;
        self.managing += other.managing;
    }
}

/// Tells a variant's typical replay, if it has one.
pub type Replays<'a> = &'a dyn Fn(Variant) -> Option<Baseline>;

/// A running loss. Steps whose variant is replayed only later are measured then.
#[derive(Clone, Default)]
pub struct LossSum {
    settled: Loss,
    /// Each mode is estimated differently, so a variant has an entry for each.
    waiting: Vec<(Variant, StepTimes)>,
}

impl LossSum {
    pub fn add(&mut self, spent: StepTimes, basis: Basis) {
        let Basis::Pending(variant) = basis else {
            return self.settled += Loss::of(&spent, basis);
        };
        let kind = |spent: &StepTimes| (spent.managing > 0.0, spent.auto > 0);
        match self
            .waiting
            .iter_mut()
            .find(|(known, sum)| (*known, kind(sum)) == (variant, kind(&spent)))
        {
            Some((_, sum)) => *sum += spent,
            None => self.waiting.push((variant, spent)),
        }
        if self.waiting.len() > MAX_WAITING {
            self.settled += Loss::of(&self.waiting.remove(0).1, Basis::Estimate);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.settled += other.settled;
        for (variant, spent) in other.waiting {
            self.add(spent, Basis::Pending(variant));
        }
    }

    pub fn loss(&self, replays: Replays) -> Loss {
        let mut loss = self.settled;
        for (variant, spent) in &self.waiting {
            loss += Loss::of(spent, replays(*variant).map_or(Basis::Estimate, Basis::Measured));
        }
        loss
    }
}
