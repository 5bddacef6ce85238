//! The table of each key: its variants, their pattern, what changed, and when.

use std::cmp::Reverse;

use graphwarden_daemon::Report;
use graphwarden_daemon::report::{KeyReport, Mode, ModeReport, PatternStep, VariantReport};
use graphwarden_daemon::units::{count, duration};

use super::churn::{self, short};
use super::names::ShortNames;
use super::{BOLD, indented, printable, table};

const KEYS_SHOWN: usize = 4;
const VARIANTS_SHOWN: usize = 5;
const CHANGES_SHOWN: usize = 4;
const EPISODES_SHOWN: usize = 8;

/// Without `full`, only the busiest of the keys where something changed or went wrong.
pub fn text(report: &Report, full: bool) -> String {
    let all = report
        .processes
        .iter()
        .flat_map(|process| process.keys.iter().map(move |key| (&process.status, key)));
    let is_eventful = |key: &KeyReport| {
        !key.changes.is_empty() || key.episodes.iter().any(|one| one.variant.is_none())
    };
    let mut keys = Vec::from_iter(all.filter(|(_, key)| full || is_eventful(key)));
    let mut cut = Cut { full, anything: false };
    if !full {
        keys.sort_by_key(|(_, key)| Reverse(key.steps));
    }
    let mut text = String::new();
    for (process, key) in cut.first(&keys, KEYS_SHOWN) {
        let of_process = match report.processes.len() {
            1 => String::new(),
            _ => format!(" of process {}", process.label),
        };
        let (steps, resets) = (count(key.steps, "step"), count(key.resets, "reset"));
        let heading = printable(&format!("key: {}{of_process}", key.stream));
        text += &format!("{BOLD}{heading}{BOLD:#}, {steps}, {resets}\n{}\n", body(key, &mut cut));
    }
    if cut.anything {
        text += "These tables are cut short. `graphwarden report --full` and the JSON report have all.\n\n";
    }
    text
}

struct Cut {
    full: bool,
    anything: bool,
}

impl Cut {
    fn first<'a, T>(&mut self, items: &'a [T], most: usize) -> &'a [T] {
        let shown = if self.full { items.len() } else { items.len().min(most) };
        self.anything |= shown < items.len();
        &items[..shown]
    }

    fn last<'a, T>(&mut self, items: &'a [T], most: usize) -> &'a [T] {
        &items[items.len() - self.first(items, most).len()..]
    }
}

fn body(key: &KeyReport, cut: &mut Cut) -> String {
    let header = [
        "variant",
        "structure",
        "geometry",
        "launches",
        "mode",
        "steps",
        "p50",
        "p99",
        "replays/capture",
    ];
    let variants = table(header, cut.first(&key.variants, VARIANTS_SHOWN).iter().flat_map(rows));
    let mut text = indented(&variants);
    let mut field = |label: &str, value: &str| text += &super::field(label, value);
    if !key.pattern.is_empty() {
        field("pattern", &pattern(&key.pattern));
    }
    let changes = cut.first(&key.changes, CHANGES_SHOWN);
    churn::changes(changes, &ShortNames::of_changes(changes), &mut field);
    churn::episodes(cut.last(&key.episodes, EPISODES_SHOWN), true, &mut field);
    text
}

fn word(mode: Mode) -> &'static str {
    match mode {
        Mode::Eager => "eager",
        Mode::Captured => "captured",
        Mode::Replayed => "replayed",
    }
}

/// A row for each mode that the variant ran in.
fn rows(variant: &VariantReport) -> Vec<[String; 9]> {
    let [name, structure, geometry] =
        [&variant.variant, &variant.structure, &variant.geometry].map(|hash| short(hash).into());
    let mut lead = [name, structure, geometry, variant.launches.to_string()];
    if let Some(called) = &variant.name {
        lead[0] += &format!(" \"{called}\"");
    }
    let row = |(mode, ModeReport { steps, p50_us, p99_us }): (&str, _)| {
        let [name, structure, geometry, launches] = std::mem::take(&mut lead);
        let [p50, p99] = [p50_us, p99_us].map(|us| duration(1e3 * us.unwrap_or(0.0)));
        let ratio = variant.replays_per_capture.filter(|_| mode == word(Mode::Captured));
        let ratio = ratio.map_or(String::new(), |ratio| format!("{ratio:.1}"));
        [name, structure, geometry, launches, mode.into(), steps.to_string(), p50, p99, ratio]
    };
    variant.modes().map(row).collect()
}

/// `9a0c11f2 eager, 41d7e6b0 replayed 3 times, and again`.
pub fn pattern(steps: &[PatternStep]) -> String {
    let runs = steps.chunk_by(|a, b| a == b).map(|run| {
        let times = if run.len() > 1 { format!(" {} times", run.len()) } else { String::new() };
        format!("{} {}{times}, ", short(&run[0].variant), word(run[0].mode))
    });
    String::from_iter(runs) + "and again"
}
