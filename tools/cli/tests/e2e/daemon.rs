//! Plain `LD_PRELOAD`, with a daemon that was started separately and with none.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use graphwarden_daemon::Report;
use nix::sys::signal::Signal;

use crate::support::{Launch, ReportExt, Sandbox, eventually};

fn with_race() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    sandbox
}

#[test]
fn status_shows_a_preloaded_process_live_and_then_ended() {
    let sandbox = with_race();
    let _daemon = sandbox.daemon(&[]);
    assert!(sandbox.status().processes.is_empty());

    let mut race = sandbox.preloaded(&["./race", "--stay"]).start();
    race.await_output("right");
    let live = eventually("the race to show", || {
        sandbox.status().processes.pop().filter(|process| process.errors > 0)
    });
    assert_eq!((live.pid, &*live.name), (race.pid(), "race"));
    assert!(live.running && live.simulated, "{live:?}");
    assert_eq!((live.errors, live.totals.edges_inserted), (1, 1));
    let table = sandbox.graphwarden(&["status"]).ran().ok().stdout;
    assert!(table.contains(&live.pid.to_string()) && table.contains("running"), "{table}");

    assert_eq!(race.finish().ok().stderr, "");
    eventually("its end to show", || (!sandbox.status().processes[0].running).then_some(()));
    let report: Report = sandbox.graphwarden(&["report", "--format", "json"]).ran().ok().json();
    report.assert_repaired("alloc-not-ordered", 1);
}

#[test]
fn a_shell_that_evaluates_env_reports_to_the_chosen_daemon() {
    let sandbox = with_race();
    let socket = "it's a socket";
    let daemon = sandbox.daemon(&["--socket", socket, "--record", "all.gwr"]);
    let script = r#"eval "$("$0" env --sim --socket "$1")" && cd cache && ../race"#;
    let line = ["-c", script, env!("CARGO_BIN_EXE_graphwarden"), socket];
    assert_eq!(sandbox.command("sh", &line).ran().ok().stdout, "right\n");
    daemon.terminate().ok();
    sandbox.report("all.gwr").assert_repaired("alloc-not-ordered", 1);
}

#[test]
fn with_no_daemon_a_program_is_still_repaired_and_the_variables_apply() {
    let sandbox = with_race();
    let ran = sandbox.preloaded(&["./race"]).ran().ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("right\n", ""));

    let observed = sandbox.preloaded(&["./race"]).env("GRAPHWARDEN_OBSERVE", "1").ran().ok();
    assert_eq!(observed.stdout, "wrong\n");

    let misspelt = sandbox.preloaded(&["./race"]).env("GRAPHWARDEN_REPAIR", "egdes").ran().ok();
    assert_eq!((&*misspelt.stdout, misspelt.stderr.lines().count()), ("right\n", 1));
    assert!(misspelt.stderr.contains("egdes"), "{misspelt:?}");
}

#[test]
fn a_program_does_not_wait_for_a_daemon_that_is_stuck() {
    let sandbox = with_race();
    let _never_accepts = UnixListener::bind(sandbox.socket()).unwrap();
    assert_eq!(sandbox.preloaded(&["./race"]).ran().ok().stdout, "right\n");
}

#[test]
fn a_killed_daemons_socket_harms_neither_a_program_nor_the_next_daemon() {
    let sandbox = with_race();
    let daemon = sandbox.daemon(&[]);
    daemon.signal(Signal::SIGKILL);
    assert_eq!(daemon.finish().signal, Some(Signal::SIGKILL as i32));
    assert!(sandbox.socket().exists());
    sandbox.graphwarden(&["status"]).ran().complained(2, &["daemon.sock", "no daemon"]);
    assert_eq!(sandbox.preloaded(&["./race"]).ran().ok().stdout, "right\n");

    let _daemon = sandbox.daemon(&[]);
    assert_eq!(sandbox.status().schema, 1);
}

#[test]
fn a_second_daemon_leaves_the_first_and_its_recording_alone() {
    let sandbox = with_race();
    let first = sandbox.daemon(&["--record", "all.gwr"]);
    sandbox.preloaded(&["./race"]).ran().ok();
    let second = sandbox.graphwarden(&["daemon", "--record", "all.gwr"]).ran();
    second.complained(2, &["daemon.sock", "already"]);
    sandbox.preloaded(&["./race"]).ran().ok();
    first.terminate().ok();
    sandbox.report("all.gwr").assert_repaired("alloc-not-ordered", 2);
}

#[test]
fn a_daemon_makes_its_socket_again_each_time_that_it_is_deleted() {
    let sandbox = with_race();
    let mut daemon = sandbox.daemon(&[]);
    for races in 1..=3 {
        fs::remove_file(sandbox.socket()).unwrap();
        eventually("a new socket", || {
            (daemon.stderr().matches("made again").count() == races).then_some(())
        });
        assert_eq!(fs::metadata(sandbox.socket()).unwrap().permissions().mode() & 0o777, 0o600);
        sandbox.preloaded(&["./race"]).ran().ok();
        assert_eq!(sandbox.status().processes.len(), races);
    }
    daemon.await_output("alloc-not-ordered");
    daemon.terminate().ok();
    assert!(!sandbox.socket().exists());
}

#[test]
fn a_daemon_whose_socket_is_taken_finishes_and_leaves_its_programs_to_the_other() {
    let sandbox = with_race();
    let first = sandbox.daemon(&["--record", "all.gwr"]);
    let mut race = sandbox.preloaded(&["./race", "--stay"]).start();
    race.await_output("right");
    sandbox.await_report(|report| !report.findings.is_empty());
    let _second = sandbox.daemon(&["--socket", "other.sock"]);
    fs::rename(sandbox.path("other.sock"), sandbox.socket()).unwrap();

    assert!(first.finish().exited(2).stderr.contains("another daemon is already listening"));
    assert!(sandbox.report("all.gwr").coverage.complete);
    sandbox.await_report(|report| report.processes.iter().any(|it| it.status.pid == race.pid()));
}

#[test]
fn a_hangup_finishes_the_recording_unless_it_was_to_be_ignored() {
    let sandbox = with_race();
    let daemon = sandbox.daemon(&["--record", "all.gwr"]);
    sandbox.preloaded(&["./race"]).ran().ok();
    daemon.signal(Signal::SIGHUP);
    daemon.finish().ok();
    assert!(sandbox.report("all.gwr").coverage.complete && !sandbox.socket().exists());

    let mut daemon =
        sandbox.command("nohup", &[env!("CARGO_BIN_EXE_graphwarden"), "daemon"]).start();
    daemon.await_output("listening on");
    daemon.signal(Signal::SIGHUP);
    sandbox.preloaded(&["./race"]).ran().ok();
    daemon.await_output("alloc-not-ordered");
    assert_eq!(sandbox.status().processes.len(), 1);
}

#[test]
fn a_file_in_the_sockets_place_is_kept() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.socket(), "precious").unwrap();
    sandbox.graphwarden(&["daemon"]).ran().complained(2, &["daemon.sock", "not a socket"]);
    assert_eq!(fs::read_to_string(sandbox.socket()).unwrap(), "precious");
}

#[test]
fn a_terminated_daemon_finishes_its_recording_and_removes_its_private_socket() {
    let sandbox = with_race();
    let daemon = sandbox.daemon(&["--record", "all.gwr"]);
    assert_eq!(fs::metadata(sandbox.socket()).unwrap().permissions().mode() & 0o777, 0o600);
    let mut race = sandbox.preloaded(&["./race", "--stay"]).start();
    race.await_output("right");
    daemon.terminate().ok();
    assert!(!sandbox.socket().exists());

    let report = sandbox.report("all.gwr");
    report.assert_repaired("alloc-not-ordered", 1);
    assert!(report.coverage.complete, "{:?}", report.coverage);
    race.finish().ok();
}

#[test]
fn bad_requests_get_an_error_and_hold_up_nobody() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon(&[]);
    let silent = UnixStream::connect(sandbox.socket()).unwrap();
    drop(UnixStream::connect(sandbox.socket()).unwrap());
    for request in [
        &b"\n"[..],
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff\xfe\x00\n",
        b"{\"request\":\"reboot\"}\n",
        b"{\"request\":\"attach\"}\n",
        &[b'['; 5000],
    ] {
        let answer = sandbox.ask(request);
        assert!(answer["error"].is_string(), "{answer} to {}", request.escape_ascii());
    }
    assert_eq!(sandbox.ask(b"{\"request\":\"status\"}\n")["schema"], 1);
    drop(silent);
    assert_eq!(daemon.terminate().ok().stderr.lines().count(), 1);
}

#[test]
fn a_refusal_is_shown_even_if_it_comes_before_the_question() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.socket()).unwrap();
    // Which side is first is a matter of chance, and each try gives it another.
    for _ in 0..20 {
        let status = sandbox.graphwarden(&["status"]).start();
        listener.accept().unwrap().0.write_all(b"{\"error\":\"not yours\"}\n").unwrap();
        status.finish().complained(2, &["daemon.sock", "not yours"]);
    }
}

#[test]
fn another_server_on_the_socket_gets_one_message() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.socket()).unwrap();
    let foreign = "not a graphwarden daemon";
    for (answer, words) in [
        (&b""[..], "hung up"),
        (b"HTTP/1.1 400 Bad Request\r\n", foreign),
        (b"\xff\n", foreign),
        (b"{\"hello\":1}\n", foreign),
    ] {
        let status = sandbox.graphwarden(&["status"]).start();
        listener.accept().unwrap().0.write_all(answer).unwrap();
        status.finish().complained(2, &["daemon.sock", words]);
    }
}
