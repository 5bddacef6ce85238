//! Tells which findings are the same fault, in another process or another run.

use std::collections::HashMap;

use crate::finding::{Finding, FindingId};
use crate::state::names::is_python;

/// What is left of a finding without its numbers and addresses, which differ from run to run.
#[derive(PartialEq, Eq, Hash)]
pub struct Signature {
    id: FindingId,
    summary: String,
    kernels: Vec<String>,
}

impl Signature {
    pub fn of(finding: &Finding) -> Self {
        let is_figure = |word: &&str| {
            let word = word.trim_matches(|c: char| !c.is_alphanumeric());
            let is_hash = word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
            is_hash
                || word.starts_with(|c: char| c.is_ascii_digit())
                || ["µs", "ms", "s"].contains(&word)
        };
        let words = without_values(finding).split(' ').filter(|word| !is_figure(word));
        let mut kernels =
            Vec::from_iter(finding.operations.iter().flat_map(|it| it.kernel.clone()));
        if is_told_by_python_lines(finding) {
            kernels.clear();
        }
        kernels.sort();
        kernels.dedup();
        let summary = Vec::from_iter(words.map(|word| word.trim_end_matches('s'))).join(" ");
        Self { id: finding.id, summary, kernels }
    }
}

/// The program's own values need not look like numbers, so these summaries have them after a colon.
fn without_values(finding: &Finding) -> &str {
    use FindingId::*;
    let has_values =
        matches!(finding.id, FrozenValue | CaptureDiffers | InputNotUpdated | ReplayDiffers);
    let parts = finding.summary.split_once(": ").filter(|_| has_values);
    parts.map_or(&finding.summary, |(words, _)| words)
}

/// Such a finding stands for all the kernels of its lines, and timing decides which it shows.
fn is_told_by_python_lines(finding: &Finding) -> bool {
    use FindingId::*;
    let mut frames = finding.operations.iter().flat_map(|operation| &operation.frames);
    matches!(finding.id, FreeNotOrdered | UnorderedAccess | PoolConflict)
        && frames.any(|frame| is_python(frame))
}

/// Findings of different processes become one where they are alike and come from the same lines.
pub fn across_processes(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut merged, mut places) = (Vec::<Finding>::new(), HashMap::<_, Vec<usize>>::new());
    for finding in findings {
        let frames = Vec::from_iter(finding.operations.iter().map(|it| it.frames.clone()));
        let identity =
            (Signature::of(&finding), finding.severity, finding.evidence, finding.repaired, frames);
        let alike = places.entry(identity).or_default();
        // They come a process at a time.
        match alike.iter().find(|&&at| merged[at].processes.last() != finding.processes.first()) {
            Some(&at) => {
                merged[at].count = merged[at].count.saturating_add(finding.count);
                merged[at].processes.extend(finding.processes);
            }
            None => {
                alike.push(merged.len());
                merged.push(finding);
            }
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Operation, Severity};

    fn found(process: u32, summary: &str) -> Finding {
        let blank = Finding::new(FindingId::GraphStarvation, Severity::Warning);
        Finding { processes: vec![process], summary: summary.into(), ..blank }
    }

    #[test]
    fn a_race_between_python_lines_is_the_same_whichever_kernel_it_shows() {
        let signature = |kernel: &str, frame: &str| {
            let (kernel, frames) = (Some(kernel.into()), vec![frame.into()]);
            let operations = vec![Operation { kernel, frames, ..Operation::default() }];
            let blank = Finding::new(FindingId::UnorderedAccess, Severity::Error);
            Signature::of(&Finding { operations, ..blank })
        };
        assert!(signature("add", "f (/a.py:1)") == signature("mul", "f (/a.py:1)"));
        assert!(signature("add", "f (a.c:1)") != signature("mul", "f (a.c:1)"));
    }

    #[test]
    fn figures_do_not_keep_findings_apart_but_words_and_a_shared_process_do() {
        let merged = across_processes(vec![
            found(0, "variant ab12cd34 stayed eager for 40 steps on stream 1 (0x5f10)"),
            found(0, "variant 77aa77aa stayed eager for 90 steps on stream 2 (0x5f20)"),
            found(1, "variant 0000ffff stayed eager for 41 steps on stream 1 (0x6e00)"),
            found(2, "the process was killed by SIGKILL"),
            found(3, "the process was killed by SIGSEGV"),
        ]);
        let groups = Vec::from_iter(merged.into_iter().map(|one| (one.processes, one.count)));
        assert_eq!(groups, [(vec![0, 1], 2), (vec![0], 1), (vec![2], 1), (vec![3], 1)]);
    }
}
