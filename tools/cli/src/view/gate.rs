//! What a report says of its baseline, its suppressions and its gate.

use graphwarden_daemon::Report;
use graphwarden_daemon::finding::Finding;
use graphwarden_daemon::report::Totals;
use graphwarden_daemon::units::{count, duration};

use super::churn::short;
use super::{BOLD, field, indented, summary, table};

const LATENCIES_SHOWN: usize = 6;

type Measure = fn(&Totals) -> String;

const MEASURES: [(&str, Measure); 6] = [
    ("steps", |it| it.steps().to_string()),
    ("replayed", |it| {
        it.replay_share().map_or("-".into(), |share| format!("{:.1}%", 100.0 * share))
    }),
    ("resets", |it| it.resets.to_string()),
    ("instantiations", |it| it.instantiations.to_string()),
    ("most live graphs", |it| it.peak_live_graphs.to_string()),
    ("edges inserted", |it| it.edges_inserted.to_string()),
];

/// Empty without a baseline.
pub fn comparison(report: &Report) -> String {
    let Some(baseline) = &report.baseline else { return String::new() };
    let totals =
        MEASURES.map(|(name, show)| [name.into(), show(&baseline.totals), show(&report.totals)]);
    let latencies = baseline.latencies.iter().take(LATENCIES_SHOWN).map(|change| {
        let [before, now] = [change.before_p50_us, change.p50_us].map(|us| duration(1e3 * us));
        [format!("p50 of {}, {}", short(&change.variant), change.mode), before, now]
    });
    let rows = table(["", "baseline", "this run"], totals.into_iter().chain(latencies));
    let mut text = format!("{BOLD}Compared with the baseline{BOLD:#}\n");
    text += &indented(&rows);
    let line =
        |label, it: &Finding| field(label, &format!("{}[{}]: {}", it.severity, it.id, summary(it)));
    text.extend(baseline.new.iter().filter_map(|&at| Some(line("new", report.findings.get(at)?))));
    text.extend(baseline.gone.iter().map(|finding| line("gone", finding)));
    if baseline.new.is_empty() && baseline.gone.is_empty() {
        text += "  No finding is new, and none has gone.\n";
    }
    text + "\n"
}

pub fn remarks(report: &Report) -> impl Iterator<Item = String> {
    let suppressions = report.suppressions.iter();
    let hits = suppressions.map(|it| {
        format!("Suppression on line {} ({}): {}.", it.line, it.rule, count(it.hits, "hit"))
    });
    hits.chain(report.gate.iter().map(|gate| match gate.passed {
        true => "The gate passed.".into(),
        false => format!("The gate failed: {}.", gate.failures.join("; ")),
    }))
}
