//! `warmup-reset-storm`: recurring variants keep displacing each other from one key.
//!
//! Resets alone are healthy, since every prefill is one, and so is a program that rebuilds its
//! graph at every step. The evidence is a high rate of recaptures that a reset caused.

use std::collections::VecDeque;

use graphwarden_core::churn::ChangeEvent;
use graphwarden_core::finding::{Finding, FindingId, Severity};
use graphwarden_core::hash::Work;

use super::FEWEST_LAUNCHES;
use super::cost::Loss;
use super::episodes::Episodes;
use super::history::History;
use super::key::{Seen, View};
use super::parties::Parties;
use super::steps::Mode;
use super::variant::{VariantStats, label};
use crate::units::count;

struct Recapture {
    /// The numbers of the reset that caused it, and of itself.
    reset: u64,
    step: u64,
    victim: Work,
    rival: Work,
}

/// How things stood at one variant's latest step that had a graph.
#[derive(Clone, Copy, Default)]
pub struct Tenure {
    replacements: u64,
    /// Whether its latest replay came after a reset with no capture between, so resets evict nothing.
    outlasts_resets: bool,
}

#[derive(Default)]
pub struct Storm {
    pub episodes: Episodes,
    /// The number of the latest reset, and the variant that ran in it.
    last_reset: Option<(u64, Work)>,
    recent: VecDeque<Recapture>,
    /// The last step that has been counted into a storm.
    reckoned: u64,
    resets: u64,
    recaptures: u64,
    replays_in_a_row: u64,
    victims: Parties,
    rivals: Parties,
}

impl Storm {
    /// `history` holds the step already, and `variant` does not yet.
    pub fn observe(&mut self, seen: &Seen, variant: &mut VariantStats, history: &History) {
        let (step, number) = (seen.step, seen.number());
        if seen.is_reset {
            self.last_reset = Some((number, step.work));
        }
        self.replays_in_a_row =
            if step.mode == Mode::Replayed { self.replays_in_a_row + 1 } else { 0 };
        if self.replays_in_a_row == seen.thresholds.spacing() {
            self.episodes.recover(number + 1 - self.replays_in_a_row);
        }

        let tenure = variant.tenure;
        if step.mode != Mode::Eager {
            variant.tenure.replacements = seen.replacements;
        }
        let last_graph = variant.captured.last_step.max(variant.replayed.last_step);
        if step.mode == Mode::Replayed {
            variant.tenure.outlasts_resets =
                self.last_reset.is_some_and(|(reset, _)| reset > last_graph);
        }
        let Some((reset, rival)) = self.last_reset.filter(|_| step.is_rebuilt() && !step.is_test)
        else {
            return;
        };
        // Layers that are alike but for their arguments each get a graph, and keep it.
        let is_replaced = tenure.replacements < seen.replacements || variant.graphs == step.graphs;
        let displaced = last_graph > 0 && reset > last_graph && is_replaced;
        // A variant that is rebuilt at every step, reset or not, lost nothing to this one.
        let lost_its_graph = variant.last_eager_step() > last_graph
            || (variant.replayed.last_step == last_graph && !tenure.outlasts_resets);
        if displaced && lost_its_graph {
            if self.recent.len() as u64 >= seen.thresholds.repeats {
                self.recent.pop_front();
            }
            self.recent.push_back(Recapture { reset, step: number, victim: step.work, rival });
            self.reckon(seen, history);
        }
    }

    fn reckon(&mut self, seen: &Seen, history: &History) -> Option<()> {
        let (start, window) = (self.recent.front()?.reset, seen.thresholds.window);
        if (self.recent.len() as u64) < seen.thresholds.repeats || seen.number() - start >= window {
            return None;
        }
        for new in self.recent.iter().filter(|recapture| recapture.step > self.reckoned) {
            self.recaptures += 1;
            self.victims.add(&new.victim, 1);
            self.rivals.add(&new.rival, 1);
        }
        let bill = self.episodes.extend([history.since(start).next()?.from, seen.span[1]], window);
        for entry in history.since(start.max(self.reckoned + 1)) {
            bill.add(entry.spent, entry.basis);
            self.resets += u64::from(entry.is_reset);
        }
        self.reckoned = seen.number();
        Some(())
    }

    pub fn finding(&self, view: &View) -> Option<Finding> {
        let (victim, recaptures) = *self.victims.ranked().first()?;
        let (rival, resets) = *self.rivals.ranked().first()?;
        let toll = format!(
            "{} and {} in {}",
            count(self.resets, "warmup reset"),
            count(self.recaptures, "recapture"),
            count(self.episodes.loss(view.present.replays).steps, "step"),
        );
        let (stream, one, other) = (view.stream, label(&victim), label(&rival));
        let (summary, cause) = if victim.variant() == rival.variant() {
            (
                format!("{one} keeps losing its graph on {stream}: {toll}"),
                "Each reset starts the graph cache's warmup over, and the work is captured again.",
            )
        } else {
            (
                format!("{one} and {other} share one key on {stream}: {toll}"),
                "The variants share one slot of the graph cache, so each switch starts its warmup over.",
            )
        };
        let severity = match victim.ops {
            FEWEST_LAUNCHES.. => self.episodes.severity(view.present, view.thresholds),
            _ => Severity::Note,
        };
        let finding = Finding {
            count: self.resets,
            summary,
            operations: vec![
                view.operation(&victim, &format!("was captured again {}", count(recaptures, "time"))),
                view.operation(&rival, &format!("ran eager in {resets} of the resets")),
            ],
            cause: cause.into(),
            differences: view.differences(&[ChangeEvent::Reset, ChangeEvent::Recapture]),
            fix: "Key the graph cache by all that varies (batch size, shapes), so that each variant keeps its own graph."
                .into(),
            ..Finding::new(FindingId::WarmupResetStorm, severity)
        };
        Some(self.episodes.complete(finding, view.present, Loss::against_replays))
    }
}
