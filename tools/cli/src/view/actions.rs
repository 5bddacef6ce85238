//! What every view opens with: the verdict, and the few changes that matter most.

use std::cmp::Reverse;
use std::collections::HashSet;

use graphwarden_core::python_frame::is_own_python;
use graphwarden_daemon::Report;
use graphwarden_daemon::finding::churn::Episode;
use graphwarden_daemon::finding::{Finding, FindingId, Operation, Severity};
use graphwarden_daemon::units::{count, duration};

use super::names;

const MAX_ACTIONS: usize = 5;
/// The options of `run` that a finding can send its reader to.
const DEEPER_RUNS: [&str; 3] = ["--verify", "--shake", "--profile"];

pub struct Action<'a> {
    pub finding: &'a Finding,
    /// Its fix, with lines in place of the numbers of operations.
    pub change: String,
    /// The frame of the program's own that it is about.
    pub line: Option<String>,
}

impl Action<'_> {
    /// `897 ms lost, 1.3 times as fast without it`.
    pub fn stake(&self) -> Option<String> {
        let Finding { repaired, estimated_time_lost_ms, speedup, speedup_at_most, .. } =
            self.finding;
        let about = if estimated_time_lost_ms.is_some() { "about " } else { "" };
        let gain = speedup
            .filter(|&it| it >= 1.05)
            .map(|it| format!(", {it:.1} times as fast without it"));
        match (lost_ms(self.finding), speedup_at_most) {
            _ if *repaired => Some("repaired in this run".into()),
            (_, Some(most)) => Some(format!("at most {most:.1} times as fast without it")),
            (0.0, None) => None,
            (lost, None) => {
                Some(format!("{about}{} lost{}", duration(1e6 * lost), gain.unwrap_or_default()))
            }
        }
    }

    /// `stale-pointer at step (train.py:42)`, and what is at stake.
    pub fn source(&self) -> String {
        let line = self.line.as_ref().map(|line| format!(" at {line}")).unwrap_or_default();
        let stake = self.stake().map(|stake| format!(", {stake}")).unwrap_or_default();
        format!("{}{line}{stake}", self.finding.id)
    }
}

fn lost_ms(finding: &Finding) -> f64 {
    finding.time_lost_ms.unwrap_or(0.0) + finding.estimated_time_lost_ms.unwrap_or(0.0)
}

pub fn is_about_speed(finding: &Finding) -> bool {
    finding.time_went_to.is_some() || finding.speedup.is_some() || lost_ms(finding) > 0.0
}

/// A collapse counts the steps that a storm or a starvation has slowed, and ends with its cause.
pub fn is_symptom(finding: &Finding, report: &Report) -> bool {
    let stream = |it: &Finding| it.operations.first().and_then(|first| first.stream.clone());
    let overlaps = |a: &Episode| {
        finding.episodes.iter().any(|b| a.first_step <= b.last_step && b.first_step <= a.last_step)
    };
    let causes_it = |other: &Finding| {
        matches!(other.id, FindingId::WarmupResetStorm | FindingId::GraphStarvation)
            && (other.severity, other.pid) == (Severity::Warning, finding.pid)
            && stream(other) == stream(finding)
            && other.episodes.iter().any(overlaps)
    };
    finding.id == FindingId::LatencyCollapse && report.findings.iter().any(causes_it)
}

/// A note asks for a change only if it tells of a loss that matters and has not ended by itself.
fn needs_action(finding: &Finding, report: &Report) -> bool {
    let is_over = finding.episodes.last().is_some_and(|last| last.end_s.is_some());
    let is_costly = lost_ms(finding) >= report.thresholds.least_loss
        && finding.speedup.is_none_or(|speedup| speedup >= 1.0 + report.thresholds.loss);
    (finding.severity != Severity::Note || (is_costly && !is_over)) && !is_symptom(finding, report)
}

/// Faults by severity, speed findings by the time lost, wasted memory, and those that need no action.
pub fn ranked(report: &Report) -> Vec<&Finding> {
    let class = |it: &Finding| match (needs_action(it, report), is_about_speed(it)) {
        (true, _) if it.id == FindingId::GraphMemoryWaste => (2, None),
        (true, false) => (0, Some((it.severity, it.repaired))),
        (true, true) => (1, None),
        (false, _) => (3, Some((it.severity, it.repaired))),
    };
    let mut findings = Vec::from_iter(&report.findings);
    findings.sort_by_cached_key(|it| (class(it), Reverse((1e6 * lost_ms(it)) as u64)));
    findings
}

pub fn actions(report: &Report) -> Vec<Action<'_>> {
    let mut seen = HashSet::new();
    let all = ranked(report).into_iter().filter(|it| needs_action(it, report)).map(action);
    all.filter(|it| seen.insert((it.change.clone(), it.line.clone()))).take(MAX_ACTIONS).collect()
}

/// A fix calls operations by their numbers. Away from their list, their lines say more.
pub fn action(finding: &Finding) -> Action<'_> {
    let (mut pieces, mut line) = (finding.fix.split('#'), None);
    let mut change = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>().ok();
        let operation = number.and_then(|number| finding.operations.get(number.checked_sub(1)?));
        let frame = operation.and_then(|operation| own_frame(&operation.frames));
        line = line.or(frame);
        change += &match frame.and_then(source_line) {
            Some(place) => format!("{}{rest}", place.rsplit('/').next().unwrap_or(place)),
            None => format!("#{piece}"),
        };
    }
    let is_involved = |it: &&Operation| !it.bystander || is_about_speed(finding);
    let mut involved = Vec::from_iter(finding.operations.iter().filter(is_involved));
    // These list the capture first, and the call that is at fault second.
    if matches!(finding.id, FindingId::CaptureBroken | FindingId::WorkEscapedCapture)
        && involved.len() > 1
    {
        involved.swap(0, 1);
    }
    let frames = involved.into_iter().flat_map(|Operation { frames, .. }| frames);
    let line = line.or_else(|| own_frame(frames));
    Action { finding, change: names::sentence(&change), line: line.map(names::frame) }
}

/// `train.py:42`, with its folder if the frame has one.
fn source_line(frame: &str) -> Option<&str> {
    let (_, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    place.rsplit_once(':')?.1.parse::<u32>().is_ok().then_some(place)
}

/// The innermost of the frames that are most likely the program's own.
pub fn own_frame<'a>(frames: impl IntoIterator<Item = &'a String>) -> Option<&'a str> {
    let remoteness = |frame: &&str| match source_line(frame) {
        Some(_) if is_own_python(frame) => 0,
        Some(_) => 1,
        None if frame.contains(".so") => 3,
        None => 2,
    };
    let is_pytorchs = |frame: &&str| {
        source_line(frame).is_none() && (frame.contains("libtorch") || frame.contains("libc10"))
    };
    frames.into_iter().map(String::as_str).filter(|it| !is_pytorchs(it)).min_by_key(remoteness)
}

/// `1 error and 2 warnings`.
pub fn verdict(report: &Report) -> String {
    let grave = [(Severity::Error, "error"), (Severity::Warning, "warning")];
    let counts = grave.map(|(severity, noun)| (report.count(severity), noun)).into_iter();
    let counts = Vec::from_iter(counts.filter(|it| it.0 > 0).map(|it| count(it.0, it.1)));
    if report.processes.is_empty() {
        return "Nothing was checked".into();
    } else if !counts.is_empty() {
        return counts.join(" and ");
    }
    let seen = if report.coverage.complete { "" } else { " in what could be seen" };
    let is_slow = report.findings.iter().any(|it| needs_action(it, report));
    format!("No errors and no warnings{seen}{}", if is_slow { ", but time to gain" } else { "" })
}

/// The option of `run` that the foremost finding which points at one asks for.
pub fn deeper_run(report: &Report) -> Option<&'static str> {
    let asked = |finding: &Finding| {
        let sentences = [&finding.fix, &finding.cause, &finding.cost];
        let is_asked =
            |option: &_| sentences.iter().any(|it| it.contains(&format!("run {option}")));
        DEEPER_RUNS.into_iter().find(is_asked)
    };
    ranked(report).into_iter().filter(|it| needs_action(it, report)).find_map(asked)
}

#[cfg(test)]
mod tests {
    use graphwarden_daemon::Analysis;

    use super::*;

    fn found(fix: &str, severity: Severity, time_lost_ms: Option<f64>) -> Finding {
        Finding { fix: fix.into(), time_lost_ms, ..Finding::new(FindingId::Crash, severity) }
    }

    fn changes(findings: Vec<Finding>) -> Vec<String> {
        let report = Report { findings, ..Analysis::default().finish() };
        actions(&report).into_iter().map(|action| action.change).collect()
    }

    #[test]
    fn faults_come_by_severity_and_then_losses_by_time_and_five_at_most() {
        let waste = found("waste", Severity::Warning, None);
        let findings = vec![
            Finding { id: FindingId::GraphMemoryWaste, ..waste },
            found("small loss", Severity::Warning, Some(20.0)),
            found("smallest loss", Severity::Warning, Some(10.0)),
            found("large loss", Severity::Note, Some(900.0)),
            found("likely fault", Severity::Warning, None),
            Finding { repaired: true, ..found("repaired fault", Severity::Error, None) },
            found("fault", Severity::Error, None),
            found("fault", Severity::Error, None),
        ];
        let expected = ["fault", "repaired fault", "likely fault", "large loss", "small loss"];
        assert_eq!(changes(findings), expected);
    }

    #[test]
    fn a_note_with_little_to_gain_asks_for_nothing() {
        let findings = vec![
            found("remark", Severity::Note, None),
            found("short", Severity::Note, Some(0.2)),
            Finding { speedup: Some(1.01), ..found("diluted", Severity::Note, Some(900.0)) },
        ];
        assert_eq!(changes(findings), [""; 0]);
    }

    #[test]
    fn an_action_has_the_programs_line_of_the_operation_that_its_fix_names() {
        let at = |line: u32| Operation {
            frames: vec![
                "at::cuda::CUDAGraph::replay (libtorch_cuda.so+0xcb)".into(),
                "replay (torch/cuda/graphs.py:139)".into(),
                format!("step (/srv/train.py:{line})"),
                "main (/srv/train.py:90)".into(),
            ],
            ..Operation::default()
        };
        let blank = found("Wait before #2 for #1, not #3.", Severity::Error, None);
        let finding = Finding { operations: vec![at(4), at(7)], ..blank };
        let action = action(&finding);
        assert_eq!(action.change, "Wait before train.py:7 for train.py:4, not #3.");
        assert_eq!(action.source(), "crash at step (/srv/train.py:7)");
    }
}
