//! The program's own loops: their iterations, and what those launch, wait for and take.
//!
//! Calls are gathered, cut into iterations a few hundred at a time, and added to the loop of their size.

mod calls;
mod iterations;
mod period;
pub mod prediction;
mod report;
mod stretches;
pub mod sums;

use std::collections::BTreeMap;

use graphwarden_core::event::{Body, CallSite, Event, StackId, TimedKind};
use graphwarden_core::hash::WordMap;

use calls::{Call, Calls, Site};
use period::Periods;
use stretches::Stretch;
use sums::{DRAWN_OUT, Loop, Sample, Shape, Timed};

/// Calls are gathered up to this many. That doubles, a few times, while they hold few iterations.
const FEWEST_CALLS: usize = 256;
const MOST_DOUBLINGS: u32 = 4;
const ENOUGH_ITERATIONS: usize = 24;
/// Once a loop has had this many iterations timed, only every seventh is.
const WELL_TIMED: f64 = 4096.0;
const MAX_SAMPLES: usize = 4096;
const MAX_LOOPS: usize = 16;
const MAX_SITES: usize = 4096;

#[derive(Default)]
pub struct Loops {
    calls: Calls,
    /// Each with the time of the launch that it is of.
    samples: Vec<(u64, Sample)>,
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
        // Stretches of one thread's alone come about by chance then.
        if loops.iter().filter(|it| it.is_mixed()).map(|it| it.took).sum::<f64>() * 2.0
            > loops.iter().map(|it| it.took).sum()
        {
            loops.clear();
        }
        loops.retain(|it| !it.is_mixed());
        loops.sort_by(|one, other| other.total_time().total_cmp(&one.total_time()));
        loops
    }

    fn add(&self, stretches: &[Stretch], loops: &mut Vec<Loop>) {
        let calls = &self.calls.latest;
        let shapes = Vec::from_iter(
            stretches.iter().map(|it| Shape::of(&calls[it.calls.clone()], it.iterations)),
        );
        let mut known = Vec::from_iter(loops.iter().map(Loop::shape));
        let owners = Vec::from_iter(stretches.iter().enumerate().map(|(index, stretch)| {
            let like = |shape: &Shape| known.iter().position(|it| it.is_like(shape));
            let (own, mut shape) = (shapes[index], shapes[index]);
            let owner = like(&own).or_else(|| {
                shape = usual_shape(&shapes, index);
                like(&shape)
            });
            let owner = owner.or_else(|| {
                (loops.len() < 2 * MAX_LOOPS).then(|| loops.push(Loop::default()))?;
                known.push(shape);
                Some(loops.len() - 1)
            })?;
            loops[owner].count(shape, stretch.iterations, stretch.span);
            own.is_like(&shape).then_some(owner)
        }));
        for (number, own) in loops.iter_mut().enumerate() {
            let owned = stretches.iter().zip(&owners).filter(|(_, owner)| **owner == Some(number));
            let stride = if own.timed < WELL_TIMED { 1 } else { 7 };
            time(own, &Vec::from_iter(owned.step_by(stride).map(|(stretch, _)| stretch)), calls);
        }
        let mut timed = BTreeMap::<_, Timed>::new();
        for (time, sample) in &self.samples {
            let index = stretches.partition_point(|it| it.span[1] < *time);
            // A run's first launch follows the beginning of its sample.
            let is_inside = |it: &&Stretch| it.span[0] <= time.saturating_add(100_000);
            let Some(owner) = stretches.get(index).filter(is_inside).and_then(|_| owners[index])
            else {
                continue;
            };
            match sample {
                Sample::Timed(kind, new) => {
                    *timed.entry((index, owner, kind.0)).or_default() += *new
                }
                Sample::Launched(stack, launches) => loops[owner].launched(*stack, *launches),
                Sample::Named(name) => loops[owner].named(name),
            }
        }
        timed
            .into_iter()
            .for_each(|((_, owner, kind), sum)| loops[owner].timed_on_gpu(TimedKind(kind), sum));
        if loops.len() > MAX_LOOPS {
            loops.sort_by(|one, other| other.total_time().total_cmp(&one.total_time()));
            loops.truncate(MAX_LOOPS);
        }
    }
}

/// A lone iteration with some more eager work, as for a first step or a validation, is counted with
/// the two next to it if those are alike.
fn usual_shape(shapes: &[Shape], index: usize) -> Shape {
    let own = shapes[index];
    let pairs =
        [index.checked_sub(2).map(|first| &shapes[first..index]), shapes.get(index + 1..index + 3)];
    let is_usual = |pair: &&[Shape]| {
        pair[0].is_like(&pair[1])
            && pair[0].graphs == own.graphs
            && (pair[0].eager..2.0 * pair[0].eager).contains(&own.eager)
    };
    let is_lone = [index.wrapping_sub(1), index + 1]
        .iter()
        .all(|&it| shapes.get(it).is_none_or(|it| !it.is_like(&own)));
    pairs.into_iter().flatten().find(is_usual).filter(|_| is_lone).map_or(own, |pair| pair[0])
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
