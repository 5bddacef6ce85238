//! `graphwarden run` as a wrapper round another command.

use std::fs;

use graphwarden_core::finding::Severity;
use graphwarden_daemon::Report;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Launch, ReportExt, Sandbox, Twins};

const GATE_FAILED: i32 = 66;

fn with_race() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    sandbox
}

#[test]
fn a_race_is_repaired_and_reported_on_stderr_alone() {
    let sandbox = with_race();
    assert_eq!(sandbox.bare(&["./race"]).ran().ok().stdout, "wrong\n");
    let watched = sandbox.watch(&[], &["./race"]);
    assert_eq!(watched.ran.stdout, "right\n");
    watched.report.assert_repaired("alloc-not-ordered", 1);
    for word in ["alloc-not-ordered", "gw_copy", "simulated"] {
        assert!(watched.ran.stderr.contains(word), "{word} in {}", watched.ran.stderr);
    }
}

/// The other tests read the report through the type that writes it, and so would miss a renaming.
#[test]
fn the_json_report_keeps_its_public_field_names() {
    let sandbox = with_race();
    sandbox.watch(&[], &["./race"]);
    let report: Value = sandbox.read_json("watched.json");
    for (pointer, value) in [
        ("/schema", json!(1)),
        ("/simulated", json!(true)),
        ("/coverage/dropped", json!(0)),
        ("/coverage/complete", json!(true)),
        ("/totals/captured_steps", json!(1)),
        ("/totals/replayed_steps", json!(0)),
        ("/totals/resets", json!(0)),
        ("/totals/edges_inserted", json!(1)),
        ("/findings/0/id", json!("alloc-not-ordered")),
        ("/findings/0/severity", json!("error")),
        ("/findings/0/evidence", json!("proven")),
        ("/findings/0/repaired", json!(true)),
        ("/findings/0/count", json!(1)),
    ] {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
    assert!(report["coverage"]["calls"].as_u64() > Some(0));
    assert!(report["totals"]["eager_steps"].as_u64() > Some(0));
    assert!(report["findings"][0]["summary"].is_string());
}

#[test]
fn observing_reports_the_race_and_leaves_it_in() {
    let watched = with_race().watch(&["--observe"], &["./race"]);
    assert_eq!(watched.ran.stdout, "wrong\n");
    let finding = watched.report.only("alloc-not-ordered");
    assert_eq!((finding.severity, finding.repaired), (Severity::Error, false));
    assert_eq!(watched.report.totals.edges_inserted, 0);
}

#[test]
fn input_output_and_arguments_pass_through() {
    let script = r#"cat; printf '[%s]' "$@"; echo own >&2"#;
    let sandbox = Sandbox::new();
    let mut running = sandbox.run(&[], &["sh", "-c", script, "sh", "--json", "", "a b"]).start();
    running.feed("typed\n\x1b[1m");
    let ran = running.finish().ok();
    assert_eq!(ran.stdout, "typed\n\x1b[1m[--json][][a b]");
    assert!(ran.stderr.starts_with("own\n"), "{ran:?}");
}

#[test]
fn it_exits_as_the_command_did() {
    let sandbox = Sandbox::new();
    for (script, code) in [("exit 0", 0), ("exit 3", 3), ("exit 255", 255), ("kill -9 $$", 137)] {
        sandbox.run(&[], &["sh", "-c", script]).ran().exited(code);
    }
}

#[test]
fn signals_are_forwarded() {
    let sandbox = Sandbox::new();
    let script = "trap 'exit 41' TERM; trap 'exit 42' USR1; trap 'exit 43' USR2
                  echo ready; while :; do sleep 0.02; done";
    for (signal, code) in [(Signal::SIGTERM, 41), (Signal::SIGUSR1, 42), (Signal::SIGUSR2, 43)] {
        let mut running = sandbox.run(&[], &["sh", "-c", script]).start();
        running.await_output("ready");
        running.signal(signal);
        running.finish().exited(code);
    }
}

#[test]
fn a_terminated_run_still_reports() {
    let sandbox = with_race();
    let mut running = sandbox.run(&["--json", "report.json"], &["./race", "--stay"]).start();
    running.await_output("right");
    running.signal(Signal::SIGTERM);
    // The end of its input would stop the program before the signal does.
    running.await_output("alloc-not-ordered");
    running.finish().exited(128 + Signal::SIGTERM as i32);
    assert!(sandbox.read_json::<Report>("report.json").only("alloc-not-ordered").repaired);
}

#[test]
fn a_signal_that_was_ignored_stays_ignored_for_the_command() {
    let script = r#"trap '' HUP; exec "$0" run --sim -- sh -c 'kill -HUP $$; echo alive'"#;
    let line = ["-c", script, env!("CARGO_BIN_EXE_graphwarden")];
    assert_eq!(Sandbox::new().command("sh", &line).ran().ok().stdout, "alive\n");
}

#[test]
fn the_gate_fails_a_repaired_race_and_passes_a_healthy_program() {
    let sandbox = with_race();
    sandbox.compile("modes");
    for severity in ["error", "warning"] {
        let gate = ["--fail-on", severity];
        sandbox.run(&gate, &["./race"]).ran().exited(GATE_FAILED);
        sandbox.run(&gate, &["./modes"]).ran().ok();
        sandbox.run(&gate, &["sh", "-c", "./race; exit 5"]).ran().exited(5);
    }
}

#[test]
fn a_gap_in_coverage_fails_the_gate() {
    let twins = Twins::new("pools", "freed_while_read");
    let line = ["./twins", "freed_while_read", "correct"];
    for (version, code) in [("12020", GATE_FAILED), ("13000", 0)] {
        let mut run = twins.sandbox.run(&["--fail-on", "error", "--json", "gate.json"], &line);
        run.env("GRAPHWARDEN_SIM_DRIVER_VERSION", version).ran().exited(code);
        let report: Report = twins.sandbox.read_json("gate.json");
        assert_eq!((report.coverage.complete, report.findings), (code == 0, vec![]));
    }
}

#[test]
fn a_storm_fails_the_gate_for_warnings_only() {
    let sandbox = Sandbox::new();
    let storm = [env!("CARGO_BIN_EXE_graphwarden"), "kernels", "run", "cache-storm", "--sim"];
    sandbox.run(&["--fail-on", "warning"], &storm).ran().exited(GATE_FAILED);
    sandbox.run(&["--fail-on", "error"], &storm).ran().ok();
}

#[test]
fn a_run_with_no_cuda_call_never_reads_as_clean() {
    let sandbox = Sandbox::new();
    let watched = sandbox.watch(&[], &["true"]);
    assert_eq!((watched.report.coverage.calls, watched.report.coverage.complete), (0, false));
    assert!(watched.ran.stderr.contains("No CUDA call"), "{:?}", watched.ran);
    assert!(!watched.ran.stderr.contains("0 errors"), "{:?}", watched.ran);
    sandbox.run(&["--fail-on", "error"], &["true"]).ran().exited(GATE_FAILED);
}

#[test]
fn children_are_followed_one_after_another_and_at_once() {
    let watched = with_race().watch(&[], &["sh", "-c", "./race; ./race & ./race & wait"]);
    assert_eq!(watched.ran.stdout, "right\n".repeat(3));
    assert_eq!(watched.report.processes.len(), 3);
    watched.report.assert_repaired("alloc-not-ordered", 3);
}

#[test]
fn a_recording_gives_the_report_that_the_run_gave() {
    let sandbox = with_race();
    sandbox.compile("modes");
    // Whatever a longer file held must not show through.
    for name in ["run.gwr", "watched.json"] {
        fs::write(sandbox.path(name), "x".repeat(1 << 20)).unwrap();
    }
    let watched = sandbox.watch(&["--record", "run.gwr"], &["sh", "-c", "./race & ./modes; wait"]);
    watched.report.assert_repaired("alloc-not-ordered", 1);
    assert_eq!(sandbox.report("run.gwr"), watched.report);
    let text = sandbox.graphwarden(&["report", "run.gwr"]).ran().ok().stdout;
    assert!(text.contains("alloc-not-ordered") && watched.ran.stderr.starts_with(&text), "{text}");
}

#[test]
fn a_preload_that_was_there_is_kept() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run(&[], &["printenv", "LD_PRELOAD"]);
    let preload = run.env("LD_PRELOAD", "libm.so.6").ran().ok().stdout;
    assert_eq!(preload, format!("{}:libm.so.6\n", sandbox.shim.display()));
}

#[test]
fn a_damaged_copy_of_the_shim_is_replaced() {
    let sandbox = with_race();
    fs::write(&sandbox.shim, "half a library").unwrap();
    assert_eq!(sandbox.watch(&[], &["./race"]).ran.stdout, "right\n");
}
