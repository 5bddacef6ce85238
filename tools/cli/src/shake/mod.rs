//! `run --shake`: runs a command with delays until it fails, and finds the fewest that make it fail.

mod narrow;
mod output;
mod progress;
mod rate;
mod runs;
mod schedule;

use std::fs::File;
use std::io::BufWriter;
use std::process::ExitStatus;

use anyhow::{Result, anyhow};
use graphwarden_core::delays::Delays;
use graphwarden_core::event::{Body, Event, FailureKind, Shaken};
use graphwarden_core::recording::Writer;
use graphwarden_core::settings::Repairs;
use graphwarden_daemon::Report;
use graphwarden_daemon::report::Detail;
use graphwarden_daemon::thresholds::Thresholds;
use graphwarden_daemon::units::count;
use tempfile::NamedTempFile;

use crate::gate::suppressions::Rules;
use crate::job::{CannotRun, Job};
use crate::signals::Forwarder;
use crate::{recordings, say};
use rate::Rate;
use runs::{Failure, Run, Runner, Stop};
use schedule::Schedule;

/// For each of the two failure rates.
const RUNS_FOR_A_RATE: u32 = 10;
/// Delays that fail the command less often may only make the real race likelier, so the search goes on.
const RELIABLE: f64 = 0.9;
/// More are left of a failure that has not come again, and the real cause may be among them.
const FEW_DELAYS: usize = 4;
const MOST_NARROWINGS: usize = 3;

/// The run that the report is about, and what there is to say after it.
pub struct Verdict {
    pub report: Report,
    pub recording: NamedTempFile,
    pub has_culprit: bool,
    /// How the command ends, if it fails with no delay too.
    pub status: ExitStatus,
    pub last_lines: Vec<String>,
}

pub enum Halt {
    CannotRun(CannotRun),
    Interrupted(ExitStatus),
}

struct Culprit {
    delays: Delays,
    failure: Failure,
    rate: Rate,
    /// One that failed with these delays.
    run: Run,
}

pub fn shake(
    job: &Job,
    most_runs: u32,
    forwarder: &mut Forwarder,
    (rules, thresholds): (&Rules, Thresholds),
) -> Result<Result<Verdict, Halt>> {
    say(&format!(
        "--shake runs the command many times, with its output hidden: twice as it is, up to {} with delays, \
         and some 40 more if it fails.",
        count(most_runs.into(), "time")
    ));
    let mut runner = Runner::new(job, forwarder, rules, thresholds);
    let verdict = search(&mut runner, most_runs, job, thresholds);
    runner.progress.clear();
    match verdict {
        Ok(verdict) => Ok(Ok(verdict)),
        Err(Stop::Error(error)) => Err(error),
        Err(Stop::CannotRun(cause)) => Ok(Err(Halt::CannotRun(cause))),
        Err(Stop::Interrupted(status)) => {
            say("--shake was interrupted.");
            let last = runner.last_to_fail.as_ref();
            last.inspect(|it| say(&format!("The last run to fail was: {}", command_line(job, it))));
            Ok(Err(Halt::Interrupted(status)))
        }
    }
}

fn search(
    runner: &mut Runner,
    most_runs: u32,
    job: &Job,
    thresholds: Thresholds,
) -> Result<Verdict, Stop> {
    let plain = match runner.establish_baseline()? {
        Ok(plain) => plain,
        Err((failure, run)) => {
            let lines = [
                run.last_words(),
                vec![format!(
                    "The command {failure} in every run with no delay, so there is nothing to shake."
                )],
            ];
            return Ok(Verdict { last_lines: lines.concat(), ..Verdict::of(run) });
        }
    };
    if plain.points.is_empty() {
        return Err(anyhow!(
            "the command made no CUDA call that the shim could see, so there is nothing to delay"
        )
        .into());
    }
    let (mut schedule, mut found) = (Schedule::new(&plain), Vec::<Culprit>::new());
    for number in 1..=most_runs {
        let delays = schedule.next();
        runner.progress.begin(format!(
            "run {number} of {most_runs}, with {}",
            count(delays.0.len() as u64, "delay")
        ));
        let run = runner.delayed(&delays, Repairs::NONE, schedule.cost(&delays))?;
        schedule.learn(&run);
        let Some(failure) = runner.failure_of(&run) else { continue };
        if run.points.values().all(|it| it.delay.is_zero()) {
            runner.count_as_plain(failure);
            continue;
        }
        runner.run_plain_up_to(narrow::PLAIN_RUNS)?;
        if failure.kind == FailureKind::OUTPUT && runner.plain_rate(&failure).failures > 0 {
            runner.stop_comparing_output();
            continue;
        }
        runner
            .progress
            .say(&format!("In run {number} the command {failure}. Narrowing the delays down."));
        let culprit = measure(runner, &schedule, failure, run)?;
        if culprit.delays.0.len() <= FEW_DELAYS {
            culprit.delays.0.keys().for_each(|point| schedule.leave_out(*point));
        }
        let is_reliable = culprit.rate.share() >= RELIABLE
            && culprit.rate.exceeds(runner.plain_rate(&culprit.failure));
        found.push(culprit);
        if is_reliable || found.len() == MOST_NARROWINGS {
            break;
        }
    }
    let Some(culprit) =
        found.into_iter().max_by_key(|it| (it.rate.failures, std::cmp::Reverse(it.delays.0.len())))
    else {
        let (delayed, all) = schedule.coverage();
        let compared = if runner.compares_output() {
            ""
        } else {
            " Its output was not compared, since it differs between plain runs."
        };
        let line = format!(
            "The command passed {}, which delayed {delayed} of its {all} calls, streams and branches.{compared}",
            count(most_runs.into(), "shaken run")
        );
        let flaky = runner.plain_failure().map(|it| format!("But with no delay it once {it}."));
        return Ok(Verdict {
            last_lines: [line].into_iter().chain(flaky).collect(),
            ..Verdict::of(plain)
        });
    };
    conclude(runner, &schedule, culprit, job, thresholds)
}

/// Narrows a failing run's delays, and finds out how often they fail the command.
fn measure(
    runner: &mut Runner,
    schedule: &Schedule,
    failure: Failure,
    run: Run,
) -> Result<Culprit, Stop> {
    let (delays, mut run) = narrow::fewest_delays(runner, schedule, &failure, run)?;
    let mut rate = Rate::default();
    for number in 1..=RUNS_FOR_A_RATE {
        runner.progress.begin(format!(
            "run {number} of {RUNS_FOR_A_RATE} with {}",
            count(delays.0.len() as u64, "delay")
        ));
        let again = runner.delayed(&delays, Repairs::NONE, schedule.cost(&delays))?;
        if rate.add(runner.failure_of(&again).as_ref() == Some(&failure)) {
            run = again;
        }
    }
    runner.run_plain_up_to(RUNS_FOR_A_RATE)?;
    Ok(Culprit { delays, failure, rate, run })
}

/// The first repair under which the delayed command passes so often that it is no chance.
fn find_cure(
    runner: &mut Runner,
    schedule: &Schedule,
    culprit: &Culprit,
) -> Result<(Repairs, u32), Stop> {
    let runs = culprit.rate.passes_needed();
    'repairs: for (name, _) in Repairs::NAMED {
        let repairs = name.parse().map_err(anyhow::Error::new)?;
        for number in 1..=runs {
            runner.progress.begin(format!("run {number} of {runs} with the repair {name}"));
            let run = runner.delayed(&culprit.delays, repairs, schedule.cost(&culprit.delays))?;
            if runner.failure_of(&run).is_some() {
                continue 'repairs;
            }
        }
        return Ok((repairs, runs));
    }
    Ok((Repairs::NONE, runs))
}

fn conclude(
    runner: &mut Runner,
    schedule: &Schedule,
    culprit: Culprit,
    job: &Job,
    thresholds: Thresholds,
) -> Result<Verdict, Stop> {
    let without = runner.plain_rate(&culprit.failure);
    let is_significant = culprit.rate.exceeds(without);
    let (cure, repaired_runs) =
        if is_significant { find_cure(runner, schedule, &culprit)? } else { (Repairs::NONE, 0) };
    let Culprit { delays, failure, rate, run } = culprit;
    let shaken = Shaken {
        failure: failure.kind,
        code: failure.code,
        runs_with: rate.runs,
        failures_with: rate.failures,
        runs_without: without.runs,
        failures_without: without.failures,
        is_significant: is_significant.into(),
        cure,
        repaired_runs: repaired_runs.into(),
    };
    let repeat =
        if rate.failures > 0 { "Repeat the failure with" } else { "It failed only once, as" };
    let text = format!("{}\n{delays}", failure.finding);
    let recording = with_event(&run, Event::new(0, shaken, text.as_bytes()))?;
    let (report, _) = recordings::report(recording.path(), thresholds, Detail::Plain, |_, _| {})?;
    let lines = [
        runner.first_difference(&run),
        run.last_words(),
        vec![format!("{repeat}: {}", command_line(job, &delays))],
    ];
    Ok(Verdict {
        report,
        recording,
        has_culprit: true,
        status: ExitStatus::default(),
        last_lines: lines.concat(),
    })
}

impl Verdict {
    fn of(Run { report, recording, status, .. }: Run) -> Self {
        Self { report, recording, has_culprit: false, status, last_lines: Vec::new() }
    }
}

/// A copy of the run's recording, in which the first process to be delayed also has `event`.
fn with_event(run: &Run, mut event: Event) -> Result<NamedTempFile> {
    let copy = NamedTempFile::new()?;
    let mut writer = Writer::new(BufWriter::<&File>::new(copy.as_file()))?;
    let (mut written, mut is_placed) = (Ok(()), false);
    event.data.truncate(graphwarden_core::wire::MAX_TEXT);
    recordings::read(run.recording.path(), |process, next| {
        let is_place =
            !is_placed && matches!(next.body, Body::DelayPoint(point) if point.nanoseconds > 0);
        (is_placed, event.time) = (is_placed || is_place, next.time);
        for event in [&next].into_iter().chain(is_place.then_some(&event)) {
            written =
                std::mem::replace(&mut written, Ok(())).and_then(|()| writer.write(process, event));
        }
    })?;
    written?;
    writer.finish()?.into_inner().map_err(|it| it.into_error())?;
    Ok(copy)
}

fn command_line(job: &Job, delays: &Delays) -> String {
    let verify = job.verifies.then_some("--verify");
    let delays = delays.to_string();
    job.command_line(&Vec::from_iter(verify.into_iter().chain(["--observe", "--delay", &delays])))
}
