//! Recovers one stream's steps: the work between two boundaries.

use graphwarden_core::event::{EagerRun, ExecId, Finished, GraphLaunched};
use graphwarden_core::hash::{WordMap, Work};

/// A pause this long, in nanoseconds, is the host waiting for a request.
const IDLE: u64 = 100_000_000;
/// What the calls around a wait take by themselves.
const CALL_SLACK: u64 = 50_000;
/// A program that never reaches a boundary still gets steps.
const MOST_GRAPHS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Eager,
    Replayed,
    Captured,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub mode: Mode,
    pub work: Work,
    /// The best estimate, in nanoseconds.
    pub latency: u64,
    /// Present where the step began on an idle stream and the host saw it finish. Only such
    /// steps can be compared: any other's time depends on the backlog.
    pub bounds: Option<Bounds>,
}

/// The host learns of the end only when it looks, which may be late.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub at_least: u64,
    pub at_most: u64,
}

struct Open {
    mode: Mode,
    work: Work,
    began: u64,
    submitted: u64,
    /// Time that the host spent waiting or polling after the last submission.
    waited: u64,
    position: u64,
    behind_backlog: bool,
}

impl Open {
    fn busy(&self) -> u64 {
        self.submitted.saturating_sub(self.began).saturating_add(self.waited)
    }

    fn seen_at(self, time: u64) -> Step {
        let at_most = time.saturating_sub(self.began);
        let at_least = self.busy().min(at_most);
        let looked_late = at_most - at_least > at_least.max(CALL_SLACK);
        Step {
            mode: self.mode,
            work: self.work,
            latency: if looked_late { at_least } else { at_most },
            bounds: (!self.behind_backlog).then_some(Bounds { at_least, at_most }),
        }
    }

    fn unseen(self, next_began: Option<u64>) -> Step {
        let next = next_began.filter(|next| next.saturating_sub(self.submitted) < IDLE);
        let latency = next.map_or(0, |next| next.saturating_sub(self.began)).max(self.busy());
        Step { mode: self.mode, work: self.work, latency, bounds: None }
    }
}

/// Each method gives the step that the event completed, if any.
#[derive(Default)]
pub struct Steps {
    current: Option<Open>,
    /// A boundary has passed, so `current` takes no more work and only awaits its end.
    closed: bool,
    graphs: WordMap<ExecId, ()>,
}

impl Steps {
    pub fn eager(&mut self, run: &EagerRun) -> Option<Step> {
        self.add(Mode::Eager, &run.work, run.began, run.submitted.max(run.began), run.position)
    }

    pub fn graph(&mut self, launch: &GraphLaunched, time: u64) -> Option<Step> {
        self.closed |= self.graphs.contains_key(&launch.exec) || self.graphs.len() >= MOST_GRAPHS;
        let mode = if launch.preparation > 0 { Mode::Captured } else { Mode::Replayed };
        // Preparation counts as if it came just before the launch, however long ago it was.
        let began = launch.began.saturating_sub(launch.preparation);
        let completed = self.add(mode, &launch.work, began, time, launch.position);
        self.graphs.insert(launch.exec, ());
        completed
    }

    fn add(
        &mut self,
        mode: Mode,
        work: &Work,
        began: u64,
        submitted: u64,
        position: u64,
    ) -> Option<Step> {
        if let Some(open) = self.current.as_mut().filter(|_| !self.closed) {
            let pause = began.saturating_sub(open.submitted);
            if pause >= IDLE {
                open.began = open.began.saturating_add(pause);
            }
            open.mode = open.mode.max(mode);
            open.work.append(work);
            (open.submitted, open.position) = (submitted, position);
            return None;
        }
        let behind_backlog = self.current.is_some();
        self.closed = false;
        self.graphs.clear();
        let next =
            Open { mode, work: *work, began, submitted, waited: 0, position, behind_backlog };
        Some(self.current.replace(next)?.unseen(Some(began)))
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
