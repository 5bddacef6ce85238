//! Repairs inside graphs. The programs themselves check what they can see: edges, their data,
//! and which calls the driver refuses. They must pass those checks bare too.

use crate::support::{ReportExt, Twins};

const HAZARDS: [&str; 2] = ["--repair", "hazards"];
const SERIALIZE: [&str; 2] = ["--repair", "serialize"];

#[test]
fn a_cycle_is_reported_and_its_whole_graph_left_alone() {
    let twins = Twins::new("graph_edges", "cycle");
    for report in [twins.fault(), twins.run("faulty", &SERIALIZE).1.report] {
        assert_eq!(report.brief(), ["error alloc-not-ordered x1", "error free-not-ordered x1"]);
        assert_eq!(report.totals.edges_inserted, 0);
    }
}

#[test]
fn edge_data_survives_a_repair() {
    let twins = Twins::new("graph_edges", "edge_data");
    twins.cured(&[]).assert_repaired("alloc-not-ordered", 1);
    let serialized = twins.cured(&SERIALIZE);
    assert_eq!(serialized.brief(), ["error alloc-not-ordered x1 repaired"]);
    assert!(serialized.totals.edges_inserted > 1);
}

#[test]
fn a_graph_without_memory_nodes_keeps_only_its_own_edges() {
    let twins = Twins::new("graph_edges", "no_memory_nodes");
    assert_eq!(twins.fault().brief(), ["error unordered-nodes x1"]);
    for repair in [HAZARDS, SERIALIZE] {
        twins.cured(&repair).assert_repaired("unordered-nodes", 1);
    }
}

#[test]
fn the_programs_own_copy_of_an_inserted_edge_is_absorbed_once() {
    for case in ["own_copy", "own_copy_with_data", "own_copy_in_batch", "own_copy_twice_in_batch"] {
        let (bare, watched) = Twins::new("graph_edges", case).run("faulty", &[]);
        assert_eq!([bare, watched.ran.stdout], ["wrong\nright\n", "right\nright\n"]);
        watched.report.assert_repaired("alloc-not-ordered", 1);
    }
}

#[test]
fn a_conditional_body_is_ordered_against_memory_nodes() {
    for (case, id) in [("body_writes", "alloc-not-ordered"), ("body_reads", "free-not-ordered")] {
        Twins::new("graph_edges", case).cured(&[]).assert_repaired(id, 1);
    }
}

#[test]
fn updates_succeed_when_nodes_were_added_in_another_order() {
    for case in ["added_in_another_order", "child_replaced"] {
        let twins = Twins::new("graph_updates", case);
        assert_eq!(twins.fault().brief(), ["error unordered-nodes x2"]);
        for repair in [HAZARDS, SERIALIZE] {
            let watched = twins.run("faulty", &repair).1;
            assert_eq!(watched.ran.stdout, "right\n");
            assert_eq!(watched.report.brief(), ["error unordered-nodes x2 repaired"]);
        }
        let watched = twins.run("correct", &SERIALIZE).1;
        assert_eq!((&*watched.ran.stdout, watched.report.findings), ("right\n", vec![]));
        assert!(watched.report.totals.edges_inserted > 0);
    }
}

#[test]
fn a_new_need_at_an_update_is_reported_unrepaired() {
    for case in ["need_at_graph_update", "need_at_node_update"] {
        let report = Twins::new("graph_updates", case).fault();
        assert_eq!(report.brief(), ["error alloc-not-ordered x1", "error free-not-ordered x1"]);
        assert_eq!(report.totals.edges_inserted, 0);
    }
}

#[test]
fn nodes_that_never_run_as_they_were_built_raise_nothing() {
    for case in ["placeholders", "disabled_nodes"] {
        let report = Twins::new("graph_updates", case).fault();
        assert_eq!(report.brief(), ["error stale-pointer x1", "error unordered-nodes x1"]);
    }
}

#[test]
fn memory_passed_through_three_graphs_is_ordered_in_every_round() {
    let report = Twins::new("graph_memory", "three_graphs").cured(&[]);
    assert_eq!(
        report.brief(),
        ["error alloc-not-ordered x5 repaired", "error free-not-ordered x5 repaired"]
    );
    assert_eq!(report.totals.edges_inserted, 10);
}

#[test]
fn a_wait_inside_a_graph_that_stalls_is_released() {
    let (bare, watched) = Twins::new("wait_nodes", "stalls").run("faulty", &[]);
    assert_eq!([bare, watched.ran.stdout], ["right\n"; 2]);
    assert_eq!(watched.report.brief(), ["error free-not-ordered x1"]);
    assert!(watched.report.only("free-not-ordered").action.contains("stalled"));
}

#[test]
fn a_launch_in_flight_keeps_a_wait_that_its_graph_no_longer_needs() {
    let (bare, watched) = Twins::new("wait_nodes", "mended_in_flight").run("faulty", &[]);
    assert_eq!([bare, watched.ran.stdout], ["wrong\n", "right\n"]);
}

#[test]
fn a_launch_that_the_shim_takes_for_finished_still_gets_past_its_waits() {
    for case in ["stalls_after_its_event", "stalls_in_a_reset", "destroyed_after_its_event"] {
        let (bare, watched) = Twins::new("wait_nodes", case).run("faulty", &[]);
        assert_eq!([bare, watched.ran.stdout], ["right\n"; 2], "{case}");
        assert_eq!(watched.report.totals.edges_inserted, 1, "{case}");
    }
}
