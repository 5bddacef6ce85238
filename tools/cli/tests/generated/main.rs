//! Generated programs, run through the shim and judged by brute force.
//!
//! Nothing here shares code with graphwarden's ordering model. `docs/development/generated-programs.md` has
//! the variables that choose the programs.

#[path = "../support/mod.rs"]
mod support;

mod batch;
mod campaign;
mod display;
mod effects;
mod generate;
mod interpret;
mod judge;
mod oracle;
mod program;
mod trace;
mod worker;

use batch::Driver;
use generate::{CACHING_SEEDS, Class};
use judge::{Mode, Tally};

const QUICK_PROGRAMS: u64 = 400;
/// Shares are asserted only where chance cannot explain a miss.
const ENOUGH_FOR_SHARES: u64 = 40;
const ENOUGH_FOR_ALL_CONTENTS: u64 = 200;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}

fn jobs(default: usize) -> usize {
    setting("GRAPHWARDEN_JOBS", default as u64).max(1) as usize
}

fn check(classes: &[Class]) -> Tally {
    let first = setting("GRAPHWARDEN_FIRST_SEED", 0);
    let count = setting("GRAPHWARDEN_PROGRAMS", QUICK_PROGRAMS);
    let caching = (first..first + count / 2).map(|seed| seed.wrapping_add(CACHING_SEEDS.start));
    let seeds = (first..first + count).chain(caching.filter(|_| first < CACHING_SEEDS.start));
    let seeds: Vec<_> = seeds.filter(|seed| classes.contains(&Class::of(*seed))).collect();
    // Programs with hidden order mostly sleep.
    let jobs_per_core =
        if matches!(classes, [Class::MayBeFaulty | Class::RacyBlocks]) { 1 } else { 8 };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let results = campaign::run(Driver::Simulated, &seeds, jobs(jobs_per_core * cores));
    campaign::expect_none(&results.failures);
    results.tally
}

#[test]
fn correct_programs_are_not_harmed() {
    let tally = check(&[Class::Correct, Class::Unfollowed]);
    if tally.get("programs") >= ENOUGH_FOR_ALL_CONTENTS {
        assert_eq!(tally.missing_contents(), [""; 0]);
        assert!(tally.get("shadows equal") > tally.get("graphs read back"));
    }
}

#[test]
fn rare_programs_are_judged_right() {
    let results = campaign::run(Driver::Simulated, &generate::RARE_SEEDS, 1);
    campaign::expect_none(&results.failures);
    assert_eq!((results.tally.get("programs"), results.tally.get("faulty")), (4, 2));
}

#[test]
fn every_missing_edge_is_found_and_repaired() {
    let tally = check(&[Class::MayBeFaulty]);
    // Streams that write one address in two earlier lives of a block look as if they shared a flag.
    assert!(tally.get("noted where an error is due") * 1000 <= tally.get("programs"));
    // Right data after a repair shows something only if the same programs go wrong without one.
    if tally.get("programs") >= ENOUGH_FOR_SHARES {
        let faulty = tally.get("faulty");
        assert!(faulty * 2 > tally.get("programs"));
        assert!(tally.get("wrong bare, and right in every repaired run") * 3 > faulty);
        assert!(tally.get("repairs between streams") > 0 && tally.get("repairs in graphs") > 0);
    }
}

#[test]
fn frees_are_repaired_in_spite_of_hidden_order() {
    let tally = check(&[Class::RacyFrees]);
    if tally.get("programs") >= ENOUGH_FOR_SHARES {
        assert!(
            tally.get("wrong bare, and right in every repaired run") * 5 > tally.get("programs")
        );
    }
}

#[test]
fn correct_users_of_a_caching_allocator_are_not_harmed() {
    let tally = check(&[Class::CorrectBlocks]);
    if tally.get("programs") >= ENOUGH_FOR_SHARES {
        let mut missing = tally.missing_contents();
        missing.retain(|name| name.contains("reuse"));
        assert_eq!(missing, [""; 0]);
    }
}

#[test]
fn every_race_on_a_caching_allocators_blocks_is_found_and_repaired() {
    let tally = check(&[Class::RacyBlocks]);
    if tally.get("programs") >= ENOUGH_FOR_SHARES {
        let faulty = tally.get("faulty");
        assert!(faulty * 2 > tally.get("programs"));
        assert!(tally.get("wrong bare, and right in every repaired run") * 3 > faulty);
        assert!(tally.get("lacking the order of a reuse") * 4 > faulty);
        assert!(tally.get("lacking the order of a block's uses") * 4 > faulty);
    }
}

/// The driver need not accept all that the generator thinks correct, and two streams may share a
/// hardware queue. So a program that fails bare is set aside, but few may be.
#[test]
#[ignore = "needs a GPU"]
fn portable_programs_agree_on_a_gpu() {
    const MOST_SET_ASIDE_PERCENT: usize = 10;
    let wanted = setting("GRAPHWARDEN_PROGRAMS", 500) as usize;
    let seeds =
        (setting("GRAPHWARDEN_FIRST_SEED", 0)..).filter(|seed| generate::is_portable(*seed));
    let seeds = seeds.map(|seed| if seed % 3 == 0 { seed + CACHING_SEEDS.start } else { seed });
    let seeds: Vec<_> = seeds.take(wanted + wanted * MOST_SET_ASIDE_PERCENT / 100).collect();
    let results = campaign::run(Driver::Installed, &seeds, jobs(4));
    let (set_aside, failures): (Vec<_>, Vec<_>) =
        results.failures.into_iter().partition(|failure| failure.mode == Mode::Bare);
    let agreed = results.tally.get("programs");
    print!("{}", campaign::summary(&set_aside));
    println!("{agreed} programs agree; {} were set aside, since they fail bare", set_aside.len());
    campaign::expect_none(&failures);
    assert!(agreed >= wanted as u64, "too many programs fail bare");
}
