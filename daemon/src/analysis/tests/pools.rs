//! What a pool's remappings have to cost.

use super::*;

/// Each step maps `mapping` microseconds' worth of memory again, and then works for `working`.
fn thrashing(steps: u32, mapping: u64, working: u64, release_threshold: u64) -> Program {
    Program::repeat(steps, |program, _| {
        let (bytes, took) = (128 << 20, mapping * US);
        program.pause(mapping).emit(PoolRemapped {
            release_threshold,
            peak: bytes,
            bytes,
            mapped: bytes,
            remapped: bytes,
            took,
            ..PoolRemapped::default()
        });
        program.graph(1, 0).wait(working);
    })
}

#[test]
fn the_loss_is_the_time_in_the_allocations() {
    let report = thrashing(200, 750, 250, 0).report();
    let [finding] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!((finding.id, finding.severity), (FindingId::PoolThrash, Severity::Warning));
    assert_eq!((finding.count, finding.time_lost_ms), (200, Some(150.0)));
    assert!((3.9..4.1).contains(&finding.speedup.unwrap()), "{finding:#?}");
}

#[test]
fn a_small_share_a_short_run_or_a_chosen_threshold_is_a_note() {
    for case in [(200, 500, 50_000, 0), (40, 500, 100, 0), (200, 750, 250, 1 << 20)] {
        let found = thrashing(case.0, case.1, case.2, case.3).found();
        assert_eq!(found, [(FindingId::PoolThrash, Severity::Note)], "{case:?}");
    }
}

#[test]
fn a_few_costly_remappings_are_a_warning() {
    assert_eq!(thrashing(20, 9000, 250, 0).found(), [(FindingId::PoolThrash, Severity::Warning)]);
}

#[test]
fn rare_or_cheap_remappings_are_nothing() {
    assert_eq!(thrashing(7, 50_000, 100, 0).found(), []);
    assert_eq!(thrashing(100, 40, 100, 0).found(), []);
}
