//! `graphwarden demo`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use graphwarden_core::settings::Repairs;
use graphwarden_daemon::Report;
use graphwarden_daemon::finding::{Finding, FindingId, Severity};
use graphwarden_daemon::units::duration;
use graphwarden_kernels::Outcome;

use crate::say;
use crate::trial::{self, Driver, Form, device_line};
use crate::view::report::{self, Length};
use crate::view::{BOLD, names};

#[derive(clap::Args)]
#[command(after_help = "Example: graphwarden demo --sim")]
pub struct Args {
    /// Use the simulated driver even where there is a GPU
    #[arg(long)]
    sim: bool,
}

/// An offset in graphwarden's own binary tells a reader nothing, so its frames are shown by name.
fn shown(finding: &Finding) -> String {
    let by_name = |frame: &String| {
        let frame = names::frame(frame);
        let (function, place) = frame.rsplit_once(" (")?;
        Some(if place.contains("+0x") { function.into() } else { frame.clone() })
    };
    let mut finding = finding.clone();
    for operation in &mut finding.operations {
        operation.frames = operation.frames.iter().filter_map(by_name).collect();
        operation.frames.dedup();
    }
    report::finding(&finding, "", Length::of(&finding))
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let driver = Driver::choose(args.sim);
    let mut out = anstream::stdout();
    let wrong = |outcome: &Outcome| {
        format!("Wrong data in {} of {} rounds.", outcome.wrong, outcome.rounds)
    };
    let findings = |seen: &Report| String::from_iter(seen.at_least(Severity::Warning).map(shown));
    let has = |seen: &Report, id| seen.findings.iter().any(|finding| finding.id == id);
    let watched = |scenario, form| -> Result<(Outcome, Report)> {
        let (ended, seen) = driver.watched(scenario, form, Repairs::EDGES)?;
        Ok((ended.outcome()?, seen))
    };

    let race = trial::scenario("alloc-race")?;
    let bare = driver.bare(race, Form::Faulty)?.outcome()?;
    writeln!(out, "{}\n", device_line(&bare))?;
    writeln!(
        out,
        "{BOLD}1. A program allocates on one stream, and launches a graph on another.{BOLD:#}"
    )?;
    writeln!(out, "{}\n", wrong(&bare))?;

    writeln!(out, "{BOLD}2. The same program, unchanged, under graphwarden.{BOLD:#}")?;
    let (repaired, race_report) = watched(race, Form::Faulty)?;
    write!(out, "{}\n\n{}", wrong(&repaired), findings(&race_report))?;

    writeln!(
        out,
        "{BOLD}3. A graph cache with one slot is given batches of 1, 1, 1 and 4, over and over.{BOLD:#}"
    )?;
    let cache = trial::scenario("cache-storm")?;
    let (storm, storm_report) = watched(cache, Form::Faulty)?;
    let (twin, _) = watched(cache, Form::Twin)?;
    let took =
        |outcome: &Outcome| duration(outcome.phases.iter().map(|phase| phase.total_ms * 1e6).sum());
    writeln!(
        out,
        "{} calls take {}. With a slot for each batch size they take {}.\n",
        storm.rounds,
        took(&storm),
        took(&twin)
    )?;
    writeln!(out, "{}Now your own program: graphwarden run -- COMMAND", findings(&storm_report))?;

    let claims = [
        (bare.wrong > 0, "the race did not show on this device"),
        (
            repaired.wrong == 0 && has(&race_report, FindingId::AllocNotOrdered),
            "the race was not found and repaired",
        ),
        (has(&storm_report, FindingId::WarmupResetStorm), "the storm was not found"),
    ];
    let failures: Vec<_> = claims.into_iter().filter(|(holds, _)| !holds).collect();
    failures.iter().for_each(|(_, failure)| say(failure));
    Ok(u8::from(!failures.is_empty()).into())
}
