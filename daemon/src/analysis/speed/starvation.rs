//! `graph-starvation`: a recurring step stays eager.
//!
//! A cache that wants to see a shape twice in a row never captures shapes that alternate, and so
//! makes no graph call that could show it. The evidence is in the eager steps alone.

use graphwarden_core::churn::{ChangeEvent, Recovery};
use graphwarden_core::finding::{Evidence, Finding, FindingId, Severity};

use super::FEWEST_LAUNCHES;
use super::clock::Moment;
use super::cost::{Basis, Loss, Spent};
use super::episodes::Episodes;
use super::key::{Seen, View};
use super::parties::Parties;
use super::steps::Mode;
use super::variant::{VariantStats, label};
use crate::units::count;

/// How many of the starving variants a finding shows.
const SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The variant used to be replayed.
    Lost,
    /// It takes turns with another on a key that replays nothing, while other keys do.
    Alternating,
    Plain,
}

/// One variant's eager steps since it last had a graph.
#[derive(Default)]
pub struct Streak {
    steps: u64,
    /// How many of them came after another recurring eager variant.
    turns: u64,
    /// Not yet part of an episode: since when, the steps that can be compared, and the others.
    from: Option<Moment>,
    comparable: Spent,
    backlogged: Spent,
    /// How it has starved since its last replay.
    starved: Option<Kind>,
}

#[derive(Default)]
struct Starving {
    episodes: Episodes,
    variants: Parties,
}

#[derive(Default)]
pub struct Starvation {
    kinds: [Starving; 3],
    /// The key's latest step that had a graph, and the latest before which another key replayed.
    last_graph: u64,
    replayed_elsewhere: u64,
    /// How many eager steps in a row were of one variant.
    in_a_row: u64,
    previous_recurs: bool,
    gave_up: bool,
}

impl Starvation {
    /// Says whether the step was a starving variant's turn after another's.
    pub fn observe(&mut self, seen: &Seen, variant: &mut VariantStats) -> bool {
        let (step, number, thresholds) = (seen.step, seen.number(), seen.thresholds);
        if seen.replayed_elsewhere {
            self.replayed_elsewhere = number;
        }
        if step.mode != Mode::Eager {
            self.fed(seen, &mut variant.streak);
            return false;
        }
        let was_replayed = variant.replayed.steps > 0 && !variant.is_tested;
        let repeats_itself =
            variant.last_eager_step() > 0 && variant.last_eager_step() + 1 == number;
        self.in_a_row = if repeats_itself { self.in_a_row + 1 } else { 1 };
        self.gave_up |= was_replayed && self.in_a_row >= thresholds.repeats;
        // A graph of one kernel saves nothing, and one of a few is not worth asking for.
        if step.work.kernels < if was_replayed { 2 } else { FEWEST_LAUNCHES } {
            return false;
        }

        let (basis, streak) = (variant.basis(), &mut variant.streak);
        let is_turn = self.previous_recurs && !repeats_itself;
        self.previous_recurs = streak.steps > 0;
        streak.steps += 1;
        streak.turns += u64::from(is_turn);
        let from = *streak.from.get_or_insert(seen.span[0]);
        *if step.bounds.is_some() { &mut streak.comparable } else { &mut streak.backlogged } +=
            Spent::on(step);
        if streak.steps < thresholds.starved {
            return false;
        }

        // A variant that runs several times at each turn has fewer turns than steps.
        let alternates = streak.turns * thresholds.repeats >= streak.steps
            && number - self.last_graph >= thresholds.starved
            && self.replayed_elsewhere > 0
            && number - self.replayed_elsewhere <= thresholds.spacing();
        let kind = match (was_replayed, alternates) {
            (true, _) => Kind::Lost,
            (false, true) => Kind::Alternating,
            (false, false) => Kind::Plain,
        };
        let Starving { episodes, variants } = &mut self.kinds[kind as usize];
        let bill = episodes.extend([from, seen.span[1]], thresholds.window);
        variants.add(&step.work, streak.comparable.steps + streak.backlogged.steps);
        bill.add(std::mem::take(&mut streak.comparable), basis);
        bill.add(std::mem::take(&mut streak.backlogged), Basis::Estimate);
        (streak.from, streak.starved) = (None, Some(kind));
        is_turn && kind != Kind::Plain
    }

    fn fed(&mut self, seen: &Seen, streak: &mut Streak) {
        (self.last_graph, self.previous_recurs, self.gave_up) = (seen.number(), false, false);
        let recovered =
            streak.starved.take_if(|_| seen.step.mode == Mode::Replayed || seen.step.is_test);
        *streak = Streak { starved: streak.starved, ..Streak::default() };
        match recovered {
            // It was warming up.
            Some(Kind::Plain) => self.kinds[Kind::Plain as usize] = Starving::default(),
            // Or it was the eager half of a test.
            Some(kind) if seen.step.is_test => self.kinds[kind as usize] = Starving::default(),
            Some(kind) => self.kinds[kind as usize].episodes.recover(seen.number()),
            None => {}
        }
    }

    /// The key's last step with a graph, if since then a variant that it used to replay has run
    /// eager many times in a row: no warmup explains that.
    pub fn gave_up(&self) -> Option<u64> {
        self.gave_up.then_some(self.last_graph)
    }

    /// The gravest kind only: the others would be the same story.
    pub fn finding(&self, view: &View) -> Option<Finding> {
        let kinds = [Kind::Lost, Kind::Alternating, Kind::Plain];
        let severity = |kind, starving: &Starving| match kind {
            Kind::Lost | Kind::Alternating => {
                starving.episodes.severity(view.present, view.thresholds)
            }
            Kind::Plain => Severity::Note,
        };
        let (severity, kind, Starving { episodes, variants }) =
            (kinds.into_iter().zip(&self.kinds))
                .filter(|(_, starving)| !starving.episodes.spans().is_empty())
                .map(|(kind, starving)| (severity(kind, starving), kind, starving))
                .min_by_key(|(severity, ..)| *severity)?;
        let variants = variants.ranked();
        let steps = episodes.loss(view.present.replays).steps;
        let describe = |(work, steps): &(_, u64)| {
            view.operation(work, &format!("stayed eager for {}", count(*steps, "step")))
        };
        let finding = Finding {
            count: steps,
            evidence: if kind == Kind::Lost { Evidence::Proven } else { Evidence::Inferred },
            operations: variants.iter().take(SHOWN).map(describe).collect(),
            differences: match kind {
                Kind::Plain => Vec::new(),
                _ => view.differences(&[ChangeEvent::Alternation]),
            },
            ..Finding::new(FindingId::GraphStarvation, severity)
        };
        let finding = episodes.complete(finding, view.present, Loss::against_replays);

        let for_good = finding.episodes.iter().any(|one| one.recovery == Some(Recovery::Never));
        let (outcome, cause, fix) = words(kind, for_good);
        let who =
            Vec::from_iter(variants.iter().take(2).map(|(work, _)| label(work))).join(" and ");
        let others = if variants.len() > 2 { ", among others," } else { "" };
        let (stream, steps) = (view.stream, count(steps, "step"));
        Some(Finding {
            summary: format!("{who}{others} stayed eager for {steps} on {stream}, {outcome}"),
            cause: cause.into(),
            fix: fix.into(),
            ..finding
        })
    }
}

/// The end of the summary, the cause and the fix.
fn words(kind: Kind, for_good: bool) -> (&'static str, &'static str, &'static str) {
    const KEY_BY_VARIANT: &str = "Key the graph cache by all that varies (batch size, shapes), so that each variant warms up by itself and keeps its own graph.";
    match kind {
        Kind::Lost if for_good => (
            "which never recovers: graphs are off for good",
            "The work is as steady as when it was replayed and still gets no graph, so the program has turned graphs off, as some caches do after too many updates in a row.",
            "Let the cache capture again once the work is steady, and give each variant its own graph so that it has no cause to give up.",
        ),
        Kind::Lost => (
            "after having been replayed",
            "The graph was dropped or passed over, and the work was not captured again. A cache that waits to see a shape twice in a row does that to shapes that alternate.",
            KEY_BY_VARIANT,
        ),
        Kind::Alternating => (
            "taking turns and never getting a graph",
            "The process replays graphs on other streams, and nothing on this one. A cache that waits to see a shape twice in a row never captures shapes that alternate.",
            KEY_BY_VARIANT,
        ),
        Kind::Plain => (
            "and could be replayed as a graph",
            "The same launches recur and are never captured. That may be intended, or graphs may be turned off or left out of the build.",
            "Capture the step once and replay it, or check that graphs are turned on.",
        ),
    }
}
