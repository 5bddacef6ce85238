//! One attached process: merges its threads' rings into one sequence of events.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use graphwarden_core::event::{Body, Event, ProcessEnded, Tally, ThreadId};
use graphwarden_core::ring::Region;
use graphwarden_core::wire::Decoder;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::shared::Mapping;

pub struct Source {
    socket: UnixStream,
    mapping: Mapping,
    bytes: Vec<u8>,
    held: Vec<Event>,
    /// The latest time of any event read so far.
    newest: u64,
    garbled: u64,
    tally: Tally,
}

impl Source {
    /// `None` unless the mapping holds rings of this version.
    pub fn new(socket: UnixStream, mapping: Mapping) -> Option<Self> {
        Region::open(mapping.words())?;
        Some(Self {
            socket,
            mapping,
            bytes: Vec::new(),
            held: Vec::new(),
            newest: 0,
            garbled: 0,
            tally: Tally::default(),
        })
    }

    /// Delivers events in the order of their times, and says whether there were any.
    ///
    /// Rings are read one after another, so an event can be read before its cause in another
    /// ring. But that cause was written before the event's time, so one more pass is sure to
    /// find it: each event is held back for a pass.
    pub fn drain(&mut self, mut deliver: impl FnMut(&Event)) -> bool {
        let settled = self.newest;
        if let Some(region) = Region::open(self.mapping.words()) {
            for ring in 0..region.rings_used() {
                self.bytes.clear();
                self.garbled += u64::from(region.drain(ring, &mut self.bytes).is_err());
                let from_shim = |event: &Event| {
                    !matches!(
                        event.body,
                        Body::Tally(_) | Body::ProcessEnded(_) | Body::StackNamed(_)
                    )
                };
                self.held.extend(Decoder(&self.bytes).filter(from_shim));
            }
        }
        self.held.sort_by_key(|event| event.time);
        let Some(last) = self.held.last() else { return false };
        self.newest = self.newest.max(last.time);
        let ready = self.held.partition_point(|event| event.time <= settled);
        self.held.drain(..ready).for_each(|event| deliver(&event));
        true
    }

    /// Delivers all that has been written so far, and then the counters if they have moved.
    pub fn catch_up(&mut self, mut deliver: impl FnMut(&Event)) {
        self.drain(&mut deliver);
        self.drain(&mut deliver);
        let Some(region) = Region::open(self.mapping.words()) else { return };
        let tally =
            Tally { calls: region.calls(), dropped: region.dropped().saturating_add(self.garbled) };
        if std::mem::replace(&mut self.tally, tally) != tally {
            deliver(&self.own_event(tally.into()));
        }
    }

    /// A shim sends nothing after its first line, so any news on its socket is the end, unless
    /// the program has only closed descriptors that it did not know.
    pub fn is_gone(&self) -> bool {
        let watched = &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        poll(watched, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
            && !getsockopt(&self.socket, PeerCredentials)
                .is_ok_and(|peer| self.mapping.is_shared_with(peer.pid()))
    }

    pub fn end(&self) -> Event {
        self.own_event(ProcessEnded {}.into())
    }

    fn own_event(&self, body: Body) -> Event {
        Event { time: self.newest, thread: ThreadId(0), body, data: Vec::new() }
    }
}
