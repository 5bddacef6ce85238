//! A loop's iterations of one size, added up. Times are nanoseconds.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;

use graphwarden_core::event::{ExecId, StackId, ThreadId, TimedKind, WaitCall};

use super::calls::{Call, Kind, Site};
use super::iterations::is_near;
use crate::bounded;
use crate::state::ranges::{RangeSample, Ranges, SharedName};

/// The most entries in each of a loop's tables.
const MAX_ENTRIES: usize = 256;
const MAX_TIMED: usize = 64;
/// An iteration that takes this many times the usual is counted, and not timed.
pub const DRAWN_OUT: f64 = 3.0;

/// What an iteration launches.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub eager: f64,
    pub eager_kernels: f64,
    pub graphs: f64,
    /// The operations in those graphs.
    pub graphed: f64,
}

impl Shape {
    pub fn of(calls: &[Call], iterations: f64) -> Self {
        let mut sum = Self::default();
        for call in calls {
            match call.kind {
                Kind::Work { exec: ExecId::NONE, operations, kernels, .. } => {
                    sum.eager += f64::from(operations);
                    sum.eager_kernels += f64::from(kernels);
                }
                Kind::Work { operations, .. } => {
                    sum.graphs += 1.0;
                    sum.graphed += f64::from(operations);
                }
                _ => {}
            }
        }
        sum.over(iterations)
    }

    fn plus(self, other: Self, times: f64) -> Self {
        Self {
            eager: self.eager + times * other.eager,
            eager_kernels: self.eager_kernels + times * other.eager_kernels,
            graphs: self.graphs + times * other.graphs,
            graphed: self.graphed + times * other.graphed,
        }
    }

    /// A whole mean comes out whole, as it would not if multiplied by the reciprocal.
    fn over(self, iterations: f64) -> Self {
        Self {
            eager: self.eager / iterations,
            eager_kernels: self.eager_kernels / iterations,
            graphs: self.graphs / iterations,
            graphed: self.graphed / iterations,
        }
    }

    /// Whether nearly every iteration launches one.
    pub fn has_graph(&self) -> bool {
        self.graphs >= 0.9
    }

    pub fn operations(&self) -> f64 {
        self.eager + self.graphed
    }

    pub fn is_as_large_as(&self, other: &Self) -> bool {
        is_near(self.operations(), other.operations())
    }

    /// A few eager operations more or less are nothing beside a large graph.
    pub fn is_like(&self, other: &Self) -> bool {
        self.is_as_large_as(other) && is_near(self.graphed, other.graphed)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub call: WaitCall,
    pub count: f64,
    pub waited: f64,
    /// The GPU's idle time after them, and that part of it which was an iteration's longest.
    pub idle: f64,
    pub idle_between_iterations: f64,
}

/// Samples of GPU time.
#[derive(Clone, Copy, Default)]
pub struct Timed {
    pub samples: f64,
    pub operations: f64,
    pub took: f64,
}

impl AddAssign for Timed {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.operations += other.operations;
        self.took += other.took;
    }
}

#[derive(Clone)]
pub enum Sample {
    Timed(TimedKind, Timed),
    /// Stands for that many eager launches, or with none for graph launches.
    Launched(StackId, u32),
    Named(Box<str>),
    InRanges(RangeSample),
}

#[derive(Clone, Default)]
pub struct Loop {
    pub iterations: f64,
    shapes: Shape,
    /// When its first iteration began, and when its last one ended.
    pub span: [u64; 2],
    /// The iterations that no compilation or pause drew out. The times and waits are theirs.
    pub timed: f64,
    pub took: f64,
    /// What those two were at earlier times, each a tenth further on than the one before.
    earlier: Vec<(f64, f64)>,
    pub iterations_after_warm_up: f64,
    /// What the process spent on other work between those.
    pub other_work: f64,
    /// When its latest iteration ended, by the clock of [`Call::busy_until`].
    pub busy_until: u64,
    pub copies: f64,
    /// The sum of each iteration's longest pause in launching, which is the host's work between
    /// iterations.
    pub between: f64,
    pub waits: BTreeMap<Site, Waits>,
    /// That of the latest wait, and how often one was on another thread than the one before.
    waiting_thread: Option<ThreadId>,
    changes_of_thread: f64,
    /// A wait has found the GPU more than an iteration behind.
    pub has_backlog: bool,
    /// By [`TimedKind`], the sums of the latest iterations that have samples.
    pub gpu: [VecDeque<Timed>; 3],
    pub launched_from: BTreeMap<StackId, u64>,
    /// How many iterations had each size, in bytes, in their last copy to or from the host.
    pub sizes: BTreeMap<u32, u64>,
    pub name: SharedName,
    pub ranges: Ranges,
}

impl Loop {
    /// Of its mean iteration.
    pub fn shape(&self) -> Shape {
        self.shapes.over(self.iterations)
    }

    pub fn count(&mut self, shape: Shape, iterations: f64, [began, ended]: [u64; 2]) {
        self.span = [if self.iterations == 0.0 { began } else { self.span[0] }, ended];
        self.iterations += iterations;
        self.shapes = self.shapes.plus(shape, iterations);
    }

    pub fn time(&mut self, calls: &[Call], iterations: f64, took: u64) {
        if self.earlier.last().is_none_or(|(timed, _)| self.timed >= 1.1 * timed) {
            self.earlier.push((self.timed, self.took));
        }
        self.timed += iterations;
        self.took += took as f64;
        let (mut between, mut longest_idle, mut size) = (0, (0, 0), 0);
        for call in calls {
            let bytes = match call.kind {
                // It began before the iteration, when the program was at other things.
                Kind::Work { pause, .. }
                    if f64::from(pause.host) > DRAWN_OUT * took as f64 / iterations =>
                {
                    0
                }
                Kind::Work { pause, .. } => {
                    between = between.max(pause.host);
                    longest_idle = longest_idle.max((pause.idle, pause.wait));
                    if let Some(waits) = self.waits.get_mut(&pause.wait) {
                        waits.idle += f64::from(pause.idle);
                    }
                    0
                }
                Kind::Copy { bytes, .. } => bytes,
                Kind::Wait { site, bytes, call: how, thread, .. } => {
                    self.changes_of_thread += f64::from(
                        self.waiting_thread.replace(thread).is_some_and(|it| it != thread),
                    );
                    if let Some(waits) = bounded::entry(&mut self.waits, site, MAX_ENTRIES) {
                        waits.call = how;
                        waits.count += 1.0;
                        waits.waited += (call.ended - call.began) as f64;
                    }
                    bytes
                }
            };
            if bytes > 0 {
                (size, self.copies) = (bytes, self.copies + 1.0);
            }
        }
        self.between += f64::from(between);
        if let Some(waits) = self.waits.get_mut(&longest_idle.1) {
            waits.idle_between_iterations += f64::from(longest_idle.0);
        }
        if size > 0
            && let Some(count) = bounded::entry(&mut self.sizes, size, MAX_ENTRIES)
        {
            *count += 1;
        }
    }

    pub fn timed_on_gpu(&mut self, kind: TimedKind, iteration: Timed) {
        if let Some(latest) = self.gpu.get_mut(kind.0 as usize) {
            latest.truncate(MAX_TIMED - 1);
            latest.push_front(iteration);
        }
    }

    pub fn launched(&mut self, stack: StackId, launches: u32) {
        if let Some(sum) = bounded::entry(&mut self.launched_from, stack, MAX_ENTRIES) {
            *sum += u64::from(launches);
        }
    }

    /// A sum over the timed iterations, for one of them.
    pub fn each(&self, sum: f64) -> f64 {
        sum / self.timed.max(1.0)
    }

    /// Its calls are those of several threads' loops, which have nothing to do with each other.
    pub fn is_mixed(&self) -> bool {
        self.each(self.changes_of_thread) >= 0.2
    }

    /// The mean of the later half, since a graph gains nothing on a warm-up. A median would not do: a
    /// host that runs ahead of the GPU has many short iterations, and a few long ones.
    pub fn iteration_time(&self) -> f64 {
        let half = self.earlier.iter().rfind(|(timed, _)| 2.0 * timed <= self.timed);
        let (timed, took) = half.copied().unwrap_or_default();
        (self.took - took) / (self.timed - timed).max(1.0)
    }

    /// The process's other work between two iterations, on average.
    pub fn other_work_time(&self) -> f64 {
        self.other_work / self.iterations_after_warm_up.max(1.0)
    }

    /// Zero with too few iterations to tell their usual time from a pause.
    pub fn total_time(&self) -> f64 {
        if self.timed < 3.0 { 0.0 } else { self.iteration_time() * self.iterations }
    }

    pub fn of_waits(&self, part: impl Fn(&Waits) -> f64) -> f64 {
        self.each(self.waits.values().map(part).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_graph_in_each_iteration_is_one_however_many_there_are() {
        for iterations in (20..2000).map(f64::from) {
            let sum = Shape { graphs: iterations, ..Shape::default() };
            assert_eq!(sum.over(iterations).graphs, 1.0, "{iterations}");
            assert!(
                sum.over(iterations + 1.0).has_graph() && !sum.over(2.0 * iterations).has_graph()
            );
        }
    }
}
