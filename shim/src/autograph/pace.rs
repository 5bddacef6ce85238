//! Whether the worker can keep up with the program by launching eagerly. If it can, a graph would only
//! hold work back from the GPU.

/// Both means are of about this many launches.
const REMEMBERED: f64 = 64.0;
/// In nanoseconds. A longer launch has blocked, and a longer gap is a pause.
const LONGEST: u64 = 30_000;
/// In eager launches: graphs begin below the first gap, and end above the second.
const GAPS: [f64; 2] = [1.3, 1.8];

pub struct Pace {
    /// The mean nanoseconds of an eager launch, and between two launches of a run.
    cost: f64,
    gap: f64,
    last: u64,
    needs_graphs: bool,
}

fn add(mean: &mut f64, sample: u64) {
    *mean += (sample.min(LONGEST) as f64 - *mean) / REMEMBERED;
}

impl Pace {
    pub const fn new() -> Self {
        Self { cost: 3000.0, gap: 3000.0, last: 0, needs_graphs: true }
    }

    /// The worker has come to a launch.
    pub fn arrived(&mut self, now: u64, begins_run: bool) {
        let gap = now.saturating_sub(std::mem::replace(&mut self.last, now));
        if !begins_run {
            add(&mut self.gap, gap);
            self.needs_graphs = self.gap < GAPS[usize::from(self.needs_graphs)] * self.cost;
        }
    }

    pub fn launched(&mut self, took: u64) {
        add(&mut self.cost, took);
    }

    pub fn needs_graphs(&self) -> bool {
        self.needs_graphs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of graphs, for a program that takes `gap` before each launch.
    fn share(pace: &mut Pace, cost: u64, gap: impl Fn(u64) -> u64) -> f64 {
        let (mut now, mut graphs) = (pace.last, 0);
        for launch in 0..10_000 {
            let is_graph = pace.needs_graphs();
            now += gap(launch).max(if is_graph { 0 } else { cost });
            pace.arrived(now, launch % 500 == 0);
            (!is_graph || launch < 500).then(|| pace.launched(cost));
            graphs += u32::from(is_graph);
        }
        f64::from(graphs) / 10_000.0
    }

    #[test]
    fn graphs_are_for_a_program_that_outruns_eager_launches() {
        for cost in [1500, 3000, 8000] {
            let (pace, pause) = (&mut Pace::new(), |it: u64| 1_000_000 * u64::from(it % 300 == 7));
            assert!(share(pace, cost, |it| 3 * cost + pause(it)) < 0.02, "{cost}");
            assert!(share(pace, cost, |it| cost / 2 + pause(it)) > 0.96, "{cost}");
        }
    }
}
