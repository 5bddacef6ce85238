//! `graphwarden report`.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use graphwarden_core::recording::{self, Ending};
use graphwarden_daemon::service::Request;
use graphwarden_daemon::{Analysis, Report};

use super::SocketArg;
use crate::{output, say, view};

#[derive(clap::Args)]
pub struct Args {
    /// A recording. Without one, the daemon is asked
    file: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    socket: SocketArg,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let report = match &args.file {
        Some(path) => {
            analyse(path, args.format).with_context(|| format!("cannot read {}", path.display()))?
        }
        None => args.socket.ask(Request::Report)?,
    };
    match args.format {
        Format::Text => anstream::stdout().write_all(view::report::text(&report).as_bytes())?,
        Format::Json => output::print_json(&report)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn analyse(path: &Path, format: Format) -> Result<Report> {
    let mut analysis = Analysis::default();
    let ending = recording::read(BufReader::new(File::open(path)?), |process, event| {
        analysis.feed(process, &event)
    })?;
    let mut report = analysis.finish();
    let (fault, at_byte) = match ending {
        Ending::Whole => return Ok(report),
        Ending::CutOff { at_byte } => ("cut off", at_byte),
        Ending::Damaged { at_byte } => ("damaged", at_byte),
    };
    let gap =
        format!("The recording is {fault} at byte {at_byte}; this is what it holds up to there.");
    // The text report shows its gaps by itself.
    if format != Format::Text {
        say(&format!("{}: {gap}", path.display()));
    }
    report.add_gap(gap);
    Ok(report)
}
