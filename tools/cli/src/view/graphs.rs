//! The inventory of graphs: a table for each place in the program that makes some.

use graphwarden_daemon::Report;
use graphwarden_daemon::report::graphs::{GraphFigures, GraphSite};
use graphwarden_daemon::units::{count, duration, size};

use super::{BOLD, indented, names, of_process, printable, shortened, table};

const GRAPHS_SHOWN: usize = 16;

pub fn text(report: &Report) -> String {
    let mut text = String::new();
    for process in &report.processes {
        let of_process = of_process(report, process);
        text.extend(process.graphs.iter().map(|it| site(it, &of_process)));
    }
    text
}

fn site(site: &GraphSite, of_process: &str) -> String {
    let place = site
        .frames
        .first()
        .map_or("other or unknown places".into(), |frame| shortened(&names::frame(frame)));
    let mut text = format!("{BOLD}{}{BOLD:#}", printable(&format!("graphs{of_process}: {place}")));
    text += &format!(", {}", count(site.count, "graph"));
    if site.never_replayed > 0 {
        text += &format!(", {} never replayed", site.never_replayed);
    }
    text += "\n";
    for frame in site.frames.iter().skip(1) {
        text += &format!("  from {}\n", printable(&shortened(&names::frame(frame))));
    }
    let graphs = site.graphs.iter().take(GRAPHS_SHOWN);
    let rows = graphs.map(|it| row(it.id.to_string(), it.operations.to_string(), &it.figures));
    let all = (site.count > 1 || site.graphs.is_empty())
        .then(|| row(format!("all {}", site.count), String::new(), &site.figures));
    let header = [
        "graph",
        "operations",
        "to build",
        "updates",
        "replays",
        "a replay",
        "on the GPU",
        "memory",
    ];
    text += &indented(&table(header, rows.chain(all)));
    text + "\n"
}

fn row(name: String, operations: String, figures: &GraphFigures) -> [String; 8] {
    let or_blank = |number: u64, text: String| (number > 0).then_some(text);
    let GraphFigures { pool_bytes, pool_segments, block_bytes, node_bytes, .. } = *figures;
    let memory = [
        or_blank(
            pool_bytes,
            format!("{} in {}", size(pool_bytes), count(pool_segments, "segment")),
        ),
        or_blank(block_bytes, format!("blocks {}", size(block_bytes))),
        or_blank(node_bytes, format!("allocation nodes {}", size(node_bytes))),
    ];
    let time = |milliseconds: f64| duration(1e6 * milliseconds);
    [
        name,
        operations,
        if figures.build_ms > 0.0 { time(figures.build_ms) } else { String::new() },
        or_blank(figures.updates, figures.updates.to_string()).unwrap_or_default(),
        or_blank(figures.replays, figures.replays.to_string()).unwrap_or("never".into()),
        figures.replay_ms().map(time).unwrap_or_default(),
        figures.gpu_ms().map(time).unwrap_or_default(),
        Vec::from_iter(memory.into_iter().flatten()).join(", "),
    ]
}
