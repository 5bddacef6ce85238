//! Graphs whose kernels were unloaded, calls that the driver refuses, and updates that it ignores.

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::Finding;

use super::captures::assert_is;
use crate::support::{Launch, ReportExt, Twins, Watched};

/// The faulty twin's one finding. The program must print what it does bare.
#[track_caller]
fn only_finding(program: &str, case: &'static str, brief: &str) -> (String, Finding) {
    let twins = Twins::new(program, case);
    twins.assert_correct_twin_is_left_alone();
    let (bare, Watched { ran, report }) = twins.run("faulty", &[]);
    assert_eq!(ran.stdout, bare, "{case}");
    assert_eq!(report.brief(), [brief], "{case}: {:#?}", report.findings);
    assert_eq!(twins.sandbox.report("faulty.gwr").findings, report.findings);
    (bare, report.findings[0].clone())
}

#[track_caller]
fn stale(case: &'static str, call: &str) -> Finding {
    let (_, finding) = only_finding("stale_kernels", case, "error stale-kernel x1");
    let summary = format!("{call} was given a graph whose kernel gw_copy had been unloaded");
    assert_eq!(finding.summary, summary, "{case}");
    finding
}

#[test]
fn a_stale_kernel_is_shown_with_its_capture_its_unload_and_the_call() {
    let [made, unloaded, call] = &stale("launched", "cuGraphLaunch").operations[..] else {
        panic!()
    };
    assert_is(made, "graph 1 was captured", "twins", "capture_copy");
    assert_is(unloaded, "cuModuleUnload unloaded the module", "twins", "drop_module");
    assert_is(call, "cuGraphLaunch", "twins", "replay");
    assert_eq!(unloaded.kernel.as_deref(), Some("gw_copy"));
}

#[test]
fn a_launch_needs_the_kernels_that_its_nodes_have_now() {
    for case in [
        "another_module",
        "launched_after_an_update",
        "patched",
        "enabled_again",
        "in_a_conditional_body",
    ] {
        stale(case, "cuGraphLaunch");
    }
}

#[test]
fn each_call_that_takes_a_graph_is_checked_though_the_handle_is_in_use_again() {
    for (case, call) in [
        ("uploaded", "cuGraphUpload"),
        ("instantiated", "cuGraphInstantiate"),
        ("instantiated_with_no_shadow", "cuGraphInstantiate"),
        ("edited", "cuGraphInstantiate"),
        ("used_for_an_update", "cuGraphExecUpdate"),
        ("child_patched", "cuGraphExecChildGraphNodeSetParams"),
    ] {
        stale(case, call);
    }
}

#[test]
fn a_library_takes_its_kernels_functions_and_modules_with_it() {
    for case in ["library_kernel", "library_function", "library_module"] {
        let unloaded = &stale(case, "cuGraphLaunch").operations[1];
        assert_is(unloaded, "cuLibraryUnload unloaded the library", "twins", "drop_library");
    }
}

#[test]
fn a_stale_kernel_is_told_though_the_driver_crashes_in_the_call() {
    let Twins { sandbox, .. } = Twins::new("stale_kernels", "driver_crashes");
    let line = ["./twins", "driver_crashes", "faulty"];
    sandbox.run(&["--json", "report.json"], &line).ran().killed_by(libc::SIGSEGV);
    let report: Report = sandbox.read_json("report.json");
    assert_eq!(report.brief(), ["error crash x1", "error stale-kernel x1"]);
    assert_eq!(report.findings[0], *report.only("stale-kernel"));
    assert!(report.only("crash").fix.contains("stale-kernel"), "{:#?}", report.findings);
}

/// What these programs print includes the driver's error log.
#[track_caller]
fn refused(case: &'static str, severity: &str) -> Finding {
    only_finding("refusals", case, &format!("{severity} graph-call-refused x1")).1
}

#[test]
fn a_refused_node_is_told_with_the_limit_that_it_passed() {
    for (case, limit) in [
        ("grid", "gridDim.y is 65536, and the device allows 65535"),
        ("empty_grid", "gridDim.x is 0, and has to be at least 1"),
        ("block", "blockDim.z is 65, and the device allows 64"),
        ("threads", "a block has 2048 threads, and the device allows 1024"),
        ("shared_memory", "1048576 bytes of dynamic shared memory, and the device allows 232448"),
        (
            "kernels_shared_memory",
            "65537 bytes of dynamic shared memory, and the kernel's limit is 65536",
        ),
    ] {
        let Finding { summary, operations, .. } = refused(case, "error");
        assert!(
            summary.starts_with("cuGraphAddKernelNode was refused for kernel gw_copy"),
            "{summary}"
        );
        assert!(summary.ends_with(limit), "{summary}");
        assert_is(&operations[0], "made", "twins", "new_graph");
        assert_is(&operations[1], "CUDA_ERROR_INVALID_VALUE", "twins", "try_to_add");
    }
}

#[test]
fn a_refusal_that_is_ignored_is_shown_with_the_call_that_went_ahead() {
    const TALL: &str = "gridDim.z is 70000, and the device allows 65535";
    for (case, call, limit, later) in [
        (
            "large_cluster",
            "cuGraphKernelNodeSetAttribute",
            "16 blocks, and the portable limit is 8",
            "cuGraphInstantiate",
        ),
        (
            "uneven_cluster",
            "cuGraphKernelNodeSetAttribute",
            "4, which does not divide gridDim.x of 6",
            "cuGraphInstantiate",
        ),
        ("node_left_out", "cuGraphAddKernelNode", TALL, "cuGraphInstantiate"),
        ("launch_into_capture", "cuLaunchKernelEx", TALL, "cuGraphInstantiate"),
        ("patch_left_out", "cuGraphExecKernelNodeSetParams", TALL, "cuGraphLaunch"),
    ] {
        let Finding { summary, operations, .. } = refused(case, "error");
        assert!(summary.starts_with(call) && summary.ends_with(limit), "{summary}");
        assert_is(&operations[1], call, "twins", case);
        assert!(operations[2].what.starts_with(later), "{operations:#?}");
    }
}

#[test]
fn a_refused_launch_that_breaks_its_capture_is_one_finding_with_the_limit() {
    let (_, finding) = only_finding("refusals", "launch_breaks_capture", "error capture-broken x1");
    assert!(finding.cause.contains("kernel gw_copy because gridDim.z is 70000"), "{finding:#?}");
}

#[test]
fn a_refused_update_matters_only_if_the_old_graph_is_launched_in_its_place() {
    for (case, severity) in
        [("update_or_instantiate", "warning"), ("update_or_run_eagerly", "note")]
    {
        let finding = refused(case, severity);
        assert_eq!(finding.summary, "cuGraphExecUpdate was refused: the topology changed");
        assert_is(&finding.operations[1], "(910)", "twins", "try_update");
    }
}

#[test]
fn a_refused_update_is_told_if_the_program_dies_of_it() {
    let twins = Twins::new("refusals", "update_or_abort");
    twins.assert_correct_twin_is_left_alone();
    let line = ["./twins", "update_or_abort", "faulty"];
    twins.sandbox.run(&["--json", "report.json"], &line).ran().killed_by(libc::SIGABRT);
    let report: Report = twins.sandbox.read_json("report.json");
    assert_eq!(report.brief(), ["error crash x1", "warning graph-call-refused x1"]);
}

#[test]
fn with_no_limit_the_driver_is_quoted_and_later_errors_are_left_out() {
    let finding = refused("cycle", "warning");
    assert_eq!(
        finding.summary,
        r#"cuGraphInstantiateWithFlags was refused: "The graph has a cycle""#
    );
    assert_is(&finding.operations[2], "cuGraphLaunch", "twins", "cycle");
    assert!(
        refused("launch_with_no_event", "warning").summary.starts_with("cuGraphLaunch was refused")
    );
}

#[test]
fn a_driver_with_no_log_gives_only_its_code() {
    let Twins { sandbox, .. } = Twins::new("refusals", "cycle");
    let mut run = sandbox.run(&["--json", "report.json"], &["./twins", "cycle", "faulty"]);
    run.env("GRAPHWARDEN_SIM_DRIVER_VERSION", "12080").ran().ok();
    let report: Report = sandbox.read_json("report.json");
    let summary = &report.only("graph-call-refused").summary;
    assert!(summary.ends_with("refused: CUDA_ERROR_INVALID_VALUE (1)"), "{summary}");
}

#[test]
fn a_probe_gets_no_finding() {
    Twins::new("refusals", "probe").assert_correct_twin_is_left_alone();
}

#[test]
fn an_update_that_leaves_a_cluster_as_it_was_gives_wrong_data_and_both_shapes() {
    const GROWN: &str = "clusters of 2×1×1 instead of clusters of 4×1×1";
    for (case, brief, shapes) in [
        ("in_a_child", "error update-ignored x1", GROWN),
        ("child_patched", "error update-ignored x1", GROWN),
        ("gained", "error update-ignored x1", "no clusters instead of clusters of 8×1×1"),
        ("lost", "error update-ignored x1", "clusters of 2×1×1 instead of no clusters"),
        ("direct", "error update-ignored x1", GROWN),
        ("changed_twice", "error update-ignored x2", GROWN),
        ("read_back", "error update-ignored x1", GROWN),
        ("set_as_an_attribute", "error update-ignored x1", GROWN),
        ("compiled_in", "error update-ignored x1", GROWN),
    ] {
        let twins = Twins::new("clusters", case);
        twins.assert_correct_twin_is_left_alone();
        let (bare, Watched { report, .. }) = twins.run("faulty", &[]);
        assert_eq!(bare, "wrong\n", "{case}");
        assert_eq!(report.brief(), [brief], "{case}");
        let summary = &report.findings[0].summary;
        assert!(summary.ends_with(&format!("kernel gw_fold is left with {shapes}")), "{summary}");
    }
}

#[test]
fn an_ignored_update_is_shown_with_both_graphs() {
    let (_, finding) = only_finding("clusters", "direct", "error update-ignored x1");
    let [first, later, call] = &finding.operations[..] else { panic!() };
    assert_is(first, "2×1×1", "twins", "first_graph");
    assert_is(later, "4×1×1", "twins", "later_graph");
    assert_is(call, "cuGraphExecUpdate returned no error", "twins", "change");
}
