//! Runs a range of seeds bare and under graphwarden, a process for each, and compares the two.

use std::fs;
use std::ops::Range;
use std::process::Command;

use serde_json::Value;

use crate::support::{Launch, Ran, Sandbox};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential/program");
const PTX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernels/cuda/differential.ptx");
const SEEDS_PER_RESET: &str = "20";

#[derive(Debug, Default)]
pub struct Tally {
    pub programs: u64,
    pub launches: u64,
    pub replayed: u64,
    pub graph_launches: u64,
    pub patches: u64,
    pub reused_captures: u64,
    pub back_offs: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.programs += other.programs;
        self.launches += other.launches;
        self.replayed += other.replayed;
        self.graph_launches += other.graph_launches;
        self.patches += other.patches;
        self.reused_captures += other.reused_captures;
        self.back_offs += other.back_offs;
    }
}

pub struct Program(Sandbox);

impl Program {
    pub fn build() -> Self {
        let sandbox = Sandbox::new();
        let files = fs::read_dir(SOURCES).unwrap().map(|entry| entry.unwrap().path());
        let options = ["-std=gnu11", "-O1", "-Wall", "-Werror", "-pthread", "-o", "differential"];
        let mut cc = sandbox.command("cc", &options);
        cc.args(files.filter(|file| file.extension().is_some_and(|ending| ending == "c")));
        cc.arg("-ldl").ran().ok();
        Self(sandbox)
    }

    pub fn compare(&self, seeds: Range<u64>, options: &[&str]) -> Result<Tally, String> {
        let programs = seeds.end - seeds.start;
        let (first, count) = (seeds.start.to_string(), programs.to_string());
        let line = ["./differential", PTX, &first, &count, SEEDS_PER_RESET];
        let report = format!("{first}.json");
        let options = [options, &["--fail-on", "error", "--json", &report]].concat();
        // The schedules differ, so a race in a program shows as well as one that the shim made.
        let bare = run(self.0.bare(&line), seeds.start, 0);
        let mut watched = self.0.run(&options, &line);
        // There the program's threads read the queue themselves.
        if seeds.start / crate::BATCH % 4 == 3 {
            watched.env("ONE_CORE", "1");
        }
        let watched = run(watched, seeds.start, 50);
        judge(&bare, &watched).map_err(|problem| {
            let again = format!("GRAPHWARDEN_FIRST_SEED={first} GRAPHWARDEN_PROGRAMS={count}");
            format!("{problem}\nRun its batch again with {again}")
        })?;

        let report: Value = self.0.read_json(&report);
        let total = |name: &str| report["totals"][name].as_u64().unwrap_or(0);
        let own = |name: &str| report["processes"][0]["auto_graph"][name].as_u64().unwrap_or(0);
        let (_, launches) = bare.stdout.trim_end().rsplit_once("launches ").unwrap();
        Ok(Tally {
            programs,
            launches: launches.parse().unwrap(),
            replayed: total("auto_launches"),
            graph_launches: total("auto_graph_launches"),
            patches: total("auto_patches"),
            reused_captures: own("reused_captures"),
            back_offs: own("rests"),
        })
    }
}

fn run(mut command: Command, schedule: u64, shuffle_percent: u32) -> Ran {
    command
        .env("GRAPHWARDEN_SIM_COSTS", "off")
        .env("GRAPHWARDEN_SIM_SEED", schedule.to_string())
        .env("GRAPHWARDEN_SIM_SHUFFLE", shuffle_percent.to_string())
        .ran()
}

fn judge(bare: &Ran, watched: &Ran) -> Result<(), String> {
    let succeeded = |name: &str, ran: &Ran| match ran.code {
        Some(0) => Ok(()),
        code => Err(format!("the {name} run failed ({code:?}, {:?})\n{}", ran.signal, ran.stderr)),
    };
    succeeded("bare", bare)?;
    // Each line names its seed and episode.
    if let Some((a, b)) = bare.stdout.lines().zip(watched.stdout.lines()).find(|(a, b)| a != b) {
        return Err(format!("the first difference:\nbare:    {a}\nwatched: {b}"));
    }
    succeeded("watched", watched)?;
    let same_length = bare.stdout.len() == watched.stdout.len();
    same_length.then_some(()).ok_or_else(|| "one run printed more than the other".to_owned())
}
