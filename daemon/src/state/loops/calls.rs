//! A process's launches, copies and waits, in the order in which the host made them.

use graphwarden_core::event::{Body, Event, ExecId, Finished, StreamId, ThreadId, WaitCall};
use graphwarden_core::hash::WordMap;

const MAX_STREAMS: usize = 4096;
/// A wait that begins within this many nanoseconds of a copy is for that copy.
const NEXT_CALL: u64 = 10_000;

/// After this many nanoseconds with no call, the process is taken to have been idle, as a server is between requests.
const IDLE: u64 = 20_000_000;

/// The hash of a [`CallSite`](graphwarden_core::event::CallSite).
pub type Site = u32;

/// Times are nanoseconds.
#[derive(Clone, Copy)]
pub struct Call {
    pub began: u64,
    pub ended: u64,
    /// When it ended, by a clock that stops while the process is idle.
    pub busy_until: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A run of eager operations, or else the graph `exec`.
    Work {
        stream: StreamId,
        exec: ExecId,
        operations: u32,
        kernels: u32,
        /// Of a run's structure, or of a graph's structure and geometry.
        hash: u32,
        pause: Pause,
        /// A single query of an event or stream, which is no wait, found the stream idle after it.
        has_ended: bool,
    },
    /// To or from the host.
    Copy { site: Site, bytes: u32 },
    /// It `drains` the stream if that has no later work. One that comes with a copy has its `bytes`.
    Wait { site: Site, bytes: u32, call: WaitCall, drains: bool, thread: ThreadId },
}

/// What the host did between earlier work and this.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    /// Its time outside waits.
    pub host: u32,
    /// How long the GPU had been idle after a wait, if there was one.
    pub idle: u32,
    pub wait: Site,
    /// The sum of the sites of its waits that had no stream to wait for.
    pub idle_waits: u32,
}

impl Call {
    pub fn operations(&self) -> u64 {
        if let Kind::Work { operations, .. } = self.kind { operations.into() } else { 0 }
    }

    pub fn drains(&self) -> bool {
        matches!(self.kind, Kind::Wait { drains: true, .. })
    }

    /// Whether the host knows the stream to be idle after it.
    pub fn leaves_stream_idle(&self) -> bool {
        self.drains() || matches!(self.kind, Kind::Work { has_ended: true, .. })
    }

    pub fn is_eager(&self) -> bool {
        matches!(self.kind, Kind::Work { exec: ExecId::NONE, .. })
    }

    /// What tells it from the loop's other calls.
    pub fn marker(&self) -> u64 {
        match self.kind {
            Kind::Work { exec: ExecId::NONE, hash, .. } => 3 << 32 | u64::from(hash),
            Kind::Work { exec, .. } => 2 << 32 | u64::from(exec.0),
            Kind::Copy { site, .. } => 1 << 32 | u64::from(site),
            Kind::Wait { site, .. } => site.into(),
        }
    }
}

#[derive(Default)]
pub struct Calls {
    pub latest: Vec<Call>,
    /// Of each stream's latest work.
    positions: WordMap<StreamId, u64>,
    /// When the latest work was submitted, the time waited since, and the last wait that drained it.
    submitted: u64,
    waited: u64,
    drained: Option<(u64, Site)>,
    idle_waits: u32,
    /// When the latest call ended, and how long the process had been idle in all.
    ended: u64,
    process_idle: u64,
}

fn short(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Calls {
    #[inline]
    pub fn feed(&mut self, event: &Event) {
        let (stream, exec, work, position, began, ended) = match &event.body {
            Body::EagerRun(it) => {
                (it.stream, ExecId::NONE, &it.work, it.position, it.began, it.submitted)
            }
            Body::GraphLaunched(it) => {
                (it.stream, it.exec, &it.work, it.position, it.began, event.time)
            }
            Body::HostCopy(copy) => {
                let kind = Kind::Copy { site: copy.site.hash, bytes: short(copy.bytes) };
                let began = event.time.saturating_sub(copy.waited);
                return self.push(began, event.time, kind);
            }
            Body::Finished(Finished { stream: StreamId::NONE, site, .. }) => {
                return self.idle_waits = self.idle_waits.wrapping_add(site.hash);
            }
            Body::Finished(wait) => return self.wait(wait, event.time, event.thread),
            _ => return,
        };
        if self.positions.len() >= MAX_STREAMS {
            self.positions.clear();
        }
        self.positions.insert(stream, position);
        let host =
            began.saturating_sub(self.submitted).saturating_sub(std::mem::take(&mut self.waited));
        let (idle, wait) =
            self.drained.take().map_or((0, 0), |(end, site)| (began.saturating_sub(end), site));
        let idle_waits = std::mem::take(&mut self.idle_waits);
        let pause = Pause { host: short(host), idle: short(idle), wait, idle_waits };
        let ended = ended.max(began);
        self.submitted = self.submitted.max(ended);
        let kind = Kind::Work {
            stream,
            exec,
            operations: work.ops,
            kernels: work.kernels,
            hash: if exec == ExecId::NONE { work.structure } else { work.variant().0 } as u32,
            pause,
            has_ended: false,
        };
        self.push(began, ended, kind);
    }

    fn push(&mut self, began: u64, ended: u64, kind: Kind) {
        let pause = began.saturating_sub(self.ended);
        self.process_idle += if pause >= IDLE { pause } else { 0 };
        self.ended = self.ended.max(ended);
        self.latest.push(Call { began, ended, busy_until: self.ended - self.process_idle, kind });
    }

    fn wait(&mut self, wait: &Finished, ended: u64, thread: ThreadId) {
        let mut drains =
            self.positions.get(&wait.stream).is_some_and(|&last| last <= wait.position);
        // Allocators and loaders look at their events in passing.
        if wait.call == WaitCall::QUERY && wait.polls == 0 {
            if let Some(Call { kind: Kind::Work { stream, has_ended, .. }, .. }) =
                self.latest.last_mut()
            {
                *has_ended |= drains && *stream == wait.stream;
            }
            return;
        }
        let (site, mut call, mut began, mut bytes) =
            (wait.site.hash, wait.call, ended.saturating_sub(wait.waited), 0);
        // A copy and its wait are one, and so are the events that one wait gives for several streams.
        match self.latest.last().map(|last| (last.kind, last.began, last.ended)) {
            Some((Kind::Copy { site: same, bytes: copied }, copy_began, then))
                if same == site || began.saturating_sub(then) < NEXT_CALL =>
            {
                (call, began, bytes) = (WaitCall::COPY, began.min(copy_began), copied);
                self.latest.pop();
            }
            Some((Kind::Wait { drains: drained, bytes: copied, .. }, first, then))
                if then == ended =>
            {
                (began, bytes, drains) = (first, copied, drains || drained);
                self.waited = self.waited.saturating_sub(then - first);
                self.latest.pop();
            }
            _ => {}
        }
        self.waited = self.waited.saturating_add(ended - began);
        if drains {
            self.drained = Some((ended, site));
        }
        self.push(began, ended, Kind::Wait { site, bytes, call, drains, thread });
    }
}
