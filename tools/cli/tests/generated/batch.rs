//! Runs a batch of programs in several ways, a process for each, and has every run judged.

use std::collections::BTreeMap;
use std::fs;

use graphwarden_core::event::{Body, Event};
use graphwarden_core::recording::{self, Ending};
use graphwarden_daemon::Report;

use crate::judge::{self, Case, Mode, Run, Tally};
use crate::support::{Launch, Sandbox};
use crate::trace::Trace;
use crate::{generate, worker};

/// Each is a mode, and the percentage of shuffled work. With none, the latest work runs first.
const CORRECT_RUNS: &[(Mode, u32)] = &[(Mode::Bare, 100), (Mode::Repair, 0), (Mode::Repair, 100)];
const FAULTY_RUNS: &[(Mode, u32)] = &[
    (Mode::Bare, 0),
    (Mode::Bare, 100),
    (Mode::Observe, 100),
    (Mode::Repair, 0),
    (Mode::Repair, 100),
    (Mode::Repair, 100),
    (Mode::Repair, 100),
];

pub struct Failure {
    /// `None` where only the whole process is known to be wrong.
    seed: Option<u64>,
    message: String,
}

pub fn check(sandbox: &Sandbox, seeds: &[u64], tally: &mut Tally) -> Result<(), Failure> {
    let mut cases: Vec<_> = seeds.iter().map(|seed| Case::new(generate::program(*seed))).collect();
    let may_be_faulty = generate::may_be_faulty(seeds[0]);
    let runs = if may_be_faulty { FAULTY_RUNS } else { CORRECT_RUNS };
    for (&(mode, shuffle), schedule) in runs.iter().zip(seeds[0] * runs.len() as u64..) {
        let fail = |seed: Option<&u64>, message| Failure {
            seed: seed.copied(),
            message: format!("{mode:?}, schedule {schedule}, shuffle {shuffle}: {message}"),
        };
        let outcome = run_worker(sandbox, seeds, mode, shuffle, schedule);
        let traces = Trace::read_all(&fs::read(sandbox.path(worker::TRACES)).unwrap_or_default());
        outcome.map_err(|message| fail(seeds.get(traces.len()), message))?;
        assert_eq!(traces.len(), seeds.len());
        let (events, report) =
            if mode == Mode::Bare { (Vec::new(), None) } else { read_findings(sandbox) };
        if let Some(report) = &report {
            judge::coverage(report).map_err(|message| fail(None, message))?;
        }
        let handles = events.iter().filter_map(|event| match event.body {
            Body::StreamSeen(seen) => Some((seen.stream, seen.handle)),
            _ => None,
        });
        let handles: BTreeMap<_, _> = handles.collect();
        for ((case, trace), seed) in cases.iter_mut().zip(&traces).zip(seeds) {
            let run = Run { mode, trace, events: &events, handles: &handles };
            case.judge(&run, may_be_faulty).map_err(|message| fail(Some(seed), message))?;
        }
        if let Some(report) = &report {
            judge::findings(report, &events, may_be_faulty)
                .map_err(|message| fail(None, message))?;
        }
    }
    cases.iter().for_each(|case| tally.add(case, runs.len()));
    Ok(())
}

fn run_worker(
    sandbox: &Sandbox,
    seeds: &[u64],
    mode: Mode,
    shuffle: u32,
    schedule: u64,
) -> Result<(), String> {
    let this = std::env::current_exe().unwrap();
    let line = [&[this.to_str().unwrap()][..], &worker::ARGUMENTS].concat();
    let options = ["--observe", "--record", "run.gwr", "--json", "run.json"];
    let mut command = match mode {
        Mode::Bare => sandbox.bare(&line),
        Mode::Observe => sandbox.run(&options, &line),
        Mode::Repair => sandbox.run(&options[1..], &line),
    };
    fs::write(sandbox.path(worker::TRACES), "").unwrap();
    let ran = command
        .env(worker::SEEDS, seeds.iter().map(u64::to_string).collect::<Vec<_>>().join(" "))
        .env("GRAPHWARDEN_SIM_COSTS", "off")
        .env("GRAPHWARDEN_SIM_SHUFFLE", shuffle.to_string())
        .env("GRAPHWARDEN_SIM_SEED", schedule.to_string())
        .ran();
    match ran.code {
        Some(0) => Ok(()),
        code => {
            Err(format!("the worker failed or hung ({code:?}, {:?})\n{}", ran.signal, ran.stderr))
        }
    }
}

/// The events, by time, and the report.
fn read_findings(sandbox: &Sandbox) -> (Vec<Event>, Option<Report>) {
    let (bytes, mut events) = (fs::read(sandbox.path("run.gwr")).unwrap(), Vec::new());
    let ending = recording::read(bytes.as_slice(), |_, event| events.push(event)).unwrap();
    assert_eq!(ending, Ending::Whole);
    events.sort_by_key(|event| event.time);
    (events, Some(sandbox.read_json("run.json")))
}

/// Names the program at fault, and prints it.
pub fn explain(sandbox: &Sandbox, seeds: &[u64], failure: Failure) -> String {
    let alone = |seed: &u64| {
        let failure = check(sandbox, &[*seed], &mut Tally::default()).err()?;
        Some((*seed, failure.message))
    };
    let known = failure.seed.map(|seed| (seed, failure.message.clone()));
    let (first, count) = (seeds[0], seeds[seeds.len() - 1] - seeds[0] + 1);
    let again = format!("GRAPHWARDEN_FIRST_SEED={first} GRAPHWARDEN_PROGRAMS={count}");
    match known.or_else(|| seeds.iter().find_map(alone)) {
        Some((seed, message)) => format!(
            "{}\nseed {seed}: {message}\nRun its batch again with {again}",
            generate::program(seed)
        ),
        None => {
            format!("{}\nNo program fails alone. Run the batch again with {again}", failure.message)
        }
    }
}
