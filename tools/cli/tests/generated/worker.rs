//! The process that makes the CUDA calls: this test binary, started again.

use std::fs::File;
use std::io::Write;

use crate::generate;
use crate::interpret::{Device, boundary};

/// The seeds to run, separated by spaces.
pub const SEEDS: &str = "GENERATED_WORKER_SEEDS";
pub const ARGUMENTS: [&str; 4] = ["worker::run", "--exact", "--ignored", "--nocapture"];
pub const TRACES: &str = "traces";
/// How many seconds a program may take.
pub const PATIENCE: &str = "GENERATED_WORKER_PATIENCE";
const START_OR_EXIT_SECONDS: u32 = 300;

#[test]
#[ignore = "the other tests start it"]
fn run() {
    let Ok(seeds) = std::env::var(SEEDS) else { return };
    let patience = std::env::var(PATIENCE).unwrap().parse().unwrap();
    boundary::die_after(START_OR_EXIT_SECONDS);
    let (device, mut traces) = (Device::open(), File::create(TRACES).unwrap());
    for seed in seeds.split(' ') {
        boundary::die_after(patience);
        let trace = device.run(&generate::program(seed.parse().unwrap()));
        // Written at once, so that the count of traces says which program hung.
        traces.write_all(&trace.to_bytes()).unwrap();
    }
    boundary::die_after(START_OR_EXIT_SECONDS);
}
