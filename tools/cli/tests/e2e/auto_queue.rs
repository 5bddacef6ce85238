//! `--auto-graph`'s queue and worker thread, and the captures that it spares the driver.

use graphwarden_daemon::report::AutoGraphReport;

use crate::loader::Wsl;
use crate::support::Sandbox;

fn behind_loader(program: &str) -> Wsl {
    let wsl = Wsl::new();
    wsl.0.compile(program);
    wsl
}

/// Gives what the program printed too.
fn run(wsl: &Wsl, line: [&str; 2]) -> (AutoGraphReport, String) {
    let watched = wsl.watch("local", &["--auto-graph=always"], &line);
    let auto = watched.report.processes[0].auto_graph.clone().unwrap();
    assert_eq!(auto.off_because, None, "{line:?}");
    (auto, watched.ran.stdout)
}

fn queueing<const N: usize>(cases: [&str; N]) -> [AutoGraphReport; N] {
    let wsl = behind_loader("queueing");
    cases.map(|case| run(&wsl, ["./queueing", case]).0)
}

#[test]
fn the_worker_makes_launches_that_never_become_graphs() {
    let cores = std::thread::available_parallelism().unwrap();
    if !Sandbox::new().can(&format!("cores={cores}; test $cores -gt 1")) {
        return;
    }
    let [auto] = queueing(["by_the_worker"]);
    assert!(auto.worker_launches > 0 && auto.executables_built == 0, "{auto:?}");
}

#[test]
fn with_one_core_the_programs_thread_does() {
    let [auto] = queueing(["on_one_core"]);
    assert_eq!(auto.worker_launches, 0);
}

#[test]
fn memsets_copies_queries_and_other_streams_keep_their_order_and_end_no_run() {
    let [auto] = queueing(["memsets_and_copies"]);
    assert_eq!(auto.runs_ended_by, [("cuCtxSynchronize".into(), 50)].into());
}

#[test]
fn a_bad_memset_or_copy_gets_its_error_at_once() {
    queueing(["bad_memsets_and_copies"]);
}

#[test]
fn a_run_may_outgrow_the_queue() {
    let [auto] = queueing(["long_run"]);
    assert!(auto.runs_ended_by["their length"] >= 7, "{auto:?}");
}

#[test]
fn only_unordered_work_of_another_thread_overtakes_a_blocked_queue() {
    queueing([
        "unordered_work_goes_ahead",
        "ordered_work_waits",
        "exit_goes_ahead",
        "other_contexts_go_ahead",
    ]);
}

#[test]
fn an_attribute_that_another_context_has_changed_is_set_again() {
    let [auto] = queueing(["attribute_of_two_contexts"]);
    assert!(auto.runs_ended_by.contains_key("cuFuncSetAttribute"), "{auto:?}");
}

#[test]
fn a_capture_and_an_update_that_change_nothing_stay_away_from_the_driver() {
    let wsl = behind_loader("same_captures");
    let bare = wsl.watch("local", &[], &["./same_captures", "same"]);
    assert_eq!(bare.ran.stdout, format!("{} 60\n", 61 * 24));
    // The first update shows the habit, and two more captures give a graph to keep.
    let (auto, printed) = run(&wsl, ["./same_captures", "same"]);
    assert_eq!((printed, auto.reused_captures), (format!("{} 2\n", 4 * 24), 57));
}

#[test]
fn a_capture_that_differs_in_any_way_gets_its_own_graph() {
    let wsl = behind_loader("same_captures");
    for kind in "argument shorter longer memset query thread edited patched broken".split(' ') {
        let (auto, _) = run(&wsl, ["./same_captures", kind]);
        assert!((30..58).contains(&auto.reused_captures), "{kind}: {auto:?}");
    }
}

#[test]
fn a_node_that_the_shim_has_not_seen_stays_in_its_graph() {
    let wsl = behind_loader("same_captures");
    let watched = wsl.watch("local", &["--auto-graph"], &["./same_captures", "unseen"]);
    assert!(watched.ran.stderr.contains("is off: a library has added to a capture"));
}
