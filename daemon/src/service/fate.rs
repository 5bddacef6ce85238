//! How a process that has gone ended. Only its parent is sure to be told, so there are several
//! kinds of evidence.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use graphwarden_core::flight::Parting;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::acceptor::descriptor_limit;
use super::{Reaped, shared};

/// What the kernel says of a process whose rings are no longer mapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Testimony {
    Ended(ExitStatus),
    /// So it runs another program now.
    Alive,
    None,
}

pub struct Witness {
    /// `None` for a process in a PID namespace that the daemon cannot see into.
    pid: Option<i32>,
    /// Tells the process from a later one with its pid.
    started: Option<u64>,
    process: Option<OwnedFd>,
}

/// Fields of `/proc/PID/stat`.
struct Stat {
    is_zombie: bool,
    is_exiting: bool,
    started: u64,
    wait_status: i32,
}

fn stat(pid: i32) -> Option<Stat> {
    const PF_EXITING: u64 = 4;
    let text = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&text);
    // The second field is the name, which may hold anything.
    let fields = Vec::from_iter(text.rsplit_once(") ")?.1.split_whitespace());
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    Some(Stat {
        is_zombie: fields.first() == Some(&"Z"),
        is_exiting: number(9)? & PF_EXITING != 0,
        started: number(22)?,
        wait_status: number(52)? as i32,
    })
}

impl Witness {
    pub fn new(socket: &UnixStream) -> Self {
        let pid = getsockopt(socket, PeerCredentials).ok().map(|peer| peer.pid());
        let pid = pid.filter(|&pid| pid > 0);
        let started = pid.and_then(stat).map(|stat| stat.started);
        // It only adds to the evidence, so it is not worth a descriptor that another process needs.
        let is_spare = |process: &OwnedFd| (process.as_raw_fd() as usize) < descriptor_limit() / 4;
        Self { pid, started, process: shared::peer_process(socket).filter(is_spare) }
    }

    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    pub fn ask(&self, child: Option<&Reaped>) -> Testimony {
        if let Some(child) = child.filter(|child| Some(child.pid as i32) == self.pid) {
            return Testimony::Ended(child.status);
        }
        // In this order: `/proc` knows until the process is reaped, and the descriptor from then on.
        let stat = self.pid.and_then(stat).filter(|stat| Some(stat.started) == self.started);
        match (self.process.as_ref().and_then(shared::wait_status), stat) {
            (Some(wait_status), _) | (None, Some(Stat { is_exiting: true, wait_status, .. })) => {
                Testimony::Ended(ExitStatus::from_raw(wait_status))
            }
            (None, Some(Stat { is_zombie: false, .. })) => Testimony::Alive,
            _ => Testimony::None,
        }
    }
}

pub struct Evidence {
    pub kernel: Testimony,
    /// The process may be a child that has yet to be waited for.
    pub parent_will_tell: bool,
    /// `None` from a shim that does not say.
    pub parting: Option<Parting>,
    /// The signal that the shim's handler got.
    pub caught: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Left,
    /// The signal is zero where it is not known.
    Died {
        signal: u32,
    },
}

/// `None` if it is too early to say.
pub fn judge(evidence: &Evidence) -> Option<Fate> {
    let Evidence { kernel, parent_will_tell, parting, caught } = *evidence;
    Some(match (kernel, caught, parting) {
        // How the next program ended is its own affair.
        (_, None, Some(Parting::Exec)) => Fate::Left,
        (Testimony::Ended(status), ..) => {
            status.signal().map_or(Fate::Left, |signal| Fate::Died { signal: signal as u32 })
        }
        (_, Some(signal), _) => Fate::Died { signal },
        (.., Some(Parting::Exit)) => Fate::Left,
        _ if parent_will_tell => return None,
        (Testimony::None, _, Some(_)) => Fate::Died { signal: 0 },
        _ => Fate::Left,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fate(kernel: Testimony, parting: Option<Parting>, caught: Option<u32>) -> Option<Fate> {
        judge(&Evidence { kernel, parent_will_tell: false, parting, caught })
    }

    #[test]
    fn with_a_silent_kernel_only_a_process_that_said_nothing_has_died() {
        let silent = |parting, caught| fate(Testimony::None, parting, caught).unwrap();
        assert_eq!(silent(Some(Parting::None), None), Fate::Died { signal: 0 });
        assert_eq!(silent(Some(Parting::Exit), Some(11)), Fate::Died { signal: 11 });
        for parting in [Some(Parting::Exit), Some(Parting::Exec), None] {
            assert_eq!(silent(parting, None), Fate::Left);
        }
        assert_eq!(fate(Testimony::Alive, Some(Parting::None), None), Some(Fate::Left));
        let early = Evidence {
            kernel: Testimony::None,
            parent_will_tell: true,
            parting: Some(Parting::None),
            caught: None,
        };
        assert_eq!(judge(&early), None);
    }

    #[test]
    fn the_kernel_is_believed_unless_it_speaks_of_another_program() {
        let [killed, exited] = [9, 3 << 8].map(|raw| Testimony::Ended(ExitStatus::from_raw(raw)));
        assert_eq!(fate(killed, Some(Parting::Exit), None), Some(Fate::Died { signal: 9 }));
        assert_eq!(fate(killed, Some(Parting::Exec), None), Some(Fate::Left));
        assert_eq!(fate(exited, Some(Parting::None), Some(6)), Some(Fate::Left));
    }
}
