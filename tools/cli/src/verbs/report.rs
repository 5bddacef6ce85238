//! `graphwarden report`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use graphwarden_daemon::analysis::drawings::Drawings;
use graphwarden_daemon::report::Detail;
use graphwarden_daemon::service::Request;

use super::ThresholdArg;
use super::server::ServerArgs;
use crate::gate::{self, GateArgs};
use crate::{output, recordings, say, view};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphwarden report run.gwr --format html > report.html
  graphwarden report new.gwr --baseline old.gwr --fail-on warning")]
pub struct Args {
    /// A recording, or a JSON report. Without one, the daemon is asked, or a run that is still going
    file: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Show every finding whole, and the tables of steps. In JSON, add timelines and histograms
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    thresholds: ThresholdArg,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    gate: GateArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// To paste into a bug report
    Markdown,
    /// One file with charts, which needs no network
    Html,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let settings = args.gate.settings()?;
    let thresholds = args.thresholds.get(&settings.thresholds)?;
    let gate = args.gate.open(&settings, thresholds)?;
    let charts = args.format == Format::Html || (args.format == Format::Json && args.full);
    let mut drawings = (args.format == Format::Html).then(Drawings::default);
    let mut report = match &args.file {
        Some(path) => {
            let detail = if charts { Detail::Charts } else { Detail::Plain };
            let (report, gap) = recordings::report(path, thresholds, detail, |process, event| {
                drawings.iter_mut().for_each(|drawings| drawings.feed(process, event))
            })?;
            // The text report shows its gaps by itself.
            if let Some(gap) = gap.filter(|_| args.format != Format::Text) {
                say(&format!("{}: {gap}", path.display()));
            }
            report
        }
        None if !args.thresholds.threshold.is_empty() => {
            bail!(
                "--threshold needs a recording: a daemon goes by the thresholds that it was started with"
            )
        }
        None => args.server.choose()?.ask(Request::Report { charts })?,
    };
    let are_given = !args.thresholds.threshold.is_empty() || !settings.thresholds.is_empty();
    if are_given && report.thresholds != thresholds {
        bail!(
            "other thresholds need a recording: a daemon or a JSON report has been judged already"
        );
    }
    gate.apply(&mut report);
    match args.format {
        Format::Text => {
            let mut text = view::report::text(&report, args.full);
            text.extend(view::report::next_run_of_any_command(&report).map(|line| line + "\n"));
            anstream::stdout().write_all(text.as_bytes())?
        }
        Format::Json => output::print_json(&report)?,
        Format::Markdown => {
            std::io::stdout().write_all(view::markdown::text(&report, args.full).as_bytes())?
        }
        Format::Html => {
            let pictures = drawings.map(Drawings::finish).unwrap_or_default();
            std::io::stdout().write_all(view::html::page(&report, &pictures).as_bytes())?
        }
    }
    Ok(if gate::has_failed(&report) { gate::FAILED.into() } else { ExitCode::SUCCESS })
}
