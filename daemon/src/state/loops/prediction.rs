//! What an iteration would take as one graph. Times are nanoseconds.
//!
//! The host's work between iterations stays. Where the loop waits for the GPU, the part of that work
//! which follows the wait comes on top of the GPU's time, and the rest overlaps with it.

use std::collections::VecDeque;

use graphwarden_core::event::TimedKind;

use super::sums::{Loop, Timed};

/// What a graph saves the GPU between two kernels, and the least that it takes for one.
const SAVED_GAP: f64 = 1000.0;
const SHORTEST_NODE: f64 = 750.0;
/// What a sample's two events add to it.
const EVENTS: f64 = 2500.0;
/// The host's time in launching a graph, and in noticing its end.
const REPLAY: f64 = 15_000.0;
/// A prediction needs samples of a whole iteration's operations, unless it has fewer than this.
const RARE: f64 = 0.5;
/// Without `--profile` a run's last 15 launches are not timed, and can seem a pause of this length.
const UNTIMED_LAUNCHES: f64 = 225_000.0;

#[derive(Clone, Copy)]
pub struct Prediction {
    pub as_graph: f64,
    /// Without it, `as_graph` is only the least that it can be.
    pub gpu_time: Option<f64>,
}

/// The median over the sampled operations, since another process or a lazy load can draw a sample out.
fn each_operation(iterations: &VecDeque<Timed>) -> f64 {
    let each = |it: &Timed| {
        ((it.took - EVENTS * it.samples).max(0.0) / it.operations.max(1.0), it.operations)
    };
    let mut all = Vec::from_iter(iterations.iter().map(each));
    all.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut left = all.iter().map(|(_, operations)| operations).sum::<f64>() / 2.0;
    let reaches_half = |(_, operations): &(f64, f64)| {
        left -= operations;
        left <= 0.0
    };
    all.into_iter().find(reaches_half).map_or(0.0, |(time, _)| time)
}

impl Loop {
    /// In one iteration, of its eager operations as a graph's nodes, its graphs or its copies.
    pub fn gpu_time_of(&self, kind: TimedKind) -> Option<f64> {
        let (timed, shape) = (&self.gpu[kind.0 as usize], self.shape());
        let (count, each) = match kind {
            TimedKind::LAUNCHES => {
                (shape.eager, (each_operation(timed) - SAVED_GAP).max(SHORTEST_NODE))
            }
            TimedKind::GRAPH => (shape.graphs, each_operation(timed)),
            _ => (self.each(self.copies), each_operation(timed)),
        };
        (count < RARE || timed.iter().map(|it| it.operations).sum::<f64>() >= count)
            .then_some(count * each)
    }

    /// It is at most the part of an iteration in which the GPU was not seen idle. Samples come early, and
    /// can be from a time when other processes had turns on the GPU.
    pub fn gpu_time(&self) -> Option<f64> {
        self.gpu.iter().any(|it| !it.is_empty()).then_some(())?;
        let kernels =
            self.gpu_time_of(TimedKind::LAUNCHES)? + self.gpu_time_of(TimedKind::GRAPH)?;
        let sampled = kernels + self.gpu_time_of(TimedKind::COPY).unwrap_or(0.0);
        let idle_share = self.of_waits(|it| it.idle) / self.each(self.took).max(1.0);
        Some(sampled.min(self.iteration_time() * (1.0 - idle_share).max(0.0)))
    }

    pub fn prediction(&self) -> Prediction {
        let (now, shape, gpu_time) = (self.iteration_time(), self.shape(), self.gpu_time());
        let idle = self.of_waits(|it| it.idle_between_iterations);
        let as_graph = match gpu_time {
            Some(gpu) => self.each(self.between).max(idle + gpu),
            None if self.has_backlog => now - SAVED_GAP * shape.eager,
            None => {
                let waited = self.of_waits(|it| it.waited) - SAVED_GAP * shape.eager;
                (idle + waited.max(SHORTEST_NODE * shape.eager))
                    .max(self.each(self.between) - UNTIMED_LAUNCHES)
            }
        };
        Prediction { as_graph: (as_graph.max(0.0) + REPLAY).min(now), gpu_time }
    }
}
