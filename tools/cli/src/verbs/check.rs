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

#[derive(Serialize)]
struct Row {
    scenario: &'static str,
    ok: bool,
    problems: Vec<&'static str>,
    rounds: u32,
    wrong_bare: u32,
    wrong_observed: u32,
    wrong_repaired: u32,
    wrong_twin: u32,
    findings: BTreeSet<String>,
    edges_inserted: u64,
    twin_findings: BTreeSet<String>,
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
    let checked: Vec<_> =
        scenarios().iter().map(|scenario| check(bench, scenario)).collect::<Result<_>>()?;
    let (rows, outcomes): (Vec<_>, Vec<_>) = checked.into_iter().unzip();
    let sample = outcomes.first().context("there are no scenarios")?;

    let header = [
        "scenario", "rounds", "bare", "observed", "repaired", "twin", "edges", "findings",
        "verdict",
    ];
    let cells = rows.iter().map(|row| {
        let findings = Vec::from_iter(row.findings.iter().map(String::as_str)).join(", ");
        [
            row.scenario.into(),
            row.rounds.to_string(),
            row.wrong_bare.to_string(),
            row.wrong_observed.to_string(),
            row.wrong_repaired.to_string(),
            row.wrong_twin.to_string(),
            row.edges_inserted.to_string(),
            if findings.is_empty() { "none".into() } else { findings },
            if row.ok { "ok".into() } else { format!("FAILED: {}", row.problems.join("; ")) },
        ]
    });
    let legend = "Bare, observed, repaired and twin count the rounds with wrong data.";
    write!(
        anstream::stdout(),
        "{}\n{legend}\n\n{}",
        device_line(sample),
        view::table(header, cells)
    )?;

    let ok = rows.iter().all(|row| row.ok);
    if let Some(json) = json {
        json.write_json(&Table {
            device: sample.device.clone(),
            simulated: sample.simulated,
            ok,
            rows,
        })?;
    }
    Ok(u8::from(!ok).into())
}

fn alarms(report: &Report) -> BTreeSet<String> {
    report.at_least(Severity::Warning).map(|finding| finding.id.to_string()).collect()
}

fn check(bench: Bench, scenario: &Scenario) -> Result<(Row, Outcome)> {
    let bare = bench.bare(scenario, Form::Faulty)?;
    let (observed, observed_report) = bench.watched(scenario, Form::Faulty, Repairs::NONE)?;
    let (repaired, report) = bench.watched(scenario, Form::Faulty, Repairs::EDGES)?;
    let (twin, twin_report) = bench.watched(scenario, Form::Twin, Repairs::EDGES)?;

    let is_race = matches!(scenario.fault, Fault::WrongData);
    let as_planted = |outcome: &Outcome| {
        if is_race {
            outcome.wrong * 100 >= outcome.rounds * RELIABLY_PERCENT
        } else {
            outcome.wrong == 0
        }
    };
    let expected: BTreeSet<String> = scenario.findings.iter().map(|&id| id.into()).collect();
    let (edges_inserted, twin_edges_inserted) =
        (report.totals.edges_inserted, twin_report.totals.edges_inserted);
    let checks = [
        (as_planted(&bare), "the bare run is not as planted"),
        (
            as_planted(&observed) && observed_report.totals.edges_inserted == 0,
            "observing changed the run",
        ),
        (repaired.wrong == 0, "wrong data after repair"),
        (
            alarms(&observed_report) == expected && alarms(&report) == expected,
            "other findings than expected",
        ),
        ((edges_inserted > 0) == is_race, "edges where none belong, or none where they do"),
        (twin.wrong == 0, "wrong data in the twin"),
        (
            alarms(&twin_report).is_empty() && twin_edges_inserted == 0,
            "the twin got a finding or an edge",
        ),
        (
            [&observed_report, &report, &twin_report].iter().all(|report| report.coverage.complete),
            "coverage has gaps",
        ),
    ];
    let problems: Vec<_> =
        checks.into_iter().filter(|(holds, _)| !holds).map(|(_, problem)| problem).collect();
    let row = Row {
        scenario: scenario.name,
        ok: problems.is_empty(),
        problems,
        rounds: bare.rounds,
        wrong_bare: bare.wrong,
        wrong_observed: observed.wrong,
        wrong_repaired: repaired.wrong,
        wrong_twin: twin.wrong,
        findings: alarms(&report),
        edges_inserted,
        twin_findings: alarms(&twin_report),
        twin_edges_inserted,
    };
    Ok((row, bare))
}
