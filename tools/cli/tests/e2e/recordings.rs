//! The analysis of real programs on a real GPU. `tests/recordings/README.md` says where each
//! expected figure comes from.

use graphwarden_daemon::Report;

use crate::support::{Launch, ReportExt, Sandbox, recording};

fn load(name: &str) -> Report {
    let report = Sandbox::new().report(&recording(name));
    assert!(!report.simulated);
    assert_eq!((report.processes.len(), report.coverage.dropped), (1, 0));
    assert!(report.coverage.complete, "{:?}", report.coverage);
    report
}

/// Compares with the numbers of "warmup complete" and "warmup reset" lines in llama.cpp's log.
fn llama(name: &str, completes: u64, resets: u64, launches: [u64; 2]) -> Report {
    let report = load(name);
    let totals = report.totals;
    assert_eq!((totals.captured_steps, totals.resets), (completes, resets));
    assert_eq!([totals.graph_launches, totals.kernel_launches], launches);
    assert_eq!(totals.edges_inserted, 0);
    report
}

/// The eager, captured and replayed steps of the variants with this many launches.
fn steps_of(report: &Report, launches: u32) -> [u64; 3] {
    let variants = report.processes[0].keys.iter().flat_map(|key| &key.variants);
    variants.filter(|variant| variant.launches == launches).fold([0; 3], |[e, c, r], variant| {
        [e + variant.eager.steps, c + variant.captured.steps, r + variant.replayed.steps]
    })
}

#[test]
fn llama_with_a_draft_model_is_a_storm_between_its_two_batch_sizes() {
    let report = llama("llama-storm", 191, 191, [1106, 221_292]);
    let alarms = report.alarms();
    for id in ["warmup-reset-storm", "latency-collapse"] {
        assert!(alarms.iter().any(|alarm| alarm == id), "{alarms:?}");
    }
    let storm = report.only("warmup-reset-storm");
    assert!((182..=191).contains(&storm.count), "nearly all resets are the storm's: {storm:#?}");
    assert!(storm.time_lost_ms > Some(0.0), "{storm:#?}");
    for (operation, launches) in storm.operations.iter().zip(["462", "649"]) {
        assert!(operation.what.contains(launches), "{operation:?}");
        assert!(operation.kernel.as_ref().unwrap().starts_with("rms_norm_f32<"), "{operation:?}");
    }
    assert!(steps_of(&report, 462).iter().all(|&steps| steps >= 180), "batch 1 takes every mode");
    assert!(matches!(steps_of(&report, 649), [180..=191, 0, 0]), "batch 4 never gets a graph");
}

#[test]
fn llama_without_a_draft_model_is_healthy_despite_its_resets() {
    llama("llama-healthy", 5, 4, [1014, 4809]).assert_healthy();
}

#[test]
fn llama_with_strictly_alternating_batches_stays_eager_and_is_no_storm() {
    let report = llama("llama-strict", 5, 5, [578, 334_390]);
    assert!(report.all("warmup-reset-storm").is_empty(), "{:#?}", report.findings);
    for launches in [462, 649] {
        assert!(matches!(steps_of(&report, launches), [290..=294, 0, 0]), "{launches}");
    }
}

#[test]
fn llama_without_graphs_is_healthy_and_does_the_same_steps() {
    let report = llama("llama-no-graphs", 0, 0, [0, 277_794]);
    report.assert_healthy();
    let with_graphs = load("llama-healthy");
    let variants = |report: &Report| {
        let variants = report.processes[0].keys.iter().flat_map(|key| &key.variants);
        Vec::from_iter(
            variants.map(|v| (v.launches, v.eager.steps + v.captured.steps + v.replayed.steps)),
        )
    };
    assert_eq!(variants(&report), variants(&with_graphs));
}

#[test]
fn mlx_is_healthy_with_and_without_its_buffer_cache() {
    for name in ["mlx", "mlx-no-cache"] {
        let report = load(name);
        report.assert_healthy();
        let totals = report.totals;
        assert_eq!(totals.graph_launches, 1405);
        // MLX builds a graph for every launch.
        assert_eq!(totals.instantiations + totals.updates, 1405);
    }
}

#[test]
fn pytorch_and_jax_build_once_and_replay() {
    for name in ["pytorch", "jax"] {
        let report = load(name);
        report.assert_healthy();
        let totals = report.totals;
        assert_eq!((totals.graph_launches, totals.instantiations), (200, 1));
        assert_eq!((totals.captured_steps, totals.replayed_steps, totals.resets), (1, 199, 0));
    }
}

#[test]
fn races_through_cudart_are_repaired_in_every_round() {
    for (name, id, kernel, stream) in [
        ("cudart-legacy-alloc-race", "alloc-not-ordered", "fill", "legacy"),
        ("cudart-per-thread-free-race", "free-not-ordered", "copy_floats", "per-thread"),
    ] {
        let report = load(name);
        report.assert_repaired(id, 200);
        let operations = &report.only(id).operations;
        assert!(operations.iter().any(|one| one.kernel.as_deref() == Some(kernel)), "{name}");
        assert!(operations[0].stream.as_ref().unwrap().contains(stream), "{operations:?}");

        let text = Sandbox::new().graphwarden(&["report", &recording(name)]).ran().ok().stdout;
        assert!(
            text.contains(id) && text.contains(kernel) && !text.contains("simulated"),
            "{text}"
        );
    }
}
