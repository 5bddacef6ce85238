//! Loops, and what a graph would gain in them.

use super::*;
use crate::finding::Finding;

impl Program {
    fn wait_at(&mut self, line: u32, microseconds: u64) -> &mut Self {
        let (stream, position) = (self.stream(), self.pause(microseconds).position);
        let (site, waited) = (CallSite { hash: line, stack: StackId::NONE }, microseconds * US);
        self.emit(Finished { stream, position, waited, site, ..Finished::default() });
        self
    }

    fn copy_at(&mut self, line: u32, bytes: u64) -> &mut Self {
        let site = CallSite { hash: line, stack: StackId::NONE };
        self.emit(HostCopy { stream: self.stream(), site, bytes, ..HostCopy::default() });
        self
    }

    /// The GPU's time for the operations that come next.
    fn timed(&mut self, kind: TimedKind, operations: u32, microseconds: u64) -> &mut Self {
        let (stream, began, took) = (self.stream(), self.now + 1, microseconds * US);
        self.emit(WorkTimed { stream, kind, operations, began, took, ..WorkTimed::default() });
        self
    }
}

#[track_caller]
fn only(report: &Report, id: FindingId) -> &Finding {
    let [only] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!((only.id, only.severity), (id, Severity::Note));
    only
}

#[track_caller]
fn assert_speedup(finding: &Finding, expected: f64) {
    assert!((finding.speedup.unwrap() / expected - 1.0).abs() < 0.03, "{finding:#?}");
}

#[test]
fn the_hosts_work_after_a_wait_comes_on_top_of_the_gpus_time() {
    let report = Program::repeat(5000, |program, _| {
        program.pause(500).timed(TimedKind::LAUNCHES, 10, 500).eager(1, 3500).wait_at(1, 0);
    })
    .report();
    let found = only(&report, FindingId::GraphStarvation);
    assert_speedup(found, 4.0);
    assert_eq!((found.count, found.speedup_at_most), (5000, None));
}

#[test]
fn steps_that_the_profiler_slows_down_are_no_collapse() {
    let collapses = |is_profiled: bool| {
        let mut program = Program::repeat(200, |program, number| {
            let is_slow = (100..130).contains(&number);
            program.graph(1, 0).wait(if is_slow { 500 } else { 130 });
            (is_slow && is_profiled).then(|| program.timed(TimedKind::GRAPH, 1, 100));
        });
        program.report().findings.iter().filter(|it| it.id == FindingId::LatencyCollapse).count()
    };
    assert_eq!([false, true].map(collapses), [1, 0]);
}

#[test]
fn without_a_wait_the_hosts_work_overlaps_with_the_gpus() {
    let report = Program::repeat(100, |program, _| {
        program.pause(400).copy_at(1, 64).timed(TimedKind::LAUNCHES, 10, 1000).eager(1, 7600);
    })
    .report();
    assert_speedup(only(&report, FindingId::GraphStarvation), 8.0);
}

#[test]
fn a_slow_warm_up_adds_nothing_to_the_gain() {
    let report = Program::repeat(200, |program, number| {
        let launching = if number < 80 { 7500 } else { 3500 };
        program.pause(500).timed(TimedKind::LAUNCHES, 10, 500).eager(1, launching).wait_at(1, 0);
    })
    .report();
    assert_speedup(only(&report, FindingId::GraphStarvation), 4.0);
}

/// Iterations of 4 ms that would take 1 ms as a graph, each after `before`.
fn loop_with(iterations: u32, before: impl Fn(&mut Program, u32)) -> Report {
    Program::repeat(iterations, |program, number| {
        before(program, number);
        program.pause(500).timed(TimedKind::LAUNCHES, 10, 500).eager(1, 3500).wait_at(1, 0);
    })
    .report()
}

#[test]
fn checkpoints_stay_and_lower_the_gain_of_the_process() {
    // In the longer loop most iterations are not timed.
    for iterations in [300, 20_000] {
        let report = loop_with(iterations, |program, number| {
            let tensors = if number % 100 == 50 { 100 } else { 0 };
            (0..tensors).for_each(|_| _ = program.pause(4000).copy_at(2, 64).wait_at(2, 0));
        });
        let found = only(&report, FindingId::GraphStarvation);
        assert_speedup(found, 1.6);
        assert!(found.cost.contains("would take 1.0") && found.cost.contains("of other work"));
        assert!((report.processes[0].loops[0].speedup.unwrap() - 4.0).abs() < 0.1);
    }
}

#[test]
fn so_does_a_validation_that_launches_more_and_takes_less_than_three_iterations() {
    let report = Program::repeat(400, |program, number| {
        program.pause(500).timed(TimedKind::LAUNCHES, 20, 500).eager(1, 1750).eager(2, 1750);
        (number % 10 == 5).then(|| program.eager(3, 7000));
        program.wait_at(1, 0);
    })
    .report();
    assert_speedup(only(&report, FindingId::GraphStarvation), 4.7 / 1.7);
}

#[test]
fn so_do_the_batches_that_a_server_replays_already() {
    let report = Program::repeat(400, |program, number| {
        match 1 + number * 37 % 100 {
            ..=50 => program.pause(500).graph(1, 0).copy_at(1, 8).wait_at(1, 500),
            _ => program
                .pause(500)
                .timed(TimedKind::LAUNCHES, 10, 500)
                .eager(2, 3500)
                .copy_at(1, 16)
                .wait_at(1, 0),
        };
    })
    .report();
    assert_speedup(&report.findings[0], 2.5);
}

#[test]
fn a_short_loop_has_as_much_other_work_for_each_iteration_as_a_long_one() {
    for iterations in [60, 2000] {
        let report = Program::repeat(iterations, |program, number| {
            match number % 2 {
                0 => program.pause(500).graph(1, 0).copy_at(1, 8).wait_at(1, 500),
                _ => program.pause(500).eager(2, 3500).copy_at(1, 16).wait_at(1, 0),
            };
        })
        .report();
        let own = &report.processes[0].loops[0];
        assert!((own.other_work_us - 1000.0).abs() < 50.0, "{own:#?}");
    }
}

#[test]
fn a_compilation_in_the_warm_up_is_no_other_work() {
    let report = loop_with(300, |program, number| {
        [1, 4].contains(&number).then(|| program.wait_at(2, 2_000_000));
    });
    assert_speedup(only(&report, FindingId::GraphStarvation), 4.0);
}

#[test]
fn a_wait_for_requests_is_no_other_work() {
    let report = loop_with(300, |program, number| {
        (number % 30 == 0).then(|| program.pause(10_000_000));
    });
    assert_speedup(only(&report, FindingId::GraphStarvation), 4.0);
    assert_eq!(report.processes[0].loops[0].other_work_us, 0.0);
}

#[test]
fn a_wait_for_the_gpu_to_catch_up_is_no_other_work() {
    let report = Program::repeat(300, |program, number| {
        program.copy_at(1, 64).eager(1, 1000);
        (number % 20 == 19).then(|| program.wait_at(2, 30_000));
    })
    .report();
    let own = &report.processes[0].loops[0];
    assert_eq!((own.iterations, own.other_work_us), (300, 0.0));
}

#[test]
fn an_occasional_wait_and_a_growing_shape_leave_one_loop() {
    let report = Program::repeat(200, |program, number| {
        program.copy_at(1, 64).eager(number, 500).eager(number, 500);
        if number % 20 == 0 {
            program.wait_at(2, 10);
        }
    })
    .report();
    let [found] = &report.processes[0].loops[..] else {
        panic!("{:#?}", report.processes[0].loops)
    };
    assert_eq!((found.iterations, found.eager_launches), (200, 20.0));
    assert!(only(&report, FindingId::GraphStarvation).speedup_at_most.is_some());
}

#[test]
fn work_that_is_bound_by_the_gpu_is_not_sent_to_a_graph() {
    let report = Program::repeat(100, |program, _| {
        program.timed(TimedKind::LAUNCHES, 10, 9000).eager(1, 100).wait_at(1, 8900);
    })
    .report();
    assert_eq!(only(&report, FindingId::GraphNoGain).speedup, None);
    let unprofiled =
        Program::repeat(100, |program, _| _ = program.eager(1, 100).wait_at(1, 8900)).found();
    assert_eq!(unprofiled, []);
}

#[test]
fn a_long_wait_after_a_loop_shows_that_the_gpu_was_behind() {
    let mut program = Program::repeat(100, |program, _| _ = program.copy_at(1, 64).eager(1, 9000));
    assert_eq!(program.wait_at(2, 50_000).found(), []);
}

#[test]
fn the_sizes_above_the_largest_graph_are_named() {
    let report = Program::repeat(400, |program, number| {
        match 1 + number % 100 {
            size @ ..=64 => program.pause(100).graph(size.next_power_of_two(), 0),
            size => program.pause(100).eager(size, 2000),
        };
        program.copy_at(1, 8 * u64::from(1 + number % 100)).wait_at(1, 400);
    })
    .report();
    let found = only(&report, FindingId::GraphStarvation);
    assert!(found.summary.contains("sizes 65 to 100"), "{found:#?}");
    assert!(found.fix.contains("76, 88, 100"), "{found:#?}");
}

#[test]
fn the_busiest_size_without_a_graph_is_a_warning_and_a_rare_one_is_not() {
    let server = |eager_every: u32| {
        Program::repeat(400, |program, number| {
            match (number % 10 == 0) == (eager_every == 10) {
                true => program.eager(42, 2000).wait(0),
                false => program.graph(40, 0).wait(500),
            };
        })
        .found()
    };
    assert_eq!((server(1), server(10)), (vec![STARVED], vec![EAGER]));
}

#[test]
fn many_tiny_graphs_and_a_large_input_copy_gain_nothing() {
    let tiny = Program::repeat(100, |program, _| {
        for exec in 1..=20 {
            let work = Work { ops: 2, kernels: 2, ..work(exec) };
            let (began, position) = (program.pause(10).now, u64::from(exec));
            program.emit(GraphLaunched {
                stream: STREAM,
                exec: ExecId(exec),
                began,
                position,
                work,
                preparation: 0,
            });
        }
    })
    .report();
    assert!(only(&tiny, FindingId::GraphNoGain).summary.contains("20 tiny graphs"));
    let with_copy = |microseconds| {
        Program::repeat(100, |program, _| {
            program.timed(TimedKind::COPY, 1, microseconds).copy_at(1, 1 << 20).timed(
                TimedKind::GRAPH,
                1,
                100,
            );
            program.graph(1, 0).wait_at(2, microseconds + 100);
        })
        .report()
    };
    assert_speedup(only(&with_copy(300), FindingId::GraphNoGain), 3.9);
    assert_eq!(with_copy(20).findings, []);
}

#[test]
fn a_loop_that_the_hosts_own_work_holds_back_gets_no_advice() {
    for is_profiled in [false, true] {
        let mut program = Program::repeat(100, |program, _| {
            if is_profiled {
                program.timed(TimedKind::LAUNCHES, 10, 40);
            }
            program.eager(1, 50).pause(9000).wait_at(1, 0);
        });
        assert_eq!(program.found(), [], "{is_profiled}");
    }
}

#[test]
fn the_loops_of_several_threads_are_not_taken_for_one() {
    let mut program = Program::repeat(300, |program, number| {
        program.thread = number % 3;
        program.on(number % 3).pause(100).graph(number % 3 + 1, 0);
        program.thread = (number + 2) % 3;
        program.on((number + 2) % 3).wait_at(1, 100);
    });
    let report = program.report();
    assert!(report.findings.is_empty() && report.processes[0].loops.is_empty(), "{report:#?}");
}

#[test]
fn a_set_up_launch_in_the_first_iteration_does_not_hide_the_graphs_time() {
    let report = Program::repeat(100, |program, number| {
        if number == 0 {
            let (work, began) = (Work { ops: 1, kernels: 1, ..work(1) }, program.now);
            program.emit(EagerRun { stream: STREAM, began, work, ..EagerRun::default() });
        }
        program.timed(TimedKind::GRAPH, 1, 100).graph(1, 0).wait_at(1, 100);
    })
    .report();
    assert!(report.processes[0].loops[0].gpu_us.is_some());
}

#[test]
fn a_graph_for_each_of_many_layers_is_one_iteration() {
    let report = Program::repeat(100, |program, _| {
        (1..=80).for_each(|layer| _ = program.graph(layer, 0).eager(1, 20));
        program.wait_at(1, 100);
    })
    .report();
    let found = &report.processes[0].loops[0];
    assert_eq!((found.iterations, found.graph_launches), (100, 80.0));
}

#[test]
fn equal_graphs_with_waits_are_one_iteration_only_where_another_call_comes_in_each_round() {
    let pieces = |count: u32, shape: fn(u32) -> u32, is_marked: fn(u32) -> bool| {
        let mut program = Program::repeat(300, |program, round| {
            if is_marked(round) {
                program.copy_at(2, 64);
            }
            for piece in 1..=count {
                program.pause(40).launch(ExecId(piece), shape(piece), 0).wait_at(1, 20);
            }
        });
        let report = program.report();
        let is_told = report.findings.iter().any(|it| it.id == FindingId::HostSync);
        (report.processes[0].loops[0].graph_launches.round() as u32, is_told)
    };
    for count in [3, 6, 32] {
        assert_eq!(pieces(count, |_| 1, |_| true), (count, true));
    }
    assert_eq!(pieces(6, |_| 1, |_| false), (1, false), "buffers that take turns");
    assert_eq!(pieces(6, |_| 1, |round| round % 10 == 0), (1, false), "with a log");
    assert_eq!(pieces(6, |piece| piece, |_| true), (1, false), "a sweep over sizes");
}

#[test]
fn samples_from_while_the_gpu_was_shared_do_not_hide_the_waits_between_graphs() {
    let report = Program::repeat(900, |program, round| {
        let on_gpu = if round < 300 { 550 } else { 200 };
        program.copy_at(2, 64);
        for piece in 1..=6 {
            program.pause(140);
            (round < 100).then(|| program.timed(TimedKind::GRAPH, 1, on_gpu));
            program.launch(ExecId(piece), 1, 0).wait_at(1, on_gpu);
        }
    })
    .report();
    only(&report, FindingId::HostSync);
    let found = &report.processes[0].loops[0];
    assert!(found.gpu_us.unwrap() < found.iteration_us, "{found:#?}");
}

#[test]
fn an_autotuners_threads_do_not_hide_the_loop_that_follows() {
    let mut program = Program::repeat(20, |program, number| {
        program.thread = number % 3;
        program.pause(200_000).eager(2, 100).eager(3, 100).wait_at(1, 100);
    });
    (0..500).for_each(|_| _ = program.pause(500).eager(1, 100).wait_at(2, 10));
    let report = program.report();
    assert!(report.processes[0].loops[0].iterations >= 499, "{:#?}", report.processes[0].loops);
}
