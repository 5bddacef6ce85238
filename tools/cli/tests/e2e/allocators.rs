//! The C API: stale pointers inside a program's own allocator, and names for keys and steps.

use crate::support::{Launch, ReportExt, Sandbox};

fn check(cases: &[&str], expected: &[&str]) {
    check_with(&["sized", "unsized", "logged"], cases, expected);
}

fn check_with(sizes: &[&str], cases: &[&str], expected: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.compile("blocks");
    for (case, sizes) in cases.iter().flat_map(|case| sizes.iter().map(move |size| (case, size))) {
        let report = sandbox.watch(&[], &["./blocks", case, sizes]).report;
        assert_eq!(report.brief(), expected, "{case}, {sizes}");
        for operation in report.findings.iter().flat_map(|finding| &finding.operations) {
            assert!(
                operation.frames.iter().any(|frame| frame.starts_with("main")),
                "{operation:?}"
            );
        }
    }
}

#[test]
fn a_block_that_a_graph_needs_is_stale_once_freed() {
    check(
        &["dropped", "dropped_in_capture", "scratch_taken", "scratch_split", "updated_in_vain"],
        &["error stale-pointer x1"],
    );
}

#[test]
fn a_block_that_is_back_with_its_size_is_judged_by_its_call_site() {
    check_with(&["sized"], &["reused"], &["warning stale-pointer x1"]);
    check_with(&["sized"], &["reused_by_same_call"], &["note stale-pointer x1"]);
    check_with(&["unsized"], &["reused", "reused_by_same_call"], &["error stale-pointer x1"]);
}

#[test]
fn other_blocks_private_pools_and_idle_scratch_space_are_not() {
    check(
        &[
            "neighbour",
            "retained",
            "updated",
            "scratch",
            "scratch_lent",
            "later_owner",
            "recycled_in_capture",
            "renewed",
        ],
        &[],
    );
}

#[test]
fn keys_and_steps_carry_the_programs_names_and_need_no_shim_to_link() {
    let sandbox = Sandbox::new();
    sandbox.compile("blocks");
    let line = ["./blocks", "neighbour", "sized"];
    assert_eq!(sandbox.bare(&line).ran().ok().stdout, "no shim\n");
    let report = sandbox.watch(&[], &line).report;
    let key = &report.processes[0].keys[0];
    let variants = Vec::from_iter(
        key.variants.iter().map(|it| (it.name.as_deref(), it.first_kernel.as_deref())),
    );
    assert_eq!(key.name.as_deref(), Some("draft"));
    assert_eq!(variants, [(Some("decode"), Some("gw_copy")), (Some("prefill"), Some("gw_spin"))]);
}
