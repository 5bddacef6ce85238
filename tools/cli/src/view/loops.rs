//! The tables of a process's loops: their waits, the lines that launch, and the stalls at start-up.

use graphwarden_daemon::Report;
use graphwarden_daemon::report::loops::{LoopReport, StallReport};
use graphwarden_daemon::units::{count, duration};

use super::{BOLD, indented, names, of_process, printable, shortened, table};

const LAUNCH_SITES_SHOWN: usize = 6;
/// In an iteration. Fewer would show as none.
const RAREST_WAIT: f64 = 0.005;

pub fn text(report: &Report) -> String {
    let mut text = String::new();
    for process in &report.processes {
        let of_process = of_process(report, process);
        text.extend(process.loops.iter().map(|it| one(it, &of_process)));
        if !process.stalls.is_empty() {
            let title = printable(&format!("stalls before a kernel's first launch{of_process}"));
            let rows = process.stalls.iter().map(stall);
            text += &format!(
                "{BOLD}{title}{BOLD:#}\n{}\n",
                indented(&table(["at", "for", "in the launch", "line"], rows))
            );
        }
    }
    text
}

/// Without its file's folder, so that a row fits a narrow screen.
fn line(frames: &[String]) -> String {
    let Some(frame) = frames.first().map(|it| names::frame(it)) else {
        return "unknown line".into();
    };
    let parts = frame
        .split_once(" (/")
        .and_then(|(function, path)| Some((function, path.rsplit_once('/')?.1)));
    shortened(&parts.map_or(frame.clone(), |(function, file)| format!("{function} ({file}")))
}

fn one(own: &LoopReport, of_process: &str) -> String {
    let time = |microseconds: f64| duration(1e3 * microseconds);
    let name =
        own.name.as_ref().map(|name| format!(" \"{}\"", shortened(name))).unwrap_or_default();
    let title = printable(&format!("loop{name}{of_process}: {}", line(&own.frames)));
    let mut text = format!(
        "{BOLD}{title}{BOLD:#}, {} of {}\n",
        count(own.iterations, "iteration"),
        time(own.iteration_us)
    );
    let facts = [
        Some(count(own.eager_launches.round() as u64, "eager launch")),
        Some(count(own.graph_launches.round() as u64, "graph launch")),
        own.gpu_us.map(|gpu| format!("{} of GPU time", time(gpu))),
        own.speedup.map(|times| format!("{times:.2} times as fast as one graph")),
        own.speedup_at_most.map(|times| format!("at most {times:.1} times as fast as one graph")),
    ];
    text += &format!("  {}\n", Vec::from_iter(facts.into_iter().flatten()).join("; "));
    if own.waits.iter().any(|it| it.waits >= RAREST_WAIT) {
        let rows = own.waits.iter().filter(|it| it.waits >= RAREST_WAIT).map(|it| {
            [
                format!("{:.2}", it.waits),
                time(it.waited_us),
                time(it.idle_us),
                it.call.clone(),
                line(&it.frames)
                    + &it
                        .inside
                        .as_ref()
                        .map(|it| format!(", in {}", shortened(it)))
                        .unwrap_or_default(),
            ]
        });
        text += &indented(&table(["waits", "waited", "GPU idle", "for", "line"], rows));
    }
    if !own.launched_from.is_empty() {
        let sites = own.launched_from.iter().take(LAUNCH_SITES_SHOWN);
        let rows = sites.map(|it| [format!("{:.0}%", 100.0 * it.share), line(&it.frames)]);
        text += &indented(&table(["launches", "line"], rows));
    }
    text + "\n"
}

fn stall(stall: &StallReport) -> [String; 4] {
    let time = |milliseconds: f64| duration(1e6 * milliseconds);
    [
        format!("{:.2} s", stall.start_s),
        time(stall.took_ms),
        time(stall.in_launch_ms),
        line(&stall.frames),
    ]
}
