//! Stream-ordered memory across pools, contexts and devices.

use crate::support::{ReportExt, Twins};

#[track_caller]
fn assert_race_repaired(case: &'static str) {
    Twins::new("pools", case).cured(&[]).assert_repaired("alloc-not-ordered", 1);
}

#[test]
fn a_race_on_an_explicit_pool_is_repaired() {
    assert_race_repaired("explicit_pool");
}

#[test]
fn a_race_across_contexts_or_devices_is_repaired() {
    assert_race_repaired("two_contexts");
    assert_race_repaired("two_devices");
}

#[test]
fn a_context_that_ends_with_work_pending_harms_nothing() {
    assert_race_repaired("after_destroy");
    assert_race_repaired("after_reset");
}

#[test]
fn a_use_in_a_conditional_body_waits_for_its_allocation() {
    assert_race_repaired("use_in_conditional_body");
}

#[test]
fn a_free_by_the_host_under_a_pending_use_is_moved_without_blocking() {
    Twins::new("pools", "freed_by_host").cured(&[]).assert_repaired("free-not-ordered", 1);
}

#[test]
fn the_free_of_an_unused_block_waits_for_its_allocation() {
    Twins::new("pools", "freed_unused").fault().assert_repaired("alloc-not-ordered", 1);
}

#[test]
fn a_moved_free_keeps_its_place_in_its_stream_and_holds_no_other_up() {
    for case in ["behind_a_released_wait", "hopeless_allocation"] {
        let (bare, watched) = Twins::new("moved_frees", case).run("faulty", &[]);
        assert_eq!([bare, watched.ran.stdout], ["right\n"; 2], "{case}");
        assert!(watched.report.only("free-not-ordered").repaired, "{case}");
    }
}

#[test]
fn a_later_end_pointer_does_not_hide_a_use() {
    let (bare, watched) = Twins::new("moved_frees", "use_then_end_pointer").run("faulty", &[]);
    assert_eq!([bare, watched.ran.stdout], ["wrong\n", "right\n"]);
    assert_eq!(watched.report.alarms(), ["free-not-ordered"]);
}
