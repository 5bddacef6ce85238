//! `graph-starvation`: a recurring step stays eager.
//!
//! A cache that wants to see a shape twice in a row never captures shapes that alternate, and so
//! makes no graph call that could show it. The evidence is in the eager steps alone.

use graphwarden_core::event::StreamId;
use graphwarden_core::hash::{WordMap, Work};

use super::DetectInSteps;
use crate::detectors::episodes::{Episodes, Present};
use crate::detectors::found::Found;
use crate::detectors::loss::MIN_LAUNCHES;
use crate::detectors::variant_counts::VariantCounts;
use crate::finding::{FindingId, Severity};
use crate::report::Mode;
use crate::state::clock::Moment;
use crate::state::cost::{Basis, StepTimes};
use crate::state::key::NewStep;

const MAX_STRUCTURES: usize = 64;
/// Prefills stay eager on purpose, and can be as many as the replays. This many times more are not.
const BUSIEST: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The variant used to be replayed.
    Lost,
    /// It takes turns with another on a key that replays nothing, while other keys do.
    Alternating,
    /// The key replays the same kernels at other sizes, and far less often than this runs.
    MissingSize,
    /// It has never had a graph, which may be intended.
    Plain,
}

pub struct Starvation {
    pub stream: StreamId,
    pub kind: Kind,
    /// With their eager steps, the most first.
    pub variants: Vec<(Work, u64)>,
}

/// One variant's eager steps since it last had a graph.
#[derive(Default)]
pub struct Streak {
    steps: u64,
    /// How many of them came after another recurring eager variant.
    turns: u64,
    /// Not yet part of an episode: since when, the steps that can be compared, and the others.
    from: Option<Moment>,
    comparable: StepTimes,
    backlogged: StepTimes,
    /// How it has starved since its last replay.
    starved: Option<Kind>,
}

#[derive(Default)]
struct Starving {
    episodes: Episodes,
    variants: VariantCounts,
}

#[derive(Default)]
pub struct Detector {
    kinds: [Starving; 4],
    /// The replays of the key's first few structures.
    replays: WordMap<u64, u64>,
    /// The key's latest step before which another key replayed.
    replayed_elsewhere: u64,
    previous_recurs: bool,
}

impl DetectInSteps for Detector {
    type PerVariant = Streak;
    type Details = Starvation;

    fn observe(&mut self, new: &NewStep, streak: &mut Streak) {
        let (step, number, thresholds) = (new.step, new.number(), new.thresholds);
        if new.replayed_elsewhere {
            self.replayed_elsewhere = number;
        }
        if step.mode != Mode::Eager {
            return self.got_graph(new, streak);
        }
        let was_replayed = new.variant.was_replayed();
        // A graph of one kernel saves nothing, and one of a few is not worth asking for.
        if step.work.kernels < if was_replayed { 2 } else { MIN_LAUNCHES } {
            return;
        }

        let is_turn = self.previous_recurs && !new.variant.ran_eager_just_before(number);
        self.previous_recurs = streak.steps > 0;
        streak.steps += 1;
        streak.turns += u64::from(is_turn);
        let from = *streak.from.get_or_insert(new.span[0]);
        *if step.bounds.is_some() { &mut streak.comparable } else { &mut streak.backlogged } +=
            StepTimes::on(step);
        if streak.steps < thresholds.starved {
            return;
        }

        // A variant that runs several times at each turn has fewer turns than steps.
        let alternates = streak.turns * thresholds.repeats >= streak.steps
            && number - new.last_graph >= thresholds.starved
            && self.replayed_elsewhere > 0
            && number - self.replayed_elsewhere <= thresholds.spacing();
        let kind = match (was_replayed, alternates) {
            (true, _) => Kind::Lost,
            (false, true) => Kind::Alternating,
            _ if self.is_busiest(&step.work, streak.steps) => Kind::MissingSize,
            (false, false) => Kind::Plain,
        };
        let Starving { episodes, variants } = &mut self.kinds[kind as usize];
        let loss_sum = episodes.extend([from, new.span[1]], thresholds.window);
        variants.add(&step.work, streak.comparable.steps + streak.backlogged.steps);
        loss_sum.add(std::mem::take(&mut streak.comparable), new.variant.basis());
        loss_sum.add(std::mem::take(&mut streak.backlogged), Basis::Estimate);
        (streak.from, streak.starved) = (None, Some(kind));
        if is_turn && matches!(kind, Kind::Lost | Kind::Alternating) {
            new.mark_as_alternation();
        }
    }

    /// The gravest kind only: the others would repeat it.
    fn found(&self, stream: StreamId, present: Present) -> Vec<(Found, Starvation)> {
        let severity = |kind, starving: &Starving| match kind {
            Kind::MissingSize
                if !starving
                    .variants
                    .ranked()
                    .iter()
                    .any(|(work, steps)| self.is_busiest(work, *steps)) =>
            {
                Severity::Note
            }
            Kind::Lost | Kind::Alternating | Kind::MissingSize => {
                starving.episodes.severity(present)
            }
            Kind::Plain => Severity::Note,
        };
        let gravest = ([Kind::Lost, Kind::Alternating, Kind::MissingSize, Kind::Plain]
            .into_iter()
            .zip(&self.kinds))
        .filter(|(_, starving)| !starving.episodes.spans().is_empty())
        .map(|(kind, starving)| (severity(kind, starving), kind, starving))
        .min_by_key(|(severity, ..)| *severity);
        let Some((severity, kind, Starving { episodes, variants })) = gravest else {
            return Vec::new();
        };
        let found = Found {
            // The variant that causes a storm's resets starves too, and is named there.
            covered_by: (severity == Severity::Note).then_some(FindingId::WarmupResetStorm),
            ..episodes.found(FindingId::GraphStarvation, severity, present)
        };
        let starvation = Starvation { stream, kind, variants: variants.ranked() };
        vec![(found.proven_if(kind == Kind::Lost), starvation)]
    }
}

impl Detector {
    fn is_busiest(&self, work: &Work, eager_steps: u64) -> bool {
        self.replays.get(&work.structure).is_some_and(|&replays| eager_steps >= BUSIEST * replays)
    }

    fn got_graph(&mut self, new: &NewStep, streak: &mut Streak) {
        self.previous_recurs = false;
        let structure = new.step.work.structure;
        if new.step.mode == Mode::Replayed
            && !new.step.is_test
            && (self.replays.len() < MAX_STRUCTURES || self.replays.contains_key(&structure))
        {
            *self.replays.entry(structure).or_default() += 1;
        }
        let recovered =
            streak.starved.take_if(|_| new.step.mode == Mode::Replayed || new.step.is_test);
        *streak = Streak { starved: streak.starved, ..Streak::default() };
        match recovered {
            // It was warming up.
            Some(kind @ (Kind::Plain | Kind::MissingSize)) => {
                self.kinds[kind as usize] = Starving::default()
            }
            // Or it was the eager half of a test.
            Some(kind) if new.step.is_test => self.kinds[kind as usize] = Starving::default(),
            Some(kind) => self.kinds[kind as usize].episodes.recover(new.number()),
            None => {}
        }
    }
}
