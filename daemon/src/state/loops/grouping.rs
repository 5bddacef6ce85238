//! Adds iterations, with their times and samples, to the loop that they resemble.

use std::collections::BTreeMap;

use graphwarden_core::event::TimedKind;

use super::Loops;
use super::calls::Call;
use super::stretches::Stretch;
use super::sums::{DRAWN_OUT, Loop, Sample, Shape, Timed};

const MAX_LOOPS: usize = 16;
/// A loop's iterations are all timed up to this many, and from then on one in `TIMING_STRIDE`.
const ALL_TIMED: f64 = 4096.0;
const TIMING_STRIDE: usize = 7;
/// So many of a loop's first iterations may compile and load.
const WARM_UP: f64 = 10.0;

/// The loop that a stretch is counted with.
#[derive(Clone, Copy)]
struct Owner {
    number: usize,
    /// It launches what that loop's other iterations do.
    is_usual: bool,
    is_warm_up: bool,
}

impl Loops {
    pub(super) fn add(&self, stretches: &[Stretch], loops: &mut Vec<Loop>) {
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
            let is_warm_up = loops[owner].iterations < WARM_UP;
            loops[owner].count(shape, stretch.iterations, stretch.span);
            Some(Owner { number: owner, is_usual: own.is_like(&shape), is_warm_up })
        }));
        for (number, own) in loops.iter_mut().enumerate() {
            let owned = stretches.iter().zip(&owners).filter_map(|(stretch, owner)| {
                owner.filter(|it| it.number == number).map(|owner| (stretch, owner))
            });
            let usual = owned.clone().filter(|(_, owner)| owner.is_usual).map(|(it, _)| it);
            let stride = if own.timed < ALL_TIMED { 1 } else { TIMING_STRIDE };
            let median = time(own, &Vec::from_iter(usual.step_by(stride)), calls);
            let median = median.unwrap_or_else(|| own.iteration_time());
            owned.for_each(|(stretch, owner)| add_other_work(own, stretch, owner, median, calls));
        }
        let mut timed = BTreeMap::<_, Timed>::new();
        for (time, sample) in &self.samples {
            let index = stretches.partition_point(|it| it.span[1] < *time);
            // A run's first launch follows the beginning of its sample.
            let is_inside = |it: &&Stretch| it.span[0] <= time.saturating_add(100_000);
            let Some(Owner { number: owner, is_usual: true, .. }) =
                stretches.get(index).filter(is_inside).and_then(|_| owners[index])
            else {
                continue;
            };
            match sample {
                Sample::Timed(kind, new) => {
                    *timed.entry((index, owner, kind.0)).or_default() += *new
                }
                Sample::Launched(stack, launches) => loops[owner].launched(*stack, *launches),
                Sample::Named(name) => loops[owner].name.add(name),
                Sample::InRanges(sample) => loops[owner].ranges.add(sample),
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

/// Other work is the process's busy time since the loop's previous stretch ended, less this stretch's own time.
/// If the stretch launches more than usual or is drawn out, its own time is only the `median` for each
/// iteration, and any wait for the GPU to catch up with earlier iterations.
fn add_other_work(own: &mut Loop, stretch: &Stretch, owner: Owner, median: f64, calls: &[Call]) {
    let (calls, took) = (&calls[stretch.calls.clone()], stretch.took() as f64);
    let until = calls.last().map_or(own.busy_until, |last| last.busy_until);
    let busy = until.saturating_sub(std::mem::replace(&mut own.busy_until, until)) as f64;
    let usual = median * stretch.iterations;
    let own_time = if owner.is_usual && took <= DRAWN_OUT * usual {
        took
    } else {
        let backlog = calls.iter().filter(|it| own.has_backlog && it.drains());
        usual + backlog.map(|it| (it.ended - it.began) as f64).sum::<f64>()
    };
    if !owner.is_warm_up {
        own.iterations_after_warm_up += stretch.iterations;
        own.other_work += (busy - own_time).max(0.0);
    }
}

/// Gives their median time for an iteration.
fn time(own: &mut Loop, stretches: &[&Stretch], calls: &[Call]) -> Option<f64> {
    let each = |stretch: &Stretch| stretch.took() as f64 / stretch.iterations;
    let mut times = Vec::from_iter(stretches.iter().map(|it| each(it)));
    let middle = times.len().checked_sub(1)? / 2;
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
    Some(median)
}
