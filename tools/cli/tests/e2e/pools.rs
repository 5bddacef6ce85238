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
    assert_race_repaired("after_detach");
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

#[test]
fn a_pool_that_is_emptied_at_each_wait_is_told_its_release_threshold() {
    for (case, function) in [("default_pool", "allocate"), ("own_pool", "own_pool")] {
        let report = Twins::new("pool_thrash", case).fault();
        let finding = report.only("pool-thrash");
        assert_eq!(report.alarms(), ["pool-thrash"]);
        assert!((140..150).contains(&finding.count), "{finding:#?}");
        // The simulated driver takes 2 ms or more to map a block.
        assert!(finding.time_lost_ms.unwrap() >= 2.0 * finding.count as f64, "{finding:#?}");
        assert!(finding.operations[0].frames[0].starts_with(function), "{finding:#?}");
        assert!(finding.fix.contains("cudaMemPoolAttrReleaseThreshold"), "{finding:#?}");
        assert_eq!(finding.fix.contains("cudaDeviceGetMemPool"), case == "default_pool");
    }
}

#[test]
fn a_pool_that_grows_or_is_seldom_refilled_does_not_thrash() {
    for case in ["growing", "seldom"] {
        Twins::new("pool_thrash", case).assert_correct_twin_is_left_alone();
    }
}
