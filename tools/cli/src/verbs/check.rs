//! `graphwarden kernels check`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use graphwarden_core::finding::Severity;
use graphwarden_core::settings::Repairs;
use graphwarden_daemon::Report;
use graphwarden_kernels::{Fault, Outcome, Scenario, scenarios};
use serde::Serialize;

use crate::output::Output;
use crate::trial::{Bench, Form, device_line};
use crate::view;

/// A race has to show in this share of rounds, or its repair proves little.
const RELIABLY_PERCENT: u32 = 95;

#[derive(Default, Serialize)]
struct Row {
    scenario: &'static str,
    ok: bool,
    /// Why the driver cannot run it. Such a row is not ok, and is no failure either.
    skipped: Option<String>,
    problems: Vec<String>,
    repair: Option<&'static str>,
    rounds: u32,
    wrong_bare: u32,
    wrong_observed: u32,
    wrong_repaired: u32,
    wrong_twin: u32,
    findings: BTreeSet<String>,
    notes: BTreeSet<String>,
    edges_inserted: u64,
    twin_findings: BTreeSet<String>,
    twin_notes: BTreeSet<String>,
    twin_edges_inserted: u64,
}

#[derive(Serialize)]
struct Table {
    device: String,
    simulated: bool,
    ok: bool,
    rows: Vec<Row>,
}

pub fn main(sim: bool, json: Option<&Path>) -> Result<ExitCode> {
    let json = Output::reserve(json)?;
    let bench = Bench::choose(sim);
    let (first, others) = scenarios().split_first().context("there are no scenarios")?;
    // Only a child can tell which driver children get.
    let sample = bench.bare(first, Form::Faulty)?;
    let mut rows = vec![row(first, check(bench, first, &sample))];
    rows.extend(others.iter().map(|scenario| {
        let checked = match scenario.check_driver(sample.driver_version) {
            Ok(()) => {
                bench.bare(scenario, Form::Faulty).and_then(|bare| check(bench, scenario, &bare))
            }
            Err(reason) => Ok(Row { skipped: Some(reason.to_string()), ..Row::default() }),
        };
        row(scenario, checked)
    }));

    let header = [
        "scenario", "repair", "rounds", "bare", "observed", "repaired", "twin", "edges",
        "findings", "verdict",
    ];
    let legend = "Bare, observed, repaired and twin count the rounds with wrong data.";
    let table = view::table(header, rows.iter().map(cells));
    write!(anstream::stdout(), "{}\n{legend}\n\n{table}", device_line(&sample))?;

    let ok = rows.iter().all(|row| row.problems.is_empty());
    if let Some(json) = json {
        json.write_json(&Table { device: sample.device, simulated: sample.simulated, ok, rows })?;
    }
    Ok(u8::from(!ok).into())
}

/// A scenario that breaks down fails alone, so that the others still show.
fn row(scenario: &Scenario, checked: Result<Row>) -> Row {
    let row = checked
        .unwrap_or_else(|error| Row { problems: vec![format!("{error:#}")], ..Row::default() });
    let ok = row.problems.is_empty() && row.skipped.is_none();
    Row { scenario: scenario.name, repair: scenario.repair, ok, ..row }
}

fn cells(row: &Row) -> [String; 10] {
    let if_run = |text: String| if row.rounds > 0 { text } else { "-".into() };
    let notes = row.notes.iter().map(|id| format!("{id} (note)"));
    let findings = Vec::from_iter(row.findings.iter().cloned().chain(notes)).join(", ");
    [
        row.scenario.into(),
        row.repair.unwrap_or("none").into(),
        if_run(row.rounds.to_string()),
        if_run(row.wrong_bare.to_string()),
        if_run(row.wrong_observed.to_string()),
        if_run(row.wrong_repaired.to_string()),
        if_run(row.wrong_twin.to_string()),
        if_run(row.edges_inserted.to_string()),
        if_run(if findings.is_empty() { "none".into() } else { findings }),
        match &row.skipped {
            Some(reason) => format!("skipped: {reason}"),
            None if row.ok => "ok".into(),
            None => format!("FAILED: {}", row.problems.join("; ")),
        },
    ]
}

/// What one run under the shim came to.
#[derive(Clone)]
struct Watched {
    outcome: Outcome,
    alarms: BTreeSet<String>,
    notes: BTreeSet<String>,
    edges: u64,
    complete: bool,
}

impl Watched {
    fn new((outcome, report): (Outcome, Report)) -> Self {
        let ids = |notes: bool| {
            let chosen = report.findings.iter().filter(|f| (f.severity == Severity::Note) == notes);
            chosen.map(|finding| finding.id.to_string()).collect()
        };
        Self {
            outcome,
            alarms: ids(false),
            notes: ids(true),
            edges: report.totals.edges_inserted,
            complete: report.coverage.complete,
        }
    }
}

fn check(bench: Bench, scenario: &Scenario, bare: &Outcome) -> Result<Row> {
    let repairs = scenario.repair.map_or(Ok(Repairs::EDGES), str::parse)?;
    let watch = |form, repairs| bench.watched(scenario, form, repairs).map(Watched::new);
    let is_control = scenario.fault == Fault::None;
    let observed = watch(Form::Faulty, Repairs::NONE)?;
    let repaired = watch(Form::Faulty, repairs)?;
    let twin = if is_control { repaired.clone() } else { watch(Form::Twin, repairs)? };

    let as_planted = |outcome: &Outcome| match scenario.fault {
        Fault::WrongData => outcome.wrong * 100 >= outcome.rounds * RELIABLY_PERCENT,
        Fault::None | Fault::Latent | Fault::Slow => outcome.wrong == 0,
    };
    let set = |ids: &[&str]| BTreeSet::from_iter(ids.iter().map(|&id| id.to_owned()));
    let (alarms, notes) = (set(scenario.findings), set(scenario.notes));
    let repairable = scenario.repair.is_some();
    let checks = [
        (as_planted(bare), "the bare run is not as planted"),
        (as_planted(&observed.outcome) && observed.edges == 0, "observing changed the run"),
        (!repairable || repaired.outcome.wrong == 0, "wrong data after repair"),
        (repairable || as_planted(&repaired.outcome), "the default repairs changed the run"),
        (observed.alarms == alarms && repaired.alarms == alarms, "other findings than expected"),
        (
            observed.notes.is_superset(&notes) && repaired.notes.is_superset(&notes),
            "an expected note is missing",
        ),
        ((repaired.edges > 0) == repairable, "edges where none belong, or none where they do"),
        (twin.outcome.wrong == 0, "wrong data in the twin"),
        (twin.alarms.is_empty() && twin.edges == 0, "the twin got a finding or an edge"),
        (is_control || twin.notes.is_disjoint(&notes), "the twin got the fault's note"),
        (observed.complete && repaired.complete && twin.complete, "coverage has gaps"),
    ];
    let failed = checks.into_iter().filter(|(holds, _)| !holds);
    Ok(Row {
        problems: failed.map(|(_, problem)| problem.into()).collect(),
        rounds: bare.rounds,
        wrong_bare: bare.wrong,
        wrong_observed: observed.outcome.wrong,
        wrong_repaired: repaired.outcome.wrong,
        wrong_twin: twin.outcome.wrong,
        findings: repaired.alarms,
        notes: repaired.notes,
        edges_inserted: repaired.edges,
        twin_findings: twin.alarms,
        twin_notes: twin.notes,
        twin_edges_inserted: twin.edges,
        ..Row::default()
    })
}
