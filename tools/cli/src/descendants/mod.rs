//! Finds the command's processes that used CUDA and were not followed. It changes nothing in them.
//!
//! - A process that has the shim says so itself at `cuInit`, in a notice.
//! - One without it is found in `/proc`, which is scanned whenever the driver's library is opened.
//! - One that had ended before that scan leaves an open that no process with the shim accounts for.
//!   Any program on the machine could have made that, so it counts only if the library was closed
//!   again, and a program of the command's without the shim began or ended at that time.

mod driver_files;
mod gaps;
mod notices;
mod opens;
pub mod tree;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use graphwarden_core::supervision::{Notice, Stat, never_uses_cuda, takes_preload};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::unistd::geteuid;

use crate::boundary;
use crate::embedded::LIBRARY_PATH;
use driver_files::DriverFiles;
use gaps::{Gaps, Reason};
use notices::{Message, Notices};
use opens::{Candidate, Opens, Unexplained};
use tree::Libraries;

/// The pause between scans is the longer of a multiple of the last scan's time and a fixed time.
const PAUSE: (u32, Duration) = (4, Duration::from_millis(2));
/// The same while nothing happens, but a process without the shim lives: it may load a driver that is not watched.
const QUIET_PAUSE: (u32, Duration) = (50, Duration::from_millis(100));
const TOO_BRIEF: &str = "Not checked: a program that ran without the shim, since LD_PRELOAD was lost or not \
                         honoured, seems to have loaded the CUDA driver. It ended before it could be named.";
const NOT_WATCHED: &str = "Not checked: a program ran without the shim, and inotify could not tell whether it \
                           loaded the CUDA driver. Raise fs.inotify.max_user_instances.";

pub struct Watch {
    /// The children that this process had before the command, such as a shell's `>(tee log)`.
    others: Vec<Stat>,
    notices: Notices,
    driver_files: DriverFiles,
    opens: Opens,
    /// A program without the shim has begun since the last scan.
    has_started: bool,
    /// The living processes that are known to have both the shim and the driver.
    explained: HashSet<u32>,
    /// Those that have announced an `exec`, which may be their own. No other needs a second look.
    announced: HashSet<u32>,
    /// The processes that had no shim at the last scan, each with a number that grows when it reaps a child.
    without_shim: Vec<(u32, u64)>,
    /// The processes that called `cuInit`, each with why it is a gap unless the collector has it.
    users: Vec<(u32, String, Reason)>,
    gaps: Gaps,
}

/// What one scan found.
#[derive(Default)]
struct Seen {
    without_shim: Vec<(u32, u64)>,
    unreadable: Vec<u32>,
    candidates: Vec<Candidate>,
}

pub struct Watching {
    others: Vec<Stat>,
    stop: UnixStream,
    thread: JoinHandle<Watch>,
}

impl Watch {
    /// Comes before the command starts.
    pub fn prepare(command: &Command) -> io::Result<Self> {
        prctl::set_child_subreaper(true)?;
        let mut driver_files = DriverFiles::default();
        driver_files.watch_installed();
        let given =
            command.get_envs().find(|(name, _)| *name == LIBRARY_PATH).and_then(|(_, value)| value);
        let folders = given.map(Into::into).or_else(|| std::env::var_os(LIBRARY_PATH));
        driver_files.watch_in(&folders.unwrap_or_default(), Path::new("."));
        Ok(Self {
            others: tree::descendants(&[]),
            notices: Notices::listen()?,
            driver_files,
            opens: Opens::default(),
            has_started: !will_load_shim(command.get_program()),
            explained: HashSet::new(),
            announced: HashSet::new(),
            without_shim: Vec::new(),
            users: Vec::new(),
            gaps: Gaps::default(),
        })
    }

    /// Comes once the command has started.
    pub fn start(mut self) -> io::Result<Watching> {
        let ((stop, stopped), others) = (UnixStream::pair()?, self.others.clone());
        let thread = thread::Builder::new().name("descendants".into()).spawn(move || {
            self.watch(&stopped);
            self
        })?;
        Ok(Watching { others, stop, thread })
    }

    fn watch(&mut self, stopped: &UnixStream) {
        let (mut scanned, mut took) = (Instant::now(), Duration::ZERO);
        loop {
            self.gather();
            let pause = match self.opens.count() > 0 || self.has_started {
                true => Some(PAUSE),
                false => (!self.without_shim.is_empty() || self.notices.awaits_exec())
                    .then_some(QUIET_PAUSE),
            };
            let left = pause
                .map(|(times, least)| least.max(times * took).saturating_sub(scanned.elapsed()));
            if self.has_stopped(stopped, left) {
                return;
            }
            if left == Some(Duration::ZERO) {
                let began = Instant::now();
                self.scan();
                (scanned, took) = (Instant::now(), began.elapsed());
            }
        }
    }

    /// Says whether `stopped` has closed, after waiting for that, a notice, an open or `timeout`.
    fn has_stopped(&self, stopped: &UnixStream, timeout: Option<Duration>) -> bool {
        let all = [stopped.as_fd()].into_iter().chain(self.notices.descriptors());
        let all = all.chain(self.driver_files.descriptor());
        let mut watched = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let millis =
            timeout.map(|it| u16::try_from(it.as_micros().div_ceil(1000)).unwrap_or(u16::MAX));
        poll(&mut watched, PollTimeout::from(millis)).is_ok() && watched[0].any() == Some(true)
    }

    /// A process tells of its open after making it, so the opens are counted after the notices are read.
    fn gather(&mut self) {
        let was_awaiting = self.notices.awaits_exec();
        let messages = self.notices.take();
        self.driver_files.count(&mut self.opens);
        messages.into_iter().for_each(|message| self.take(message));
        self.has_started |= was_awaiting && !self.notices.awaits_exec();
    }

    fn take(&mut self, Message { notice, pid, user, text }: Message) {
        if let Notice::DriverLoaded | Notice::ExecWithoutShim = notice {
            let folder = PathBuf::from(format!("/proc/{pid}/cwd"));
            self.driver_files.watch_in(OsStr::from_bytes(&text), &folder);
        }
        let reason = match notice {
            Notice::DriverLoaded => return self.explain(pid),
            Notice::ExecWithoutShim => {
                self.has_started = true;
                self.announced.insert(pid);
                return;
            }
            Notice::Bypassed => Reason::Bypassed,
            Notice::NoSharedMemory => Reason::NoSharedMemory,
            Notice::AttachedElsewhere => Reason::AttachedElsewhere,
            _ if ![0, geteuid().as_raw()].contains(&user) => Reason::AnotherUser,
            Notice::NotConnected => Reason::NotConnected,
            Notice::Attached => Reason::NotTakenIn,
        };
        self.explained.insert(pid);
        self.users.push((pid, String::from_utf8_lossy(&text).into(), reason));
    }

    fn explain(&mut self, pid: u32) {
        if self.explained.insert(pid) {
            self.opens.explain(pid);
        }
    }

    /// Gives the command's living processes.
    fn scan(&mut self) -> Vec<Stat> {
        self.gather();
        let (opens, had_started) = (self.opens.count(), std::mem::take(&mut self.has_started));
        let processes = tree::descendants(&self.others);
        let Seen { without_shim, unreadable, candidates } = self.inspect(&processes, had_started);
        let living = HashSet::<_>::from_iter(processes.iter().map(|process| process.pid));
        let ended = Vec::from_iter(self.explained.difference(&living).copied());
        self.announced.retain(|pid| living.contains(pid));
        self.gather();
        // Only now, since their last notices may have come meanwhile.
        ended.iter().for_each(|pid| _ = self.explained.remove(pid));
        let may_have_missed = had_started
            || self.has_started
            || self.notices.awaits_exec()
            || without_shim != self.without_shim;
        self.without_shim = without_shim;

        let has_ended =
            |pid| !living.contains(&pid) && tree::stat(pid).is_none_or(|it| it.is_zombie);
        let count = self.opens.ready(opens, candidates);
        let unexplained = self.opens.settle(count, has_ended);
        if unexplained != Unexplained::None {
            unreadable
                .iter()
                .for_each(|&pid| self.gaps.add(Reason::Unreadable, pid, || tree::name(pid)));
        }
        if may_have_missed && unexplained == Unexplained::Closed {
            self.gaps.add_unnamed(TOO_BRIEF);
        }
        if may_have_missed && self.driver_files.is_incomplete {
            self.gaps.add_unnamed(NOT_WATCHED);
        }
        self.has_started |= may_have_missed && self.opens.count() > 0;
        processes
    }

    fn inspect(&mut self, processes: &[Stat], had_started: bool) -> Seen {
        let (mut seen, is_any_suspect) =
            (Seen::default(), had_started || !self.without_shim.is_empty());
        for &Stat { pid, is_busy, progress, is_fork, child_faults, .. } in processes {
            if self.explained.contains(&pid) && !self.announced.contains(&pid) {
                continue;
            }
            // In this order, since the loader maps the file before it closes it.
            let is_open = self.opens.count() > 0 && tree::has_driver_open(pid);
            let libraries = tree::libraries(pid);
            match libraries {
                Libraries::Read { shim: true, driver } if is_open || (driver && !is_fork) => {
                    self.driver_files.count(&mut self.opens);
                    self.explain(pid);
                }
                Libraries::Read { shim: false, driver: true } => {
                    self.gaps.add(Reason::NoShim, pid, || tree::name(pid))
                }
                Libraries::Unreadable => seen.unreadable.push(pid),
                Libraries::InTransit => seen.candidates.push((pid, None)),
                _ if is_open => seen.candidates.push((pid, None)),
                _ if is_busy => seen.candidates.push((pid, Some(progress))),
                _ => {}
            }
            let lacks_shim = match libraries {
                Libraries::Read { shim, .. } => !shim,
                Libraries::Unreadable => true,
                Libraries::InTransit => is_any_suspect,
            };
            if lacks_shim && !never_uses_cuda(tree::name(pid).as_ref()) {
                seen.without_shim.push((pid, child_faults));
            }
        }
        seen.without_shim.sort();
        seen
    }

    /// A sentence for each kind of gap, given the pids that the collector took in.
    pub fn gaps(mut self, followed: &[u32]) -> Vec<String> {
        // A process that calls `exec` attaches once for each program.
        let mut attachments = HashMap::<u32, usize>::new();
        followed.iter().for_each(|&pid| *attachments.entry(pid).or_default() += 1);
        for (pid, name, reason) in self.users {
            match attachments.get_mut(&pid).filter(|left| **left > 0) {
                Some(left) => *left -= 1,
                None => self.gaps.add(reason, pid, || name),
            }
        }
        self.gaps.sentences().collect()
    }
}

impl Watching {
    /// For once the command has ended. Its other processes are still followed for up to `grace`, and
    /// those that are left then are a gap.
    pub fn finish(self, grace: Duration, is_interrupted: impl Fn() -> bool) -> Watch {
        let deadline = Instant::now() + grace;
        while !tree::descendants(&self.others).is_empty()
            && Instant::now() < deadline
            && !is_interrupted()
        {
            thread::sleep(Duration::from_millis(10));
        }
        while boundary::changed_child().is_some() {}
        drop(self.stop);
        let mut watch = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        for Stat { pid, .. } in watch.scan() {
            watch.gaps.add(Reason::Outlived, pid, || tree::name(pid));
        }
        watch
    }
}

/// As the shim decides it for the programs that the command starts.
fn will_load_shim(program: &OsStr) -> bool {
    let folders = std::env::var_os("PATH").filter(|_| !program.as_bytes().contains(&b'/'));
    let found = std::env::split_paths(&folders.unwrap_or_default())
        .map(|it| it.join(program))
        .find(|it| it.is_file());
    found.is_some_and(|path| takes_preload(&path))
}
