//! `frozen-value` in programs with no Python part.

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::{Evidence, Severity};

use crate::support::{KERNELS, Launch, ReportExt, Sandbox};

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("frozen", &["frozen"], &["-g", "-lcuda"]);
    sandbox
}

/// Also gives what the program prints, which must be what it does bare.
#[track_caller]
fn run(sandbox: &Sandbox, options: &[&str], case: &str, twin: &str) -> (Report, String) {
    let line = ["./frozen", case, twin];
    let options = [options, &["--json", "report.json", "--record", "run.gwr"]].concat();
    let ran = sandbox.run(&options, &line).envs([KERNELS]).ran().ok();
    println!("{case} {twin}: {}", ran.stderr);
    assert_eq!(ran.stdout, sandbox.bare(&line).envs([KERNELS]).ran().ok().stdout);
    let report: Report = sandbox.read_json("report.json");
    assert_eq!(sandbox.report("run.gwr").findings, report.findings);
    (report, ran.stdout)
}

#[test]
fn a_frozen_length_is_told_at_its_line_and_only_under_verify() {
    let sandbox = with_program();
    let (report, copied) = run(&sandbox, &["--verify"], "length", "faulty");
    let found = report.only("frozen-value");
    assert_eq!((found.severity, found.evidence), (Severity::Warning, Evidence::Inferred));
    assert_eq!(found.operations[0].kernel.as_deref(), Some("gw_copy"));
    for (operation, function) in found.operations.iter().zip(["capture", "eagerly", "run_to_end"]) {
        let has = |name| operation.frames.iter().any(|it| it.split(' ').next() == Some(name));
        assert!(has(function) && (function == "run_to_end" || has("attend")), "{operation:?}");
    }
    let (_, when_right) = run(&sandbox, &["--verify"], "length", "correct");
    assert_eq!([copied, when_right], ["13\n", "18\n"]);
    run(&sandbox, &[], "length", "faulty").0.assert_healthy();
}

#[test]
fn each_kind_of_number_is_told_with_its_values_and_its_twin_is_not() {
    let sandbox = with_program();
    for (case, subject, values) in [
        ("length", "argument 3 of kernel gw_copy ", "13 at capture, after 10, 11, 12 "),
        ("untyped_float", "argument 2 of kernel scale ", "0.07692308 at capture, after 0.1, "),
        ("typed_double", "argument 2 of kernel decay ", "3.25 at capture, after 2.5, 2.75, 3.0 "),
        ("grid", "the grid's x of kernel scale ", "13 at capture"),
        ("length_and_grid", "argument 2 of kernel takes_word ", "416 at capture"),
        ("copy_size", "the size in bytes of a copy ", "52 at capture, after 40, 44, 48 "),
        ("memset_size", "the size in bytes of a memset ", "52 at capture"),
        ("last_length", "argument 3 of kernel gw_copy ", "24 at capture, after 8, 16, 24 "),
        ("grows_later", "argument 3 of kernel gw_copy ", "10 at capture, then 11, 12, 13"),
        ("changes_once", "argument 3 of kernel gw_copy ", "10 at capture, then 20"),
    ] {
        let (report, _) = run(&sandbox, &["--verify"], case, "faulty");
        let summary = &report.only("frozen-value").summary;
        assert!(summary.starts_with(subject) && summary.contains(values), "{case}: {summary}");
        assert_eq!(report.alarms(), ["frozen-value"]);
        run(&sandbox, &["--verify"], case, "correct").0.assert_healthy();
    }
}

#[test]
fn numbers_that_differ_on_purpose_are_healthy() {
    let sandbox = with_program();
    for case in [
        "graph_for_each_size",
        "other_kernel_for_each_size",
        "loop_in_step",
        "one_turn_of_a_loop",
        "unrolled",
        "largest_size",
        "prompts_then_decode",
        "tuned",
        "tuned_by_events",
        "tuned_grid",
        "in_a_struct",
        "pointers",
        "seeds",
        "generator",
        "pytorch",
        "other_memory",
        "replayed_once",
    ] {
        run(&sandbox, &["--verify"], case, "correct").0.assert_healthy();
    }
}
