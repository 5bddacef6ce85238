//! Compares a run with an earlier one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use graphwarden_core::finding::Finding;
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

/// The places of the findings that `others` do not account for. Lines move from one version of a
/// program to the next, so frames are not compared, but findings that have them are counted.
fn surplus(
    findings: &[Finding],
    others: &[Finding],
    is_as_bad: impl Fn(&Finding, &Finding) -> bool,
) -> Vec<usize> {
    let mut alike = HashMap::<_, Vec<(&Finding, bool)>>::new();
    others
        .iter()
        .for_each(|other| alike.entry(Likeness::of(other)).or_default().push((other, false)));
    let has_frames = |finding: &Finding| finding.operations.iter().any(|it| !it.frames.is_empty());
    let is_surplus = |&at: &usize| {
        let (finding, alike) =
            (&findings[at], alike.entry(Likeness::of(&findings[at])).or_default());
        let is_counted = has_frames(finding);
        let free = alike
            .iter_mut()
            .find(|(other, is_taken)| is_as_bad(other, finding) && !(is_counted && *is_taken));
        free.map(|(other, is_taken)| *is_taken |= is_counted && has_frames(other)).is_none()
    };
    (0..findings.len()).filter(is_surplus).collect()
}

pub fn compare(old: &Report, report: &Report) -> Comparison {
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
    let gone = surplus(&old.findings, &report.findings, |_, _| true);
    Comparison {
        new: surplus(&report.findings, &old.findings, |old, new| new.repaired || !old.repaired),
        gone: gone.into_iter().map(|at| old.findings[at].clone()).collect(),
        totals: old.totals,
        latencies,
    }
}
