//! A process's executable graphs from instantiation to destruction, and the rounds in which they
//! are made: a round is the instantiations between two graph launches.

use std::collections::{BTreeMap, HashSet};

use graphwarden_core::event::{
    ExecId, GraphBuilt, GraphLaunched, Origin, StackId, StreamId, ThreadId,
};
use graphwarden_core::hash::{Variant, Work};

use super::bounded::Bounded;

/// Beyond this many the oldest are only counted.
const MAX_EXECUTABLES: usize = 1 << 14;

/// How an executable got its present contents.
#[derive(Clone, Copy)]
pub struct Built {
    pub time: u64,
    pub is_test: bool,
}

pub struct Executable {
    pub work: Work,
    pub outline: u64,
    pub built: Built,
    /// Where its graph was captured or made.
    stack: StackId,
    /// As it was instantiated.
    variant: Variant,
    updates: u64,
    /// Where it was last launched.
    pub stream: StreamId,
    launches: u64,
    /// The process's count of launches when it was made, and when it was last launched.
    born: u64,
    used: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Round {
    /// Instantiations of a structure that had been instantiated before, and their sums.
    pub repeats: u64,
    pub launches: u64,
    pub took: u64,
    /// Whether one of them followed the destruction of its like, barely used.
    pub discards: bool,
    /// Those whose variant had an executable, which was destroyed while others were kept and made.
    pub evicted: u64,
    /// Whether the latest instantiation is a test's, and its work and origin.
    pub is_test: bool,
    pub work: Work,
    pub origin: Origin,
}

/// How many of the live executables are known, and how many of those are of each kind.
#[derive(Clone, Copy, Default)]
pub struct LiveCounts {
    pub known: u64,
    pub idle: u64,
    pub duplicates: u64,
    /// Idle, a duplicate, or both.
    pub needless: u64,
    pub of_tests: u64,
}

impl Executable {
    /// One that is updated more than `most` times serves as a cache, even in a test.
    pub fn update(&mut self, built: &GraphBuilt, time: u64, most: u64) {
        self.updates += 1;
        self.stack = built.stack;
        let is_test = self.built.is_test && self.updates <= most;
        (self.work, self.outline, self.built) =
            (built.work, built.outline, Built { time, is_test });
    }
}

#[derive(Default)]
pub struct Executables {
    known: BTreeMap<ExecId, Executable>,
    /// For each outline that has been instantiated, whether one has been discarded since.
    outlines: Bounded<u64, bool>,
    /// For each variant that has been instantiated, the number of its latest instantiation, and
    /// whether that executable has been destroyed.
    variants: Bounded<Variant, (u64, bool)>,
    instantiations: u64,
    /// How many such variants there have been.
    pub distinct: u64,
    round: Option<Round>,
    pub live: u64,
    pub launches: u64,
    /// The launches that were not an executable's first.
    pub reuses: u64,
}

impl Executables {
    pub fn instantiated(&mut self, graph: &GraphBuilt, built: Built, thread: ThreadId) {
        let (GraphBuilt { exec, work, outline, took, stack, .. }, time) = (*graph, built.time);
        let round = self.round.get_or_insert_default();
        (round.is_test, round.work, round.origin) =
            (built.is_test, work, Origin { time, thread, stack });
        let (variant, earlier) = (work.variant(), self.variants.get(&work.variant()).copied());
        let was_evicted =
            |(number, is_gone)| is_gone && number < self.instantiations && self.live > 0;
        if let Some(discarded) = self.outlines.get(&outline) {
            round.evicted += u64::from(earlier.is_some_and(was_evicted));
            round.repeats += 1;
            round.launches += u64::from(work.ops);
            round.took = round.took.saturating_add(took);
            round.discards |= discarded;
        }
        self.outlines.insert(outline, false);
        self.instantiations += 1;
        self.variants.insert(variant, (self.instantiations, false));
        self.distinct += u64::from(earlier.is_none());
        self.live += 1;
        if self.known.len() >= MAX_EXECUTABLES {
            self.known.pop_first();
        }
        let (born, stream) = (self.launches, StreamId::NONE);
        let new = Executable {
            work,
            outline,
            built,
            stack,
            variant,
            updates: 0,
            stream,
            launches: 0,
            born,
            used: born,
        };
        self.known.insert(exec, new);
    }

    pub fn get(&mut self, exec: ExecId) -> Option<&mut Executable> {
        self.known.get_mut(&exec)
    }

    /// `None` once it has been destroyed.
    pub fn stack(&self, exec: ExecId) -> Option<StackId> {
        self.known.get(&exec).map(|known| known.stack)
    }

    /// One that is destroyed after at most `few` launches was not worth instantiating.
    pub fn destroyed(&mut self, exec: ExecId, few: u64) {
        self.live = self.live.saturating_sub(1);
        let Some(gone) = self.known.remove(&exec) else { return };
        if let Some(&(number, _)) = self.variants.get(&gone.variant) {
            self.variants.insert(gone.variant, (number, true));
        }
        if gone.launches <= few {
            self.outlines.insert(gone.outline, true);
        }
    }

    /// Gives the round that the launch ends, if any.
    pub fn launched(&mut self, launch: &GraphLaunched) -> Option<Round> {
        self.launches += 1;
        let is_first = self.known.get_mut(&launch.exec).map_or(launch.preparation > 0, |known| {
            (known.stream, known.used) = (launch.stream, self.launches);
            known.launches += 1;
            known.launches == 1
        });
        self.reuses += u64::from(!is_first);
        self.round.take()
    }

    /// An executable is idle if it was not launched while the newest quarter was being made.
    pub fn live_counts(&self) -> LiveCounts {
        let quarter = self.known.values().nth_back(self.known.len() / 4).map_or(0, |one| one.born);
        let (mut counts, mut works) = (LiveCounts::default(), HashSet::new());
        for Executable { work, used, born, built, .. } in self.known.values().rev() {
            let is_idle = *used <= quarter && *born < quarter;
            let is_duplicate = !works.insert((work.variant(), work.arguments));
            counts.known += 1;
            counts.idle += u64::from(is_idle);
            counts.duplicates += u64::from(is_duplicate);
            counts.of_tests += u64::from(built.is_test);
            counts.needless += u64::from(is_idle || is_duplicate);
        }
        counts
    }
}
