//! Recovers one stream's steps: the work between two boundaries.

use std::collections::VecDeque;

use graphwarden_core::event::{EagerRun, ExecId, Finished, GraphLaunched};
use graphwarden_core::hash::{WordMap, Work};

use super::executables::Built;
use super::ranges::RangeSample;
use crate::report::Mode;

/// A pause this long, in nanoseconds, is the host waiting for a request.
pub const IDLE: u64 = 100_000_000;
/// What the calls around a wait take by themselves.
const CALL_SLACK: u64 = 50_000;
/// A program that never reaches a boundary still gets steps.
const MAX_GRAPHS: usize = 4096;
/// Differences are looked for in this many of a step's graphs and eager runs.
const MAX_PIECES: usize = 512;
const MAX_NAMES: usize = 16;

#[derive(Debug, Default)]
pub struct Step {
    pub mode: Mode,
    pub work: Work,
    /// Its graphs and eager runs in order, and its graphs alone.
    pub pieces: Vec<Work>,
    pub graphs: Vec<Work>,
    /// Whether one of those is a test's own.
    pub is_test: bool,
    pub began: u64,
    pub eager_launches: u32,
    /// How many of those `--auto-graph` made as graphs.
    pub auto_replayed: u32,
    /// The host's time in eager launches, and in capturing, instantiating and updating.
    pub launching: u64,
    pub managing: u64,
    /// How long the host waited for the GPU after its last launch.
    pub backlog: u64,
    /// The best estimate, in nanoseconds.
    pub latency: u64,
    /// Present where the step began on an idle stream and the host saw it finish. Only such
    /// steps can be compared: any other's time depends on the backlog.
    pub bounds: Option<Bounds>,
    /// What the program calls it.
    pub name: Option<Box<str>>,
    pub ranges: Vec<RangeSample>,
}

impl Step {
    /// Its place in [`MODE_NAMES`](crate::report::MODE_NAMES).
    #[inline]
    pub fn mode_index(&self) -> usize {
        match self.mode {
            Mode::Eager if self.is_auto() => 3,
            Mode::Eager => 0,
            Mode::Captured => 1,
            Mode::Replayed => 2,
        }
    }

    /// Whether the program launched it eagerly, and `--auto-graph` replayed most of it.
    pub fn is_auto(&self) -> bool {
        self.mode == Mode::Eager && self.auto_replayed > self.eager_launches / 2
    }
    /// The first launch of a graph that was made ahead of time is captured, but is no recapture.
    pub fn is_rebuilt(&self) -> bool {
        self.managing > 0
    }
}

/// The host learns of the end only when it looks, which may be late.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub at_least: u64,
    pub at_most: u64,
}

#[derive(Default)]
struct Open {
    step: Step,
    submitted: u64,
    /// Time that the host spent waiting or polling after the last submission.
    waited: u64,
    position: u64,
    behind_backlog: bool,
}

impl Open {
    fn busy(&self) -> u64 {
        self.submitted.saturating_sub(self.step.began).saturating_add(self.waited)
    }

    fn seen_at(self, time: u64) -> Step {
        let at_most = time.saturating_sub(self.step.began);
        let at_least = self.busy().min(at_most);
        let looked_late = at_most - at_least > at_least.max(CALL_SLACK);
        Step {
            latency: if looked_late { at_least } else { at_most },
            backlog: self.waited,
            bounds: (!self.behind_backlog).then_some(Bounds { at_least, at_most }),
            ..self.step
        }
    }

    fn unseen(self, next_began: Option<u64>) -> Step {
        let next = next_began.filter(|next| next.saturating_sub(self.submitted) < IDLE);
        let latency = next.map_or(0, |next| next.saturating_sub(self.step.began)).max(self.busy());
        Step { latency, backlog: self.waited, ..self.step }
    }
}

/// Each method gives the step that the event completed, if any.
#[derive(Default)]
pub struct Steps {
    current: Option<Open>,
    /// A boundary has passed, so `current` takes no more work and only awaits its end.
    closed: bool,
    /// When the step before the latest began, and when the latest did.
    beginnings: [u64; 2],
    graphs: WordMap<ExecId, ()>,
    /// Each for the work after a position.
    names: VecDeque<(u64, Box<str>)>,
    /// The samples of the work that is yet to be told of, and whether the latest was of a graph.
    ranges: Vec<RangeSample>,
    pub sampled_graph: bool,
    /// `--profile` has sent a time since the last step ended.
    pub is_profiled: bool,
    /// The emptied lists of an earlier step, for the next to use.
    spare: [Vec<Work>; 2],
}

impl Steps {
    pub fn name(&mut self, position: u64, name: &str) {
        self.names.truncate(MAX_NAMES - 1);
        self.names.push_back((position, name.into()));
    }

    pub fn in_ranges(&mut self, text: &str) {
        self.ranges.truncate(MAX_NAMES - 1);
        self.ranges.push(RangeSample { text: text.into(), is_graph: self.sampled_graph });
    }

    pub fn recycle(&mut self, mut lists: [Vec<Work>; 2]) {
        lists.iter_mut().for_each(Vec::clear);
        self.spare = lists;
    }

    pub fn eager(&mut self, run: &EagerRun) -> Option<Step> {
        let submitted = run.submitted.max(run.began);
        let (completed, step) = self.add(&run.work, run.began, submitted, run.position);
        step.launching = step.launching.saturating_add(submitted - run.began);
        step.auto_replayed = step.auto_replayed.saturating_add(run.auto_replayed);
        step.eager_launches = step.eager_launches.saturating_add(run.work.ops);
        completed
    }

    pub fn graph(
        &mut self,
        launch: &GraphLaunched,
        time: u64,
        known: Option<Built>,
    ) -> Option<Step> {
        self.closed |= self.graphs.contains_key(&launch.exec) || self.graphs.len() >= MAX_GRAPHS;
        // Preparation counts as if it came just before the launch, unless it was made ahead of
        // time: before the previous step began.
        let previous = self.beginnings[usize::from(self.closed || self.current.is_none())];
        let preparation =
            if known.is_some_and(|built| built.time < previous) { 0 } else { launch.preparation };
        let began = launch.began.saturating_sub(preparation);
        let (completed, step) = self.add(&launch.work, began, time, launch.position);
        step.mode =
            step.mode.max(if launch.preparation > 0 { Mode::Captured } else { Mode::Replayed });
        step.managing = step.managing.saturating_add(preparation);
        step.is_test |= known.is_some_and(|built| built.is_test);
        if step.graphs.len() < MAX_PIECES {
            step.graphs.push(launch.work);
        }
        self.graphs.insert(launch.exec, ());
        completed
    }

    /// Also gives the step that the work went into.
    fn add(
        &mut self,
        work: &Work,
        began: u64,
        submitted: u64,
        position: u64,
    ) -> (Option<Step>, &mut Step) {
        let completed = self.current.take_if(|_| self.closed).map(|open| open.unseen(Some(began)));
        self.closed = false;
        let open = self.current.get_or_insert_with(|| {
            self.graphs.clear();
            self.beginnings = [self.beginnings[1], began];
            let [pieces, graphs] = std::mem::take(&mut self.spare);
            let step = Step { began, pieces, graphs, ..Step::default() };
            Open { step, submitted: began, behind_backlog: completed.is_some(), ..Open::default() }
        });
        let (step, pause) = (&mut open.step, began.saturating_sub(open.submitted));
        if pause >= IDLE {
            step.began = step.began.saturating_add(pause);
        }
        while self.names.front().is_some_and(|(after, _)| *after < position) {
            step.name = self.names.pop_front().map(|(_, name)| name);
        }
        if !self.ranges.is_empty() {
            step.ranges.truncate(MAX_NAMES);
            step.ranges.append(&mut self.ranges);
        }
        // Most steps are one piece, and appending raises a number to the power of its length.
        if step.pieces.is_empty() {
            step.work = *work;
        } else {
            step.work.append(work);
        }
        if step.pieces.len() < MAX_PIECES {
            step.pieces.push(*work);
        }
        (open.submitted, open.position) = (submitted, position);
        (completed, step)
    }

    /// A boundary at which the host spent `waited` in a call that may block.
    pub fn boundary(&mut self, waited: u64) {
        self.closed = true;
        if let Some(open) = &mut self.current {
            open.waited = open.waited.saturating_add(waited);
        }
    }

    pub fn finished(&mut self, seen: &Finished, time: u64) -> Option<Step> {
        self.boundary(seen.waited);
        Some(self.current.take_if(|open| open.position <= seen.position)?.seen_at(time))
    }

    pub fn end(&mut self) -> Option<Step> {
        Some(self.current.take()?.unseen(None))
    }
}
