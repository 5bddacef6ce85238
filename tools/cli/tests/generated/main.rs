//! Generated programs, run through the shim on the simulated driver and judged by brute force.
//!
//! Nothing here shares code with graphwarden's ordering model. `GRAPHWARDEN_PROGRAMS` says how
//! many programs to try, and `GRAPHWARDEN_FIRST_SEED` where to start.

#[path = "../support/mod.rs"]
mod support;

mod batch;
mod effects;
mod generate;
mod interpret;
mod judge;
mod oracle;
mod program;
mod trace;
mod worker;

use std::time::Instant;

use judge::Tally;
use support::Sandbox;

/// Few enough that a process's events fit its ring, even if the daemon gets no processor.
const BATCH: usize = 200;
const QUICK_PROGRAMS: u64 = 400;
/// Shares are asserted only where chance cannot explain a miss.
const ENOUGH_FOR_SHARES: u64 = 200;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}

fn check(faulty: bool) -> Tally {
    let first = setting("GRAPHWARDEN_FIRST_SEED", 0);
    let seeds = first..first + setting("GRAPHWARDEN_PROGRAMS", QUICK_PROGRAMS);
    let seeds: Vec<_> = seeds.filter(|seed| generate::may_be_faulty(*seed) == faulty).collect();
    let (sandbox, began, mut tally) = (Sandbox::new(), Instant::now(), Tally::default());
    for seeds in seeds.chunks(BATCH) {
        if let Err(failure) = batch::check(&sandbox, seeds, &mut tally) {
            panic!("{}", batch::explain(&sandbox, seeds, failure));
        }
    }
    println!("{tally:#?} in {:.1?}", began.elapsed());
    tally
}

#[test]
fn correct_programs_are_left_alone() {
    let tally = check(false);
    assert_eq!((tally.faulty, tally.stream_edges, tally.node_edges), (0, 0, 0));
}

/// Shapes that come up only once in thousands of seeds: an address that a graph reuses with
/// another size, and two blocking streams ordered only by a value write on the legacy stream.
#[test]
fn rare_programs_are_judged_right() {
    let (sandbox, mut tally) = (Sandbox::new(), Tally::default());
    for seeds in [[8191], [24178]] {
        if let Err(failure) = batch::check(&sandbox, &seeds, &mut tally) {
            panic!("{}", batch::explain(&sandbox, &seeds, failure));
        }
    }
    assert_eq!((tally.programs, tally.faulty), (2, 1));
}

#[test]
fn every_missing_edge_is_found_and_repaired() {
    let tally = check(true);
    // Right data after a repair shows something only if the same programs go wrong without one.
    if tally.programs >= ENOUGH_FOR_SHARES {
        assert!(tally.faulty * 2 > tally.programs, "{tally:#?}");
        assert!(tally.repaired_from_wrong * 3 > tally.faulty, "{tally:#?}");
        assert!(tally.stream_edges > 0 && tally.node_edges > 0, "{tally:#?}");
    }
}
