//! Churn in real programs on a real GPU, and its absence. `tests/recordings/README.md` says where
//! each expected figure comes from.

use std::fs::File;

use flate2::read::GzDecoder;
use graphwarden_core::event::Body;
use graphwarden_core::recording;
use graphwarden_daemon::finding::churn::{ChangeEvent, EpisodeKind, Level, Recovery};
use graphwarden_daemon::finding::{FindingId, Severity};
use graphwarden_daemon::report::Detail;
use graphwarden_daemon::report::Mode;
use graphwarden_daemon::{Analysis, Report};

use crate::support::{Launch, ReportExt, Sandbox};

fn open(name: &str) -> GzDecoder<File> {
    GzDecoder::new(File::open(crate::support::recording(&format!("churn/{name}")) + ".gz").unwrap())
}

/// The report, and its full text on one line.
fn load(name: &str) -> (Report, String) {
    let sandbox = Sandbox::new();
    std::io::copy(&mut open(name), &mut File::create(sandbox.path("run.gwr")).unwrap()).unwrap();
    let report = sandbox.report("run.gwr");
    assert!(!report.simulated && report.coverage.complete, "{name}: {:?}", report.coverage);
    let text = sandbox.graphwarden(&["report", "run.gwr", "--full"]).ran().ok().stdout;
    (report, Vec::from_iter(text.split_whitespace()).join(" "))
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in {text}"));
}

#[test]
fn llamas_storm_is_two_batch_sizes_on_one_key() {
    let (report, text) = load("llama-storm");
    assert_eq!(report.alarms(), ["latency-collapse", "warmup-reset-storm"]);
    let storm = report.only("warmup-reset-storm");
    assert_says(&storm.summary, &["(462 launches) and variant", "(649 launches) share one key"]);
    assert_says(storm.advice.as_ref().unwrap(), &["ggml_cuda_graph_get_key"]);
    let differences = storm.differences.iter().map(|one| (one.event, one.level));
    assert_eq!(
        Vec::from_iter(differences),
        [(ChangeEvent::Reset, Level::Geometry), (ChangeEvent::Recapture, Level::Nothing)]
    );
    assert_says(&text, &["from 1×1×1 to 4×1×1; 649 launches instead of 462 kernel rms_norm_f32 "]);
    assert_says(&text, &["2.67 ms eager, 2.13 ms captured, 983 µs replayed", "an estimated"]);

    let draft = report.processes[0].keys.iter().max_by_key(|key| key.resets).unwrap();
    let launches = |hash| draft.variants.iter().find(|one| &one.variant == hash).unwrap().launches;
    let pattern = draft.pattern.iter().map(|step| (launches(&step.variant), step.mode));
    assert_eq!(
        Vec::from_iter(pattern),
        [(649, Mode::Eager), (462, Mode::Eager), (462, Mode::Captured), (462, Mode::Replayed)]
    );
    assert_eq!(draft.variants[0].replays_per_capture.map(f64::round), Some(1.0));
}

#[test]
fn llama_starves_gravely_when_strict_and_mildly_without_graphs() {
    let (strict, text) = load("llama-strict");
    assert_eq!(strict.brief(), ["warning graph-starvation x587"]);
    assert_says(&text, &["taking turns", "from 1×1×1 to 2×1×1", "An estimated"]);

    let (no_graphs, text) = load("llama-no-graphs");
    assert_eq!(no_graphs.brief(), ["note graph-starvation x512"]);
    assert_says(&text, &["GGML_CUDA_DISABLE_GRAPHS"]);
}

#[test]
fn the_estimate_for_llama_without_graphs_is_near_what_its_replays_save() {
    let step = |name, mode: fn(&graphwarden_daemon::report::VariantReport) -> Option<f64>| {
        let (report, _) = load(name);
        let variants = report.processes[0].keys.iter().flat_map(|key| &key.variants);
        variants.filter(|one| one.variant.starts_with("068e10e5")).find_map(mode).unwrap()
    };
    let saved =
        step("llama-no-graphs", |v| v.eager.p50_us) - step("llama-long", |v| v.replayed.p50_us);
    let note = load("llama-no-graphs").0.findings.remove(0);
    let estimated = 1e3 * note.estimated_time_lost_ms.unwrap() / note.count as f64;
    assert!((0.7..1.3).contains(&(estimated / saved)), "{estimated} µs against {saved}");
}

#[test]
fn the_caches_phases_are_episodes_and_its_loss_is_its_twins_gain() {
    // The alternating phase, by the programs' own clocks.
    const MEASURED_MS: f64 = 288.46 - 75.39;
    let (report, text) = load("cache-phases");
    let lost = report.only("graph-starvation").time_lost_ms.unwrap();
    assert!((lost / MEASURED_MS - 1.0).abs() < 0.15, "{lost} ms");
    let episodes = report.processes[0].keys[0].episodes.iter();
    let (replay, recovered) = (EpisodeKind::Replay, Some(Recovery::Recovered));
    assert_eq!(
        Vec::from_iter(episodes.map(|one| (one.kind, one.first_step, one.recovery))),
        [
            (replay, 3, None),
            (replay, 27, None),
            (EpisodeKind::Finding(FindingId::GraphStarvation), 49, recovered),
            (EpisodeKind::Finding(FindingId::LatencyCollapse), 49, recovered),
            (replay, 251, None),
        ]
    );
    assert_says(&text, &["recovered at step 251"]);
    assert!(report.only("latency-collapse").time_went_to.unwrap().eager_launching_ms > 0.9 * lost);
}

#[test]
fn a_cache_that_turns_graphs_off_never_recovers() {
    let (report, text) = load("cache-off");
    let [episode] = &report.only("graph-starvation").episodes[..] else { panic!("{text}") };
    assert_eq!((episode.end_s, episode.recovery), (None, Some(Recovery::Never)));
    assert_says(&text, &["never recovers: graphs are off for good"]);
}

#[test]
fn pytorch_is_told_what_differed() {
    for (name, framework, level, phrases) in [
        (
            "compile-shapes",
            "torch.compile",
            Level::Geometry,
            ["went from 72×1×1 to 76×1×1", "triton_"],
        ),
        (
            "recapture-scalar",
            "PyTorch",
            Level::Arguments,
            ["argument 2 of operation 7", "CUDAFunctorOnSelf_add"],
        ),
        (
            "recapture-same",
            "PyTorch",
            Level::Nothing,
            ["at 59 recaptures: the same kernels, geometry and arguments", "replay()"],
        ),
    ] {
        let (report, text) = load(name);
        assert_eq!(report.alarms(), ["instantiate-churn"], "{name}");
        assert_eq!(report.processes[0].framework.as_deref(), Some(framework));
        assert_eq!(report.only("instantiate-churn").differences[0].level, level, "{name}");
        assert_says(&text, &phrases);
    }
}

#[test]
fn graphs_that_differ_in_their_cluster_size_are_not_called_unchanged() {
    let (_, text) = load("cluster-sizes");
    assert_says(&text, &["such as the cluster size"]);
    assert!(!text.contains("nothing changed"), "{text}");
}

#[test]
fn thousands_of_tests_pass_a_gate_that_the_same_graphs_fail_as_a_cache() {
    let sandbox = Sandbox::new();
    sandbox.compile("suite");
    let alarms = |words: &str| {
        let line = Vec::from_iter(["./suite"].into_iter().chain(words.split(' ')));
        // Every loss counts, so that the verdict does not rest on this machine's speed.
        let report = sandbox.watch(&["--threshold", "loss=0,least-loss=0"], &line).report;
        assert!(report.coverage.complete, "{words}: {:?}", report.coverage);
        report.alarms()
    };
    for tests in [
        "30 buffers warmup reference",
        "3000 buffers warmup",
        "300 reference",
        "300 buffers",
        "300 buffers kept",
    ] {
        assert_eq!(alarms(tests), [""; 0], "{tests}");
    }
    assert!(alarms("100").contains(&"instantiate-churn".into()));
    assert!(alarms("100 warmup").contains(&"warmup-reset-storm".into()));
    assert!(alarms("100 kept").contains(&"graph-growth".into()));
}

/// Each with its number of graph launches.
const HEALTHY: [(&str, u64); 13] = [
    ("pytest", 90),
    ("brief-storm", 100),
    ("cluster-sizes", 12),
    ("llama-long", 4078),
    ("llama-idle", 1002),
    ("mlx-default", 1405),
    ("jax", 200),
    ("pytorch-default", 200),
    ("compile-steady", 199),
    ("piecewise", 1200),
    ("startup-unlaunched", 6000),
    ("startup-launched", 11_000),
    ("cache-phases-twin", 270),
];

#[test]
fn healthy_programs_get_no_alarm_at_their_end_or_before() {
    for (name, graph_launches) in HEALTHY {
        let (mut analysis, mut events) = (Analysis::default(), 0);
        let feed = |process, event| {
            analysis.feed(process, &event);
            events += 1;
            if events % 16 == 0 {
                assert!(
                    analysis.alerts(Some(process)).is_empty(),
                    "{name}: {:#?}",
                    analysis.report(Detail::Plain).findings
                );
            }
        };
        recording::read(open(name), feed).unwrap();
        let report = analysis.finish();
        report.assert_healthy();
        assert_eq!(report.totals.graph_launches, graph_launches, "{name}");
    }
}

#[test]
fn a_storm_is_news_within_two_seconds_of_its_start() {
    let (mut analysis, mut origin, mut told) = (Analysis::default(), 0, None);
    let feed = |process, event: graphwarden_core::event::Event| {
        analysis.feed(process, &event);
        if let Body::ProcessStarted(_) = event.body {
            origin = event.time;
        }
        let mut alerts = if told.is_none() { analysis.alerts(Some(process)) } else { Vec::new() };
        if let Some(storm) =
            alerts.extract_if(.., |one| one.finding.id == FindingId::WarmupResetStorm).next()
        {
            told = Some(((event.time - origin) as f64 / 1e9, storm.finding));
        }
    };
    recording::read(open("live"), feed).unwrap();
    let (seconds, storm) = told.unwrap();
    assert_eq!((storm.severity, storm.episodes[0].end_s), (Severity::Warning, None));
    assert!(seconds - storm.episodes[0].start_s < 2.0, "{seconds} s: {storm:#?}");
}
