//! The sentences on lost time.

use crate::detectors::found::Found;
use crate::detectors::loss::Loss;
use crate::finding::churn::Breakdown;
use crate::units::{count, duration};

pub const REPLAYS: &str = "the same variants' replays";

/// `against` says what the time was compared with.
pub fn time_lost(found: &Found, against: &str) -> String {
    let loss = found.loss.unwrap_or_default();
    let (measured, estimated) = (duration(loss.measured), duration(loss.estimated));
    let amount = match (loss.measured > 0.0, loss.estimated > 0.0) {
        (false, false) => return format!("No time was lost, measured against {against}."),
        (true, false) => format!("{measured} lost, measured against {against}"),
        (false, true) => format!("An estimated {estimated} lost, with no replay to measure by"),
        (true, true) => format!(
            "{measured} lost, measured against {against}, and an estimated {estimated} in \
                 steps that have no replay to measure by"
        ),
    };
    let Breakdown { eager_launching_ms, graph_management_ms, gpu_ms } = loss.breakdown();
    let [launching, managing, gpu] = [eager_launching_ms, graph_management_ms, gpu_ms]
        .map(|part| 100.0 * part * 1e6 / loss.total());
    format!(
        "{amount}: {launching:.0}% to eager launching, {managing:.0}% to graph management \
             and {gpu:.0}% to waiting for the GPU."
    )
}

/// It follows the sentence on the cost.
pub fn gain(speedup: f64) -> Option<String> {
    (speedup >= 1.005).then(|| {
        format!(" Without it, expect the program to run {speedup:.2} times as fast there.")
    })
}

pub fn auto_graph_action(loss: &Loss) -> Option<String> {
    (loss.auto > 0).then(|| {
            format!(
                "--auto-graph replayed {} of the {} that the program did not. The cost is what is left.",
                loss.auto,
                count(loss.unreplayed, "step")
            )
        })
}
