//! What `--auto-graph` has done for a process, in sentences.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use graphwarden_daemon::report::ProcessReport;
use graphwarden_daemon::units::{count, duration};

use super::{percent, printable};

const RUN_ENDS_SHOWN: usize = 3;

pub fn text(ProcessReport { status, auto_graph, .. }: &ProcessReport) -> Option<String> {
    let (auto, totals) = (auto_graph.as_ref()?, &status.totals);
    let saved = match auto.probes {
        0 => String::new(),
        _ => time_saved(totals.auto_saved_ms, auto.saved_margin_ms),
    };
    let by_worker = match auto.worker_launches {
        0 => String::new(),
        launches => format!(" Its worker thread made {launches} one by one."),
    };
    let reused = match auto.reused_captures {
        0 => String::new(),
        captures => format!(" It spared the driver {}.", count(captures, "repeated capture")),
    };
    let rests = (auto.rests > 0).then(|| format!(" It backed off {}.", count(auto.rests, "time")));
    let off = auto.off_because.as_ref().map(|why| format!(" It is off: {}.", printable(why)));
    Some(format!(
        "graphwarden: --auto-graph replayed {} of {} of process {}, in {} with {}.{by_worker}{saved}{reused}{}{}\n{}",
        totals.auto_launches,
        count(totals.kernel_launches, "kernel launch"),
        status.pid,
        count(totals.auto_graph_launches, "graph launch"),
        count(totals.auto_patches, "patch"),
        rests.unwrap_or_default(),
        off.unwrap_or_default(),
        run_ends(&auto.runs_ended_by),
    ))
}

fn time_saved(saved_ms: i64, margin_ms: u64) -> String {
    let [time, margin] = [saved_ms.unsigned_abs(), margin_ms].map(|it| duration(1e6 * it as f64));
    let margin = if margin_ms > 0 { format!(", give or take {margin}") } else { String::new() };
    match saved_ms {
        1.. => format!(" That saved {time}{margin}, measured against eager steps."),
        _ if saved_ms.unsigned_abs() <= margin_ms => {
            format!(" Its probes found no time saved{margin}.")
        }
        _ => format!(" That cost {time}{margin}, measured against eager steps."),
    }
}

/// The commonest reasons. A graph cannot reach past the end of a run.
fn run_ends(counts: &BTreeMap<String, u64>) -> String {
    let (all, mut reasons) =
        (counts.values().map(|&it| it as f64).sum::<f64>(), Vec::from_iter(counts));
    reasons.sort_by_key(|(_, count)| Reverse(**count));
    let share = |(reason, count): &(&String, &u64)| {
        format!("{} ({})", printable(reason), percent(**count as f64 / all))
    };
    match Vec::from_iter(reasons.iter().take(RUN_ENDS_SHOWN).map(share)).join(", ") {
        list if list.is_empty() => list,
        list => format!("graphwarden: Its runs of launches were ended by {list}.\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_within_the_margin_is_not_called_a_cost() {
        for (saved, margin, start) in [
            (-7, 400, " Its probes found no time saved, give or take 400 ms."),
            (0, 0, " Its probes found no time saved."),
            (-700, 400, " That cost 700 ms, give or take 400 ms,"),
            (300, 400, " That saved 300 ms, give or take 400 ms,"),
            (300, 0, " That saved 300 ms, measured"),
        ] {
            let said = time_saved(saved, margin);
            assert!(said.starts_with(start), "{said}");
        }
    }
}
