//! One attached process: its events, and how it ends.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use graphwarden_core::event::{
    Attached, Body, Died, Event, Gap, GapKind, ProcessEnded, StackId, Tally, ThreadId,
};
use graphwarden_core::flight::{Board, Remains};
use graphwarden_core::recording::ProcessKey;
use graphwarden_core::ring::Region;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use super::exit::{self, Ending, ExitProbe, Reaped};
use super::files::Files;
use super::mapping::{FileId, Mapping};
use super::rings::Rings;
use super::sink::Sink;

/// The shared pages would count against the daemon's memory too, so it lets go of them after
/// reading this much.
const MAX_MAPPED_BYTES: usize = 64 << 10;

pub struct Source {
    socket: UnixStream,
    peer: UnixCredentials,
    mapping: Mapping,
    rings: Rings,
    /// How much has been read since the pages were last released.
    mapped_bytes: usize,
    tally: Tally,
    exit_probe: ExitProbe,
    files: Files,
    /// The process has gone and it is known how, or its rings are corrupt.
    is_finished: bool,
    has_named_failure: bool,
    /// How many of the stacks of long waits have been read.
    waits_read: u64,
    has_failed_to_map: bool,
}

struct Death {
    event: Event,
    remains: Option<Remains>,
}

impl Source {
    pub fn new(socket: UnixStream, mapping: Mapping) -> io::Result<Self> {
        let (peer, exit_probe) = (getsockopt(&socket, PeerCredentials)?, ExitProbe::new(&socket));
        Ok(Self {
            files: files_of(exit_probe.pid(), peer.uid()),
            exit_probe,
            is_finished: false,
            has_named_failure: false,
            waits_read: 0,
            has_failed_to_map: false,
            socket,
            peer,
            mapping,
            rings: Rings::default(),
            mapped_bytes: 0,
            tally: Tally::default(),
        })
    }

    pub fn file_id(&self) -> FileId {
        self.mapping.file_id()
    }

    /// The process has lost its connection and made another.
    pub fn reconnect(&mut self, other: Self) {
        self.socket = other.socket;
    }

    pub fn files(&self) -> Files {
        self.files.clone()
    }

    /// As the daemon's kernel knows it.
    pub fn pid(&self) -> u32 {
        self.peer.pid() as u32
    }

    pub fn attached_event(&self) -> Event {
        self.own_event(Attached { host_pid: self.pid(), user: self.peer.uid() }.into())
    }

    pub fn is_behind(&self) -> bool {
        self.rings.is_behind()
    }

    /// Gives the number of bytes that it read.
    pub fn drain(&mut self, mut deliver: impl FnMut(&Event)) -> usize {
        if self.mapping.grow().is_err() && !std::mem::replace(&mut self.has_failed_to_map, true) {
            deliver(&self.own_event(Gap { kind: GapKind::UNMAPPED_RINGS, reserved: 0 }.into()));
        }
        let read = self.rings.drain(self.mapping.words(), deliver);
        self.mapped_bytes += read;
        if self.mapped_bytes >= MAX_MAPPED_BYTES {
            self.mapped_bytes = 0;
            self.mapping.release();
        }
        read
    }

    /// Delivers what has been written so far, and then the counters if they have moved.
    pub fn catch_up(&mut self, mut deliver: impl FnMut(&Event)) {
        for _ in 0..2 {
            if !self.is_behind() {
                self.drain(&mut deliver);
            }
        }
        let Some(region) = Region::open(self.mapping.words()) else { return };
        let dropped = region.dropped().saturating_add(self.rings.garbled);
        let tally = Tally { calls: region.calls(), dropped };
        if std::mem::replace(&mut self.tally, tally) != tally {
            deliver(&self.own_event(tally.into()));
        }
    }

    /// Catches up, and says whether the process has ended and its last event has been delivered.
    pub fn keep_up(
        &mut self,
        key: ProcessKey,
        sink: &mut Sink,
        child: Option<&OnceLock<Reaped>>,
    ) -> bool {
        // Asked first, so that the read after it gets a dead process's last events.
        let gone = self.is_gone();
        self.catch_up(|event| sink.deliver(key, event));
        // One batch at a time, so that a process cannot pile copies up in the daemon.
        if !self.is_finished
            && sink.symbols.is_done_with(key)
            && let Some(waits) =
                self.mapping.board().and_then(|it| it.new_waits(&mut self.waits_read))
        {
            sink.symbols.unwind_waits(key, waits);
        }
        if self.rings.is_corrupt() && !std::mem::replace(&mut self.is_finished, true) {
            sink.deliver(key, &self.own_event(Gap { kind: GapKind::GARBLED, reserved: 0 }.into()));
        }
        if gone
            && !self.is_behind()
            && let Some(death) = self.find_death(child)
        {
            self.survey(|event| sink.deliver(key, event));
            sink.deliver(key, &death.event);
            death.remains.into_iter().for_each(|remains| sink.symbols.unwind(key, remains));
        }
        let ended = self.is_finished && sink.symbols.dismiss(key);
        if ended {
            sink.deliver(key, &self.own_event(ProcessEnded {}.into()));
        }
        ended
    }

    /// A shim sends nothing after its first line, so any activity on its socket is the end, unless
    /// the program has only closed descriptors that it did not know.
    pub fn is_gone(&self) -> bool {
        let watched = &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        poll(watched, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
            && !self.mapping.is_shared_with(self.peer.pid())
    }

    /// Delivers what the process's threads are doing, or were when it died.
    pub fn survey(&mut self, mut deliver: impl FnMut(&Event)) {
        let Some(mut board) = self.mapping.board().map(|board| board.survey(self.rings.newest))
        else {
            return;
        };
        if let Some(pid) = self.exit_probe.pid().filter(|_| !self.is_finished) {
            board.iter_mut().for_each(|event| refresh_name(pid, event));
        }
        for event in &board {
            let is_stack = matches!(event.body, Body::StackSeen(_));
            if !(is_stack && std::mem::replace(&mut self.has_named_failure, true)) {
                deliver(event);
            }
        }
    }

    /// For a process that has gone: its `Died` event if a signal killed it, once that is known.
    fn find_death(&mut self, child: Option<&OnceLock<Reaped>>) -> Option<Death> {
        if self.is_finished {
            return None;
        }
        let board = self.mapping.board();
        let fault = board.as_ref().and_then(Board::fault);
        let evidence = exit::Evidence {
            kernel: self.exit_probe.ask(child.and_then(OnceLock::get)),
            parent_will_tell: child.is_some_and(|child| child.get().is_none()),
            exit_call: board.as_ref().map(Board::exit_call),
            caught: fault.as_ref().map(|fault| fault.signal),
        };
        let ending = exit::decide(&evidence)?;
        let death = if let Ending::Died { signal } = ending {
            let fault = fault.filter(|fault| fault.signal == signal);
            let died = Died {
                signal,
                faulted: fault.as_ref().is_some_and(|fault| fault.by_processor != 0).into(),
                address: fault.as_ref().map_or(0, |fault| fault.address),
                stack: if fault.is_some() { StackId::FAULT } else { StackId::NONE },
                reserved: 0,
            };
            let thread = fault.as_ref().map_or(ThreadId(0), |fault| fault.thread);
            let name = fault.iter().flat_map(|fault| fault.thread_name);
            let data = name.take_while(|&byte| byte != 0).collect();
            let remains = fault.zip(board).map(|(fault, board)| board.remains(fault));
            Some(Death { event: Event { thread, data, ..self.own_event(died.into()) }, remains })
        } else {
            None
        };
        self.is_finished = true;
        death
    }

    fn own_event(&self, body: Body) -> Event {
        Event { time: self.rings.newest, thread: ThreadId(0), body, data: Vec::new() }
    }
}

/// The processes that have the daemon's user and see its files share one descriptor for them.
fn files_of(pid: Option<i32>, user: u32) -> Files {
    static OWN: OnceLock<Files> = OnceLock::new();
    let own = std::process::id() as i32;
    let view = |pid| {
        let identity = |link| fs::metadata(format!("/proc/{pid}/{link}")).ok();
        Some([identity("root")?, identity("ns/mnt")?].map(|found| (found.dev(), found.ino())))
    };
    // One that has gone already is read through the daemon's root in any case.
    let is_alike = |pid| view(pid).is_none_or(|seen| Some(seen) == view(own));
    if user == geteuid().as_raw() && pid.is_some_and(is_alike) {
        return OWN.get_or_init(|| Files::of(Some(own), user)).clone();
    }
    Files::of(pid, user)
}

/// A thread may have been renamed since its last call. In another PID namespace its id names no
/// thread of the process, and the name stays.
fn refresh_name(pid: i32, event: &mut Event) {
    if let Body::ThreadSurveyed(_) = event.body
        && let Ok(mut name) = fs::read(format!("/proc/{pid}/task/{}/comm", event.thread.0))
    {
        name.pop();
        event.data = name;
    }
}
