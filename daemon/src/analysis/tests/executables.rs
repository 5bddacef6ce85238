//! Graphs that are rebuilt, and graphs that pile up.

use super::*;

const CHURN: (FindingId, Severity) = (FindingId::InstantiateChurn, Severity::Warning);
const BUILDING: (FindingId, Severity) = (FindingId::InstantiateChurn, Severity::Note);
const GROWTH: (FindingId, Severity) = (FindingId::GraphGrowth, Severity::Warning);
const GROWING: (FindingId, Severity) = (FindingId::GraphGrowth, Severity::Note);

impl Program {
    /// Takes 500 µs. All shapes have one structure.
    fn build(&mut self, shape: u32) -> ExecId {
        self.pause(500).execs += 1;
        let (exec, work) = (ExecId(self.execs), work(shape));
        let (outline, took) = (work.structure, 500 * US);
        self.emit(GraphBuilt { exec, outline, work, took, ..GraphBuilt::default() });
        exec
    }

    /// Builds a graph and launches it this often, for 1 ms each.
    fn fresh(&mut self, shape: u32, launches: u32) -> ExecId {
        let exec = self.build(shape);
        self.launch(exec, shape, 500).wait(1000).replay(exec, shape, launches - 1);
        exec
    }

    pub(super) fn replay(&mut self, exec: ExecId, shape: u32, times: u32) -> &mut Self {
        (0..times).for_each(|_| _ = self.launch(exec, shape, 0).wait(1000));
        self
    }

    pub(super) fn destroy(&mut self, exec: ExecId) {
        self.emit(GraphGone { exec, reserved: 0 });
    }

    pub(super) fn rebuild(&mut self, rounds: u32, launches: u32) -> &mut Self {
        for _ in 0..rounds {
            let exec = self.fresh(1, launches);
            self.destroy(exec);
        }
        self
    }

    fn settle(&mut self) -> &mut Self {
        self.fresh(1, 500);
        self
    }

    fn so_far(&self) -> Vec<(FindingId, Severity)> {
        self.analysis
            .report(crate::report::Detail::Plain)
            .findings
            .iter()
            .map(|one| (one.id, one.severity))
            .collect()
    }
}

#[test]
fn a_new_graph_at_every_step_is_churn_at_once() {
    let mut program = Program::default();
    assert_eq!(program.rebuild(13, 1).so_far(), [CHURN]);
    let churn = program.rebuild(87, 1).report().findings.remove(0);
    assert_eq!((churn.count, churn.estimated_time_lost_ms), (99, Some(49.5)));
    assert!((churn.speedup.unwrap() - 1.5).abs() < 0.01, "{:?}", churn.speedup);
    assert_eq!(churn.differences[0].level, crate::finding::churn::Level::Nothing);
}

#[test]
fn churn_needs_no_wait_and_no_single_graph() {
    let mut unwaited = Program::repeat(100, |program, _| {
        let exec = program.build(1);
        program.launch(exec, 1, 500).destroy(exec);
    });
    let mut piecewise = Program::repeat(20, |program, _| {
        let pieces = Vec::from_iter((0..40).map(|_| program.build(1)));
        pieces.iter().for_each(|&exec| _ = program.launch(exec, 1, 500).launch(ExecId(0), 2, 0));
        pieces.into_iter().for_each(|exec| program.destroy(exec));
    });
    assert_eq!([unwaited.found(), piecewise.found()], [[CHURN]; 2]);
}

#[test]
fn graphs_that_earn_their_making_are_healthy() {
    assert_eq!(Program::default().rebuild(100, 40).found(), []);
    assert_eq!(Program::default().rebuild(100, 14).found(), [BUILDING], "3% of the time");
}

#[test]
fn discarding_is_forgiven_only_at_the_start() {
    assert_eq!(Program::default().rebuild(50, 1).settle().found(), [BUILDING]);
    assert_eq!(Program::default().settle().rebuild(50, 1).settle().found(), [COLLAPSE, CHURN]);
}

#[test]
fn thousands_of_captures_at_start_up_are_healthy_all_along() {
    let mut unlaunched = Program::repeat(5000, |program, shape| _ = program.build(shape));
    assert_eq!(unlaunched.replay(ExecId(1), 0, 50).found(), []);

    let mut launched = Program::repeat(5000, |program, shape| _ = program.fresh(shape, 1));
    assert_eq!(launched.so_far(), [BUILDING, GROWING]);
    launched.replay(ExecId(1), 0, 50).fresh(9999, 1);
    assert_eq!(launched.found(), [BUILDING], "one late graph is no growth");
}

#[test]
fn the_first_launch_of_a_graph_made_at_start_up_is_no_recapture() {
    let mut program = Program::repeat(500, |program, _| _ = program.build(1));
    program.launch(ExecId(1), 1, 500).wait(1000).replay(ExecId(1), 1, 20);
    for exec in (2..=500).map(ExecId) {
        program.eager(exec.0, 3000).wait(0).launch(exec, 1, 500).wait(2000);
        (exec.0 % 4 == 0).then(|| program.replay(exec, 1, 1));
    }
    let report = program.report();
    assert_eq!((report.totals.captured_steps, report.findings), (500, vec![]));
}

#[test]
fn layers_that_each_warm_up_and_keep_a_graph_are_no_storm() {
    let run = |keeps: bool| {
        let mut program = Program::repeat(12, |program, layer| {
            let exec = program.eager(1, 3000).wait(0).build(1);
            let work = Work { arguments: layer.into(), ..work(1) };
            let (stream, position, began) = (STREAM, program.position, program.now);
            program.emit(GraphLaunched {
                stream,
                exec,
                position,
                began,
                preparation: 500 * US,
                work,
            });
            program.wait(1000);
            (!keeps).then(|| program.destroy(exec));
        });
        program.replay(ExecId(1), 1, 500).found().contains(&STORM)
    };
    assert_eq!([run(true), run(false)], [false, true]);
}

#[test]
fn shapes_that_never_stop_coming_are_churn_and_growth() {
    let run = |thresholds| {
        let mut program = Program::with(thresholds);
        (0..200).for_each(|shape| _ = program.fresh(shape, 3));
        program
    };
    assert_eq!(run("").found(), [CHURN, GROWTH]);
    assert_eq!(run("startup=0.5").so_far(), [CHURN, GROWTH]);
}

#[test]
fn a_slow_leak_is_growth_even_if_all_is_destroyed_at_exit() {
    let mut program = Program::repeat(100, |program, shape| _ = program.fresh(shape, 100));
    (1..=100).for_each(|exec| program.destroy(ExecId(exec)));
    assert_eq!(program.found(), [GROWTH]);
}

#[test]
fn a_leak_in_bursts_is_growth() {
    let mut program = Program::repeat(20, |program, request| {
        (0..5).for_each(|part| _ = program.fresh(10 * request + part, 1));
        program.replay(ExecId(1), 0, 500);
    });
    assert_eq!(program.found(), [GROWTH]);
}

#[test]
fn copies_of_one_graph_are_growth_even_if_all_are_used() {
    let run = |shape: fn(u32) -> u32| {
        Program::repeat(100, |program, made| {
            program.fresh(shape(made), 30);
            (1..=made).for_each(|exec| _ = program.replay(ExecId(exec), shape(exec - 1), 1));
        })
    };
    assert_eq!([run(|_| 1).found(), run(|made| made).found()], [vec![GROWTH], vec![]]);
}

#[test]
fn a_bounded_cache_is_no_growth() {
    let mut program = Program::repeat(400, |program, made| {
        program.fresh(made, 30);
        (made >= 100).then(|| program.destroy(ExecId(made - 99)));
    });
    assert_eq!(program.found(), []);
}

#[test]
fn a_recording_that_tells_of_no_destruction_shows_no_growth() {
    let mut program = Program::repeat(200, |program, exec| {
        program.emit(GraphBuilt { exec: ExecId(exec), ..GraphBuilt::default() });
        program.launch(ExecId(exec), 1, 500).wait(1000);
    });
    let report = program.report();
    assert_eq!((report.totals.instantiations, report.findings), (200, vec![]));
}

#[test]
fn a_cache_that_is_too_small_is_told_to_grow_and_a_rebuilt_graph_is_not() {
    let mut cache = std::collections::VecDeque::new();
    let mut program = Program::repeat(300, |program, step| {
        cache.push_back(program.fresh(step % 12, 1));
        if cache.len() > 7 {
            program.destroy(cache.pop_front().unwrap());
        }
    });
    let fix = |program: &mut Program| program.report().findings.remove(0).fix;
    assert_eq!(
        fix(&mut program),
        "Make the graph cache larger: it holds 8, and needs room for 12."
    );
    assert!(fix(Program::default().rebuild(300, 1)).starts_with("Instantiate once."));
}
