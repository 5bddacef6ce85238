//! Generated programs must give the same memory and return codes with `--auto-graph` as without.
//!
//! `GRAPHWARDEN_PROGRAMS` says how many programs to try, and `GRAPHWARDEN_FIRST_SEED` where to
//! start. `tools/gpu-suite` runs the same programs on a GPU.

#[path = "../support/mod.rs"]
mod support;

mod batch;

use std::sync::Mutex;
use std::thread;

use batch::{Program, Tally};

const QUICK_PROGRAMS: u64 = 400;
/// Programs that share a process, and so meet what earlier ones left in the shim's cache.
const BATCH: u64 = 100;
/// A program that polls mostly sleeps, so more workers than processors still help.
const WORKERS: usize = 4;
/// The first rounds of every run are eager, and so is much that the programs do on purpose.
const LEAST_REPLAYED_PERCENT: u64 = 15;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}

/// Compares bare runs with runs under `graphwarden run OPTIONS`.
fn compare(options: &[&str], default_programs: u64) -> Tally {
    let first = setting("GRAPHWARDEN_FIRST_SEED", 0);
    let end = first + setting("GRAPHWARDEN_PROGRAMS", default_programs);
    let starts = Mutex::new((first..end).step_by(BATCH as usize));
    let next_start = || starts.lock().unwrap().next();
    let (program, tally) = (Program::build(), Mutex::new(Tally::default()));
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(start) = next_start() {
                    match program.compare(start..end.min(start + BATCH), options) {
                        Ok(batch) => tally.lock().unwrap().add(&batch),
                        Err(failure) => {
                            // The other workers stop after their current batches.
                            starts.lock().unwrap().by_ref().for_each(drop);
                            panic!("{failure}");
                        }
                    }
                }
            });
        }
    });
    let tally = tally.into_inner().unwrap();
    println!("{tally:#?}");
    tally
}

/// If this fails too, the fault is not in `--auto-graph`.
#[test]
fn the_programs_are_deterministic() {
    assert_eq!(compare(&[], BATCH).replayed, 0);
}

#[test]
fn auto_graph_changes_no_result() {
    let tally = compare(&["--auto-graph=always"], QUICK_PROGRAMS);
    // Equal results show nothing unless the mode was at work. A few programs may give it no chance.
    if tally.programs >= BATCH {
        assert!(tally.replayed * 100 >= tally.launches * LEAST_REPLAYED_PERCENT, "{tally:#?}");
        assert!(
            tally.graph_launches > 0 && tally.patches > 0 && tally.reused_captures > 0,
            "{tally:#?}"
        );
    }
}

#[test]
fn nor_does_it_where_it_probes_and_backs_off() {
    let tally = compare(&["--auto-graph"], QUICK_PROGRAMS);
    if tally.programs >= QUICK_PROGRAMS {
        assert!(tally.replayed > 0 && tally.back_offs > 0, "{tally:#?}");
    }
}
