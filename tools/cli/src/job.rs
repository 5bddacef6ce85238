//! One run of the user's command under the shim.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use graphwarden_core::delays::Delays;
use graphwarden_core::settings::{self, AutoGraph, Repairs};
use graphwarden_core::supervision::Stat;
use graphwarden_daemon::service::{Options, Outcome, Reaped};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::descendants::{Watch, tree};
use crate::embedded::{self, PYTHON_PATH};
use crate::signals::{Child, Forwarder};
use crate::supervise::Listening;

// As a shell exits.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// Between the request to end and the kill.
const TIME_TO_END: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Job {
    pub command: Vec<OsString>,
    pub sim: bool,
    pub repairs: Repairs,
    pub auto_graph: AutoGraph,
    pub follows_allocators: bool,
    /// `None` leaves it to the variable.
    pub argument_values: Option<bool>,
    pub verifies: bool,
    pub profiles: bool,
    pub delays: Option<Delays>,
    /// How long its processes may outlive the command.
    pub grace: Duration,
    /// After that its processes are ended. It needs `ends_leftovers`.
    pub time_limit: Option<Duration>,
    /// Whether those that outlive it are ended too, so that the next run finds their ports and memory free.
    pub ends_leftovers: bool,
}

pub struct Ended {
    pub status: ExitStatus,
    pub is_timed_out: bool,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub struct CannotRun {
    pub message: String,
    pub exit_code: u8,
}

impl Job {
    /// What a user types to run it again with these options.
    pub fn command_line(&self, options: &[&str]) -> String {
        let own = [(self.sim, "--sim"), (!self.follows_allocators, "--allocators=off")];
        let own = own.into_iter().filter_map(|(is_on, option)| is_on.then_some(option));
        let options = Vec::from_iter(own.chain(options.iter().copied())).join(" ");
        let command = Vec::from_iter(self.command.iter().map(|word| crate::view::shell_word(word)));
        format!("graphwarden run {options} -- {}", command.join(" "))
    }

    /// `redirect` can give the command other streams. `options` is asked once the command is running,
    /// from when on no error may cut it short.
    pub fn run(
        &self,
        forwarder: &mut Forwarder,
        redirect: impl FnOnce(&mut Command),
        options: impl FnOnce() -> Options,
    ) -> Result<Result<Ended, CannotRun>> {
        let mut command = self.command();
        redirect(&mut command);
        let _sim = self.sim.then(|| embedded::use_own_sim(&mut command)).transpose()?;
        let listening = Listening::for_run()?;
        listening.prepare(&mut command, self.repairs)?;
        let watch = Watch::prepare(&command);
        let earlier = if self.ends_leftovers { tree::descendants(&[]) } else { Vec::new() };
        let mut child = match forwarder.spawn(&mut command) {
            Ok(child) => child,
            Err(error) => return Ok(Err(self.cannot_run(&error))),
        };
        let watching = watch.and_then(Watch::start);
        let ((status, is_timed_out, watch), mut stopped) = listening.collect(options(), || {
            let in_time = forwarder.wait(&mut child, self.time_limit.map(|it| Instant::now() + it));
            let status = in_time.unwrap_or_else(|| end(forwarder, &mut child, &earlier));
            let watch = watching.map(|it| it.finish(self.grace, || forwarder.is_interrupted()));
            Ok((Reaped { pid: child.pid, status }, (status, in_time.is_none(), watch)))
        })?;
        let gaps = watch.map_or_else(
            |error| vec![format!("Not checked: whether every process was followed ({error}).")],
            |watch| watch.gaps(&stopped.followed),
        );
        if self.ends_leftovers {
            end_leftovers(&earlier);
        }
        gaps.iter().for_each(|gap| stopped.add_gap(gap));
        Ok(Ok(Ended { status, is_timed_out, outcome: stopped.finish() }))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env(settings::AUTO_GRAPH, self.auto_graph.name());
        command.env(settings::ALLOCATORS, if self.follows_allocators { "on" } else { "off" });
        let needs_package = self.follows_allocators || self.verifies;
        if let Some(folder) = needs_package.then(embedded::python_folder).flatten() {
            command.env(PYTHON_PATH, embedded::prepended(PYTHON_PATH, &folder));
        }
        if let Some(wanted) = self.argument_values {
            command.env(settings::ARGUMENT_VALUES, if wanted { "1" } else { "0" });
        }
        for (name, is_on) in [(settings::VERIFY, self.verifies), (settings::PROFILE, self.profiles)]
        {
            match is_on {
                true => command.env(name, "1"),
                false => command.env_remove(name),
            };
        }
        command.envs(self.delays.as_ref().map(|delays| (settings::DELAY, delays.to_string())));
        command
    }

    fn cannot_run(&self, error: &io::Error) -> CannotRun {
        let missing = error.kind() == ErrorKind::NotFound;
        let cause = if missing { "command not found".into() } else { error.to_string() };
        let message = format!("cannot run {}: {cause}", self.command[0].display());
        CannotRun { message, exit_code: if missing { NOT_FOUND } else { CANNOT_EXECUTE } }
    }
}

/// `earlier` were this process's descendants before the command began. Says whether it has any others.
fn signal_all(earlier: &[Stat], signal: Option<Signal>) -> bool {
    let all = tree::descendants(earlier);
    // One may have ended meanwhile.
    all.iter().for_each(|process| _ = kill(Pid::from_raw(process.pid as i32), signal));
    !all.is_empty()
}

fn end(forwarder: &mut Forwarder, child: &mut Child, earlier: &[Stat]) -> ExitStatus {
    signal_all(earlier, Some(Signal::SIGTERM));
    loop {
        if let Some(status) = forwarder.wait(child, Some(Instant::now() + TIME_TO_END)) {
            return status;
        }
        signal_all(earlier, Some(Signal::SIGKILL));
    }
}

fn end_leftovers(earlier: &[Stat]) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (deadline, mut signal) = (Instant::now() + TIME_TO_END, Some(signal));
        while signal_all(earlier, signal.take()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
