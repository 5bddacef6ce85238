//! The program's own loops: their iterations, and what those launch, wait for and take.
//!
//! Calls are gathered, cut into iterations a few hundred at a time, and added to the loop of their size.

mod calls;
mod iterations;
mod period;
pub mod prediction;
mod report;
pub mod sums;

use std::ops::Range;

use graphwarden_core::event::{Body, CallSite, Event, ExecId, StackId};
use graphwarden_core::hash::WordMap;

use calls::{Call, Calls, Kind, Site};
use period::Periods;
use sums::{Loop, Sample, Shape, Timed};

const MAX_CALLS: usize = 2048;
const MAX_SAMPLES: usize = 4096;
const MAX_LOOPS: usize = 16;
const MAX_SITES: usize = 4096;
/// The shim cuts a run at this length. So much work with no other call is searched for a period.
const LONGEST_RUN: u64 = 4096;
/// An iteration that takes this many times the median is counted, and not timed.
const DRAWN_OUT: f64 = 3.0;

#[derive(Default)]
pub struct Loops {
    calls: Calls,
    /// Each with the time of the launch that it is of.
    samples: Vec<(u64, Sample)>,
    periods: Periods,
    stacks: WordMap<Site, StackId>,
    /// With all the calls before the latest.
    earlier: Vec<Loop>,
    /// It has ended an earlier iteration, and stays to mark the beginning of the next.
    is_first_call_used: bool,
}

/// Calls that make up this many iterations.
struct Stretch {
    calls: Range<usize>,
    iterations: f64,
    span: [u64; 2],
}

impl Stretch {
    fn took(&self) -> u64 {
        self.span[1].saturating_sub(self.span[0])
    }
}

impl Loops {
    #[inline]
    pub fn feed(&mut self, event: &Event) {
        self.calls.feed(event);
        match &event.body {
            Body::Finished(wait) => self.note(wait.site),
            Body::HostCopy(copy) => self.note(copy.site),
            Body::RunListed(listed) => self.periods.feed(listed, &event.data),
            Body::LaunchSampled(it) => {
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
        if self.calls.latest.len() >= MAX_CALLS || self.samples.len() >= MAX_SAMPLES {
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
        let mut loops = std::mem::take(&mut self.earlier);
        // The last calls stay, since their iteration is unfinished or its samples have yet to come.
        let calls = &self.calls.latest;
        let mut stretches = self.stretches();
        stretches.truncate(stretches.len().saturating_sub(1).max(1));
        self.add(&stretches, &mut loops);
        let used = stretches.last().map_or(0, |last| last.calls.end - 1).max(calls.len() / 2);
        let until = calls.get(used).map_or(u64::MAX, |first| first.ended);
        self.calls.latest.drain(..used);
        self.samples.retain(|(time, _)| *time >= until);
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES / 2));
        (self.earlier, self.is_first_call_used) = (loops, true);
    }

    /// Those that have taken longest come first.
    pub fn all(&self) -> Vec<Loop> {
        let mut loops = self.earlier.clone();
        self.add(&self.stretches(), &mut loops);
        loops.retain(|it| it.timed > 0.0);
        loops.sort_by(|one, other| other.total_time().total_cmp(&one.total_time()));
        loops
    }

    /// In order.
    fn stretches(&self) -> Vec<Stretch> {
        let calls = &self.calls.latest;
        let iteration = |it: Range<usize>| {
            let began =
                it.start.checked_sub(1).map_or(calls[0].began, |before| calls[before].ended);
            let span = [began, calls[it.end - 1].ended];
            Stretch { calls: it, iterations: 1.0, span }
        };
        let mut stretches = self.periodic();
        let periodic = Vec::from_iter(stretches.iter().map(|it| it.calls.clone()));
        let is_apart = |it: &Range<usize>| {
            let next = periodic.partition_point(|other| other.end <= it.start);
            periodic.get(next).is_none_or(|other| other.start >= it.end)
        };
        stretches.extend(iterations::cut(calls).into_iter().filter(is_apart).map(iteration));
        stretches.retain(|it| it.calls.start > 0 || !self.is_first_call_used);
        stretches.sort_by_key(|it| it.calls.start);
        stretches
    }

    /// The runs of a loop that neither waits nor copies. The wait that ends the last one belongs to it.
    fn periodic(&self) -> Vec<Stretch> {
        let (calls, mut stretches, mut is_cut) = (&self.calls.latest, Vec::new(), false);
        for (index, call) in calls.iter().enumerate() {
            let Kind::Work { stream, exec: ExecId::NONE, .. } = call.kind else {
                is_cut = false;
                continue;
            };
            let goes_on = std::mem::replace(&mut is_cut, call.operations() >= LONGEST_RUN);
            if let Some(period) = self.periods.of(stream).filter(|_| is_cut || goes_on) {
                let wait =
                    calls.get(index + 1).filter(|next| matches!(next.kind, Kind::Wait { .. }));
                let (first, mut iterations) =
                    (call.began, call.operations() as f64 / f64::from(period));
                let mut stretch = (index, first);
                // A short rest of a run says little by itself.
                if let Some(Stretch { calls, span, iterations: before }) =
                    stretches.pop_if(|_| goes_on && !is_cut)
                {
                    (stretch, iterations) = ((calls.start, span[0]), iterations + before);
                }
                let calls = stretch.0..index + 1 + usize::from(wait.is_some());
                stretches.push(Stretch {
                    calls,
                    iterations,
                    span: [stretch.1, wait.unwrap_or(call).ended],
                });
            }
        }
        stretches
    }

    fn add(&self, stretches: &[Stretch], loops: &mut Vec<Loop>) {
        let calls = &self.calls.latest;
        let owners = Vec::from_iter(stretches.iter().map(|stretch| {
            let shape = Shape::of(&calls[stretch.calls.clone()], stretch.iterations);
            let owner = loops.iter().position(|it| it.shape().is_like(&shape)).or_else(|| {
                (loops.len() < 2 * MAX_LOOPS).then(|| loops.push(Loop::default()))?;
                Some(loops.len() - 1)
            })?;
            loops[owner].count(shape, stretch.iterations, stretch.span);
            Some(owner)
        }));
        for (number, own) in loops.iter_mut().enumerate() {
            let owned = stretches.iter().zip(&owners).filter(|(_, owner)| **owner == Some(number));
            time(own, &Vec::from_iter(owned.map(|(stretch, _)| stretch)), calls);
        }
        for (time, sample) in &self.samples {
            let index = stretches.partition_point(|it| it.span[1] < *time);
            // A run's first launch follows the beginning of its sample.
            let is_inside = |it: &Stretch| it.span[0] <= time.saturating_add(100_000);
            if let Some(owner) =
                stretches.get(index).filter(|it| is_inside(it)).and_then(|_| owners[index])
            {
                loops[owner].sample(sample);
            }
        }
        if loops.len() > MAX_LOOPS {
            loops.sort_by(|one, other| other.total_time().total_cmp(&one.total_time()));
            loops.truncate(MAX_LOOPS);
        }
    }
}

fn time(own: &mut Loop, stretches: &[&Stretch], calls: &[Call]) {
    let each = |stretch: &Stretch| stretch.took() as f64 / stretch.iterations;
    let mut times = Vec::from_iter(stretches.iter().map(|it| each(it)));
    let Some(middle) = times.len().checked_sub(1).map(|last| last / 2) else { return };
    let median = *times.select_nth_unstable_by(middle, f64::total_cmp).1;
    let mut waits = 0.0;
    for stretch in stretches {
        let own_calls = &calls[stretch.calls.clone()];
        waits += own_calls.iter().filter(|it| it.drains()).count() as f64;
        if each(stretch) <= DRAWN_OUT * median {
            own.time(own_calls, stretch.iterations, stretch.took());
        }
    }
    // Only a loop that does not wait in each iteration can run ahead of the GPU.
    let iterations = stretches.iter().map(|it| it.iterations).sum::<f64>();
    let (first, last) = (stretches[0].calls.start, stretches[stretches.len() - 1].calls.end);
    let next_wait = calls[last..].iter().take(8).find(|it| it.drains());
    let mut all_waits = calls[first..last].iter().filter(|it| it.drains()).chain(next_wait);
    own.has_backlog |=
        2.0 * waits < iterations && all_waits.any(|it| (it.ended - it.began) as f64 > median);
}
