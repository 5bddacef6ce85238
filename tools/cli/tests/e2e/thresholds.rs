//! Setting the detectors' thresholds, and hearing of findings as they come up.

use graphwarden_daemon::Report;

use crate::support::{Launch, ReportExt, Sandbox, recording};

const GRAPHWARDEN: &str = env!("CARGO_BIN_EXE_graphwarden");
const VARIABLE: &str = "GRAPHWARDEN_THRESHOLDS";
const STORM: [&str; 6] =
    [GRAPHWARDEN, "kernels", "run", "cache-storm", "--no-fallback", "--rounds"];

fn has_storm(report: &Report) -> bool {
    !report.all("warmup-reset-storm").is_empty()
}

#[test]
fn a_recording_is_judged_anew_and_the_flag_adds_to_the_variable() {
    let (sandbox, file) = (Sandbox::new(), recording("llama-storm"));
    let report = |variable, flags: &[&str]| -> Report {
        let line = [&["report", "--format", "json", &file], flags].concat();
        sandbox.graphwarden(&line).env(VARIABLE, variable).ran().ok().json()
    };
    assert!(has_storm(&report("", &[])));
    assert!(!has_storm(&report("repeats=100", &[])));
    let both = report("repeats=100, slow=50", &["--threshold", "window=1000"]);
    assert_eq!(both.alarms(), ["warmup-reset-storm"]);
    assert_eq!((both.thresholds.repeats, both.thresholds.window), (100, 1000));
}

#[test]
fn run_and_the_daemon_take_thresholds() {
    let (sandbox, brief) = (Sandbox::new(), [&STORM[..], &["16"]].concat());
    assert!(!has_storm(&sandbox.watch(&[], &brief).report));
    assert!(has_storm(&sandbox.watch(&["--threshold", "repeats=2"], &brief).report));

    let mut daemon = sandbox.daemon(&["--threshold", "repeats=2,loss=0,least-loss=0"]);
    sandbox.preloaded(&brief).ran().ok();
    daemon.await_output("warning warmup-reset-storm: variant");
}

#[test]
fn run_tells_of_a_storm_while_the_command_is_still_going() {
    let sandbox = Sandbox::new();
    let endless = [&STORM[..], &["1000000"]].concat();
    let mut run = sandbox.run(&[], &endless).start();
    run.await_output("warning warmup-reset-storm: variant");
    run.signal(nix::sys::signal::Signal::SIGTERM);
    let stderr = run.finish().stderr;
    assert_eq!(stderr.matches("warning warmup-reset-storm:").count(), 1, "{stderr}");
}

#[test]
fn a_bad_threshold_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    let touch = ["touch", "ran"];
    sandbox.run(&["--threshold", "slwo=2"], &touch).ran().complained(2, &["--threshold", "slwo"]);
    sandbox.run(&[], &touch).env(VARIABLE, "loss=5").ran().complained(2, &[VARIABLE, "0 to 1"]);
    assert!(!sandbox.path("ran").exists());
    let live = ["report", "--threshold", "slow=2"];
    sandbox.graphwarden(&live).ran().complained(2, &["needs a recording"]);
}
