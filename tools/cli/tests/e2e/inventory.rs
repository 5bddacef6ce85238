//! The inventory of graphs, and the memory that they hold.

use graphwarden_daemon::Report;
use graphwarden_daemon::report::graphs::GraphSite;

use crate::support::{Launch, ReportExt, Sandbox, recording};

const MIB: u64 = 1 << 20;

fn with_private_pools() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("libc10_cuda.so", &["mock_c10"], &["-shared", "-fPIC"]);
    sandbox.cc("pools", &["private_pools"], &["-g", "./libc10_cuda.so", "-lcuda"]);
    sandbox
}

fn watch(sandbox: &Sandbox, case: &str, twin: &str) -> Report {
    sandbox.watch(&["--record", "pools.gwr"], &["./pools", case, twin]).report
}

#[track_caller]
fn only_site(report: &Report) -> &GraphSite {
    let [site] = &report.processes[0].graphs[..] else { panic!("{:#?}", report.processes) };
    site
}

#[test]
fn a_segment_counts_for_the_first_graph_that_uses_it() {
    let sandbox = with_private_pools();
    for (twin, segments) in [("faulty", [1, 1, 1, 1]), ("correct", [1, 0, 0, 0])] {
        let report = watch(&sandbox, "pool_per_shape", twin);
        let site = only_site(&report);
        assert!(site.frames[2].starts_with("pool_per_shape (private_pools.c:"), "{site:#?}");
        assert_eq!((site.count, site.never_replayed, site.figures.replays), (4, 0, 40));
        assert_eq!(site.figures.pool_bytes, segments.iter().sum::<u64>() * 256 * MIB);
        for (graph, segments) in site.graphs.iter().zip(segments) {
            let figures = graph.figures;
            assert_eq!(
                (graph.operations, figures.replays, figures.pool_segments),
                (2, 10, segments)
            );
            assert_eq!(figures.block_bytes, 200 * MIB + 512);
            assert!(figures.build_ms > 0.0, "{graph:#?}");
        }
    }
}

#[test]
fn allocation_nodes_are_a_graphs_memory_too() {
    let report = watch(&with_private_pools(), "allocation_nodes", "correct");
    assert_eq!(report.findings, []);
    let figures = only_site(&report).figures;
    assert_eq!((figures.node_bytes, figures.pool_bytes), (3 * MIB, 0));
}

#[test]
fn the_full_text_has_each_graphs_line_and_memory() {
    let sandbox = with_private_pools();
    watch(&sandbox, "never_replayed", "faulty");
    let text = sandbox.graphwarden(&["report", "--full", "pools.gwr"]).ran().stdout;
    for part in ["from never_replayed (", "1 graph, 1 never replayed", "256 MiB in 1 segment"] {
        assert!(text.contains(part), "{part:?} in\n{text}");
    }
}

#[test]
fn the_inventory_of_a_real_program_agrees_with_its_totals_and_is_small() {
    for name in ["mlx", "mlx-no-cache", "llama-storm", "pytorch", "jax"] {
        let file = std::io::BufReader::new(std::fs::File::open(recording(name)).unwrap());
        let mut analysis = graphwarden_daemon::Analysis::default();
        graphwarden_core::recording::read(file, |key, event| analysis.feed(key, &event)).unwrap();
        for process in analysis.finish().processes {
            let sum = |of: fn(&GraphSite) -> u64| process.graphs.iter().map(of).sum::<u64>();
            let (totals, json) = (process.status.totals, serde_json::to_string(&process.graphs));
            assert_eq!(sum(|site| site.count), totals.instantiations, "{name}");
            assert_eq!(sum(|site| site.figures.replays), totals.graph_launches, "{name}");
            assert_eq!(sum(|site| site.figures.updates), totals.updates, "{name}");
            assert!(json.unwrap().len() < 50_000, "{name}");
        }
    }
}

#[test]
fn wasted_memory_is_told_with_its_line_and_the_mebibytes_to_be_had() {
    let sandbox = with_private_pools();
    for (case, saving) in [("pool_per_shape", "600 MiB"), ("never_replayed", "256 MiB")] {
        assert_eq!(watch(&sandbox, case, "correct").findings, []);
        let report = watch(&sandbox, case, "faulty");
        assert_eq!(report.alarms(), ["graph-memory-waste"]);
        let finding = report.only("graph-memory-waste");
        assert!(finding.summary.contains(saving), "{finding:#?}");
        assert!(finding.operations[0].frames[2].starts_with(case), "{finding:#?}");
    }
}

#[test]
fn pools_that_hold_outputs_are_no_waste() {
    assert_eq!(watch(&with_private_pools(), "outputs_fill_the_pools", "correct").findings, []);
}

/// The program checks its own results. No call may fail, not even one of the shim's.
fn with_timed_nodes(case: &str) -> (Sandbox, Report) {
    let sandbox = Sandbox::new();
    sandbox.cc("timed", &["timed_nodes"], &["-g", "-lcuda"]);
    sandbox.write("driver.log", "");
    let mut run =
        sandbox.run(&["--profile", "--record", "timed.gwr"], &["./timed", case, "faulty"]);
    run.env("CUDA_LOG_FILE", "driver.log").ran().ok();
    assert_eq!(sandbox.command("cat", &["driver.log"]).ran().ok().stdout, "");
    let report = sandbox.report("timed.gwr");
    (sandbox, report)
}

#[test]
fn profile_lists_a_graphs_costliest_nodes_by_line() {
    for case in ["chain", "branches"] {
        let (sandbox, report) = with_timed_nodes(case);
        let [slow, quick] = &only_site(&report).nodes[..] else { panic!("{report:#?}") };
        assert!(slow.frames[1].starts_with("slow_layer (timed_nodes.c:"), "{slow:#?}");
        assert_eq!((slow.kernel.as_deref(), slow.nodes), (Some("gw_spin"), 1.0));
        assert_eq!((quick.kernel.as_deref(), quick.nodes), (Some("gw_copy"), 15.0));
        assert_eq!(only_site(&report).figures.replays, 400);
        let text = sandbox.graphwarden(&["report", "--full", "timed.gwr"]).ran().stdout;
        assert!(text.lines().any(|it| it.contains("spin (common.h:") && it.ends_with("gw_spin")));
    }
}

#[test]
fn so_it_does_for_a_graph_that_is_seldom_replayed() {
    assert_eq!(only_site(&with_timed_nodes("seldom").1).nodes.len(), 2);
}

#[test]
fn timing_its_nodes_keeps_an_executables_launches_in_order_and_its_patches_in_force() {
    assert!(!only_site(&with_timed_nodes("changes_stream").1).nodes.is_empty());
    assert_eq!(only_site(&with_timed_nodes("patched").1).nodes, []);
}

#[test]
fn nodes_are_not_timed_where_a_copy_could_block() {
    assert_eq!(only_site(&with_timed_nodes("large").1).nodes, []);
    assert_eq!(only_site(&with_timed_nodes("behind_held_work").1).nodes, []);
}
