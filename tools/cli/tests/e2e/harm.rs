//! Hosts that the shim must not harm. `processes` and `interception` have more of them.

use std::fs;

use graphwarden_daemon::Report;
use nix::sys::signal::Signal;

use crate::service::{client, tell, with_client};
use crate::support::{Launch, ReportExt, Sandbox};

#[test]
fn everyday_programs_behave_as_without_it() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon(&[]);
    let git = "rm -rf r; git init -q r && cd r && echo a > f && git add f && git write-tree && git status -s";
    let python =
        "import ssl, ctypes, multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1, -2]))";
    for line in [
        &[
            "bash",
            "-c",
            "trap 'echo caught' USR1; kill -USR1 $$; trap -p; (exit 3); echo $?; ls /proc/self/fd",
        ][..],
        &["sh", "-c", git],
        &["python3", "-c", python],
        &[env!("CARGO"), "--version"],
    ] {
        if sandbox.can(&format!("command -v git && command -v {}", line[0])) {
            let [bare, preloaded] =
                [sandbox.bare(line), sandbox.preloaded(line)].map(|mut it| it.ran().ok());
            assert!(!bare.stdout.is_empty());
            assert_eq!((preloaded.stdout, preloaded.stderr), (bare.stdout, bare.stderr));
        }
    }
    assert!(sandbox.status().processes.is_empty());
}

#[test]
fn a_process_that_never_uses_cuda_gets_no_thread_socket_or_shared_memory() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon(&[]);
    let look = |mut command: std::process::Command| {
        let mut cat = command.start();
        cat.feed("ready\n");
        cat.await_output("ready");
        let count = |folder| fs::read_dir(format!("/proc/{}/{folder}", cat.pid())).unwrap().count();
        (
            [count("task"), count("fd")],
            fs::read_to_string(format!("/proc/{}/maps", cat.pid())).unwrap(),
        )
    };
    let [(bare, _), (counts, maps)] =
        [sandbox.bare(&["cat"]), sandbox.preloaded(&["cat"])].map(look);
    assert_eq!(counts, bare);
    assert!(maps.contains("libgraphwarden_shim") && !maps.contains("memfd"), "{maps}");
}

#[test]
fn closing_the_driver_or_the_shim_itself_breaks_nothing() {
    let sandbox = Sandbox::new();
    sandbox.cc("unloads", &["unloads"], &[]);
    assert_eq!(sandbox.watch(&[], &["./unloads", "libcuda.so.1"]).report.coverage.calls, 3);
    let ran = sandbox.bare(&["./unloads", sandbox.shim.to_str().unwrap()]).ran().ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("right\n", ""));
}

fn with_interposer(program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile(program);
    sandbox.cc("libother.so", &["interposer"], &["-shared", "-fPIC"]);
    sandbox
}

#[test]
fn another_interposer_before_or_after_the_shim_sees_each_call_once() {
    let sandbox = with_interposer("client");
    for order in ["./libother.so:$LD_PRELOAD", "$LD_PRELOAD:./libother.so"] {
        let script = format!(r"printf 'replay 4\nrace\n' | LD_PRELOAD={order} ./client");
        let watched = sandbox.watch(&[], &["sh", "-c", &script]);
        assert_eq!(watched.ran.stdout, "done 0\ndone 1\nright\ndone 2\n5 launches\n");
        assert_eq!(watched.report.totals.graph_launches, 5);
    }
}

#[test]
fn a_newer_drivers_entry_point_works_and_is_stated_as_a_gap() {
    let sandbox = with_interposer("newer");
    let watched = sandbox.watch(&[], &["sh", "-c", "LD_PRELOAD=$LD_PRELOAD:./libother.so ./newer"]);
    watched.report.assert_repaired("alloc-not-ordered", 1);
    assert!(
        matches!(&watched.report.coverage.gaps[..], [gap] if gap.contains("cuGraphLaunch")),
        "{watched:?}"
    );
}

#[test]
fn a_stopped_daemon_costs_events_and_no_result() {
    let sandbox = with_client();
    let daemon = sandbox.daemon(&[]);
    let mut client = client(&sandbox, &[]);
    daemon.signal(Signal::SIGSTOP);
    tell(&mut client, "replay 8000", 1);
    tell(&mut client, "race", 2);
    client.await_output("right");
    daemon.signal(Signal::SIGCONT);
    assert!(!sandbox.await_report(|report| report.coverage.dropped > 0).coverage.complete);
}

#[test]
fn with_no_shared_memory_a_program_is_still_repaired_and_told() {
    let sandbox = Sandbox::new();
    sandbox.compile("race");
    let watched = sandbox.watch(&[], &["sh", "-c", "ulimit -f 100; exec ./race"]);
    assert_eq!(watched.ran.stdout, "right\n");
    assert!(
        watched.ran.stderr.contains("no shared memory") && !watched.report.coverage.complete,
        "{watched:?}"
    );
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no way to inject a panic")]
fn a_panic_in_any_kind_of_hook_is_said_once_and_changes_no_result() {
    let sandbox = Sandbox::new();
    sandbox.compile("every_hook");
    let points = "dlopen dlsym resolver start before-call after-call before-launch after-launch host-function \
                  attribute submitter api libc thread-end trampoline attachment";
    for point in points.split_whitespace() {
        let mut command = sandbox.preloaded(&["./every_hook"]);
        let mut program = command
            .env("GRAPHWARDEN_SABOTAGE", point)
            .env("GRAPHWARDEN_AUTO_GRAPH", "always")
            .start();
        program.await_output(&format!("sabotaged at {point}"));
        let ran = program.finish().ok();
        assert_eq!(ran.stdout, "right\n2 host functions\n", "{point}");
        assert_eq!(ran.stderr.matches("now passes calls through").count(), 1, "{ran:?}");
    }
    sandbox
        .run(&["--json", "report.json"], &["env", "GRAPHWARDEN_SABOTAGE=api", "./every_hook"])
        .ran()
        .ok();
    assert!(
        sandbox.read_json::<Report>("report.json").coverage.gaps[0].contains("failed and stopped")
    );
}

#[test]
fn memory_is_small_and_flat_after_ten_million_launches_and_ten_thousand_threads() {
    let sandbox = Sandbox::new();
    let flags = ["-shared", "-fPIC", "-O2", "-Wl,-soname,libcuda.so.1"];
    sandbox.cc("libcuda.so.1", &["../../../gpu-suite/programs/null_driver"], &flags);
    sandbox.cc("many", &["many"], &["-O2", "./libcuda.so.1", "-Wl,-rpath,$ORIGIN"]);
    let kib = |text: String| Vec::from_iter(text.lines().map(|line| line.parse::<i64>().unwrap()));
    let bare = kib(sandbox.command("./many", &[]).ran().ok().stdout);
    let watched = kib(sandbox
        .graphwarden(&["run", "--json", "report.json", "--", "./many"])
        .ran()
        .ok()
        .stdout);
    println!(
        "KiB added: {} after a tenth, {} after all",
        watched[0] - bare[0],
        watched[1] - bare[1]
    );
    assert!(
        watched[1] - bare[1] < 32 << 10 && watched[1] - watched[0] < 1 << 10,
        "{bare:?} {watched:?}"
    );
    assert!(sandbox.read_json::<Report>("report.json").coverage.calls > 11_000_000);
}

#[test]
fn a_fibers_guard_page_a_fork_and_a_pointer_to_getenv_do_no_harm() {
    let sandbox = Sandbox::new();
    sandbox.cc("unhooked", &["unhooked_calls"], &["-O2", "-fno-pic", "-no-pie", "-lcuda"]);
    for (options, case) in [(&[][..], "fiber"), (&[], "fork"), (&["--profile"], "getenv")] {
        assert_eq!(sandbox.run(options, &["./unhooked", case]).ran().ok().stdout, "done\n");
    }
}
