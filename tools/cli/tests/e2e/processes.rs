//! The shim through the beginnings and ends of processes and threads.

use graphwarden_daemon::Report;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Launch, ReportExt, Sandbox};

/// Runs a case of processes.c. Each of its races has one graph launch.
fn check(case: &str, processes: usize, races: u64) -> Report {
    let sandbox = Sandbox::new();
    sandbox.compile("processes");
    let line = ["./processes", case];
    assert_eq!(sandbox.bare(&line).ran().ok().stdout, "wrong\n".repeat(races as usize));
    let watched = sandbox.watch(&[], &line);
    assert_eq!(watched.ran.stdout, "right\n".repeat(races as usize));
    let report = watched.report;
    report.assert_repaired("alloc-not-ordered", races);
    assert_eq!((report.processes.len(), report.totals.graph_launches), (processes, races));
    assert!(report.coverage.complete, "{:?}", report.coverage);
    report
}

#[test]
fn both_sides_of_a_fork_before_init_are_followed() {
    check("fork_before_init", 2, 2);
}

#[test]
fn a_child_forked_after_init_adds_nothing_to_its_parents_report() {
    assert_eq!(check("fork_after_init", 1, 2).totals.kernel_launches, 3);
}

#[test]
fn a_program_that_closes_unknown_descriptors_keeps_its_files_and_is_followed() {
    check("close_unknown_descriptors", 1, 1);
}

#[test]
fn a_spawned_child_is_followed() {
    check("spawn", 2, 3);
}

#[test]
fn a_process_is_followed_through_exec() {
    check("exec", 2, 2);
}

#[test]
fn exiting_without_handlers_loses_no_finding() {
    check("exit_at_once", 1, 1);
}

#[test]
fn launches_that_nobody_waited_for_are_counted_at_exit() {
    assert_eq!(check("exit_with_work_pending", 1, 1).totals.kernel_launches, 4);
}

#[test]
fn calls_from_an_exit_handler_are_followed() {
    check("in_exit_handler", 1, 1);
}

#[test]
fn calls_from_a_threads_destructor_are_followed() {
    check("in_thread_destructor", 1, 2);
}

#[test]
fn a_context_is_followed_again_after_its_reset() {
    check("context_reset", 1, 2);
}

#[test]
fn contexts_that_are_destroyed_leave_the_others_followed() {
    assert_eq!(check("context_destroy", 1, 2).totals.kernel_launches, 6);
}

#[test]
fn a_pending_dlerror_and_errno_outlast_the_first_use_of_any_call() {
    check("dlerror_and_errno", 1, 1);
}

#[test]
fn a_thread_with_a_small_stack_is_repaired_and_reported_on() {
    check("small_stack", 1, 2);
}

#[test]
fn a_thread_that_is_about_to_be_cancelled_can_start_the_shim() {
    check("pending_cancel", 1, 1);
}

#[test]
fn threads_that_race_at_once_are_each_repaired() {
    assert_eq!(check("threads", 1, 8).totals.kernel_launches, 8);
}

#[test]
fn a_killed_process_loses_no_finding() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let line = ["sh", "-c", "echo $$ > pid; exec ./race --stay"];
    let mut running = sandbox.run(&["--json", "report.json"], &line).start();
    running.await_output("right");
    kill(Pid::from_raw(sandbox.read_json("pid")), Signal::SIGKILL).unwrap();
    running.finish().killed_by(Signal::SIGKILL as i32);
    assert!(sandbox.read_json::<Report>("report.json").only("alloc-not-ordered").repaired);
}
