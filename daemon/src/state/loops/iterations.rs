//! Cuts a sequence of calls into a loop's iterations.
//!
//! An iteration ends with a wait, a copy or a graph launch that recurs with about the same amount of
//! work in between. The most frequent such call is taken, so that an occasional line of logging does
//! not count, while a wait inside each of a few layers is passed over for one between the steps.
//! Failing those, it ends with a run of eager launches that recurs.

use std::cmp::Reverse;
use std::ops::Range;

use graphwarden_core::hash::WordMap;

use super::calls::{Call, Kind};
use super::pieces;

pub const FEWEST_ITERATIONS: usize = 6;
const MOST_CANDIDATES: usize = 8;
/// The share of the work that has to be in stretches like the one before.
pub const REGULAR: f64 = 0.75;
/// A stretch with this many times the usual number of calls is another part of the program.
const FOREIGN: usize = 16;
const DEEPEST: u32 = 4;

pub fn is_near(one: f64, other: f64) -> bool {
    (one - other).abs() <= 0.15 * one.max(other)
}

fn is_enough(operations: f64, wanted: f64) -> bool {
    operations >= wanted || is_near(operations, wanted)
}

/// The iterations, in order.
pub fn cut(calls: &[Call]) -> Vec<Range<usize>> {
    let mut iterations = Vec::new();
    cut_part(calls, 0..calls.len(), DEEPEST, &mut iterations);
    iterations
}

fn cut_part(calls: &[Call], part: Range<usize>, depth: u32, iterations: &mut Vec<Range<usize>>) {
    let ends = || ends(calls, part.clone(), false).or_else(|| ends(calls, part.clone(), true));
    let Some(ends) = (depth > 0).then(ends).flatten() else { return };
    let usual = median(ends.windows(2).map(|pair| pair[1].0 - pair[0].0));
    let work = median(ends.windows(2).map(|pair| pair[1].1 - pair[0].1)) as f64;
    // The first iteration has no end before it, or else the last has none after it.
    let (first, last) = (ends[0].0, ends[ends.len() - 1].0);
    let start = match (work..3.0 * work).contains(&(ends[0].1 as f64)) {
        true => part.start,
        false => reaches(calls, (part.start..first).rev(), work).unwrap_or(first),
    };
    let end = reaches(calls, last..part.end, work).map_or(last, |index| index + 1);
    // A shorter rest is a part of an iteration, whose layers are no loop.
    let cut_rest = |rest: Range<usize>, iterations: &mut _| {
        if rest.len() > 2 * usual {
            cut_part(calls, rest, depth - 1, iterations)
        }
    };
    cut_rest(part.start..start, iterations);
    split_at_waits(calls, start..first, work, iterations);
    for stretch in ends.windows(2).map(|pair| pair[0].0..pair[1].0) {
        match stretch.len() >= FOREIGN * usual {
            true => cut_part(calls, stretch, depth - 1, iterations),
            false => split_at_waits(calls, stretch, work, iterations),
        }
    }
    iterations.extend((last < end).then_some(last..end));
    cut_rest(end..part.end, iterations);
}

/// The shim does not tell of a copy on an idle stream, so a wait or a query that finds it so ends an
/// iteration too, if it has that much `work` on both sides.
fn split_at_waits(
    calls: &[Call],
    stretch: Range<usize>,
    work: f64,
    iterations: &mut Vec<Range<usize>>,
) {
    let (mut start, mut before) = (stretch.start, 0);
    let mut after = calls[stretch.clone()].iter().map(Call::operations).sum::<u64>();
    for index in stretch.clone() {
        (before, after) = (before + calls[index].operations(), after - calls[index].operations());
        if calls[index].leaves_stream_idle()
            && is_enough(before as f64, work)
            && is_enough(after as f64, work)
        {
            iterations.push(start..index + 1);
            (start, before) = (index + 1, 0);
        }
    }
    iterations.extend((start < stretch.end).then_some(start..stretch.end));
}

fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    *values.select_nth_unstable(middle).1
}

/// The first of the `indices` up to which there is about that much `work`.
fn reaches(calls: &[Call], mut indices: impl Iterator<Item = usize>, work: f64) -> Option<usize> {
    let mut sum = 0.0;
    let index = indices.find(|&index| {
        sum += calls[index].operations() as f64;
        is_enough(sum, work)
    });
    index.filter(|_| is_near(sum, work))
}

/// The index after each call that ends an iteration, with the number of operations up to there.
fn ends(calls: &[Call], part: Range<usize>, by_eager_runs: bool) -> Option<Vec<(usize, u64)>> {
    let (mut markers, mut operations) = (WordMap::<u64, Vec<(usize, u64)>>::default(), 0);
    for index in part {
        operations += calls[index].operations();
        if calls[index].is_eager() == by_eager_runs {
            let ends = markers.entry(calls[index].marker()).or_default();
            if ends.last().is_none_or(|&(_, before)| before < operations) {
                ends.push((index + 1, operations));
            }
        }
    }
    let mut candidates =
        Vec::from_iter(markers.into_values().filter(|it| it.len() > FEWEST_ITERATIONS));
    // Calls that come once in each iteration differ by one in their counts, and a wait is the better end.
    let is_wait = |index: usize| matches!(calls[index - 1].kind, Kind::Wait { .. });
    candidates.sort_by_key(|it| (Reverse(it.len() + 2 * usize::from(is_wait(it[0].0))), it[0].0));
    candidates.truncate(MOST_CANDIDATES);
    let chosen = candidates.iter().position(|it| is_regular(it)).unwrap_or(0);
    let ends = candidates.into_iter().nth(chosen)?;
    Some(pieces::joined(calls, &ends).unwrap_or(ends))
}

fn is_regular(ends: &[(usize, u64)]) -> bool {
    let work = Vec::from_iter(ends.windows(2).map(|pair| (pair[1].1 - pair[0].1) as f64));
    let alike = work.windows(2).filter(|pair| is_near(pair[0], pair[1])).map(|pair| pair[1]);
    alike.sum::<f64>() >= REGULAR * work[1..].iter().sum::<f64>()
}
