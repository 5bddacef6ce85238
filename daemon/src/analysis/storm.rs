//! `warmup-reset-storm`: recurring variants keep displacing each other from one key.
//!
//! Resets alone are healthy, since every prefill is one, and so is a program that rebuilds its
//! graph at every step. The evidence is a high rate of recaptures that a reset caused.

use std::collections::VecDeque;

use graphwarden_core::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_core::hash::{Variant, WordMap, Work};

use super::names::Names;
use super::steps::{Mode, Step};
use super::variant::{VariantStats, label};
use crate::units::{count, duration};

/// A storm is this many recaptures within this many steps.
const RECAPTURES: usize = 8;
const WITHIN_STEPS: u64 = 128;
/// How many variants are remembered on each side.
const MOST_PARTIES: usize = 16;

/// Running sums over a key's steps.
#[derive(Clone, Copy, Default)]
struct Sums {
    steps: u64,
    resets: u64,
    recaptures: u64,
    time: f64,
    lost: f64,
}

impl Sums {
    fn add_between(&mut self, from: &Self, to: &Self) {
        self.steps += to.steps - from.steps;
        self.resets += to.resets - from.resets;
        self.recaptures += to.recaptures - from.recaptures;
        self.time += to.time - from.time;
        self.lost += to.lost - from.lost;
    }
}

struct Recapture {
    /// The sums just before the reset that caused it.
    from: Sums,
    victim: Work,
    rival: Work,
}

/// The variants on one side of a storm, and how often each was.
#[derive(Default)]
struct Parties(Vec<(Work, u64)>);

impl Parties {
    fn add(&mut self, work: Work) {
        if let Some((_, times)) =
            self.0.iter_mut().find(|(known, _)| known.variant() == work.variant())
        {
            *times += 1;
            return;
        }
        self.0.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
        self.0.truncate(MOST_PARTIES - 1);
        self.0.push((work, 1));
    }

    fn chief(&self) -> Option<(Work, u64)> {
        self.0.iter().copied().max_by_key(|(_, times)| *times)
    }
}

#[derive(Default)]
pub struct Storm {
    sums: Sums,
    /// The sums before the latest reset, and the variant that ran in it.
    last_reset: Option<(Sums, Work)>,
    recent: VecDeque<Recapture>,
    /// The part of `sums` that fell within a storm, and how far that has been reckoned.
    stormy: Sums,
    reckoned: Sums,
    victims: Parties,
    rivals: Parties,
}

impl Storm {
    /// `variant` does not hold the step yet.
    pub fn observe(&mut self, step: &Step, number: u64, is_reset: bool, variant: &VariantStats) {
        if is_reset {
            self.last_reset = Some((self.sums, step.work));
            self.sums.resets += 1;
        }
        self.sums.steps = number;
        self.sums.time += step.latency as f64;
        self.sums.lost += variant.lost_by(step).unwrap_or(0) as f64;

        let Some((from, rival)) = self.last_reset.filter(|_| step.mode == Mode::Captured) else {
            return;
        };
        let last_graph = variant.captured.last_step.max(variant.replayed.last_step);
        let displaced = last_graph > 0 && from.steps >= last_graph;
        // A variant that is rebuilt at every step, reset or not, lost nothing to this one.
        let lost_its_graph =
            variant.eager.last_step > last_graph || variant.replayed.last_step == last_graph;
        if displaced && lost_its_graph {
            self.recaptured(Recapture { from, victim: step.work, rival });
        }
    }

    fn recaptured(&mut self, recapture: Recapture) {
        self.sums.recaptures += 1;
        if self.recent.len() == RECAPTURES {
            self.recent.pop_front();
        }
        self.recent.push_back(recapture);
        let start = self.recent[0].from;
        if self.recent.len() < RECAPTURES || self.sums.steps - start.steps > WITHIN_STEPS {
            return;
        }
        let from = if start.steps > self.reckoned.steps { start } else { self.reckoned };
        for new in self.recent.iter().rev().take((self.sums.recaptures - from.recaptures) as usize)
        {
            self.victims.add(new.victim);
            self.rivals.add(new.rival);
        }
        self.stormy.add_between(&from, &self.sums);
        self.reckoned = self.sums;
    }

    pub fn finding(
        &self,
        stream: &str,
        names: &Names,
        variants: &WordMap<Variant, Box<VariantStats>>,
    ) -> Option<Finding> {
        let ((victim, recaptures), (rival, resets)) =
            self.victims.chief().zip(self.rivals.chief())?;
        let stats = variants.get(&victim.variant());
        let median = |mode| {
            stats.and_then(|stats| stats.of(mode).quantile(0.5)).map(|ns| duration(ns as f64))
        };
        let medians =
            [(Mode::Eager, "eager"), (Mode::Captured, "captured"), (Mode::Replayed, "replayed")]
                .into_iter()
                .filter_map(|(mode, word)| Some(format!(", {} {word}", median(mode)?)));
        let operation = |work: &Work, what: String| Operation {
            what: format!("{} {what}", label(work)),
            kernel: names.kernel(work.lead),
            stream: Some(stream.into()),
            ..Operation::default()
        };
        let Sums { steps, lost, time, .. } = self.stormy;
        let alone = victim.variant() == rival.variant();
        Some(Finding {
            count: self.stormy.resets,
            summary: format!(
                "{} and {} in {} on {stream}: the same work keeps losing its graph",
                count(self.stormy.resets, "warmup reset"),
                count(self.stormy.recaptures, "recapture"),
                count(steps, "step"),
            ),
            operations: vec![
                operation(&victim, format!("was captured again {}{}", count(recaptures, "time"), String::from_iter(medians))),
                operation(&rival, format!("ran eager in {} of the resets", resets)),
            ],
            cause: if alone {
                "Each reset starts the graph cache's warmup over, and the work is captured again.".into()
            } else {
                "The variants share one slot of the graph cache, so each switch starts its warmup over.".into()
            },
            cost: if lost > 0.0 {
                format!(
                    "At least {} of the {} that these steps took ({:.0}%), against the same variants' own replays.",
                    duration(lost),
                    duration(time),
                    100.0 * lost / time,
                )
            } else {
                "Not measured: the work was not replayed often enough to compare with.".into()
            },
            time_lost_ms: (lost > 0.0).then_some(lost / 1e6),
            fix: "Key the graph cache by all that varies (batch size, shapes), so that each variant keeps its own graph."
                .into(),
..Finding::new(FindingId::WarmupResetStorm, Severity::Warning)
        })
    }
}
