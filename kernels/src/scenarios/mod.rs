//! The table of scenarios. Each family has a file of its own.

mod cache;
mod races;
mod reference;
mod warmup;

use std::time::Instant;

use crate::driver::{Gpu, Kernels};
use crate::outcome::Tally;
use crate::{Error, Outcome};

/// How a scenario's faulty form misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A control: the scenario is its own twin.
    None,
    WrongData,
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Run the correct twin.
    pub fixed: bool,
    /// Rounds to run. In `cache-phases` it is the length of the alternating phase.
    pub rounds: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { fixed: false, rounds: 200 }
    }
}

/// A small CUDA program with at most one planted fault.
#[derive(Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub summary: &'static str,
    pub fault: Fault,
    /// The ids of the errors and warnings that the faulty form must get, exactly.
    pub findings: &'static [&'static str],
    body: fn(&Gpu, &Kernels, &Options) -> Result<Tally, Error>,
}

impl Scenario {
    /// Runs on the first device, in this thread.
    pub fn run(&self, options: &Options) -> Result<Outcome, Error> {
        let gpu = Gpu::open()?;
        let device = gpu.describe()?;
        let kernels = Kernels::load(&gpu)?;
        let start = Instant::now();
        let tally = (self.body)(&gpu, &kernels, options)?;
        Ok(Outcome {
            device: device.name,
            simulated: device.simulated,
            rounds: tally.phases.iter().map(|phase| phase.calls).sum(),
            wrong: tally.wrong,
            seconds: start.elapsed().as_secs_f64(),
            phases: tally.phases,
        })
    }
}

pub fn scenarios() -> &'static [Scenario] {
    &[
        Scenario {
            name: "reference",
            summary: "The kernels against float64 references, on fresh random input",
            fault: Fault::None,
            findings: &[],
            body: reference::run,
        },
        Scenario {
            name: "alloc-race",
            summary: "A graph fills a block that another stream has not allocated yet",
            fault: Fault::WrongData,
            findings: &["alloc-not-ordered"],
            body: races::alloc_race,
        },
        Scenario {
            name: "free-race",
            summary: "A block is freed and reused while a graph on another stream reads it",
            fault: Fault::WrongData,
            findings: &["free-not-ordered"],
            body: races::free_race,
        },
        Scenario {
            name: "same-stream",
            summary: "A 128-byte allocation and the graph that fills it share a stream, as in MLX",
            fault: Fault::None,
            findings: &[],
            body: races::same_stream,
        },
        Scenario {
            name: "cache-phases",
            summary: "A one-slot graph cache stops replaying while batches 1 and 4 alternate",
            fault: Fault::Slow,
            findings: &["latency-collapse"],
            body: cache::phases,
        },
        Scenario {
            name: "cache-storm",
            summary: "Batches 1,1,1,4 reset a one-slot graph cache's warmup again and again",
            fault: Fault::Slow,
            findings: &["warmup-reset-storm", "latency-collapse"],
            body: cache::storm,
        },
    ]
}
