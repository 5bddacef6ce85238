//! The program's own loops: their iterations, and what those launch, wait for and take.
//!
//! Calls are gathered, cut into iterations a few hundred at a time, and added to the loop of their size.

mod calls;
mod grouping;
mod iterations;
mod line;
mod period;
mod pieces;
pub mod prediction;
mod report;
mod stretches;
pub mod sums;

use graphwarden_core::event::{Body, CallSite, Event, ExecId, StackId};
use graphwarden_core::hash::WordMap;

use super::ranges::RangeSample;
use calls::{Calls, Site};
use period::Periods;
use sums::{Loop, Sample, Timed};

/// Calls are gathered up to this many. That doubles, a few times, while they hold few iterations.
const FEWEST_CALLS: usize = 256;
const MOST_DOUBLINGS: u32 = 4;
const ENOUGH_ITERATIONS: usize = 24;
const MAX_SAMPLES: usize = 4096;
const MAX_SITES: usize = 4096;

#[derive(Default)]
pub struct Loops {
    calls: Calls,
    /// Each with the time of the launch that it is of.
    samples: Vec<(u64, Sample)>,
    /// Whether the latest sample was of a graph's launch.
    sampled_graph: bool,
    periods: Periods,
    stacks: WordMap<Site, StackId>,
    /// With all the calls before the latest.
    earlier: Vec<Loop>,
    /// The first calls are in `earlier` already. They stay, so that a loop's last few iterations
    /// are still seen to recur.
    used_calls: usize,
    doublings: u32,
}

impl Loops {
    #[inline]
    pub fn feed(&mut self, event: &Event) {
        self.calls.feed(event);
        match &event.body {
            Body::Finished(wait) => self.note(wait.site),
            Body::HostCopy(copy) => self.note(copy.site),
            Body::RunHashed(hashed) => self.periods.feed(hashed, &event.data),
            Body::RangesSampled(_) => {
                let sample =
                    RangeSample { text: event.text().into(), is_graph: self.sampled_graph };
                self.samples.push((event.time, Sample::InRanges(sample)))
            }
            Body::LaunchSampled(it) => {
                self.sampled_graph = it.exec != ExecId::NONE;
                self.samples.push((event.time, Sample::Launched(it.stack, it.launches)))
            }
            Body::StepNamed(_) => {
                self.samples.push((event.time, Sample::Named(event.text().into())))
            }
            Body::WorkTimed(it) => {
                let timed =
                    Timed { samples: 1.0, operations: it.operations.into(), took: it.took as f64 };
                self.samples.push((it.began, Sample::Timed(it.kind, timed)));
            }
            _ => {}
        }
        if self.calls.latest.len() >= FEWEST_CALLS << self.doublings
            || self.samples.len() >= MAX_SAMPLES
        {
            self.make_room();
        }
    }

    fn note(&mut self, site: CallSite) {
        if site.stack != StackId::NONE && self.stacks.len() < MAX_SITES {
            self.stacks.insert(site.hash, site.stack);
        }
    }

    pub fn stack_of(&self, site: Site) -> StackId {
        self.stacks.get(&site).copied().unwrap_or_default()
    }

    #[cold]
    fn make_room(&mut self) {
        let (calls, mut stretches) = (&self.calls.latest, self.stretches());
        // Eager runs that recur may be the layers of one long iteration.
        let sure = stretches.iter().filter(|it| !calls[it.calls.end - 1].is_eager());
        let covered = sure.map(|it| it.calls.len()).sum::<usize>();
        let is_enough = stretches.len() >= ENOUGH_ITERATIONS && 2 * covered > calls.len();
        if !is_enough && self.doublings < MOST_DOUBLINGS && self.samples.len() < MAX_SAMPLES {
            return self.doublings += 1;
        }
        let mut loops = std::mem::take(&mut self.earlier);
        // The last calls stay, since their iteration is unfinished or its samples have yet to come.
        stretches.truncate(stretches.len().saturating_sub(1).max(1));
        self.add(&stretches, &mut loops);
        let used = stretches
            .last()
            .map_or(0, |last| last.calls.end)
            .max(calls.len() / 2 + 1)
            .min(calls.len());
        let until = used.checked_sub(1).map_or(0, |last| calls[last].ended);
        let recurring = stretches.iter().nth_back(iterations::FEWEST_ITERATIONS);
        let kept = recurring.map_or(0, |it| it.calls.start).max(calls.len() / 2).min(used);
        self.calls.latest.drain(..kept);
        self.samples.retain(|(time, _)| *time >= until);
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES / 2));
        (self.earlier, self.used_calls) = (loops, used - kept);
    }

    /// Those that have taken longest come first.
    pub fn all(&self) -> Vec<Loop> {
        let mut loops = self.earlier.clone();
        self.add(&self.stretches(), &mut loops);
        loops.retain(|it| it.took > 0.0);
        // Stretches of one thread's alone come about by chance then. It goes by operations, since a
        // compiler's threads can take longer over a few than the program over all the rest.
        let operations = |it: &Loop| it.shape().operations() * it.iterations;
        if loops.iter().filter(|it| it.is_mixed()).map(operations).sum::<f64>() * 2.0
            > loops.iter().map(operations).sum()
        {
            loops.clear();
        }
        loops.retain(|it| !it.is_mixed());
        loops.sort_by(|one, other| other.total_time().total_cmp(&one.total_time()));
        loops
    }
}
