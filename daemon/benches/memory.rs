//! The analysis's memory over a long run in which nothing repeats: `cargo bench -p graphwarden-daemon`.
//!
//! Every step is a new variant with a new kernel. Steps are eager, captured and replayed in turn,
//! each capture is a new executable, half of those are never destroyed, operation traces keep arriving,
//! and streams and threads come and go. Alert and a report are asked for all along, as in a daemon.

use std::process::ExitCode;
use std::time::Instant;

use graphwarden_core::event::*;
use graphwarden_core::hash::{Geometry, KernelId, Op, Work};
use graphwarden_core::recording::ProcessKey;
use graphwarden_core::trace::{Line, Trace};
use graphwarden_daemon::Analysis;
use graphwarden_daemon::report::Detail;

const STEPS: u64 = 10_000_000;
const SAMPLES: u64 = 10;
const LAUNCHES: usize = 8;
const STREAM_LIFE: u64 = 20_000;
const STEP_NANOSECONDS: u64 = 1_000_000;
/// The growth after the first sample that still counts as flat.
const TOLERANCE: f64 = 1.1;

fn resident_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this is Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the kernel gives it in kB") / 1024.0
}

/// Gives the number of events.
fn step(analysis: &mut Analysis, number: u64) -> u64 {
    let (began, position) = (number * STEP_NANOSECONDS, number);
    let (stream, thread) =
        (StreamId(1 + (number / STREAM_LIFE) as u32), ThreadId(number as u32 / 1000));
    let mut events = 0;
    let mut emit = |after: u64, body: Body, data: Vec<u8>| {
        analysis.feed(ProcessKey(0), &Event { time: began + after, thread, body, data });
        events += 1;
    };
    let name = format!("kernel_{number}").into_bytes();
    let (kernel, geometry) = (KernelId::of(&name), Geometry::default());
    let work = Work::from_iter([Op::kernel(kernel, geometry, number); LAUNCHES]);
    let (exec, outline) = (ExecId((number / 3) as u32), work.structure);
    emit(0, KernelNamed { kernel }.into(), name);
    if number % 64 < 3 {
        let mut trace = Trace::default();
        for _ in 0..LAUNCHES {
            trace.begin((UseKind::KERNEL, kernel));
            trace.add(Line::Geometry(geometry));
        }
        let bytes = trace.to_bytes();
        emit(0, Traced { work, outline, offset: 0, total: bytes.len() as u32 }.into(), bytes);
    }
    let launch = GraphLaunched { stream, exec, position, began, preparation: 0, work };
    match number % 3 {
        0 => {
            let run =
                EagerRun { stream, auto_replayed: 0, position, began, submitted: began, work };
            emit(1, run.into(), Vec::new());
        }
        1 => {
            emit(
                1,
                GraphBuilt { exec, outline, work, took: 1, ..Default::default() }.into(),
                Vec::new(),
            );
            emit(2, GraphLaunched { preparation: 1, ..launch }.into(), Vec::new());
        }
        _ => emit(1, launch.into(), Vec::new()),
    }
    let waited = STEP_NANOSECONDS / 2;
    emit(waited, Finished { stream, position, waited, ..Finished::default() }.into(), Vec::new());
    if number % 6 == 2 {
        emit(waited, GraphGone { exec, reserved: 0 }.into(), Vec::new());
    }
    if (number + 1).is_multiple_of(STREAM_LIFE) {
        emit(waited, StreamGone { stream, reserved: 0 }.into(), Vec::new());
    }
    events
}

fn main() -> ExitCode {
    let (mut analysis, mut events, start) = (Analysis::default(), 0, Instant::now());
    let mut samples = Vec::new();
    for number in 1..=STEPS {
        events += step(&mut analysis, number);
        if number.is_multiple_of(10_000) {
            std::hint::black_box((
                analysis.alerts(Some(ProcessKey(0))),
                analysis.report(Detail::Charts),
            ));
        }
        if number.is_multiple_of(STEPS / SAMPLES) {
            samples.push(resident_mib());
            println!("{number:>10} steps  {:6.1} MiB resident", resident_mib());
        }
    }
    let totals = analysis.finish().totals;
    let counted = totals.eager_steps + totals.captured_steps + totals.replayed_steps;
    let growth = samples.iter().copied().fold(0.0, f64::max) / samples[0];
    let rate = events as f64 / start.elapsed().as_secs_f64() / 1e6;
    println!(
        "{counted} steps counted, {rate:.1} million events a second, growth {growth:.2} times"
    );
    ExitCode::from(u8::from(counted != STEPS || growth > TOLERANCE))
}
