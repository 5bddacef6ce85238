//! Compares a run with an earlier one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use graphwarden_daemon::Report;
use graphwarden_daemon::analysis::merge::Likeness;
use graphwarden_daemon::report::{Comparison, LatencyChange, ModeReport};

/// A median of fewer steps says little.
const FEWEST_STEPS: u64 = 8;

/// Each variant's steps in each mode, from the key where it has the most.
fn medians(report: &Report) -> BTreeMap<(&str, &str), ModeReport> {
    let mut medians = BTreeMap::<_, ModeReport>::new();
    let keys = report.processes.iter().flat_map(|process| &process.keys);
    for variant in keys.flat_map(|key| &key.variants) {
        for (mode, steps) in variant.modes().filter(|(_, mode)| mode.steps >= FEWEST_STEPS) {
            let known = medians.entry((&*variant.variant, mode)).or_insert(steps);
            *known = if steps.steps > known.steps { steps } else { *known };
        }
    }
    medians
}

/// Frames are not compared, since lines move from one version of a program to the next.
pub fn compare(old: &Report, report: &Report) -> Comparison {
    let [before, now] =
        [old, report].map(|it| HashSet::<_>::from_iter(it.findings.iter().map(Likeness::of)));
    let earlier = medians(old);
    let change = |(key @ (variant, mode), steps): ((&str, &str), ModeReport)| {
        let (before_p50_us, p50_us) = (earlier.get(&key)?.p50_us?, steps.p50_us?);
        Some(LatencyChange {
            variant: variant.into(),
            mode: mode.into(),
            steps: steps.steps,
            before_p50_us,
            p50_us,
        })
    };
    let mut latencies = Vec::from_iter(medians(report).into_iter().filter_map(change));
    latencies.sort_by_key(|change| Reverse(change.steps));
    let is_new = |&at: &usize| !before.contains(&Likeness::of(&report.findings[at]));
    Comparison {
        new: (0..report.findings.len()).filter(is_new).collect(),
        gone: old.findings.iter().filter(|it| !now.contains(&Likeness::of(it))).cloned().collect(),
        totals: old.totals,
        latencies,
    }
}
