//! A program's loops, their lines and their waits, and `--profile`.

use graphwarden_daemon::Report;
use graphwarden_daemon::report::loops::LoopReport;

use crate::frameworks::{program, with_files};
use crate::python::pythons;
use crate::support::{Launch, ReportExt, Sandbox};

fn watch(options: &[&str], case: &str, twin: &str) -> Report {
    let sandbox = Sandbox::new();
    sandbox.cc("loops", &["loops"], &["-g", "-lcuda"]);
    sandbox.watch(options, &["./loops", case, twin]).report
}

#[track_caller]
fn only_loop(report: &Report) -> &LoopReport {
    let [only] = &report.processes[0].loops[..] else { panic!("{:#?}", report.processes[0].loops) };
    only
}

#[track_caller]
fn assert_under(frames: &[String], function: &str) {
    assert!(
        frames.iter().any(|it| it.starts_with(&format!("{function} (loops.c:"))),
        "{frames:#?}"
    );
}

/// A busy machine can cause a note on latency.
#[track_caller]
fn assert_no_advice(report: &Report) {
    assert_eq!(
        report.findings.len(),
        report.all("latency-collapse").len(),
        "{:#?}",
        report.findings
    );
}

#[test]
fn an_eager_loop_is_told_with_its_line_and_a_bound() {
    let report = watch(&[], "eager", "faulty");
    let found = only_loop(&report);
    assert_eq!((found.iterations, found.eager_launches), (200, 30.0));
    assert!(found.speedup.is_none() && found.speedup_at_most.is_some(), "{found:#?}");
    assert_under(&found.frames, "step");
    assert_under(&found.waits[0].frames, "read_back");
    assert_eq!(found.waits[0].waits, 1.0);
    assert_no_advice(&watch(&[], "eager", "correct"));
}

#[test]
fn a_loop_is_named_by_its_own_line_however_deep_its_model_is() {
    let sandbox = with_files(&[("train.py", "deep_model")]);
    let marked = program("deep_model").lines().position(|it| it.ends_with("the loop's line"));
    let line = format!("<module> ({}:{})", sandbox.path("train.py").display(), marked.unwrap() + 1);
    for python in pythons(&sandbox) {
        let report = sandbox.watch(&["--profile"], &[&python, "train.py"]).report;
        assert_eq!(only_loop(&report).frames, [line.as_str()], "{python}");
    }
}

#[test]
fn a_script_that_a_launcher_runs_by_a_relative_path_keeps_its_lines() {
    let sandbox = with_files(&[("train.py", "deep_model")]);
    sandbox.write("launch.py", "import runpy\nrunpy.run_path('train.py', run_name='__main__')\n");
    let marked = program("deep_model").lines().position(|it| it.ends_with("the loop's line"));
    let line = format!("<module> (./train.py:{})", marked.unwrap() + 1);
    let options = ["--profile", "--threshold", "loss=0,least-loss=0"];
    let launched = sandbox.watch(&options, &["python3", "launch.py"]);
    assert_eq!(only_loop(&launched.report).frames[0], line);
    let text = launched.ran.stderr;
    assert!(text.contains(&format!("1. graph-starvation at {line}")), "{text}");
    let profiled = ["python3", "-m", "cProfile", "-o", "times", "train.py"];
    assert_eq!(only_loop(&sandbox.watch(&["--profile"], &profiled).report).frames, [line]);
}

#[test]
fn a_loop_that_never_waits_has_its_period_found() {
    let report = watch(&[], "never_waits", "faulty");
    assert_eq!(
        (only_loop(&report).iterations, only_loop(&report).eager_launches.round()),
        (600, 31.0)
    );
}

#[test]
fn a_query_that_finds_the_stream_idle_before_an_upload_joins_no_iterations() {
    for twin in ["faulty", "correct"] {
        let report = watch(&[], "uploads", twin);
        let found = only_loop(&report);
        assert_eq!((found.iterations, found.eager_launches), (200, 30.0), "{twin}");
    }
}

#[test]
fn a_wait_between_an_iterations_graphs_is_told_at_its_line() {
    let report = watch(&[], "waits_in_layers", "faulty");
    let found = report.only("host-sync");
    assert!(found.summary.contains("4 times"), "{found:#?}");
    assert_under(&found.operations[0].frames, "check_range");
    assert_no_advice(&watch(&[], "waits_in_layers", "correct"));
}

#[test]
fn profile_times_launches_and_graphs_and_then_predicts() {
    let report = watch(&["--profile"], "lasting", "faulty");
    let found = only_loop(&report);
    assert!(found.gpu_us.is_some() && found.speedup.is_some(), "{found:#?}");
    assert_eq!(found.speedup_at_most, None);
    assert!(report.processes[0].graphs[0].figures.gpu_ms().is_some());
    assert_eq!(watch(&[], "lasting", "faulty").processes[0].loops[0].gpu_us, None);
}

#[test]
fn profile_lets_a_program_go_on_that_waits_by_polling_memory() {
    watch(&["--profile"], "polls_memory", "faulty").assert_healthy();
}

#[test]
fn profile_finds_the_iterations_of_a_loop_whose_waits_make_no_call() {
    let report = watch(&["--profile"], "waits_unseen", "faulty");
    assert_eq!((only_loop(&report).iterations, only_loop(&report).eager_launches), (50, 30.0));
}

#[test]
fn a_keys_starvation_has_its_loops_line() {
    let report = watch(&["--threshold", "loss=0,least-loss=0"], "busiest_batch", "faulty");
    assert_eq!(report.alarms(), ["graph-starvation"]);
    let last = report.only("graph-starvation").operations.last().unwrap();
    assert_under(&last.frames, "busiest_batch");
    assert!(last.bystander);
}

#[test]
fn profile_never_uses_a_stream_that_another_thread_has_destroyed() {
    let sandbox = Sandbox::new();
    sandbox.compile("loops");
    sandbox.write("driver.log", "");
    let mut run = sandbox.run(&["--profile"], &["./loops", "destroys_streams", "faulty"]);
    run.env("CUDA_LOG_FILE", "driver.log").ran().ok();
    assert_eq!(sandbox.command("cat", &["driver.log"]).ran().ok().stdout, "");
}

#[test]
fn profile_tells_a_steps_equal_pieces_from_buffers_that_take_turns() {
    let report = watch(&["--profile"], "equal_pieces", "faulty");
    assert!(report.only("host-sync").summary.contains("6 times"), "{:#?}", report.findings);
    assert_no_advice(&watch(&["--profile"], "equal_pieces", "correct"));
}
