//! Runs commands so that a hang fails the test, and a failed test leaves no process behind.

use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// Only a hang takes this long, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub trait Launch {
    /// Starts the command with a pipe for its input.
    fn start(&mut self) -> Running;

    /// Runs the command to its end, with empty input.
    fn ran(&mut self) -> Ran {
        self.start().finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        // Files, since nobody has to drain them and they can be read at any time.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0);
        let child = self.spawn().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        Running { child, stdout, stderr }
    }
}

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn feed(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// Waits until it has printed `wanted`, on either stream.
    #[track_caller]
    pub fn await_output(&mut self, wanted: &str) {
        eventually(wanted, || {
            let ended = self.child.try_wait().unwrap();
            let output = text(&self.stdout) + &text(&self.stderr);
            let found = output.contains(wanted);
            assert!(found || ended.is_none(), "{ended:?} before {wanted:?}: {output}");
            found.then_some(())
        });
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// The resident memory of the process, now and at its highest, in MiB.
    pub fn memory(&self) -> [f64; 2] {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = |name| status.split_once(name)?.1.split_whitespace().next()?.parse::<f64>().ok();
        ["VmRSS:", "VmHWM:"].map(|name| kib(name).or(kib("VmRSS:")).unwrap() / 1024.0)
    }

    /// Asks it to end, as a service manager would.
    pub fn terminate(self) -> Ran {
        self.signal(Signal::SIGTERM);
        self.finish()
    }

    /// Closes its input and waits for its end.
    pub fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        let status = eventually("a command to end", || self.child.try_wait().unwrap());
        Ran {
            code: status.code(),
            signal: status.signal(),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Until the child is reaped, its id names no other group.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn killed_by(self, signal: i32) -> Self {
        assert_eq!(self.signal, Some(signal), "{self:?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// It exited with `code` and printed one line, on stderr, that has all of `words`.
    #[track_caller]
    pub fn complained(self, code: i32, words: &[&str]) {
        assert_eq!((self.code, &*self.stdout), (Some(code), ""), "{self:?}");
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(self.stderr.starts_with("graphwarden: "), "{self:?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:?}");
    }
}
