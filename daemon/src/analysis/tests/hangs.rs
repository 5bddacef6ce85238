//! When a wait is a hang.

use super::*;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

impl Program {
    fn enqueue(&mut self, exec: u32) {
        self.position += 1;
        let (stream, position, began) = (self.stream(), self.position, self.now);
        let (exec, work) = (ExecId(exec), work(exec));
        self.emit(GraphLaunched { stream, exec, position, began, preparation: 0, work });
    }

    /// The host waits for all of the stream's work, and the shim tells of that each quarter of a second.
    fn wait_for(&mut self, waited: u64, pending: Pending) {
        let (stream, position, began) = (self.stream(), self.position, self.now);
        for so_far in (SECOND..waited).step_by(250 * MS as usize) {
            self.now = began + so_far;
            self.emit(Pending { stream, awaited: position, ..pending });
            self.emit(Waiting { began, waited: so_far, ..Waiting::default() });
        }
        self.now = began + waited;
        self.emit(Finished { stream, position, waited, ..Finished::default() });
        self.emit(WaitEnded {});
    }

    fn replays(&mut self, times: usize, graphs: &[u32], waited: u64) -> &mut Self {
        for _ in 0..times {
            graphs.iter().for_each(|&exec| self.enqueue(exec));
            self.wait_for(waited, Pending::default());
        }
        self
    }

    fn hangs(&self) -> Vec<(Severity, u64, String)> {
        let findings = self.analysis.report(crate::report::Detail::Plain).findings.into_iter();
        findings
            .filter(|it| it.id == FindingId::Hang)
            .map(|it| (it.severity, it.count, it.summary))
            .collect()
    }
}

#[test]
fn a_hang_gives_its_length_and_the_usual_time_and_raises_the_bar() {
    let mut program = Program::default();
    program.replays(5, &[1], 4 * MS).replays(1, &[1], 1900 * MS);
    assert_eq!(program.hangs(), []);
    program.replays(1, &[1], 3500 * MS).replays(5, &[1], 4 * MS);
    assert_eq!(program.hangs(), [], "within twice the longest");
    program.replays(1, &[1], 9 * SECOND).replays(5, &[1], 4 * MS).replays(1, &[1], 9 * SECOND);
    let summary = " waited 9.00 s for graph 1, which usually takes 4.00 ms; the wait has ended";
    assert_eq!(program.hangs(), [(Severity::Warning, 1, summary.into())]);
}

#[test]
fn a_first_launch_that_loads_is_no_hang_and_hides_none() {
    let mut program = Program::default();
    program.replays(1, &[1], 60 * SECOND).replays(3, &[1], MS);
    assert_eq!(program.hangs(), []);
    assert_eq!(program.replays(1, &[1], 2500 * MS).hangs().len(), 1);
}

#[test]
fn a_step_of_many_graphs_usually_takes_the_time_of_one_step() {
    let pieces = Vec::from_iter(1..=80);
    let hangs =
        Program::default().replays(5, &pieces, 30 * MS).replays(1, &pieces, 2500 * MS).hangs();
    assert!(hangs[0].2.contains("usually takes 30.0 ms"), "{hangs:?}");
}

#[test]
fn queued_work_and_large_copies_get_their_time() {
    let mut program = Program::default();
    program.replays(5, &[1], 4 * MS).replays(1, &[1; 5000], 20 * SECOND).enqueue(1);
    program.wait_for(2500 * MS, Pending { copy_bytes: 40 << 30, ..Pending::default() });
    assert_eq!(program.hangs(), []);
    assert_eq!(program.replays(1, &[1; 5000], 60 * SECOND).hangs(), []);
}

#[test]
fn a_long_kernel_is_known_as_one_though_the_host_used_to_look_late() {
    let mut program = Program::default();
    for _ in 0..5 {
        program.enqueue(1);
        program.now += 5 * SECOND;
        program.wait_for(US, Pending::default());
    }
    assert_eq!(program.replays(1, &[1], 5 * SECOND).hangs(), []);
}

#[test]
fn what_may_be_a_pause_is_a_warning_only_after_long() {
    let mut rank = Program::with("pause=60");
    rank.emit(Labelled { rank: 1, ranks: 16, ..Labelled::default() });
    rank.replays(5, &[1], MS).replays(1, &[1], 50 * SECOND).replays(5, &[1], MS).replays(
        1,
        &[1],
        50 * SECOND,
    );
    assert!(matches!(rank.replays(1, &[1], 400 * SECOND).hangs()[..], [(Severity::Note, 3, _)]));
    let hangs = rank.replays(1, &[1], 4100 * SECOND).hangs();
    assert!(matches!(hangs[..], [(Severity::Warning, 1, _), (Severity::Note, 3, _)]));
}

#[test]
fn a_new_eager_run_is_judged_only_where_runs_seldom_recur() {
    let severities = |shape_of: fn(u32) -> u32, waited| {
        let mut program = Program::with("pause=60");
        for step in 0..=30 {
            program.position += 10;
            let work = work(if step < 30 { shape_of(step) } else { 1000 });
            let (began, position) = (program.now, program.position);
            program.emit(EagerRun { stream: STREAM, position, began, work, ..EagerRun::default() });
            program.wait_for(if step < 30 { MS } else { waited }, Pending::default());
        }
        Vec::from_iter(program.hangs().into_iter().map(|(severity, ..)| severity))
    };
    assert_eq!(severities(|_| 1, 70 * SECOND), []);
    assert_eq!(severities(|step| step, 3 * SECOND), [Severity::Note]);
    assert_eq!(severities(|step| step, 70 * SECOND), [Severity::Warning]);
}

#[test]
fn new_work_on_another_stream_may_be_what_holds_a_wait_up() {
    let mut program = Program::default();
    program.replays(5, &[1], MS).now += US;
    program.on(1).enqueue(2);
    program.on(0).enqueue(1);
    for (waited, expected) in [(100 * SECOND, 0), (300 * SECOND, 1)] {
        program.emit(Pending { stream: StreamId(2), ..Pending::default() });
        program.emit(Pending { stream: STREAM, awaited: program.position, ..Pending::default() });
        program.emit(Waiting { waited, ..Waiting::default() });
        assert_eq!(program.hangs().len(), expected);
    }
}

#[test]
fn hangs_are_not_told_again_as_a_collapse() {
    let ids = |thresholds| {
        let mut program = Program::with(thresholds);
        program.emit(Labelled { rank: 1, ranks: 2, ..Labelled::default() });
        program.replays(20, &[1], MS).replays(12, &[1], 3 * SECOND);
        Vec::from_iter(program.analysis.finish().findings.into_iter().map(|it| it.id))
    };
    assert_eq!(ids("hang=2"), [FindingId::Hang]);
    assert_eq!(ids("hang=100"), [FindingId::LatencyCollapse]);
}
