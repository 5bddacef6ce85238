//! The report as one page, which loads nothing and runs no script.

mod charts;
mod graph;

use std::cmp::Reverse;

use graphwarden_daemon::Report;
use graphwarden_daemon::analysis::drawings::Picture;
use graphwarden_daemon::finding::{Evidence, Finding, Severity};
use graphwarden_daemon::report::{KeyReport, MODE_NAMES, ModeReport, ProcessReport, VariantReport};
use graphwarden_daemon::units::{count, duration};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::actions::{self, Action};
use super::churn::{self, short};
use super::names::{self, ShortNames};
use super::report::{self as text_report, Length};
use super::section::Section;
use super::{
    auto_graph, gate, graphs, keys, loops, percent, printable, shortened, summary, unstyled,
};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const KEYS_SHOWN: usize = 12;
/// A key with this many times fewer steps than the busiest gets no charts.
const QUIET_KEY: u64 = 100;
const VARIANTS_SHOWN: usize = 6;
const PICTURES_SHOWN: usize = 8;
/// With more, each row becomes a paragraph on a narrow screen.
const MOST_NARROW_COLUMNS: usize = 3;
/// The others hold figures, which do not wrap.
const WORDY_COLUMNS: [&str; 4] = ["line", "range", "kernel", "memory"];

fn text(raw: &str) -> String {
    printable(&shortened(raw))
}

pub fn page(report: &Report, pictures: &[Picture]) -> String {
    let all = report
        .processes
        .iter()
        .flat_map(|process| process.keys.iter().map(move |key| (process, key)));
    let mut keys = Vec::from_iter(all.filter(|(_, key)| !key.timeline.is_empty()));
    keys.sort_by_key(|(_, key)| {
        (charts::finding_episodes(key).next().is_none(), Reverse(key.steps))
    });
    let most_steps = keys.iter().map(|(_, key)| key.steps).fold(0, u64::max);
    let matters = |(_, key): &&(_, &KeyReport)| {
        key.steps >= most_steps / QUIET_KEY || charts::finding_episodes(key).next().is_some()
    };
    let shown = keys.iter().take(KEYS_SHOWN).take_while(matters).count();
    let left_out = keys.drain(shown..).count();
    let mut pictures = Vec::from_iter(pictures);
    pictures.sort_by_key(|picture| !picture.is_repaired());
    let (inventory, loops) = (graphs::sections(report), loops::sections(report));
    let ranked = actions::ranked(report);
    let findings = html! {
        @if !ranked.is_empty() { h2 { "Findings" } }
        @for found in &ranked { (finding(report, found)) }
    };
    // The charts are the evidence of a loss of time, and say little of a fault.
    let has_fault = report.at_least(Severity::Warning).any(|it| !actions::is_about_speed(it));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "graphwarden: " (actions::verdict(report)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (verdict(report))
                @if has_fault { (findings) }
                @if !loops.is_empty() {
                    h2 { "Loops" }
                    @for it in &loops { (section(it)) }
                }
                @if !keys.is_empty() {
                    h2 { "Steps over time" }
                    (legend())
                    @for (process, key) in &keys { (over_time(process, key)) }
                    @if left_out > 0 { p.soft { "And " (count(left_out as u64, "quieter key")) ", in the JSON report." } }
                    h2 { "Latency of each variant" }
                    @for (process, key) in &keys { (variants(process, key)) }
                }
                @if !pictures.is_empty() || !inventory.is_empty() { h2 { "Graphs" } }
                @for it in &inventory { (section(it)) }
                @for (picture, index) in pictures.iter().take(PICTURES_SHOWN).zip(0..) { (graph::section(picture, index == 0)) }
                @if pictures.is_empty() && report.totals.instantiations > 0 {
                    p.soft { "Graphs are drawn only from a recording. A JSON report has charts only if made with --full." }
                }
                @if !has_fault { (findings) }
                p.soft { "graphwarden " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string() + "\n"
}

fn section(section: &Section) -> Markup {
    html! {
        section.card {
            h3 { (printable(&section.title)) @if let Some(figures) = &section.figures { span.plain { ", " (figures) } } }
            @for line in &section.lines { p.soft { (printable(line)) } }
            @for table in &section.tables {
                table.many[table.header.len() > MOST_NARROW_COLUMNS] {
                    thead { tr { @for name in &table.header { th { (name) } } } }
                    @for row in &table.rows {
                        tr {
                            @for (cell, name) in row.iter().zip(&table.header) {
                                td.words[WORDY_COLUMNS.contains(&name.as_str())] data-name=(name) { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn anchor(report: &Report, finding: &Finding) -> String {
    let index = report.findings.iter().position(|other| std::ptr::eq(other, finding));
    format!("finding-{}", index.unwrap_or(0) + 1)
}

fn action(report: &Report, action: &Action) -> Markup {
    let mut sentences = [summary(action.finding), action.change.clone()];
    if actions::is_about_speed(action.finding) {
        sentences.reverse();
    }
    let [first, second] = sentences.map(|it| printable(&it));
    html! {
        li.(action.finding.severity) {
            p {
                b { (first) }
                @if let Some(stake) = action.stake() { " " span.stake { (stake) } }
            }
            p.sentence[actions::is_about_speed(action.finding)] { (second) }
            p.soft {
                a.id href={ "#" (anchor(report, action.finding)) } { (action.finding.severity) "[" (action.finding.id) "]" }
                @if action.finding.evidence == Evidence::Inferred { " (inferred)" }
                @if let Some(line) = &action.line { " at " code { (text(line)) } }
            }
        }
    }
}

fn title(finding: &Finding) -> Markup {
    html! {
        span.id { (finding.severity) "[" (finding.id) "]" } " " (printable(&summary(finding)))
        @if finding.repaired { " (repaired)" }
        @if finding.evidence == Evidence::Inferred { " (inferred)" }
    }
}

fn verdict(report: &Report) -> Markup {
    let gravest = report.at_least(Severity::Warning).next().map(|it| it.severity.to_string());
    let actions = actions::actions(report);
    let is_well = report.coverage.complete && actions.is_empty();
    let tone = gravest.unwrap_or(if is_well { "well" } else { "note" }.into());
    let totals = &report.totals;
    let loops = report.processes.iter().flat_map(|it| &it.loops);
    let iterations = loops.map(|it| it.iterations).fold(0, u64::saturating_add);
    let iterations = (iterations > 0).then(|| (iterations.to_string(), "iterations"));
    let figures = [
        (totals.steps().to_string(), "steps"),
        (totals.replay_share().map_or("-".into(), percent), "replayed"),
        (totals.resets.to_string(), "resets"),
        (totals.edges_inserted.to_string(), "edges inserted"),
        (report.coverage.calls.to_string(), "driver calls"),
        (
            report.processes.len().to_string(),
            if report.processes.len() == 1 { "process" } else { "processes" },
        ),
    ];
    html! {
        section.card.verdict.(tone) {
            h1 { (actions::verdict(report)) }
            @if !actions.is_empty() { ol { @for it in &actions { (action(report, it)) } } }
            @if let Some(line) = text_report::next_run_of_any_command(report) { p { (line) } }
            div.figures { @for (figure, name) in iterations.into_iter().chain(figures) { div { b { (figure) } span.soft { (name) } } } }
            @for line in report.processes.iter().filter_map(auto_graph::text) {
                p.soft { (line.trim_start_matches("graphwarden: ")) }
            }
            @for remark in text_report::remarks(report) { p.soft { (printable(&remark)) } }
        }
        @if report.baseline.is_some() { section.card { pre { (unstyled(&gate::comparison(report))) } } }
    }
}

fn legend() -> Markup {
    html! {
        div.legend {
            @for (name, way) in MODE_NAMES.iter().zip(0..) { span.{ "way" (way) } { i {} (name) } }
            span.shade { i {} "episode of a finding" }
        }
    }
}

fn heading(process: &ProcessReport, key: &KeyReport) -> Markup {
    html! { h3 { (text(&key.stream)) " of process " (text(&process.status.label.to_string())) } }
}

fn over_time(process: &ProcessReport, key: &KeyReport) -> Markup {
    html! {
        section.card {
            (heading(process, key))
            p.soft {
                (count(key.steps, "step")) ", " (key.replayed_steps) " replayed, " (count(key.resets, "reset")) "."
                @if !key.pattern.is_empty() { " Pattern: " (printable(&keys::pattern(&key.pattern))) "." }
            }
            @for (screen, width) in charts::SCREENS {
                div.(screen) { (charts::over_time(process, key, width)) (charts::close_up(key, width)) }
            }
        }
    }
}

/// Those that have taken most time, and then the commonest, which may be the fast ones to compare with.
fn foremost(commonest_first: &[VariantReport]) -> Vec<VariantReport> {
    // A first step can take seconds, in loading and compiling.
    let of_mode =
        |(_, it): (_, ModeReport)| it.steps.saturating_sub(1) as f64 * it.p50_us.unwrap_or(0.0);
    let mut rest = commonest_first.to_vec();
    let mut shown = Vec::new();
    while shown.len() < VARIANTS_SHOWN / 2
        && let Some(longest) = (0..rest.len())
            .rev()
            .max_by_key(|&it| rest[it].modes().map(of_mode).sum::<f64>() as u64)
    {
        shown.push(rest.remove(longest));
    }
    shown.into_iter().chain(rest).take(VARIANTS_SHOWN).collect()
}

fn variants(process: &ProcessReport, key: &KeyReport) -> Markup {
    let shown = &foremost(&key.variants);
    let mut changes = Vec::new();
    let first = &key.changes[..key.changes.len().min(3)];
    churn::changes(first, &ShortNames::of_changes(first), &mut |label, value| {
        changes.push(field(label, value))
    });
    html! {
        section.card {
            (heading(process, key))
            div.variants {
                @for variant in shown {
                    figure {
                        b title=[variant.first_kernel.as_deref().map(|it| text(&names::kernel(it)))] {
                            @if let Some(name) = &variant.name { (text(name)) ", " }
                            (count(variant.launches.into(), "launch"))
                        }
                        span.soft { " variant " (text(short(&variant.variant))) }
                        (charts::histogram(variant, shown))
                        @for (name, mode) in variant.modes() {
                            figcaption {
                                (mode.steps) " " (name) ": p50 " (duration(1e3 * mode.p50_us.unwrap_or(0.0)))
                                ", p99 " (duration(1e3 * mode.p99_us.unwrap_or(0.0)))
                            }
                        }
                    }
                }
            }
            @if key.variants.len() > shown.len() {
                p.soft { "And " (count((key.variants.len() - shown.len()) as u64, "other variant")) ", in the JSON report." }
            }
            dl { @for change in changes { (change) } }
        }
    }
}

fn field(label: &str, value: &str) -> Markup {
    html! { dt { (label) } dd { (printable(value)) } }
}

fn finding(report: &Report, finding: &Finding) -> Markup {
    let (processes, mut fields) = (text_report::processes(report, finding), Vec::new());
    let mut add = |label: &str, value: &str| fields.push(field(label, value));
    text_report::fields(finding, &processes, Length::Whole, &mut add);
    html! {
        section.card.finding.(finding.severity) id=(anchor(report, finding)) {
            h3 { (title(finding)) }
            dl { @for field in fields { (field) } }
        }
    }
}
