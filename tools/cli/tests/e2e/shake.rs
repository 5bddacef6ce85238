//! `run --shake` and `--delay`.

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::{Finding, Severity};

use crate::support::{KERNELS, Launch, Ran, ReportExt, Sandbox, eventually};

const FAILED: Option<i32> = Some(66);

fn with_program(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("shaken", &["shaken"], &[&["-g", "-lcuda"], flags].concat());
    sandbox
}

fn run(sandbox: &Sandbox, options: &[&str], case: &str, twin: &str) -> (Ran, Report) {
    let options = [options, &["--json", "shaken.json"]].concat();
    let ran = sandbox.run(&options, &["./shaken", case, twin]).envs([KERNELS]).ran();
    println!("{}", ran.stderr);
    (ran, sandbox.read_json("shaken.json"))
}

/// The finding on a faulty twin, and the delays of the command that repeats it.
#[track_caller]
fn culprit(sandbox: &Sandbox, case: &str) -> (Finding, String) {
    let (ran, report) = run(sandbox, &["--shake", "--record", "shaken.gwr"], case, "faulty");
    assert_eq!((ran.code, ran.stdout.as_str()), (FAILED, ""));
    assert!(ran.stderr.starts_with("graphwarden: --shake runs the command many times"));
    assert_eq!(sandbox.report("shaken.gwr").findings, report.findings);
    let start = "graphwarden: Repeat the failure with: graphwarden run --sim --observe --delay ";
    let (delays, command) =
        ran.stderr.lines().last().unwrap().strip_prefix(start).unwrap().split_once(" -- ").unwrap();
    assert_eq!(command, format!("'./shaken' '{case}' 'faulty'"));
    assert!(!delays.contains(','), "{delays}");
    (report.only("timing-sensitive").clone(), delays.into())
}

#[track_caller]
fn assert_passes(sandbox: &Sandbox, case: &str) {
    let (ran, report) = run(sandbox, &["--shake=6"], case, "correct");
    assert!(ran.ok().stderr.contains("The command passed 6 shaken runs"));
    report.assert_healthy();
}

fn functions(finding: &Finding, operation: usize) -> Vec<&str> {
    finding.operations[operation]
        .frames
        .iter()
        .map(|it| it.split(' ').next().unwrap())
        .take(2)
        .collect()
}

#[test]
fn a_race_between_threads_is_narrowed_to_its_call_and_the_command_repeats_it() {
    let sandbox = with_program(&[]);
    let (finding, delays) = culprit(&sandbox, "ready_before_it_is");
    assert_eq!(finding.summary, "the command died by SIGFPE when cuFuncGetAttribute came late");
    assert_eq!(finding.severity, Severity::Error);
    assert_eq!(
        [0, 1].map(|it| functions(&finding, it)),
        [["configure", "worker"], ["blocks_for", "worker"]]
    );
    assert!(
        finding.action.starts_with("Repairs were off, and none of them ends the failure."),
        "{finding:#?}"
    );

    let repeat =
        |twin| run(&sandbox, &["--observe", "--delay", &delays], "ready_before_it_is", twin);
    // A loaded machine can hold the second thread up for longer than the delay.
    let report =
        eventually("a crash", || Some(repeat("faulty")).filter(|(ran, _)| ran.code.is_none())).1;
    assert_eq!(report.brief(), ["error crash x1", "note timing-sensitive x1"]);
    assert_eq!(repeat("correct").1.brief(), ["note timing-sensitive x1"]);
    assert_passes(&sandbox, "ready_before_it_is");
}

#[test]
fn an_entry_point_with_no_hook_is_delayed_however_the_program_gets_it() {
    for (case, flags) in [
        ("ready_before_it_is_by_the_resolver", &[][..]),
        ("ready_before_it_is", &["-Wl,-z,now,-z,relro"]),
    ] {
        let (finding, _) = culprit(&with_program(flags), case);
        assert_eq!(finding.operations[0].what, "cuFuncGetAttribute was made 100 ms late");
    }
}

#[test]
fn a_capture_query_is_delayed() {
    let (finding, _) = culprit(&with_program(&[]), "ready_before_a_capture_query");
    assert_eq!(finding.operations[0].what, "cuStreamGetCaptureInfo was made 100 ms late");
}

#[test]
fn a_race_between_streams_through_a_pointer_in_device_memory_is_narrowed_to_its_launch() {
    let sandbox = with_program(&[]);
    assert_eq!(run(&sandbox, &[], "between_streams", "faulty").1.findings, []);
    let (finding, _) = culprit(&sandbox, "between_streams");
    assert_eq!(
        finding.summary,
        "the command exited with 99 when the work of cuLaunchKernel came late"
    );
    assert_eq!(functions(&finding, 0), ["launch", "produce"]);
    assert!(finding.cost.ends_with("and in 0 of 10 without."), "{finding:#?}");
    assert_passes(&sandbox, "between_streams");
}

#[test]
fn work_that_names_no_stream_is_held_on_the_default_one() {
    let (finding, _) = culprit(&with_program(&[]), "after_a_memset");
    assert!(
        finding.operations[0].what.starts_with("the work of cuMemsetD32 began"),
        "{finding:#?}"
    );
}

#[test]
fn a_race_between_branches_is_narrowed_to_its_node_and_a_repair_is_named() {
    let sandbox = with_program(&[]);
    assert_eq!(run(&sandbox, &[], "between_branches", "faulty").1.findings, []);
    let (finding, _) = culprit(&sandbox, "between_branches");
    assert_eq!(
        finding.operations[0].what,
        "node 1 of a graph (kernel gw_copy_indirect) began 100 ms late"
    );
    assert_eq!(functions(&finding, 0), ["add_kernel", "branches"]);
    assert!(finding.action.contains("--repair serialize ends the failure"), "{finding:#?}");
    assert_passes(&sandbox, "between_branches");
}

#[test]
fn other_output_is_a_warning_and_other_times_are_nothing() {
    let sandbox = with_program(&[]);
    let (ran, report) = run(&sandbox, &["--shake"], "only_printed", "faulty");
    assert_eq!((ran.code, report.brief()), (FAILED, vec!["warning timing-sensitive x1".into()]));
    assert!(ran.stderr.contains("No plain run printed: wrong"));
    assert_passes(&sandbox, "only_printed");
}

#[test]
fn a_new_error_is_a_failure_and_the_default_repair_is_seen_to_end_it() {
    let (finding, _) = culprit(&with_program(&[]), "allocation_mostly_finished");
    assert!(
        finding.summary.starts_with("the command got the error alloc-not-ordered when"),
        "{finding:#?}"
    );
    assert!(finding.action.contains("The default one ends the failure"), "{finding:#?}");
}

#[test]
fn a_run_that_hangs_is_ended_and_an_interrupted_search_gives_the_last_failure() {
    let sandbox = with_program(&[]);
    let mut shaking =
        sandbox.run(&["--shake"], &["./shaken", "never_ends", "faulty"]).envs([KERNELS]).start();
    shaking.await_output("the command did not end");
    let ran = shaking.terminate().killed_by(libc::SIGTERM);
    assert!(
        ran.stderr
            .contains("The last run to fail was: graphwarden run --sim --observe --delay stream:"),
        "{ran:?}"
    );
}

#[test]
fn a_command_that_cannot_be_shaken_is_told_why() {
    let sandbox = Sandbox::new();
    let shake = |script| sandbox.run(&["--shake"], &["sh", "-c", script]).ran();
    let failing = shake("echo ran >> runs; echo no such model >&2; exit 3");
    assert_eq!(
        (failing.code, std::fs::read_to_string(sandbox.path("runs")).unwrap().lines().count()),
        (Some(3), 4)
    );
    assert!(failing.stderr.contains(
        "Its stderr: no such model\ngraphwarden: The command exited with 3 in every run"
    ));
    let idle = shake("true");
    assert!(idle.code == Some(2) && idle.stderr.contains("made no CUDA call"), "{idle:?}");
    assert_eq!(sandbox.run(&["--shake"], &["./missing"]).ran().code, Some(127));
    for bad in [&["--shake=0"][..], &["--shake", "--auto-graph"], &["--delay", "call:12"]] {
        assert_eq!(sandbox.run(bad, &["true"]).ran().code, Some(2), "{bad:?}");
    }
}

#[test]
fn every_run_reads_an_input_file_from_its_start() {
    let sandbox = with_program(&[]);
    sandbox.write("input", "between_streams\n");
    let mut shake =
        sandbox.run(&["--shake=1"], &["sh", "-c", "read case && ./shaken $case correct"]);
    let input = std::fs::File::open(sandbox.path("input")).unwrap();
    assert!(shake.envs([KERNELS]).stdin(input).output().unwrap().status.success());
}

#[test]
fn what_a_run_leaves_running_is_ended_before_the_next() {
    let sandbox = with_program(&[]);
    let script =
        "exec 9> lock && flock -n 9 && { sleep 1000 & } && ./shaken between_streams correct";
    let ran = sandbox.run(&["--shake=1"], &["sh", "-c", script]).envs([KERNELS]).ran().ok();
    assert!(
        ran.stderr.contains("passed 1 shaken run") && !ran.stderr.contains("with no delay"),
        "{ran:?}"
    );
    sandbox.command("flock", &["-n", "lock", "true"]).ran().ok();
}

#[test]
fn a_delay_that_is_never_reached_is_pointed_out() {
    let (ran, report) =
        run(&with_program(&[]), &["--delay", "call:1:5ms"], "between_streams", "correct");
    assert!(ran.ok().stderr.contains("came to none of the delays") && report.findings.is_empty());
}
