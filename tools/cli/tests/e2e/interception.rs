//! The shim sees a program by every route to the driver, and changes nothing else for it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use graphwarden_daemon::Report;

use crate::support::{Launch, ReportExt, Sandbox};

const DRIVER_VERSION: &str = "GRAPHWARDEN_SIM_DRIVER_VERSION";
/// `ROUNDS` in routes.c.
const ROUNDS: u64 = 4;
/// Signatures change under one name at 12000, 12030, 13000 and 13010.
pub const VERSIONS: [&str; 6] = ["11080", "12000", "12030", "12080", "13000", "13010"];

fn check_simulated(route: &str, versions: &[&str]) {
    let sandbox = Sandbox::new();
    check_route(&sandbox, route, versions, |options, line| sandbox.run(options, line));
}

/// `run` gives `graphwarden run` with these options and this command line.
pub fn check_route(
    sandbox: &Sandbox,
    route: &str,
    versions: &[&str],
    run: impl Fn(&[&str], &[&str]) -> Command,
) {
    let flags: &[_] = if route == "linked" { &["-DLINKED", "-lcuda"] } else { &[] };
    sandbox.cc("routes", &["routes"], flags);
    for (version, null_stream) in versions.iter().flat_map(|v| [(v, "legacy"), (v, "per-thread")]) {
        let line = ["./routes", route, version, null_stream];
        println!("{line:?}");
        let bare = sandbox.bare(&line).env(DRIVER_VERSION, "13010").ran().ok();
        assert_eq!(bare.stdout, format!("{ROUNDS} wrong\n"));

        let mut run = run(&["--json", "report.json"], &line);
        assert_eq!(run.env(DRIVER_VERSION, "13010").ran().ok().stdout, "0 wrong\n");
        let report: Report = sandbox.read_json("report.json");
        report.assert_repaired("alloc-not-ordered", ROUNDS);
        assert!(report.coverage.complete, "{:?}", report.coverage);
        assert!(report.all("free-not-ordered").is_empty(), "the context wait was not seen");
        let totals = report.totals;
        assert_eq!((totals.kernel_launches, totals.graph_launches), (ROUNDS, ROUNDS));
        assert_eq!((totals.instantiations, totals.updates), (1, ROUNDS / 2));
        let launch = &report.only("alloc-not-ordered").operations[1];
        assert_eq!(launch.kernel.as_deref(), Some("gw_copy"));
        assert!(launch.stream.as_ref().unwrap().contains(null_stream), "{launch:?}");
    }
}

#[test]
fn linked_directly() {
    check_simulated("linked", &["12000"]);
}

#[test]
fn by_dlsym_on_the_drivers_handle() {
    check_simulated("handle", &["12000"]);
}

#[test]
fn by_dlsym_in_the_global_scope() {
    check_simulated("global", &["12000"]);
}

#[test]
fn by_the_first_resolver() {
    check_simulated("resolver", &VERSIONS);
}

#[test]
fn by_the_second_resolver() {
    check_simulated("resolver_v2", &VERSIONS);
}

#[test]
fn other_lookups_and_probes_give_what_they_give_without_the_shim() {
    let sandbox = Sandbox::new();
    for (name, more) in [("first", None), ("second", None), ("plugin", Some("-DPLUGIN"))] {
        let define = format!("-DNAME=\"{name}\"");
        let flags = Vec::from_iter(["-shared", "-fPIC", &define].into_iter().chain(more));
        sandbox.cc(&format!("lib{name}.so"), &["foreign_library"], &flags);
    }
    sandbox.cc("lookups", &["lookups"], &["-Wl,--no-as-needed", "./libfirst.so", "./libsecond.so"]);

    let bare = sandbox.bare(&["./lookups"]).ran().ok().stdout;
    for line in [
        "after the program: first",
        "after the first: second",
        "plugin finds itself: 1",
        "probe: missing, error",
        "plugin's cuInit: 4242",
        "hooked: found, no error",
    ] {
        assert!(bare.lines().any(|found| found == line), "{line} in {bare}");
    }
    let watched = sandbox.watch(&[], &["./lookups"]);
    assert_eq!(watched.ran.stdout, bare);
    assert_eq!(watched.report.processes.len(), 1);
}

#[test]
fn the_drivers_errors_come_back_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.compile("errors");
    let bare = sandbox.bare(&["./errors"]).ran().ok().stdout;
    let watched = sandbox.watch(&[], &["./errors"]);
    assert_eq!(watched.ran.stdout, bare.strip_suffix("wrong\n").unwrap().to_owned() + "right\n");
    let totals = watched.report.totals;
    assert_eq!((totals.kernel_launches, totals.graph_launches), (2, 1), "refusals do not count");
    assert_eq!((totals.refused_updates, totals.edges_inserted), (1, 1));
}

#[test]
fn an_old_driver_has_its_gap_stated_and_copies_still_repaired() {
    let sandbox = Sandbox::new();
    sandbox.compile("uses");
    for (version, gaps) in [("12000", 1), ("12030", 1), ("12040", 0)] {
        let line = ["./uses", "copy_node", "alloc", "unordered"];
        let ran = sandbox.run(&["--json", "old.json"], &line).env(DRIVER_VERSION, version).ran();
        let (ran, report) = (ran.ok(), sandbox.read_json::<Report>("old.json"));
        assert_eq!(ran.stdout, "right\n");
        report.assert_repaired("alloc-not-ordered", 1);
        assert_eq!((report.coverage.gaps.len(), report.coverage.complete), (gaps, gaps == 0));
        for gap in &report.coverage.gaps {
            assert!(gap.contains("12.4") && ran.stderr.contains(gap), "{gap} in {ran:?}");
        }
    }
}

pub fn exports(sandbox: &Sandbox, library: &Path) -> BTreeSet<String> {
    let listing = sandbox.command("nm", &["-D", "--defined-only"]).arg(library).ran().ok().stdout;
    listing.lines().filter_map(|line| Some(line.split_whitespace().last()?.into())).collect()
}

/// `cuGraphLaunch` for `cuGraphLaunch_ptsz`.
fn family(symbol: &str) -> &str {
    symbol.split('_').next().unwrap()
}

#[test]
fn a_hooked_call_is_hooked_in_every_abi_and_with_the_right_twin() {
    let sandbox = Sandbox::new();
    let shim = exports(&sandbox, &sandbox.shim);
    let driver = exports(&sandbox, &sandbox.sim.join("libcuda.so.1"));
    assert!(shim.contains("cuGraphLaunch_ptsz") && driver.contains("cuMemcpy_ptds"));

    let hooked: BTreeSet<_> = shim.iter().map(|symbol| family(symbol)).collect();
    let missed = driver.difference(&shim).filter(|symbol| hooked.contains(family(symbol)));
    assert_eq!(Vec::from_iter(missed), [""; 0], "the driver has these and the shim does not");

    let invented = shim.difference(&driver).filter(|symbol| {
        let plain = symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds"));
        plain.is_some_and(|plain| driver.contains(plain))
    });
    assert_eq!(Vec::from_iter(invented), [""; 0], "the driver has no such twins");
}

/// A child that is forked during `dl_iterate_phdr` hangs in its first `dlopen`.
#[test]
fn a_fork_waits_for_a_stack_walk() {
    let sandbox = Sandbox::new();
    sandbox.cc("forks", &["forks_while_walking"], &["-rdynamic", "-lcuda"]);
    let watched = sandbox.watch(&[], &["./forks"]);
    assert_eq!(watched.ran.stdout, "1 held up, 0 overtaken\n");
    let operations = &watched.report.only("alloc-not-ordered").operations;
    assert!(operations.iter().all(|it| !it.frames.is_empty()), "{operations:?}");
}

#[test]
fn an_exec_with_a_list_gets_its_arguments_and_variables_and_may_fail() {
    let sandbox = Sandbox::new();
    sandbox.cc("exec_lists", &["exec_lists"], &[]);
    let lines = ["0", "0", "1 a", "2 a b", "3 a b c", "8 a b c d e f g h"];
    let expected = lines.map(|line| format!("own {line}\nown {line}\ngiven {line}\n")).concat();
    assert_eq!(sandbox.bare(&["./exec_lists"]).ran().ok().stdout, expected);
    assert_eq!(sandbox.run(&[], &["./exec_lists"]).ran().ok().stdout, expected);
}
