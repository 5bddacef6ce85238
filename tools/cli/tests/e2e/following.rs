//! A process that uses CUDA is followed, or else it is a gap that fails the gate.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use graphwarden_daemon::Report;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Launch, ReportExt, Sandbox};

const GRAPHWARDEN: &str = env!("CARGO_BIN_EXE_graphwarden");
const GATE: [&str; 6] = ["--fail-on", "warning", "--json", "gate.json", "--record", "gate.gwr"];
const FAILED: i32 = 66;
const WITHOUT_SHIM: &str = "without the shim";
const CLEAN: &str = "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH";

/// `./modes` is healthy, and `./race` is not.
fn sandbox(others: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    ["modes", "race"].iter().chain(others).for_each(|program| sandbox.compile(program));
    sandbox
}

/// The report on a script that follows a healthy program.
#[track_caller]
fn gate(sandbox: &Sandbox, script: &str, code: i32) -> Report {
    println!("{script}");
    sandbox
        .run(&GATE, &["sh", "-c", &format!("./modes; {script}"), GRAPHWARDEN])
        .ran()
        .exited(code);
    sandbox.read_json("gate.json")
}

#[track_caller]
fn assert_gap(sandbox: &Sandbox, script: &str, words: &str) {
    let report = gate(sandbox, script, FAILED);
    assert!(report.coverage.gaps.iter().any(|gap| gap.contains(words)), "{:?}", report.coverage);
    let recorded = sandbox.report("gate.gwr");
    assert_eq!((recorded.coverage, recorded.processes), (report.coverage, report.processes));
}

#[track_caller]
fn assert_followed(sandbox: &Sandbox, script: &str) {
    let report = gate(sandbox, script, FAILED);
    report.assert_repaired("alloc-not-ordered", 1);
    assert!(report.coverage.complete, "{:?}", report.coverage);
}

/// Builds `./static`, where the C library allows it.
fn has_static_launcher(sandbox: &Sandbox) -> bool {
    let can = sandbox.can("test -f $(cc -print-file-name=libc.a)");
    if can {
        sandbox.cc("static", &["launcher"], &["-static"]);
    }
    can
}

#[test]
fn a_process_that_lost_its_variables_still_finds_its_run() {
    let sandbox = sandbox(&[]);
    assert_followed(&sandbox, "env -u GRAPHWARDEN_SOCKET ./race");
    assert_followed(&sandbox, &format!("{CLEAN} LD_PRELOAD=$LD_PRELOAD setsid -w ./race"));
}

#[test]
fn limits_that_leave_some_room_cost_nothing_and_lower_ones_are_a_gap() {
    let sandbox = sandbox(&[]);
    assert_followed(&sandbox, "ulimit -f 40000; ./race");
    // glibc would reserve 64 MiB for each thread that calls the driver.
    assert_followed(&sandbox, "ulimit -v 400000; MALLOC_ARENA_MAX=1 ./race");
    for blocks in [0, 100] {
        assert_gap(
            &sandbox,
            &format!("ulimit -f {blocks}; ./race > /dev/null 2>&1"),
            "no shared memory",
        );
    }
    // Down to where the program itself cannot run.
    for kib in (8_000..40_000).step_by(3_000) {
        let script = format!("./modes; ulimit -v {kib}; exec ./race");
        assert_ne!(sandbox.run(&GATE, &["sh", "-c", &script]).ran().code, Some(0), "{kib}");
    }
}

#[test]
fn a_process_reserves_little_address_space_and_run_works_within_a_limit() {
    let sandbox = sandbox(&["crowd"]);
    let kib: u64 = sandbox.watch(&[], &["./crowd", "size"]).ran.json();
    assert!((1..16 << 10).contains(&kib), "{kib}");
    let script = r#"ulimit -v 1000000; exec "$0" run --sim --fail-on error -- ./modes"#;
    sandbox.command("sh", &["-c", script, GRAPHWARDEN]).ran().ok();
}

#[test]
fn a_process_that_lost_its_preload_is_a_gap_however_it_was_started() {
    let sandbox = sandbox(&["launcher"]);
    assert_gap(&sandbox, "env -u LD_PRELOAD ./race", WITHOUT_SHIM);
    assert_gap(&sandbox, &format!("{CLEAN} sh -c 'sleep 0.3; ./race; sleep 0.3'"), WITHOUT_SHIM);
    assert_gap(&sandbox, &format!("./modes & {CLEAN} ./race; wait"), WITHOUT_SHIM);
    for way in ["execv", "execl", "execle", "execlp", "fork", "posix_spawn", "system", "popen"] {
        assert_gap(&sandbox, &format!("./launcher {way} ./race"), WITHOUT_SHIM);
    }
}

#[test]
fn so_is_one_that_a_followed_process_starts_or_becomes() {
    let sandbox = sandbox(&[]);
    sandbox.cc("linked", &["launcher"], &["-Wl,--no-as-needed", "-lcuda"]);
    assert_gap(&sandbox, "./linked posix_spawn ./race", WITHOUT_SHIM);
    assert_gap(&sandbox, "sleep 3 | ./linked execv ./race --stay", WITHOUT_SHIM);
}

/// `run` is stopped for the whole of its life, so no look at `/proc` can have seen it.
#[test]
fn one_that_has_ended_before_anybody_looks_is_a_gap_too() {
    let sandbox = sandbox(&[]);
    let unseen = |line: &str| format!("kill -STOP $PPID; {line}; kill -CONT $PPID");
    assert_gap(&sandbox, &unseen(&format!("{CLEAN} ./race")), "ended before it could be named");
    gate(&sandbox, &unseen("env -i true; ./modes; env -i true; ./modes"), 0).assert_healthy();
    if has_static_launcher(&sandbox) {
        assert_gap(&sandbox, &unseen("./static fork ./race"), "ended before it could be named");
    }
}

#[test]
fn so_is_one_whose_exec_was_held_up() {
    let sandbox = sandbox(&[]);
    sandbox.cc("libslow.so", &["slow_exec"], &["-shared", "-fPIC"]);
    sandbox.cc("slow", &["launcher"], &["-Wl,--no-as-needed", "./libslow.so"]);
    for way in ["execv", "execl", "execle", "execlp"] {
        let script = format!("RUN_PID=$PPID ./slow {way} ./race; kill -CONT $PPID");
        assert_gap(&sandbox, &script, WITHOUT_SHIM);
    }
}

#[test]
fn one_that_stays_is_named_even_with_a_driver_of_its_own() {
    let sandbox = sandbox(&[]);
    let copy = format!("mkdir own; cp {}/libcuda.so.1 own", sandbox.sim.display());
    assert_gap(
        &sandbox,
        &format!("{copy}; sleep 3 | env -i LD_LIBRARY_PATH=own ./race --stay"),
        "(race)",
    );
}

#[test]
fn a_static_launcher_is_a_gap_only_where_it_drops_the_preload() {
    let sandbox = sandbox(&[]);
    if has_static_launcher(&sandbox) {
        assert_gap(&sandbox, "./static execv ./race", WITHOUT_SHIM);
        assert_followed(&sandbox, "./static keep ./race");
        sandbox.run(&GATE, &["./static", "keep", "./modes"]).ran().ok();
        let ran = sandbox.run(&GATE, &["./static", "fork", "./race"]).ran().exited(FAILED);
        assert!(ran.stderr.contains(WITHOUT_SHIM), "{ran:?}");
    }
}

#[test]
fn children_with_a_clean_environment_get_it_and_pass_if_they_use_no_cuda() {
    let sandbox = sandbox(&[]);
    let script = "env -i env > seen; env -i sleep 0.5 & for i in 1 2 3 4 5; do ./modes & env -i true; done; wait";
    gate(&sandbox, script, 0).assert_healthy();
    assert_eq!(fs::read(sandbox.path("seen")).unwrap(), b"");
}

#[test]
fn the_drivers_use_by_another_command_is_no_gap() {
    let sandbox = sandbox(&[]);
    let script = "./modes; echo ready; read line; env -i cat";
    let mut running = sandbox.run(&GATE, &["sh", "-c", script]).start();
    running.await_output("ready");
    running.feed("\necho\n");
    running.await_output("echo");
    let mut stranger = sandbox.bare(&["./race", "--stay"]).start();
    stranger.await_output("wrong");
    running.finish().ok();
}

/// `run` is stopped while another command uses the driver, so that it cannot tell who has.
#[test]
fn ldconfig_is_not_blamed_for_another_commands_use_of_the_driver() {
    let sandbox = sandbox(&[]);
    let lasting = "#!/bin/sh\necho ready; read line; kill -CONT $1; read line";
    fs::write(sandbox.path("ldconfig"), lasting).unwrap();
    fs::set_permissions(sandbox.path("ldconfig"), fs::Permissions::from_mode(0o755)).unwrap();
    let brief =
        "env -i /sbin/ldconfig -p > cache; echo ready; read line; kill -CONT $PPID; read line";
    for line in [brief, "env -i ./ldconfig $PPID"] {
        let script = format!("./modes; kill -STOP $PPID; {line}");
        let mut running = sandbox.run(&GATE, &["sh", "-c", &script]).start();
        running.await_output("ready");
        sandbox.bare(&["./modes"]).ran().ok();
        running.feed("\n");
        std::thread::sleep(std::time::Duration::from_millis(200));
        running.feed("\n");
        running.finish().ok();
    }
}

#[test]
fn a_nested_run_or_another_socket_is_a_gap() {
    let sandbox = sandbox(&[]);
    assert_gap(&sandbox, r#""$0" run --sim -- ./race"#, "nested `run`");
    assert_gap(&sandbox, r#""$0" run --sim -- env -u GRAPHWARDEN_SOCKET ./race"#, "nested `run`");
    assert_gap(&sandbox, "GRAPHWARDEN_SOCKET=nowhere ./race", "could not connect");
}

#[test]
fn another_users_process_is_a_gap() {
    let sandbox = sandbox(&["crowd"]);
    let other = "setpriv --reuid 4001 --regid 4001 --clear-groups";
    if !sandbox.can(&format!("{other} true")) {
        return;
    }
    assert_gap(&sandbox, "./crowd user 4001", "as another user");
    // That user can read this driver, and not the shim.
    fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    fs::copy(sandbox.sim.join("libcuda.so.1"), sandbox.path("libcuda.so.1")).unwrap();
    let line = ["sh", "-c", &format!("./modes; {other} ./race")];
    let mut run = sandbox.graphwarden(&[&["run"], &GATE[..], &["--"], &line].concat());
    let ran = run.env("LD_LIBRARY_PATH", sandbox.path("")).ran().exited(FAILED);
    assert!(ran.stderr.contains(WITHOUT_SHIM), "{ran:?}");
    gate(&sandbox, &format!("{other} true"), 0).assert_healthy();
}

#[test]
fn a_process_that_outlives_the_command_is_followed_for_a_while_and_then_a_gap() {
    let sandbox = sandbox(&[]);
    let after_the_end =
        "(while kill -0 $$; do sleep 0.01; done; env -u GRAPHWARDEN_SOCKET ./race) &";
    let report = gate(&sandbox, after_the_end, FAILED);
    // On a slow machine it is not done in time.
    assert!(
        report.alarms() == ["alloc-not-ordered"] || report.coverage.gaps[0].contains("outlived")
    );
    assert_gap(&sandbox, "setsid env -i sleep 600 & echo $! > pid", "outlived");
    kill(Pid::from_raw(sandbox.read_json("pid")), Signal::SIGKILL).unwrap();
}

#[test]
fn a_child_that_the_shell_left_to_run_is_not_the_commands() {
    let script = r#"exec "$0" run --sim --fail-on error -- ./modes 2> >(cat)"#;
    sandbox(&[]).command("bash", &["-c", script, GRAPHWARDEN]).ran().ok();
}

#[track_caller]
fn assert_crowd_passes(limit: &str, line: &str, processes: usize, launches: u64) {
    let sandbox = Sandbox::new();
    sandbox.compile("crowd");
    let script = format!(r#"{limit} exec "$0" run --sim {} -- ./crowd {line}"#, GATE.join(" "));
    sandbox.command("sh", &["-c", &script, GRAPHWARDEN]).ran().ok();
    let report: Report = sandbox.read_json("gate.json");
    assert_eq!((report.processes.len(), report.totals.kernel_launches), (processes, launches));
}

#[test]
fn a_thousand_threads_pass() {
    assert_crowd_passes("", "threads 1000", 1, 1000);
}

#[test]
fn threads_that_begin_after_the_shims_descriptors_were_closed_get_rings() {
    assert_crowd_passes("", "threads 20 --close", 1, 20);
}

#[test]
fn five_thousand_processes_pass_with_the_usual_descriptor_limit() {
    assert_crowd_passes("ulimit -n 1024;", "processes 5000 50", 5000, 5000);
}

#[test]
fn more_processes_at_once_than_run_has_descriptors_pass() {
    assert_crowd_passes("ulimit -n 256;", "processes 240 240", 240, 240);
}

#[test]
fn a_library_that_binds_past_the_shim_is_a_gap_if_it_uses_cuda() {
    let sandbox = sandbox(&[]);
    sandbox.cc("deep", &["deep_binding"], &[]);
    sandbox.cc("deep_and_linked", &["deep_binding"], &["-Wl,--no-as-needed", "-lcuda"]);
    sandbox.cc("librace.so", &["race"], &["-shared", "-fPIC", "-lcuda"]);
    assert_gap(&sandbox, "./deep ./librace.so", "RTLD_DEEPBIND");
    gate(&sandbox, "./deep libm.so.6; ./deep_and_linked libm.so.6", 0);
}
