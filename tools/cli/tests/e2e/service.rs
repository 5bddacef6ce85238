//! The daemon over weeks: programs come before it and outlive it, and its recording stays bounded.

use std::fs;

use graphwarden_daemon::Report;
use nix::sys::signal::Signal;

use crate::support::{Launch, ReportExt, Running, Sandbox, eventually};

const GRAPHWARDEN: &str = env!("CARGO_BIN_EXE_graphwarden");

pub fn with_client() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("client");
    sandbox
}

pub fn client(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Running {
    let mut command = sandbox.preloaded(&["./client", "--token=hunter2"]);
    let mut client =
        command.env("GRAPHWARDEN_SIM_COSTS", "off").envs(variables.iter().copied()).start();
    client.await_output("done 0");
    client
}

/// `done` counts the client's commands, this one included.
pub fn tell(client: &mut Running, command: &str, done: u32) {
    client.feed(&format!("{command}\n"));
    client.await_output(&format!("done {done}\n"));
}

fn first_kernel(report: &Report) -> Option<&str> {
    report.processes.first()?.keys.iter().find_map(|key| key.variants[0].first_kernel.as_deref())
}

fn recordings(sandbox: &Sandbox) -> Vec<String> {
    let names = std::iter::once("all.gwr".into()).chain((1..).map(|age| format!("all.gwr.{age}")));
    names.take_while(|name: &String| sandbox.path(name).exists()).collect()
}

#[test]
fn a_late_daemon_hears_what_a_program_did_before_it() {
    let sandbox = with_client();
    let mut client = client(&sandbox, &[]);
    tell(&mut client, "race", 1);
    let _daemon = sandbox.daemon(&[]);
    let report = sandbox.await_report(|report| !report.findings.is_empty());
    report.assert_repaired("alloc-not-ordered", 1);
    assert!(report.coverage.complete, "{:?}", report.coverage);
    assert_eq!((report.processes.len(), report.processes[0].status.pid), (1, client.pid()));
}

#[test]
fn after_a_restart_a_program_comes_back_with_its_names_and_frames() {
    let sandbox = with_client();
    let first = sandbox.daemon(&[]);
    let mut client = client(&sandbox, &[("RANK", "3")]);
    tell(&mut client, "race", 1);
    let has_frames =
        |report: &Report| report.findings.iter().any(|it| !it.operations[1].frames.is_empty());
    let before = sandbox.await_report(has_frames);
    first.terminate().ok();

    let _second = sandbox.daemon(&[]);
    sandbox.await_report(|report| !report.processes.is_empty());
    tell(&mut client, "replay 5", 2);
    tell(&mut client, "race", 3);
    let after = sandbox.await_report(has_frames);
    assert_eq!(after.processes[0].status.label, before.processes[0].status.label);
    let [before, race] =
        [&before, &after].map(|report| &report.only("alloc-not-ordered").operations[1]);
    assert_eq!(
        (&race.kernel, &race.thread, &race.frames),
        (&before.kernel, &before.thread, &before.frames)
    );
    assert_eq!(first_kernel(&after), Some("gw_copy"));
    assert!(after.coverage.gaps[0].contains("another daemon"), "{:?}", after.coverage);
}

#[test]
fn ten_kills_of_the_daemon_change_no_result_and_every_recording_opens() {
    let sandbox = with_client();
    let mut clients = [(); 3].map(|()| client(&sandbox, &[]));
    clients.iter_mut().for_each(|client| client.feed("busy\n"));
    for _ in 0..10 {
        let daemon = sandbox.daemon(&["--record", "all.gwr"]);
        let has_replayed = |report: &Report| {
            report.processes.iter().filter(|it| it.status.totals.replayed_steps > 0).count()
        };
        sandbox.await_report(|report| has_replayed(report) == clients.len());
        daemon.signal(Signal::SIGKILL);
        daemon.finish();
    }
    for mut client in clients {
        client.feed("race\n");
        let ran = client.finish().ok();
        assert_eq!((&*ran.stdout, &*ran.stderr), ("done 0\ndone 1\nright\ndone 2\n", ""));
    }
    assert_eq!(recordings(&sandbox).len(), 10);
    for report in recordings(&sandbox).iter().map(|name| sandbox.report(name)) {
        assert_eq!((report.processes.len(), first_kernel(&report)), (3, Some("gw_copy")));
        assert!(report.coverage.gaps.iter().any(|gap| gap.contains("cut off")));
    }
}

#[test]
fn recordings_rotate_under_their_limit_and_each_reads_by_itself() {
    let sandbox = with_client();
    let daemon = sandbox.daemon(&["--record", "all.gwr", "--record-limit", "1M"]);
    let mut client = client(&sandbox, &[]);
    for done in 1..=8 {
        tell(&mut client, "replay 1000", done);
        sandbox.status();
    }
    daemon.terminate().ok();
    let names = recordings(&sandbox);
    let bytes: u64 = names.iter().map(|name| fs::metadata(sandbox.path(name)).unwrap().len()).sum();
    assert!((700 << 10..=1 << 20).contains(&bytes), "{bytes} in {names:?}");
    let mut launches = 0;
    for report in names.iter().map(|name| sandbox.report(name)) {
        assert_eq!(
            (&*report.processes[0].status.command, first_kernel(&report)),
            ("client", Some("gw_copy"))
        );
        assert!(
            matches!(&report.coverage.gaps[..], [gap] if gap.contains("continues")),
            "{:?}",
            report.coverage
        );
        launches += report.totals.graph_launches;
    }
    assert!((2000..8000).contains(&launches), "{launches}: the oldest have to be gone");
}

#[test]
fn a_file_that_is_no_recording_is_never_rotated_away() {
    let sandbox = Sandbox::new();
    sandbox.write("all.gwr", "precious");
    sandbox
        .graphwarden(&["daemon", "--record", "all.gwr"])
        .ran()
        .complained(2, &["all.gwr", "not a recording"]);
    assert_eq!(fs::read(sandbox.path("all.gwr")).unwrap(), b"precious");
}

#[test]
fn a_recording_that_is_being_written_is_neither_rotated_nor_overwritten() {
    let sandbox = with_client();
    let assert_refused = |line: &[&str]| {
        sandbox
            .graphwarden(line)
            .ran()
            .complained(2, &["all.gwr", "another graphwarden is recording"])
    };
    let second_daemon = ["daemon", "--socket", "other.sock", "--record", "all.gwr"];
    let daemon = sandbox.daemon(&["--record", "all.gwr", "--record-limit", "1M"]);
    let mut client = client(&sandbox, &[]);
    // Before its first rotation, and after.
    for done in 1..=2 {
        assert_refused(&second_daemon);
        assert_refused(&["run", "--record", "all.gwr", "--", "true"]);
        tell(&mut client, "replay 1000", done);
        assert_eq!(sandbox.status().recording_error, None);
    }
    daemon.terminate().ok();
    let names = recordings(&sandbox);
    let launches = names.iter().map(|name| sandbox.report(name).totals.graph_launches);
    assert!(names.len() > 1 && launches.sum::<u64>() == 2000, "{names:?}");

    let mut run = sandbox.run(&["--record", "all.gwr"], &["./client"]).start();
    run.await_output("done 0");
    tell(&mut run, "race", 1);
    run.await_output("alloc-not-ordered");
    assert_refused(&second_daemon);
}

#[test]
fn a_full_disk_costs_the_recording_and_not_the_service() {
    let sandbox = with_client();
    for script in [
        r#"ulimit -f 40; exec "$0" daemon --record all.gwr"#,
        r#"exec "$0" daemon --record /dev/full"#,
    ] {
        let mut daemon = sandbox.command("sh", &["-c", script, GRAPHWARDEN]).start();
        daemon.await_output("listening on");
        let mut client = client(&sandbox, &[]);
        tell(&mut client, "replay 1000", 1);
        daemon.await_output("the recording has stopped");
        tell(&mut client, "race", 2);
        sandbox.await_report(|report| !report.findings.is_empty());
        assert!(sandbox.status().recording_error.is_some());
        daemon.terminate().exited(2);
    }
    assert!(sandbox.report("all.gwr").totals.graph_launches > 0);
}

#[test]
fn workers_are_labelled_their_equal_findings_merged_and_their_secrets_kept() {
    let sandbox = with_client();
    let daemon = sandbox.daemon(&["--record", "all.gwr"]);
    for rank in [("RANK", "0"), ("OMPI_COMM_WORLD_RANK", "1"), ("RANK", "hunter2")] {
        tell(&mut client(&sandbox, &[rank, ("API_KEY", "hunter2")]), "race", 1);
    }
    eventually("their ends", || {
        sandbox.status().processes.iter().all(|it| !it.running).then_some(())
    });
    daemon.terminate().ok();
    let report = sandbox.report("all.gwr");
    let race = report.only("alloc-not-ordered");
    let labels =
        Vec::from_iter(report.processes_of(race).map(|it| (&*it.command, it.rank, it.ordinals())));
    assert_eq!(
        (labels, race.count),
        ([Some(0), Some(1), None].map(|rank| ("client", rank, "0".into())).into(), 3)
    );
    let text = sandbox.graphwarden(&["report", "all.gwr"]).ran().ok().stdout;
    assert!(text.contains("(client, rank 1, GPU 0)"), "{text}");
    assert!(
        !String::from_utf8_lossy(&fs::read(sandbox.path("all.gwr")).unwrap()).contains("hunter2")
    );
}

/// Each has its own pids, and its program at a path that the daemon's root does not have.
#[test]
fn containers_share_one_socket_and_are_told_apart() {
    let sandbox = with_client();
    if !sandbox.can("unshare --map-root-user --pid --fork --mount mount -t tmpfs none /mnt") {
        return;
    }
    let _daemon = sandbox.daemon(&[]);
    let script = "mount -t tmpfs none /mnt && cp client /mnt && exec /mnt/client";
    let mut containers = [(); 2].map(|()| {
        sandbox
            .preloaded(&[
                "unshare",
                "--map-root-user",
                "--pid",
                "--fork",
                "--mount",
                "sh",
                "-c",
                script,
            ])
            .start()
    });
    containers.iter_mut().for_each(|container| tell(container, "race", 1));
    let report = sandbox.await_report(|report| {
        report.findings.iter().any(|it| it.count == 2 && !it.operations[1].frames.is_empty())
    });
    let [first, second] = [0, 1].map(|index| &report.processes[index].status);
    assert_eq!((first.pid, second.pid), (1, 1));
    assert_ne!(first.host_pid.unwrap(), second.host_pid.unwrap());
    assert!(
        report.findings[0].operations[1].frames[0].starts_with("begin_race"),
        "{:?}",
        report.findings
    );
    containers.into_iter().for_each(|container| _ = container.finish().ok());
    sandbox
        .await_report(|report| report.processes.iter().all(|it| !it.status.running))
        .assert_repaired("alloc-not-ordered", 2);
}

#[test]
fn two_hundred_processes_are_all_followed_in_little_memory() {
    let sandbox = with_client();
    let daemon = sandbox.daemon(&[]);
    let mut clients = Vec::from_iter((0..200).map(|_| client(&sandbox, &[])));
    clients.iter_mut().for_each(|client| client.feed("replay 20\nrace\n"));
    let report = sandbox.await_report(|report| report.totals.graph_launches == 200 * 21);
    assert_eq!((report.processes.len(), report.coverage.dropped), (200, 0));
    assert_eq!(
        sandbox.status().processes.iter().filter(|it| it.running && it.errors == 1).count(),
        200
    );
    assert!(daemon.memory()[1] < 200.0, "{:?}", daemon.memory());
}
