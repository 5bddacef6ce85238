//! `graphwarden demo` and `graphwarden kernels`.

use std::collections::BTreeSet;

use graphwarden_kernels::{Fault, Outcome, scenarios};
use serde::Deserialize;

use crate::support::{Launch, Sandbox};

// With these tests inside it, this binary can run them without asking cargo for another.
#[path = "../shared_cuda/main.rs"]
mod shared_cuda;

#[test]
fn the_demo_shows_a_race_its_repair_and_a_storm_and_says_it_is_simulated() {
    let text = Sandbox::new().graphwarden(&["demo", "--sim"]).ran().ok().stdout;
    let mut rest = text.as_str();
    for part in ["simulated", "200 of 200", " 0 of 200", "alloc-not-ordered", "warmup-reset-storm"]
    {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} in order in {text}")).1;
    }
    assert!(text.contains("busy_block") && !text.contains("+0x"), "{text}");
    assert!(!text.contains('\x1b'), "styles are for terminals only");
}

#[test]
fn with_no_gpu_a_scenario_falls_back_to_the_simulated_driver_and_says_so() {
    let sandbox = Sandbox::new();
    // A driver whose `cuInit` fails hides the real one, where the machine has one.
    for name in ["libcuda.so", "libcuda.so.1"] {
        sandbox.cc(name, &["foreign_library"], &["-shared", "-fPIC", "-DPLUGIN", "-DNAME=0"]);
    }
    let mut run = sandbox.graphwarden(&["kernels", "run", "reference", "--rounds", "1", "--json"]);
    let ran = run.env("LD_LIBRARY_PATH", sandbox.path("")).ran().ok();
    assert!(ran.json::<Outcome>().simulated && ran.stderr.contains("simulated"), "{ran:?}");
}

#[test]
fn every_scenario_is_listed() {
    let text = Sandbox::new().graphwarden(&["kernels", "list"]).ran().ok().stdout;
    let listed = Vec::from_iter(text.lines().skip(1).filter_map(|line| line.split(' ').next()));
    assert_eq!(listed, Vec::from_iter(scenarios().iter().map(|scenario| scenario.name)));
}

#[test]
fn a_race_exits_with_1_and_its_twin_with_0() {
    let sandbox = Sandbox::new();
    for name in ["alloc-race", "free-race"] {
        let line = ["kernels", "run", name, "--sim", "--rounds", "7", "--json"];
        let race: Outcome = sandbox.graphwarden(&line).ran().exited(1).json();
        assert_eq!((race.simulated, race.rounds), (true, 7));
        assert!(race.wrong > 0);
        let twin: Outcome = sandbox.graphwarden(&line).arg("--fixed").ran().ok().json();
        assert_eq!((twin.rounds, twin.wrong), (7, 0));
    }
    let text =
        sandbox.graphwarden(&["kernels", "run", "reference", "--sim", "--rounds", "2"]).ran();
    assert!(text.ok().stdout.contains("simulated"));
}

#[test]
fn faults_of_captures_and_threads_spoil_rounds_and_their_twins_do_not() {
    let sandbox = Sandbox::new();
    let prefixes = ["capture-", "escape-", "shared-graph", "crash-sticky"];
    let names = scenarios().iter().map(|scenario| scenario.name);
    let names = Vec::from_iter(names.filter(|name| prefixes.iter().any(|p| name.starts_with(p))));
    assert_eq!(names.len(), 10);
    for name in names {
        let line = ["kernels", "run", name, "--sim", "--rounds", "5", "--json"];
        let faulty: Outcome = sandbox.graphwarden(&line).ran().exited(1).json();
        assert!(faulty.wrong > 0, "{name}");
        let twin: Outcome = sandbox.graphwarden(&line).arg("--fixed").ran().ok().json();
        assert_eq!((twin.rounds, twin.wrong), (5, 0), "{name}");
    }
}

#[test]
fn a_scenario_that_is_meant_to_die_does_so_by_its_signal_and_leaves_no_core() {
    let sandbox = Sandbox::new();
    let with_cores = r#"ulimit -c "$(ulimit -H -c)" && exec "$@""#;
    for (name, signal) in [("crash-divide", libc::SIGFPE), ("crash-kill", libc::SIGKILL)] {
        let line = ["kernels", "run", name, "--sim", "--rounds", "1"];
        let shell = ["-c", with_cores, "sh", env!("CARGO_BIN_EXE_graphwarden")];
        let ran = sandbox.command("sh", &shell).args(line).ran();
        assert_eq!(ran.signal, Some(signal), "{ran:?}");
        sandbox.graphwarden(&line).arg("--fixed").ran().ok();
    }
    let mut files = std::fs::read_dir(sandbox.path("")).unwrap().map(|file| file.unwrap());
    assert!(!files.any(|file| file.file_name().to_string_lossy().starts_with("core")));
}

#[test]
fn of_tests_that_share_cuda_state_two_fail_together_and_one_dies() {
    let sandbox = Sandbox::new();
    let this = std::env::current_exe().unwrap();
    let tests = [this.to_str().unwrap(), "--ignored", "--test-threads", "16"];
    let ran = sandbox.bare(&tests).args(["shared_cuda::", "--skip", "divides"]).ran().exited(101);
    assert!(ran.stdout.contains("13 passed; 2 failed"), "{ran:?}");
    for name in ["captures_a_decode_step_in_global_mode", "polls_an_event_without_the_lock"] {
        assert!(ran.stdout.contains(&format!("{name} ... FAILED")), "{ran:?}");
    }
    let ran = sandbox.bare(&tests).arg("shared_cuda::divides").ran();
    assert_eq!(ran.signal, Some(libc::SIGFPE), "{ran:?}");
}

#[derive(Debug, Deserialize)]
struct Table {
    simulated: bool,
    ok: bool,
    rows: Vec<Row>,
}

#[derive(Debug, Deserialize)]
struct Row {
    scenario: String,
    ok: bool,
    rounds: u32,
    wrong_bare: u32,
    wrong_observed: u32,
    wrong_repaired: u32,
    wrong_twin: u32,
    observed_findings: BTreeSet<String>,
    findings: BTreeSet<String>,
    edges_inserted: u64,
    twin_findings: BTreeSet<String>,
    twin_edges_inserted: u64,
}

/// Whether steps slow down depends on the machine's load, so the recordings test that finding.
const TIMED: &str = "latency-collapse";

fn untimed<'a>(ids: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
    ids.into_iter().filter(|&id| id != TIMED).collect()
}

#[test]
fn the_check_runs_only_the_scenarios_named() {
    let sandbox = Sandbox::new();
    let line = ["kernels", "check", "--sim", "--json", "table.json", "graph-leak"];
    sandbox.graphwarden(&line).arg("stale-plain").ran();
    let table: Table = sandbox.read_json("table.json");
    let names = Vec::from_iter(table.rows.iter().map(|row| &row.scenario));
    assert_eq!(names, ["graph-leak", "stale-plain"]);
    sandbox.graphwarden(&line).arg("stale-plane").ran().complained(2, &["stale-plane"]);
}

#[test]
fn the_check_finds_and_repairs_what_each_scenario_plants() {
    let sandbox = Sandbox::new();
    let ran = sandbox.graphwarden(&["kernels", "check", "--sim", "--json", "table.json"]).ran();
    let table: Table = sandbox.read_json("table.json");
    assert!(table.simulated && ran.stdout.contains("simulated"), "{ran:?}");
    assert_eq!(table.ok, table.rows.iter().all(|row| row.ok));
    let text = ran.exited(i32::from(!table.ok)).stdout;

    assert_eq!(table.rows.len(), scenarios().len());
    for (row, scenario) in table.rows.iter().zip(scenarios()) {
        assert!(row.scenario == scenario.name && text.contains(scenario.name), "{row:?}");
        let timed = scenario.fault == Fault::Slow
            || [&row.observed_findings, &row.findings, &row.twin_findings]
                .iter()
                .any(|ids| ids.contains(TIMED));
        assert!(row.ok || timed, "{}:\n{text}", row.scenario);
        let found = untimed(row.findings.iter().map(String::as_str));
        assert_eq!(found, untimed(scenario.findings.iter().copied()), "{row:?}");
        assert!(untimed(row.twin_findings.iter().map(String::as_str)).is_empty(), "{row:?}");
        // A correct scenario that is repaired all the same is its own twin.
        let edges = if scenario.fault == Fault::None { row.edges_inserted } else { 0 };
        assert_eq!((row.wrong_twin, row.twin_edges_inserted.min(1)), (0, edges.min(1)), "{row:?}");
        assert!(scenario.repair.is_some() || row.edges_inserted == 0, "{row:?}");
        if scenario.fault == Fault::WrongData {
            assert!(row.wrong_bare.min(row.wrong_observed) * 100 >= row.rounds * 95, "{row:?}");
        }
        if let Some(repair) = scenario.repair {
            assert_eq!(row.wrong_repaired, 0, "{row:?}");
            assert_eq!(row.edges_inserted == 0, matches!(repair, "capture" | "locks"), "{row:?}");
        }
    }
}
