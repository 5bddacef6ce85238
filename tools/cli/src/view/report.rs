//! The report as text: the verdict and the actions, the findings, and the counts last, where they
//! stay on the screen.

use anstyle::{AnsiColor, Style};
use graphwarden_daemon::Report;
use graphwarden_daemon::finding::{Evidence, Finding, Severity};
use graphwarden_daemon::units::count;

use super::actions::{self, Action};
use super::names::{self, ShortNames};
use super::{
    BOLD, auto_graph, churn, gate, graphs, keys, loops, paragraph, printable, shortened, summary,
};

const NOTES_SHOWN: usize = 4;

/// How much is said of a finding.
#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Whole,
    /// Without its streams, episodes and lesser differences, which a change for speed seldom needs.
    Brief,
}

impl Length {
    /// What a default report gives it.
    pub fn of(finding: &Finding) -> Self {
        if actions::is_about_speed(finding) { Self::Brief } else { Self::Whole }
    }
}

pub fn text(report: &Report, full: bool) -> String {
    let body = if full { everything(report) } else { essentials(report) };
    let gap = if body.is_empty() { "" } else { "\n" };
    opening(report) + gap + &body + &ending(report)
}

fn everything(report: &Report) -> String {
    let whole = |found| finding(found, &processes(report, found), Length::Whole);
    String::from_iter(actions::ranked(report).into_iter().map(whole))
        + &loops::text(report)
        + &keys::text(report, true)
        + &graphs::text(report)
}

/// Every error and warning, and the first action's finding. Other notes get a line each, as does a
/// collapse whose cause is told.
fn essentials(report: &Report) -> String {
    let first = actions::actions(report).first().map(|action| action.finding);
    let (told, notes): (Vec<_>, Vec<_>) = actions::ranked(report)
        .into_iter()
        .partition(|&it| it.severity != Severity::Note || Some(it) == first);
    let tell = |found: &&Finding| match actions::is_symptom(found, report) {
        true => title(found),
        false => finding(found, &processes(report, found), Length::of(found)),
    };
    let mut text = String::from_iter(told.iter().map(tell));
    text.extend(notes.iter().take(NOTES_SHOWN).map(|note| title(note)));
    let rest = match notes.len() {
        0 if !told.into_iter().any(actions::is_about_speed) => return text,
        0 => "the episodes".into(),
        1..=NOTES_SHOWN => "the details of each note".into(),
        all => format!("{}, the details of each", count((all - NOTES_SHOWN) as u64, "more note")),
    };
    text + &format!("--full adds {rest} and the tables of steps.\n\n")
}

/// Empty where no process was seen, which the ending says.
fn opening(report: &Report) -> String {
    if report.processes.is_empty() {
        return String::new();
    }
    let (verdict, list) = (actions::verdict(report), action_list(report));
    let lead = if list.is_empty() { "" } else { " What to change:" };
    format!("graphwarden: {BOLD}{verdict}.{BOLD:#}{lead}\n{list}")
}

pub fn action_list(report: &Report) -> String {
    const INDENT: &str = "     ";
    let item = |(action, number): (&Action, u32)| {
        format!("  {number}. {BOLD}{}{BOLD:#}\n", printable(&shortened(&action.source())))
            + &paragraph(INDENT, INDENT, &action.change)
    };
    actions::actions(report).iter().zip(1..).map(item).collect()
}

/// The command to run next, if a finding points at one. `command` makes it from an option of `run`.
pub fn next_run(report: &Report, command: impl FnOnce(&str) -> String) -> Option<String> {
    let option = actions::deeper_run(report)?;
    Some(format!("To learn more, run: {}", printable(&command(option))))
}

/// The same for a report that was read, which does not hold the command's arguments.
pub fn next_run_of_any_command(report: &Report) -> Option<String> {
    next_run(report, |option| format!("graphwarden run {option} -- COMMAND"))
}

/// What is said of the run as a whole.
pub fn ending(report: &Report) -> String {
    let mut text = gate::comparison(report);
    if report.coverage.calls > 0 || !report.processes.is_empty() {
        text.extend(report.processes.iter().filter_map(auto_graph::text));
        text += &counts(report);
    }
    text.extend(remarks(report).iter().map(|line| format!("graphwarden: {}\n", printable(line))));
    text
}

/// What a reader has to know besides the findings, a sentence each.
pub fn remarks(report: &Report) -> Vec<String> {
    let coverage = &report.coverage;
    let simulated = "The driver was simulated: no GPU was used, and times are modelled.";
    let limits = coverage.gaps.iter().chain(&coverage.blind_spots).cloned();
    limits.chain(report.simulated.then(|| simulated.into())).chain(gate::remarks(report)).collect()
}

/// The processes that have a finding, where the report has more than one.
pub fn processes(report: &Report, finding: &Finding) -> String {
    const SHOWN: usize = 8;
    let all = report.processes_of(finding).filter(|_| report.processes.len() > 1);
    let mut all = Vec::from_iter(all.map(|process| process.to_string()));
    if all.len() > SHOWN {
        let more = all.drain(SHOWN..).count();
        all.push(format!("and {more} more"));
    }
    let whose = if all.len() > 1 { ". The details are the first's." } else { "" };
    all.join(", ") + whose
}

pub fn finding(finding: &Finding, processes: &str, length: Length) -> String {
    let mut text = title(finding);
    fields(finding, processes, length, &mut |label, value| text += &super::field(label, value));
    text + "\n"
}

fn title(finding: &Finding) -> String {
    let colour = match finding.severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Note => AnsiColor::Cyan,
    };
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let marks = [
        (finding.repaired, " (repaired)"),
        (finding.evidence == Evidence::Inferred, " (inferred)"),
    ];
    let marks =
        String::from_iter(marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark));
    format!(
        "{style}{}[{}]{style:#}: {BOLD}{}{BOLD:#}{marks}\n",
        finding.severity,
        finding.id,
        printable(&summary(finding))
    )
}

/// Gives `field` each label and its text. An empty label goes on with the one before.
pub fn fields(
    finding: &Finding,
    processes: &str,
    length: Length,
    field: &mut impl FnMut(&str, &str),
) {
    let (names, is_whole) = (ShortNames::of_finding(finding), length == Length::Whole);
    if !processes.is_empty() {
        field("process", processes);
    }
    for (operation, number) in finding.operations.iter().zip(1..) {
        field(&format!("#{number}"), &names.sentence(&operation.what));
        let kernel = operation.kernel.as_ref().map(|kernel| names.kernel(kernel));
        let kernel = kernel.map(|kernel| format!("kernel {}", shortened(&kernel)));
        let place: Vec<_> = [kernel, operation.stream.clone(), operation.thread.clone()]
            .into_iter()
            .flatten()
            .collect();
        if is_whole && !place.is_empty() {
            field("", &place.join(", "));
        }
        for frame in &operation.frames {
            field("", &format!("at {}", shortened(&names::frame(frame))));
        }
    }
    let mut differences = &finding.differences[..];
    if is_whole {
        field("seen", &count(finding.count, "time"));
        churn::episodes(&finding.episodes, false, field);
    } else {
        differences = &differences[..differences.len().min(1)];
    }
    churn::changes(differences, &names, field);
    field("cause", &names.sentence(&finding.cause));
    field("cost", &names.sentence(&finding.cost));
    if is_whole || finding.repaired {
        field("done", &names.sentence(&finding.action));
    }
    field("fix", &names.sentence(&finding.fix));
    finding.advice.iter().for_each(|advice| field("advice", advice));
}

fn counts(report: &Report) -> String {
    let with = |severity| report.count(severity);
    let totals = &report.totals;
    format!(
        "graphwarden: {} in {}; {} and {}.\n\
         graphwarden: Steps: {} eager, {} captured, {} replayed; {}.\n\
         graphwarden: {BOLD}{}, {}, {}; {} inserted{}.{BOLD:#}\n",
        count(report.coverage.calls, "driver call"),
        count(report.processes.len() as u64, "process"),
        count(totals.kernel_launches, "kernel launch"),
        count(totals.graph_launches, "graph launch"),
        totals.eager_steps,
        totals.captured_steps,
        totals.replayed_steps,
        count(totals.resets, "reset"),
        count(with(Severity::Error), "error"),
        count(with(Severity::Warning), "warning"),
        count(with(Severity::Note), "note"),
        count(totals.edges_inserted, "edge"),
        if report.coverage.complete { "" } else { ", in what could be seen" },
    )
}
