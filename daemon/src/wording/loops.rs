//! Phrases for the findings about a loop, and the `graph-starvation` of a loop that has no graph.

use super::text::{Describe, Text};
use crate::detectors::found::Found;
use crate::detectors::loops::{EagerLoop, MissedSizes, REGULAR_WAIT};
use crate::finding::Operation;
use crate::report::loops::{LoopReport, WaitSite};
use crate::state::ProcessState;
use crate::units::{count, duration};

const WAITS_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 3;

/// `a loop`, `the loop "decode"`.
pub fn label(report: &LoopReport) -> String {
    report.name.as_ref().map_or("a loop".into(), |name| format!("the loop \"{name}\""))
}

fn at(what: String, frames: &[String]) -> Operation {
    Operation {
        what,
        frames: frames.iter().take(FRAMES_SHOWN).cloned().collect(),
        ..Operation::default()
    }
}

pub fn iterations(report: &LoopReport) -> Operation {
    let launches =
        [(report.eager_launches, "eager launch"), (report.graph_launches, "graph launch")];
    let launches = launches.into_iter().filter(|(mean, _)| *mean >= 0.5);
    let launches = Vec::from_iter(launches.map(|(mean, noun)| count(mean.round() as u64, noun)));
    let gpu = report.gpu_us.map(|us| format!(", of which the GPU needs {}", duration(1e3 * us)));
    let what = format!(
        "{} of {}, {} each{}",
        count(report.iterations, "iteration"),
        if launches.is_empty() { "copies".into() } else { launches.join(" and ") },
        duration(1e3 * report.iteration_us),
        gpu.unwrap_or_default()
    );
    at(what, &report.frames)
}

pub fn how_often(site: &WaitSite) -> String {
    if site.waits < 1.5 { "once".into() } else { format!("{:.0} times", site.waits) }
}

pub fn wait(site: &WaitSite) -> Operation {
    let what = format!(
        "the host waits {} in each iteration, for {}, and the GPU is then idle for {}",
        how_often(site),
        duration(1e3 * site.waited_us),
        duration(1e3 * site.idle_us)
    );
    at(what, &Vec::from_iter(site.inside.iter().chain(&site.frames).cloned()))
}

/// What an iteration would take after a change that gives `found`'s speed-up.
pub fn cost(found: &Found, report: &LoopReport, change: &str) -> String {
    let LoopReport { iteration_us, other_work_us, .. } = report;
    // The speed-up is the process's, so the other work is in it.
    let after = |speedup: f64| {
        let own = duration(1e3 * ((iteration_us + other_work_us) / speedup - other_work_us));
        match report.has_other_work() {
            true => format!("{own}, beside {} of other work", duration(1e3 * other_work_us)),
            false => own,
        }
    };
    match found.speedup_at_most {
        Some(most) => format!(
            "At best, {change}, an iteration would take {}: at most {most:.1} times as fast. That is only a \
             bound, since the GPU's time was not measured: graphwarden run --profile predicts the gain.",
            after(most)
        ),
        None => format!(
            "About {} lost: {change}, an iteration would take {}.",
            duration(found.loss.unwrap_or_default().total()),
            after(found.speedup.unwrap_or(1.0))
        ),
    }
}

impl Describe for EagerLoop {
    fn describe(&self, found: &Found, _: &ProcessState) -> Text {
        let report = &self.report;
        let cost = cost(found, report, "as one graph");
        if let Some(missed) = &self.missed {
            return Text { cost, ..missed_sizes(report, missed) };
        }
        let regular = Vec::from_iter(report.waits.iter().filter(|it| it.waits >= REGULAR_WAIT));
        let in_the_way = match regular.iter().map(|it| it.waits).sum::<f64>().round() as u64 {
            0 => "The host never waits in it, so no wait stands in the way of a capture.".into(),
            1 => {
                "The host waits once in each iteration, which has to stay outside the graph.".into()
            }
            waits => format!(
                "The host waits {waits} times in each iteration, and a graph cannot hold a wait."
            ),
        };
        let (outcome, change) = match report.graph_launches >= 0.5 {
            true => (
                "outside its graphs",
                "Capture all of #1, whose graphs hold the smaller part of its work",
            ),
            false => {
                ("and could be replayed as a graph", "Capture the step at #1 once and replay it")
            }
        };
        let first = match regular.len() {
            0 | 1 if regular.iter().all(|it| it.waits < 1.5) => "",
            _ if regular[0].frames.first() == report.frames.first() => ". First take its waits out",
            _ => ". First take its waits out, beginning with #2",
        };
        Text {
            summary: format!(
                "{} makes {} in each of {}, {outcome}",
                label(report),
                count(report.eager_launches.round() as u64, "eager launch"),
                count(report.iterations, "iteration")
            ),
            operations: [iterations(report)]
                .into_iter()
                .chain(regular.into_iter().take(WAITS_SHOWN).map(wait))
                .collect(),
            cause: format!(
                "The host launches each kernel by itself, and the GPU waits for it. {in_the_way}"
            ),
            cost,
            fix: format!("{change}{first}."),
            ..Text::default()
        }
    }
}

fn missed_sizes(report: &LoopReport, missed: &MissedSizes) -> Text {
    let MissedSizes { replayed, unit, largest_replayed, eager: [least, most], to_add } = missed;
    let sizes =
        if least == most { format!("size {least}") } else { format!("sizes {least} to {most}") };
    let to_add = Vec::from_iter(to_add.iter().map(u32::to_string)).join(", ");
    Text {
        summary: format!(
            "{} has no graph for {sizes}, and launched {} eagerly",
            label(report),
            count(report.iterations, "iteration")
        ),
        operations: vec![iterations(report), iterations(replayed)],
        cause: format!(
            "Sizes up to {largest_replayed} are replayed, and larger ones are not. A size is that of an \
             iteration's last copy to or from the host, in units of {}.",
            count((*unit).into(), "byte")
        ),
        fix: format!(
            "Capture graphs for the sizes above {largest_replayed} too: {to_add} would serve every eager iteration."
        ),
        omits_advice: true,
        ..Text::default()
    }
}
