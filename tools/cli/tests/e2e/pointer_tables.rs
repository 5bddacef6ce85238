//! `run --verify`: stale pointers in tables that the host has uploaded.

use graphwarden_daemon::finding::{Evidence, Finding};

use crate::crashes::with;
use crate::support::{ReportExt, Sandbox};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("tables", &["pointer_tables"], &["-g", "-lcuda"]);
    sandbox
}

/// The faulty twin's finding, once the correct one has got none.
#[track_caller]
fn fault(sandbox: &Sandbox, case: &str) -> Finding {
    let report = |twin| sandbox.watch(&["--verify"], &["./tables", case, twin]).report;
    let (correct, faulty) = (report("correct"), report("faulty"));
    assert!(correct.coverage.complete && correct.findings.is_empty(), "{case}: {correct:#?}");
    assert_eq!(faulty.brief(), ["warning stale-pointer x1"], "{case}");
    let finding = faulty.only("stale-pointer");
    assert!(finding.summary.contains("is in a table") && finding.evidence == Evidence::Inferred);
    finding.clone()
}

#[track_caller]
fn assert_at(finding: &Finding, what: &str, function: &str) {
    let frames = &with(&finding.operations, what).frames;
    assert!(frames[0].starts_with(&format!("{function} (")), "{finding:#?}");
}

fn check(cases: &[&str]) {
    let sandbox = sandbox();
    cases.iter().for_each(|case| drop(fault(&sandbox, case)));
}

#[test]
fn the_upload_the_free_and_the_replay_are_named_and_only_under_verify() {
    let sandbox = sandbox();
    for case in ["uploaded_again", "copied_on_the_device", "uploaded_by_a_node"] {
        let finding = fault(&sandbox, case);
        assert_at(&finding, "uploaded to a table", "upload");
        assert_at(&finding, "the memory was freed", "drop");
        assert_at(&finding, "was launched", "run_to_end");
        assert_eq!(sandbox.watch(&[], &["./tables", case, "faulty"]).report.findings, []);
    }
}

#[test]
fn a_table_is_known_however_it_came() {
    check(&[
        "read_by_an_untyped_kernel",
        "uploaded_after_the_capture",
        "uploaded_from_pinned_memory",
        "source_stored_anew",
        "source_filled_by_a_host_node",
    ]);
}

#[test]
fn whatever_may_have_rewritten_an_entry_ends_it() {
    check(&[
        "one_entry_replaced",
        "replaced_by_a_shorter_list",
        "cleared",
        "set_by_a_kernel",
        "set_by_pytorch",
        "set_by_a_foreach",
        "set_in_the_graph",
        "set_by_another_graph",
        "table_freed_and_reused",
    ]);
}

#[test]
fn words_that_no_kernel_takes_for_pointers_are_none() {
    check(&["among_other_data", "only_numbers_to_pytorch", "behind_the_kernels_pointer"]);
}

#[test]
fn an_allocators_block_is_stale_though_another_has_its_place_unless_its_pool_is_private() {
    let sandbox = sandbox();
    let finding = fault(&sandbox, "block_handed_out_again");
    assert_at(&finding, "allocated again", "block_handed_out_again");
    fault(&sandbox, "block_of_a_private_pool");
}
