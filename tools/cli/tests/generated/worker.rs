//! The process that makes the CUDA calls: this test binary, started again.

use std::fs::File;
use std::io::Write;

use crate::generate;
use crate::interpret::{Device, boundary};

/// The seeds to run, separated by spaces.
pub const SEEDS: &str = "GENERATED_WORKER_SEEDS";
pub const ARGUMENTS: [&str; 4] = ["worker::run", "--exact", "--ignored", "--nocapture"];
pub const TRACES: &str = "traces";
/// A program takes about a millisecond, so only a hang takes this long.
const PATIENCE_SECONDS: u32 = 120;

#[test]
#[ignore = "the other tests start it"]
fn run() {
    let Ok(seeds) = std::env::var(SEEDS) else { return };
    let (device, mut traces) = (Device::open(), File::create(TRACES).unwrap());
    for seed in seeds.split(' ') {
        boundary::die_after(PATIENCE_SECONDS);
        let trace = device.run(&generate::program(seed.parse().unwrap()));
        // Written at once, so that the count of traces says which program hung.
        traces.write_all(&trace.to_bytes()).unwrap();
    }
}
