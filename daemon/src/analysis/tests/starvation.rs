//! Steps that stay eager.

use crate::finding::churn::EpisodeKind;

use super::*;

fn phases() -> Program {
    let mut program = Program::default();
    program.cached([1; 24]).cached([4; 24]).cached([1, 4].repeat(100));
    program
}

#[test]
fn alternation_after_replay_is_priced_and_recovers() {
    let report = phases().cached([1; 24]).report();
    let starvation = &report.findings[0];
    assert_eq!((starvation.time_lost_ms, starvation.estimated_time_lost_ms), (Some(402.0), None));
    let episodes = report.processes[0].keys[0].episodes.iter();
    let timeline =
        episodes.map(|one| (one.kind, one.first_step, one.last_step, one.recovered_step));
    assert_eq!(
        Vec::from_iter(timeline),
        [
            (EpisodeKind::Replay, 3, 24, None),
            (EpisodeKind::Replay, 27, 48, None),
            (EpisodeKind::Finding(FindingId::GraphStarvation), 49, 249, Some(251)),
            (EpisodeKind::Finding(FindingId::LatencyCollapse), 49, 250, Some(251)),
            (EpisodeKind::Replay, 251, 272, None),
        ]
    );
}

#[test]
fn only_steady_work_that_stays_eager_never_recovers() {
    let recovery = |program: &mut Program| program.report().findings[0].episodes[0].recovery;
    assert_eq!(recovery(&mut phases()), None, "it may yet");
    let off = || {
        let mut program = phases();
        (0..24).for_each(|_| _ = program.eager(1, 3000).wait(0));
        program
    };
    assert_eq!(recovery(&mut off()), Some(Recovery::Never));
    assert_eq!(recovery(off().cached([1; 24])), Some(Recovery::Recovered));
}

/// Two shapes take turns on one stream, and another stream does `beside` at each turn.
fn alternating(microseconds: u64, beside: fn(&mut Program)) -> Program {
    Program::repeat(100, |program, _| {
        program.on(0).eager(1, microseconds).wait(0).eager(4, microseconds).wait(0);
        beside(program.on(1));
    })
}

#[test]
fn alternation_is_a_warning_only_beside_replays_and_at_a_cost() {
    let replay = |program: &mut Program| _ = program.graph(9, 0).wait(3000);
    assert_eq!(alternating(3000, replay).found(), [STARVED]);
    assert_eq!(alternating(3000, |_| {}).found(), [EAGER], "the program uses no graphs");
    assert_eq!(alternating(30, replay).found(), [EAGER], "a little work around each replay");
}

#[test]
fn one_eager_variant_beside_replays_is_a_note() {
    let mut program = Program::repeat(100, |program, _| {
        program.on(0).eager(1, 3000).wait(0).on(1).graph(9, 0).wait(1000);
    });
    assert_eq!(program.found(), [EAGER]);
}

#[test]
fn variants_that_follow_one_another_do_not_alternate() {
    let mut program = Program::repeat(1000, |program, step| {
        program.on(0).eager(step / 100, 3000).wait(0).on(1).graph(99, 0).wait(1000);
    });
    assert_eq!(program.found(), [EAGER]);
}

#[test]
fn alternating_prefills_on_a_stream_that_replays_are_a_note() {
    let mut program = Program::repeat(100, |program, _| {
        program.on(0).eager(1, 3000).wait(0).eager(4, 3000).wait(0).graph(8, 0).wait(1000);
        program.on(1).graph(9, 0).wait(1000);
    });
    assert_eq!(program.found(), [EAGER]);
}

#[test]
fn replays_that_come_later_turn_an_estimate_into_a_measurement() {
    let starved = || alternating(3000, |program| _ = program.graph(9, 0).wait(3000));
    let lost = |program: &mut Program| {
        let finding = program.report().findings.remove(0);
        (finding.time_lost_ms, finding.estimated_time_lost_ms)
    };
    assert_eq!(lost(&mut starved()), (None, Some(200.0 * 1.5)));
    assert_eq!(lost(starved().on(0).cached([1; 9])), (Some(101.0 * 2.0), Some(100.0 * 1.5)));
}

#[test]
fn idle_time_does_not_thin_out_the_speedup() {
    let speedup = |idle| {
        let mut program = Program::repeat(10, |program, _| {
            (0..10).for_each(|_| _ = program.eager(1, 3000).wait(0));
            program.pause(idle);
        });
        program.report().findings[0].speedup_at_most.unwrap()
    };
    assert_eq!(speedup(0), speedup(5_000_000));
}
