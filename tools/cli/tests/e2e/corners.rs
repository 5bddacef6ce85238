//! Programs at the edges of what the analysis can tell apart.

use crate::support::{Launch, ReportExt, Twins};

fn brief(case: &'static str) -> Vec<String> {
    Twins::new("corners", case).run("faulty", &[]).1.report.brief()
}

#[test]
fn a_use_belongs_to_the_life_that_its_edges_put_it_in() {
    assert_eq!(brief("lives_before_uses"), [""; 0]);
}

#[test]
fn a_base_in_a_struct_freed_before_instantiation_is_stale() {
    assert_eq!(brief("struct_before_instantiation"), ["error stale-pointer x1"]);
}

#[test]
fn graph_memory_freed_before_instantiation_is_stale() {
    assert_eq!(brief("used_after_graph_free"), ["error stale-pointer x1"]);
}

#[test]
fn each_auto_free_launch_allocates_anew() {
    let watched = Twins::new("corners", "auto_free_race").run("faulty", &[]).1;
    assert_eq!(watched.ran.stdout, "right\n");
    watched.report.assert_repaired("alloc-not-ordered", 1);
}

#[test]
fn the_second_graph_of_a_kind_is_drawn_if_it_raced() {
    let twins = Twins::new("corners", "second_of_a_kind");
    twins.run("faulty", &[]);
    let mut export = twins.sandbox.graphwarden(&["export", "faulty.gwr", "--format", "dot"]);
    assert!(export.ran().ok().stdout.contains("inserted"));
}
