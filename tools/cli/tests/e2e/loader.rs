//! A driver behind a loader, as on WSL2.

use std::fs;
use std::process::Command;

use graphwarden_daemon::Report;

use crate::interception::{self, VERSIONS};
use crate::support::{Launch, ReportExt, Sandbox, Watched};

const MODE: &str = "LOADER_MODE";

/// A sandbox whose folder `wsl` has two copies of a loader, and `drivers` the simulated driver.
pub struct Wsl(pub Sandbox);

impl Wsl {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        let simulated = sandbox.sim.join("libcuda.so.1");
        let names = interception::exports(&sandbox, &simulated).into_iter();
        let exports =
            names.filter(|name| name.starts_with("cu")).map(|it| format!("EXPORT({it})\n"));
        sandbox.write("wsl/exports.h", String::from_iter(exports));
        sandbox.write("drivers/libcuda.so.1.1", fs::read(simulated).unwrap());
        let real = format!("-DREAL_DRIVER={:?}", sandbox.path("drivers/libcuda.so.1.1"));
        let flags = ["-shared", "-fPIC", "-Iwsl", &real, "-Wl,-soname,libcuda.so.1"];
        sandbox.cc("wsl/libcuda.so.1", &["loader"], &flags);
        fs::copy(sandbox.path("wsl/libcuda.so.1"), sandbox.path("wsl/libcuda.so")).unwrap();
        Self(sandbox)
    }

    pub fn graphwarden(&self, args: &[&str]) -> Command {
        let mut command = self.0.graphwarden(args);
        command.env("LD_LIBRARY_PATH", self.0.path("wsl"));
        command
    }

    pub fn run(&self, options: &[&str], line: &[&str]) -> Command {
        self.graphwarden(&[&["run"], options, &["--"], line].concat())
    }

    #[track_caller]
    pub fn watch(&self, mode: &str, options: &[&str], line: &[&str]) -> Watched {
        let options = [options, &["--json", "watched.json"]].concat();
        let ran = self.run(&options, line).env(MODE, mode).ran().ok();
        Watched { ran, report: self.0.read_json::<Report>("watched.json") }
    }
}

fn check_route(route: &str, versions: &[&str]) {
    let wsl = Wsl::new();
    interception::check_route(&wsl.0, route, versions, |options, line| wsl.run(options, line));
}

#[test]
fn linked_directly_and_by_dlsym() {
    ["linked", "handle", "global"].into_iter().for_each(|route| check_route(route, &["12000"]));
}

#[test]
fn by_dlsym_on_a_second_copy_of_the_loader() {
    check_route("unversioned", &["12000"]);
}

#[test]
fn by_both_resolvers_in_every_abi() {
    check_route("resolver", &VERSIONS);
    check_route("resolver_v2", &VERSIONS);
}

#[test]
fn auto_graph_replays_and_flushes_before_an_unknown_entry_point() {
    let wsl = Wsl::new();
    wsl.0.compile("auto");
    for mode in ["local", "global"] {
        for case in ["by_dlsym", "by_resolver", "by_unversioned_name", "launched_by_resolver"] {
            let report = wsl.watch(mode, &["--auto-graph=always"], &["./auto", case]).report;
            report.assert_healthy();
            let auto = report.processes[0].auto_graph.as_ref().unwrap();
            assert_eq!(auto.off_because, None, "{mode} {case}");
            assert!(report.totals.auto_launches > 0, "{mode} {case}: {:?}", report.totals);
        }
    }
}

#[test]
fn a_function_that_no_file_exports_is_a_gap() {
    let wsl = Wsl::new();
    wsl.0.cc("routes", &["routes"], &[]);
    let line = ["./routes", "resolver_v2", "12000", "legacy"];
    let gaps = wsl.watch("opaque", &[], &line).report.coverage.gaps;
    assert!(matches!(&gaps[..], [gap] if gap.contains("cuStreamSynchronize")), "{gaps:?}");
}

#[test]
fn the_doctor_fails_where_the_drivers_calls_are_not_seen() {
    let wsl = Wsl::new();
    for (mode, code, line) in
        [("local", 0, "ok    interception"), ("opaque", 1, "FAIL  interception")]
    {
        let shown = wsl.graphwarden(&["doctor"]).env(MODE, mode).ran().exited(code).stdout;
        assert!(shown.contains(line) && shown.contains("ok    preload"), "{shown}");
    }
}

#[test]
fn a_process_that_opens_the_driver_behind_the_loader_is_a_gap() {
    let wsl = Wsl::new();
    wsl.0.cc("by_path", &["by_path"], &[]);
    let gate = |file: &str| {
        let script = format!("./by_path libcuda.so.1 && ./by_path {file}");
        wsl.run(&["--fail-on", "error"], &["sh", "-c", &script]).ran()
    };
    gate("wsl/libcuda.so").ok();
    assert!(gate("drivers/libcuda.so.1.1").exited(66).stderr.contains("past the shim"));
}
