//! Tells a signal that was sent to `run`'s process group from one that was sent to `run` alone.
//!
//! The kernel does not say which it was. So `run` keeps a second process in its group, the probe, and
//! asks it whether it got the same signal. The command stays in the group too, which is why the
//! terminal, job control and a SIGKILL to the group all reach it as they would without `run`.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::boundary::Received;

/// Without "graphwarden" in it, or `pkill graphwarden` would look like a signal to the group.
const NAME: &str = "signal-probe";
/// A service manager signals a group's processes one after another.
const SAME_MOMENT: Duration = Duration::from_millis(25);
const NOT_RECEIVED: u32 = u32::MAX;

pub struct Probe {
    process: Child,
    socket: UnixStream,
}

impl Probe {
    /// The caller has every signal blocked, and the probe inherits that.
    pub fn start() -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .stdin(OwnedFd::from(other_end.try_clone()?))
            .stdout(OwnedFd::from(other_end));
        Ok(Self { process: command.stderr(Stdio::null()).spawn()?, socket })
    }

    /// Whether the probe got this signal too, from the same sender. Asking takes it from the probe.
    pub fn also_got(&mut self, received: &Received) -> io::Result<bool> {
        self.socket.write_all(&received.signal.to_ne_bytes())?;
        let mut sender = [0; 4];
        loop {
            match self.socket.read_exact(&mut sender) {
                // The group was stopped, and only some of it has been continued.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    kill(self.pid(), Signal::SIGCONT)?
                }
                answer => return answer.map(|()| u32::from_ne_bytes(sender) == received.sender),
            }
        }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // That fails if it was killed and has been reaped, and then its pid is not ours to signal.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}

pub fn is_probe() -> bool {
    std::env::args_os().eq([NAME])
}

/// The probe's whole life, which ends with `run`'s.
pub fn answer() -> ExitCode {
    let mut signal = [0; 4];
    while io::stdin().read_exact(&mut signal).is_ok() {
        let received = Received::take(Some(c_int::from_ne_bytes(signal)), SAME_MOMENT);
        let sender = received.map_or(NOT_RECEIVED, |received| received.sender);
        // If `run` has gone, the next read says so.
        let _ = io::stdout().write_all(&sender.to_ne_bytes()).and_then(|()| io::stdout().flush());
    }
    ExitCode::SUCCESS
}
