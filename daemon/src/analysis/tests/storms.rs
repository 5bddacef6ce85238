//! Steps, storms and collapses.

use super::*;

#[test]
fn a_storm_is_counted_and_priced() {
    let report = Program::default().cached([1, 1, 1, 4].repeat(50)).report();
    let totals = report.totals;
    assert_eq!(
        [totals.eager_steps, totals.captured_steps, totals.replayed_steps, totals.resets],
        [100, 50, 50, 50]
    );
    let [storm, collapse] = &report.findings[..] else { panic!("{:?}", report.findings) };
    assert_eq!([(storm.id, storm.severity), (collapse.id, collapse.severity)], [STORM, COLLAPSE]);
    // From the first reset on, each round loses 2 ms eager and 1.5 ms capturing. The rival is
    // never replayed, and is taken to lose half of its 3 ms.
    assert_eq!((storm.count, storm.time_lost_ms), (49, Some(49.0 * 3.5)));
    assert_eq!(storm.estimated_time_lost_ms, Some(49.0 * 1.5));
    let went = storm.time_went_to.unwrap();
    assert_eq!(
        [went.eager_launching_ms, went.graph_management_ms, went.gpu_ms],
        [171.5, 73.5, 0.0]
    );
    assert!((storm.speedup.unwrap() - 9.5 / 4.5).abs() < 0.03, "{:?}", storm.speedup);
    // A collapse needs three replays to compare with.
    assert_eq!((collapse.count, collapse.time_lost_ms), (94, Some(47.0 * 3.5)));
}

#[test]
fn storms_of_other_shapes_are_found() {
    assert_eq!(Program::default().cached([1, 1, 4].repeat(30)).found(), [STORM], "never replayed");
    assert_eq!(
        Program::default().cached([1, 1, 1, 2, 2, 2, 3, 3, 3].repeat(20)).found(),
        [STORM, COLLAPSE]
    );
    assert_eq!(
        Program::default().cached([1, 1, 1, 1, 1, 1, 1, 1, 4].repeat(20)).found(),
        [STORM, COLLAPSE],
        "mostly fast, and a third of the time is lost"
    );
}

#[test]
fn strict_alternation_after_replay_is_no_storm() {
    let mut program = Program::default();
    program.cached([1; 24]).cached([4; 24]).cached([1, 4].repeat(100)).cached([1; 24]);
    assert_eq!(program.found(), [STARVED, COLLAPSE]);
}

#[test]
fn prefills_between_long_decodes_are_healthy() {
    let mut program = Program::repeat(200, |program, request| {
        program.cached([100 + request]).cached([1; 40]).pause(2_000_000);
    });
    let report = program.report();
    assert_eq!((report.totals.resets, report.findings), (199, vec![]));
}

#[test]
fn frequent_prefills_that_evict_nothing_are_healthy() {
    let mut program = Program::repeat(500, |program, number| {
        program.eager(50, 5000).wait(0).graph(1, u64::from(number == 0)).wait(1000);
    });
    assert_eq!(program.found(), [EAGER], "the prefill recurs");
}

#[test]
fn rebuilding_at_every_step_is_not_a_storm() {
    let mut program = Program::repeat(500, |program, _| {
        program.eager(50, 100).wait(0).graph(1, 300).wait(1000).graph(2, 300).wait(1000);
    });
    assert_eq!(program.found(), [EAGER], "the prefill recurs");
}

#[test]
fn a_long_eager_warmup_before_the_first_replay_is_healthy() {
    let mut program = Program::repeat(100, |program, _| _ = program.eager(1, 3000).wait(0));
    assert_eq!(program.cached([1; 100]).found(), []);
}

#[test]
fn a_host_that_looks_late_causes_no_alarm() {
    let mut program = Program::default();
    program.cached([1; 50]);
    for _ in 0..50 {
        program.graph(1, 0).pause(500_000).wait(5);
        program.eager(1, 200).pause(50_000).wait(5);
    }
    let report = program.report();
    assert_eq!(report.findings, []);
    assert!(report.processes[0].keys[0].variants[0].replayed.p99_us.unwrap() < 1010.0);
}

#[test]
fn a_backlog_is_not_a_baseline() {
    let mut program = Program::repeat(1000, |program, _| _ = program.graph(1, 0).pause(2));
    program.wait(1_000_000);
    (0..100).for_each(|_| _ = program.graph(1, 0).wait(1000));
    let report = program.report();
    assert_eq!((report.totals.replayed_steps, report.findings), (1100, vec![]));
}

#[test]
fn replays_that_slow_down_by_themselves_are_a_note() {
    let mut program = Program::repeat(100, |program, n| {
        _ = program.graph(1, 0).wait(if n < 50 { 1000 } else { 5000 })
    });
    let [drift] = &program.report().findings[..] else { panic!() };
    assert_eq!((drift.id, drift.severity), (FindingId::LatencyCollapse, Severity::Note));
    assert_eq!((drift.time_lost_ms, drift.time_went_to.unwrap().gpu_ms), (Some(200.0), 200.0));
}

#[test]
fn graphs_with_eager_launches_between_them_are_one_step() {
    let report = Program::repeat(20, |program, _| {
        _ = program.graph(1, 0).eager(9, 10).graph(2, 0).wait(100)
    })
    .report();
    assert_eq!([report.totals.replayed_steps, report.totals.eager_steps], [20, 0]);
    assert_eq!(report.processes[0].keys[0].variants[0].launches, 30);
}

#[test]
fn a_stream_that_is_gone_keeps_its_findings() {
    let mut program = Program::default();
    program.cached([1, 1, 1, 4].repeat(50)).emit(StreamGone { stream: STREAM, reserved: 0 });
    assert_eq!(program.found(), [STORM, COLLAPSE]);
}

#[test]
fn each_storm_is_an_episode_and_the_last_can_be_ongoing() {
    let storm = [1, 1, 1, 4].repeat(20);
    let mut program = Program::default();
    let report = program.cached(storm.clone()).cached([1; 300]).cached(storm).report();
    let [first, second] = &report.findings[0].episodes[..] else { panic!("{report:#?}") };
    assert_eq!((first.first_step, first.last_step), (4, 82));
    assert_eq!((first.recovery, first.recovered_step), (Some(Recovery::Recovered), Some(83)));
    assert_eq!((first.start_s, first.end_s), (0.0065, Some(0.1955)));
    assert_eq!((second.first_step, second.end_s, second.recovery), (384, None, None));
}

#[test]
fn any_number_of_episodes_is_priced_and_a_few_are_listed() {
    let cost = |times| {
        let mut program = Program::repeat(times, |program, _| {
            program.cached([1; 200]).cached([4, 1, 1, 1].repeat(10));
        });
        let storm = program.report().findings.remove(0);
        (storm.episodes.len(), storm.time_lost_ms.unwrap())
    };
    assert_eq!([cost(1), cost(100)], [(1, 35.0), (16, 3500.0)]);
}

#[test]
fn the_pattern_is_the_shortest_cycle_and_starts_at_its_reset() {
    use crate::report::Mode::{Captured, Eager, Replayed};
    let pattern = |shapes: Vec<u32>| {
        let key = Program::default().cached(shapes).report().processes.remove(0).keys.remove(0);
        let name = |shape| format!("{:016x}", work(shape).variant().0);
        let shape = |variant| (1..9).find(|&shape| name(shape) == variant).unwrap();
        Vec::from_iter(key.pattern.into_iter().map(|step| (shape(step.variant), step.mode)))
    };
    let storm = [[1, 1, 1, 4].repeat(30), vec![7, 7, 8]].concat();
    assert_eq!(pattern(storm), [(4, Eager), (1, Eager), (1, Captured), (1, Replayed)]);
    assert_eq!(pattern(vec![2; 50]), [(2, Replayed)]);
    assert_eq!(pattern((0..100).collect()), []);
}

#[test]
fn thresholds_move_the_verdict() {
    let found =
        |thresholds, rounds| Program::with(thresholds).cached([1, 1, 1, 4].repeat(rounds)).found();
    assert_eq!([found("", 5), found("repeats=3", 5)], [vec![], vec![STORM]]);
    assert_eq!([found("slow=4", 20), found("window=16", 20)], [[STORM], [COLLAPSE]]);
}

#[test]
fn a_storm_outlives_a_flood_of_variants_that_never_recur() {
    let mut program = Program::repeat(20, |program, round| {
        program
            .cached([4, 1, 1, 1].repeat(10))
            .cached(1000 * (round + 1)..1000 * (round + 1) + 500);
    });
    let key = program.report().processes.remove(0).keys.remove(0);
    assert!(key.variants.len() <= 128);
    assert_eq!(
        (key.variants[0].replayed.steps, key.variants[0].replays_per_capture),
        (200, Some(1.0))
    );
}

#[test]
fn a_storm_whose_eager_steps_are_replayed_from_outside_is_repaired_if_that_saved_time() {
    let storm = |is_auto, saved| {
        let mut program = Program { is_auto, ..Program::default() };
        program.cached([1, 1, 1, 4].repeat(50));
        program.emit(AutoGraphed { probes: 1, saved, ..AutoGraphed::default() });
        let mut report = program.report();
        let variant = &report.processes[0].keys[0].variants[0];
        let steps = [variant.eager.steps, variant.auto_replayed.steps];
        let storm = report.findings.remove(0);
        (storm.id, storm.repaired, storm.estimated_time_lost_ms.is_some(), steps)
    };
    assert_eq!(storm(false, 1_000_000), (STORM.0, false, true, [50, 0]));
    assert_eq!(storm(true, 1_000_000), (STORM.0, true, false, [0, 50]));
    assert_eq!(storm(true, -1_000_000), (STORM.0, false, false, [0, 50]));
}

#[test]
fn without_probes_the_medians_tell_whether_replaying_from_outside_saved_time() {
    let is_repaired = |microseconds| {
        let mut program = Program::repeat(200, |program, step| {
            program.is_auto = step >= 5;
            program.eager(1, if step >= 5 { microseconds } else { 3000 }).wait(0);
        });
        program.emit(AutoGraphed::default());
        program.report().findings[0].repaired
    };
    assert_eq!([1000, 3500].map(is_repaired), [true, false]);
}

#[test]
fn updates_among_resets_that_the_graph_outlasts_are_no_storm() {
    let mut program = Program::repeat(400, |program, token| {
        program
            .graph(1, if token % 4 == 0 { 300 } else { 0 })
            .wait(1000)
            .eager(100 + token, 10)
            .wait(0);
    });
    assert_eq!(program.found(), []);
}
