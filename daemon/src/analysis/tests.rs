//! The detectors, on made-up timelines whose right answers can be worked out by hand.

use graphwarden_core::event::*;
use graphwarden_core::finding::{FindingId, Severity};
use graphwarden_core::hash::{Geometry, KernelId, Op, Work};
use graphwarden_core::recording::ProcessKey;
use graphwarden_core::wire::Decoder;
use proptest::prelude::*;

use super::Analysis;
use crate::Report;

const STREAM: StreamId = StreamId(1);
const US: u64 = 1000;

#[derive(Default)]
struct Program {
    analysis: Analysis,
    now: u64,
    position: u64,
    /// The shape in the one-slot cache, and how often it has run in a row.
    slot: (u32, u32),
}

fn work(shape: u32) -> Work {
    let geometry = Geometry { grid: [shape, 1, 1], ..Geometry::default() };
    std::iter::repeat_n(Op::kernel(KernelId::of(b"k"), geometry, 0), 10).collect()
}

impl Program {
    fn emit(&mut self, body: impl Into<Body>) {
        let event =
            Event { time: self.now, thread: ThreadId(1), body: body.into(), data: Vec::new() };
        self.analysis.feed(ProcessKey(0), &event);
    }

    fn pause(&mut self, microseconds: u64) -> &mut Self {
        self.now += microseconds * US;
        self
    }

    fn eager(&mut self, shape: u32, microseconds: u64) -> &mut Self {
        let began = self.now;
        self.pause(microseconds).position += 10;
        let (position, submitted) = (self.position, self.now);
        self.emit(EagerRun {
            stream: STREAM,
            reserved: 0,
            position,
            began,
            submitted,
            work: work(shape),
        });
        self
    }

    fn graph(&mut self, shape: u32, preparing: u64) -> &mut Self {
        self.pause(preparing).position += 1;
        let (position, began, preparation) = (self.position, self.now, preparing * US);
        self.emit(GraphLaunched {
            stream: STREAM,
            exec: ExecId(shape),
            position,
            began,
            preparation,
            work: work(shape),
        });
        self
    }

    fn wait(&mut self, microseconds: u64) -> &mut Self {
        let position = self.pause(microseconds).position;
        self.emit(Finished { stream: STREAM, reserved: 0, position, waited: microseconds * US });
        self
    }

    /// A call through a one-slot cache with warmup: 3 ms eager, 2.5 captured, 1 replayed.
    fn cached(&mut self, shapes: impl IntoIterator<Item = u32>) -> &mut Self {
        for shape in shapes {
            self.slot = (shape, if self.slot.0 == shape { self.slot.1 + 1 } else { 0 });
            match self.slot.1 {
                0 => self.eager(shape, 3000).wait(0),
                1 => self.graph(shape, 1500).wait(1000),
                _ => self.graph(shape, 0).wait(1000),
            };
        }
        self
    }

    fn repeat(times: u32, mut round: impl FnMut(&mut Self, u32)) -> Self {
        let mut program = Self::default();
        (0..times).for_each(|number| round(&mut program, number));
        program
    }

    fn report(&mut self) -> Report {
        std::mem::take(&mut self.analysis).finish()
    }

    fn found(&mut self) -> Vec<(FindingId, Severity)> {
        self.report().findings.iter().map(|finding| (finding.id, finding.severity)).collect()
    }
}

const STORM: (FindingId, Severity) = (FindingId::WarmupResetStorm, Severity::Warning);
const COLLAPSE: (FindingId, Severity) = (FindingId::LatencyCollapse, Severity::Warning);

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
    // Three replays set the price; each later round loses 2 ms eager and 1.5 ms capturing.
    assert_eq!((storm.count, storm.time_lost_ms), (49, Some(47.0 * 3.5)));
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
        [STORM],
        "mostly fast"
    );
}

#[test]
fn strict_alternation_after_replay_is_a_collapse_but_no_storm() {
    let mut program = Program::default();
    program.cached([1; 24]).cached([4; 24]).cached([1, 4].repeat(100)).cached([1; 24]);
    assert_eq!(program.found(), [COLLAPSE]);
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
    assert_eq!(program.found(), []);
}

#[test]
fn rebuilding_at_every_step_is_not_a_storm() {
    let mut program = Program::repeat(500, |program, _| {
        program.eager(50, 100).wait(0).graph(1, 300).wait(1000).graph(2, 300).wait(1000);
    });
    assert_eq!(program.found(), []);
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
    assert_eq!(program.found(), [(FindingId::LatencyCollapse, Severity::Note)]);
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
fn silence_and_loss_never_read_as_clean() {
    assert!(!Analysis::default().finish().coverage.complete);
    let complete = |dropped| {
        let mut program = Program::default();
        program.emit(Tally { calls: 10, dropped });
        program.report().coverage.complete
    };
    assert_eq!([complete(0), complete(1)], [true, false]);
}

proptest! {
    #[test]
    fn any_events_give_a_report_that_json_can_carry(
        events in prop::collection::vec(
            (1..23u64, prop::collection::vec(prop::sample::select(vec![0, 1, 2, 1 << 32 | 1, u64::MAX]), 17)),
            0..300,
        )
    ) {
        let words = events.into_iter().flat_map(|(kind, rest)| std::iter::once(kind | 16 << 8).chain(rest));
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        let mut analysis = Analysis::default();
        Decoder(&bytes).for_each(|event| analysis.feed(ProcessKey(0), &event));
        let report = analysis.finish();
        let parsed: Report = serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap();
        prop_assert_eq!((parsed.totals, parsed.findings.len()), (report.totals, report.findings.len()));
    }
}
