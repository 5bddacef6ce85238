//! `graphwarden run`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use graphwarden_core::delays::Delays;
use graphwarden_core::settings::{self, AutoGraph, Repairs};
use graphwarden_daemon::Report;
use graphwarden_daemon::finding::FindingId;
use graphwarden_daemon::service::Options;
use graphwarden_daemon::service::recorder::Recorder;
use graphwarden_daemon::thresholds::Thresholds;

use super::{AllocatorsArg, ThresholdArg};
use crate::gate::settings::Settings;
use crate::gate::{self, Gate, GateArgs};
use crate::job::{CannotRun, Ended, Job};
use crate::output::{Output, cannot_write};
use crate::shake::{self, Halt};
use crate::signals::Forwarder;
use crate::{EXIT_ERROR, alerts, say, view};

/// How long processes may outlive the command, as helpers do that end when they see it gone.
const GRACE: Duration = Duration::from_millis(250);
/// The same where one that is left fails a gate.
const GRACE_UNDER_A_GATE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphwarden run --record run.gwr -- llama-server -m model.gguf
  graphwarden run -- python3 train.py
  graphwarden run --verify -- python3 serve.py
  graphwarden run --profile -- python3 train.py
  graphwarden run --shake -- cargo test
  graphwarden run --fail-on warning --max-resets 10 -- pytest")]
pub struct Args {
    /// Give the command the simulated driver instead of the real one
    #[arg(long)]
    sim: bool,
    /// Tell why a graph gives wrong results, and name the node that faults or hangs. Replays are several times slower
    #[arg(long, conflicts_with = "auto_graph")]
    verify: bool,
    /// Measure GPU time on samples, to predict what a graph would gain. It costs up to 10%
    #[arg(long, conflicts_with_all = ["auto_graph", "verify", "shake", "delay"])]
    profile: bool,
    /// Run the command many times with delays, to find the timing that makes it fail [default: 40]
    #[arg(long, value_name = "RUNS", num_args = 0..=1, require_equals = true, default_missing_value = "40",
          value_parser = clap::value_parser!(u32).range(1..), conflicts_with_all = ["auto_graph", "repair", "delay"])]
    shake: Option<u32>,
    /// Run it once with the delays that --shake has found
    #[arg(long, value_name = "LIST", conflicts_with = "auto_graph")]
    delay: Option<Delays>,
    /// Report only: turn every repair off
    #[arg(long)]
    observe: bool,
    /// Repairs to add to the default, separated by commas: hazards, serialize, capture, locks
    /// [default: edges]
    #[arg(long, value_name = "LIST")]
    repair: Option<Repairs>,
    /// Make eager launches from a worker thread, and replay recurring ones as graphs. With =always it
    /// never backs off
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    auto_graph: Option<AutoGraph>,
    #[command(flatten)]
    allocators: AllocatorsArg,
    /// Let the report and the recording hold the values of kernel arguments
    #[arg(long)]
    argument_values: bool,
    /// Show every finding whole, and the tables of steps
    #[arg(long)]
    full: bool,
    /// Also write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a recording, for `graphwarden report`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    thresholds: ThresholdArg,
    #[command(flatten)]
    gate: GateArgs,
    /// The command and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "COMMAND",
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    // Every file and socket is closed by then, since a death by a signal runs no destructor.
    let (forwarder, status, code) = supervise(args)?;
    Ok(forwarder.end(status, code))
}

impl Args {
    fn job(&self, file: &Settings) -> Result<Job> {
        let repairs = match (self.observe, self.repair, file.observe, file.repair) {
            (true, ..) | (_, None, Some(true), _) => Repairs::NONE,
            (_, Some(repairs), ..) | (.., Some(repairs)) => repairs,
            _ => Repairs::from_environment(std::env::var_os)?,
        };
        let auto_graph = self.auto_graph.or(file.auto_graph);
        let is_on = |flag: bool, in_file: Option<bool>, variable| {
            flag.then_some(true)
                .or(in_file)
                .map_or_else(|| settings::is_on(variable, std::env::var_os), Ok)
        };
        Ok(Job {
            command: self.command.clone(),
            sim: self.sim,
            repairs,
            auto_graph: auto_graph
                .map_or_else(|| AutoGraph::from_environment(std::env::var_os), Ok)?,
            follows_allocators: self.allocators.get(file.allocators)?,
            argument_values: self.argument_values.then_some(true).or(file.argument_values),
            // A flag counts for more than the other way's setting or variable.
            verifies: is_on(self.verify, file.verify, settings::VERIFY)? && !self.profile,
            profiles: is_on(self.profile, file.profile, settings::PROFILE)?,
            delays: self
                .delay
                .clone()
                .map_or_else(|| settings::delays(std::env::var_os), |it| Ok(Some(it)))?,
            grace: GRACE,
            time_limit: None,
            ends_leftovers: false,
        })
    }
}

/// What is left to tell once the command has ended.
struct Results {
    status: ExitStatus,
    report: Report,
    recorded: Result<()>,
    has_culprit: bool,
    last_lines: Vec<String>,
}

/// Gives how the command ended, and the code to exit with unless that was by a signal.
fn supervise(args: Args) -> Result<(Forwarder, ExitStatus, u8)> {
    let file = args.gate.settings()?;
    let mut job = args.job(&file)?;
    let thresholds = args.thresholds.get(&file.thresholds)?;
    let gate = args.gate.open(&file, thresholds)?;
    if gate.is_asked_for() {
        job.grace = GRACE_UNDER_A_GATE;
    }
    let (json, record) =
        (Output::reserve(args.json.as_deref())?, Output::reserve(args.record.as_deref())?);
    if json.as_ref().zip(record.as_ref()).is_some_and(|(json, record)| json.is_same_file(record)) {
        bail!("--json and --record name the same file");
    }
    let mut forwarder = Forwarder::new();
    let results = match args.shake {
        None => run_once(&job, &mut forwarder, &gate, thresholds, record)?,
        Some(runs) => run_shaken(&job, runs, &mut forwarder, &gate, thresholds, record)?,
    };
    let Results { status, mut report, recorded, has_culprit, last_lines } = match results {
        Ok(results) => results,
        Err(Halt::CannotRun(CannotRun { message, exit_code })) => {
            say(&message);
            return Ok((forwarder, ExitStatus::default(), exit_code));
        }
        Err(Halt::Interrupted(status)) => return Ok((forwarder, status, exit_code(status))),
    };

    gate.apply(&mut report);
    let mut errors = Vec::from_iter(json.and_then(|json| json.write_json(&report).err()));
    let mut text = view::report::text(&report, args.full);
    if let Some(path) = &args.record {
        match recorded.with_context(|| cannot_write(path)) {
            Ok(()) => {
                text += &format!(
                    "Read it again with: graphwarden report {}\n",
                    view::shell_word(path.as_ref())
                )
            }
            Err(error) => errors.push(error),
        }
    }
    if args.shake.is_none() {
        let next_run = view::report::next_run(&report, |option| job.command_line(&[option]));
        text.extend(next_run.map(|line| line + "\n"));
    }
    // A closed stderr must not change the exit status.
    let _ = anstream::stderr().write_all(text.as_bytes());
    last_lines.iter().for_each(|line| say(line));
    errors.iter().for_each(|error| say(&format!("{error:#}")));

    let code = match exit_code(status) {
        0 if !errors.is_empty() => EXIT_ERROR,
        // It may have been suppressed.
        0 if has_culprit && shows_delays(&report) => gate::FAILED,
        0 if gate::has_failed(&report) => gate::FAILED,
        code => code,
    };
    Ok((forwarder, status, code))
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

fn shows_delays(report: &Report) -> bool {
    report.findings.iter().any(|finding| finding.id == FindingId::TimingSensitive)
}

fn run_once(
    job: &Job,
    forwarder: &mut Forwarder,
    gate: &Gate,
    thresholds: Thresholds,
    record: Option<Output>,
) -> Result<Result<Results, Halt>> {
    let options = || {
        let recording = record.map(|record| record.empty().and_then(Recorder::single));
        Options {
            recording,
            thresholds,
            judge: Some(gate.clone().into_judge()),
            notice_tx: alerts::during_run(gate.rules.clone()),
            ..Options::default()
        }
    };
    let ended = job.run(forwarder, |_| {}, options)?;
    Ok(ended.map_err(Halt::CannotRun).map(|Ended { status, outcome, .. }| {
        let is_missed = job.delays.as_ref().is_some_and(|it| !it.0.is_empty()) && !shows_delays(&outcome.report);
        let missed = "The command came to none of the delays. They hold for one build of it, so run --shake again.";
        let (last_lines, recorded) = (Vec::from_iter(is_missed.then(|| missed.into())), outcome.recording.map_err(Into::into));
        Results { status, report: outcome.report, recorded, has_culprit: false, last_lines }
    }))
}

fn run_shaken(
    job: &Job,
    runs: u32,
    forwarder: &mut Forwarder,
    gate: &Gate,
    thresholds: Thresholds,
    record: Option<Output>,
) -> Result<Result<Results, Halt>> {
    let verdict = shake::shake(job, runs, forwarder, (&gate.rules, thresholds))?;
    Ok(verdict.map(|shake::Verdict { report, recording, has_culprit, status, last_lines }| {
        let copy = |record: Output| {
            Ok(std::io::copy(&mut recording.reopen()?, &mut record.empty()?).map(drop)?)
        };
        Results { status, report, recorded: record.map_or(Ok(()), copy), has_culprit, last_lines }
    }))
}
