//! The tables of a process's loops: their waits, the lines that launch, and the stalls at start-up.

use graphwarden_daemon::Report;
use graphwarden_daemon::report::loops::{LaunchSite, LoopReport, StallReport, WaitSite};
use graphwarden_daemon::units::{count, duration};

use super::section::Section;
use super::{line, of_process, percent, shortened};

const LAUNCH_SITES_SHOWN: usize = 6;
/// In an iteration. Fewer would show as none.
const RAREST_WAIT: f64 = 0.005;

pub fn text(report: &Report) -> String {
    sections(report).iter().map(Section::text).collect()
}

pub fn sections(report: &Report) -> Vec<Section> {
    let mut sections = Vec::new();
    for process in &report.processes {
        let of_process = of_process(report, process);
        sections.extend(process.loops.iter().map(|it| one(it, &of_process)));
        if !process.stalls.is_empty() {
            let title = format!("stalls before a kernel's first launch{of_process}");
            let mut stalls = Section { title, ..Section::default() };
            stalls.add_table(
                ["at", "for", "in the launch", "line"],
                process.stalls.iter().map(stall),
            );
            sections.push(stalls);
        }
    }
    sections
}

fn time(microseconds: f64) -> String {
    duration(1e3 * microseconds)
}

fn one(own: &LoopReport, of_process: &str) -> Section {
    let name =
        own.name.as_ref().map(|name| format!(" \"{}\"", shortened(name))).unwrap_or_default();
    let facts = [
        Some(count(own.eager_launches.round() as u64, "eager launch")),
        Some(count(own.graph_launches.round() as u64, "graph launch")),
        own.gpu_us.map(|gpu| format!("{} of GPU time", time(gpu))),
        own.speedup.map(|times| format!("as one graph, {times:.2} times as fast")),
        own.speedup_at_most.map(|times| format!("as one graph, at most {times:.1} times as fast")),
        own.has_other_work()
            .then(|| format!("{} of other work between iterations", time(own.other_work_us))),
    ];
    let iterations = count(own.iterations, "iteration");
    let mut section = Section {
        title: format!("loop{name}{of_process}: {}", line(&own.frames)),
        figures: Some(format!("{iterations} of {}", time(own.iteration_us))),
        lines: vec![Vec::from_iter(facts.into_iter().flatten()).join("; ")],
        tables: Vec::new(),
    };
    let waits = own.waits.iter().filter(|it| it.waits >= RAREST_WAIT);
    section.add_table(["waits", "waited", "GPU idle", "for", "line"], waits.map(wait));
    let is_python = own.frames.iter().any(|it| it.contains(".py:"));
    let launches = |site: &LaunchSite| match site.frames.is_empty() && is_python {
        true => [percent(site.share), "a thread without Python lines, such as autograd's".into()],
        false => [percent(site.share), line(&site.frames)],
    };
    let sites = own.launched_from.iter().take(LAUNCH_SITES_SHOWN);
    section.add_table(["launches", "line"], sites.map(launches));
    let ranges =
        own.ranges.iter().map(|it| [percent(it.share), "· ".repeat(it.depth.min(8)) + &it.name]);
    section.add_table(["operations", "range"], ranges);
    section
}

fn wait(site: &WaitSite) -> [String; 5] {
    let inside = site.inside.as_ref().map(|it| format!(", in {}", shortened(it)));
    [
        format!("{:.2}", site.waits),
        time(site.waited_us),
        time(site.idle_us),
        site.call.clone(),
        line(&site.frames) + &inside.unwrap_or_default(),
    ]
}

fn stall(stall: &StallReport) -> [String; 4] {
    [
        format!("{:.2} s", stall.start_s),
        time(1e3 * stall.took_ms),
        time(1e3 * stall.in_launch_ms),
        line(&stall.frames),
    ]
}
