//! Executable graphs. All that a launch needs is kept current as the executable changes, so a
//! replay costs the same whatever its node count.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{ExecId, Origin, Reuse, ThreadId, UnorderedNodes};
use graphwarden_core::graph::{Access, Graph, Memory, Role};
use graphwarden_core::hash::{WordMap, Work};

use super::contents::Contents;
use super::event::{self, Event};
use super::registry::{Cache, Object, Registry, Retired};
use super::stream::{Mark, Stream};
use crate::boundary::cuda::{ContextHandle, EventHandle, ExecHandle};
use crate::boundary::latch::Latch;
use crate::memory::own::OwnMemory;
use crate::memory::{Allocation, User};
use crate::repair::Need;

pub static EXECS: Registry<ExecHandle, Exec> = Registry::new();

pub struct Exec {
    pub id: ExecId,
    pub context: Option<ContextHandle>,
    pub launch: Latch<Launch>,
    /// A plain replay does not lock it.
    pub(super) contents: Mutex<Contents>,
    retired: Retired,
}

/// What a launch reads and writes.
#[derive(Default)]
pub struct Launch {
    pub work: Work,
    /// Time spent on capturing and building since the last launch.
    pub preparation: u64,
    /// Where the graph was captured or made.
    pub built: Origin,
    pub count: u64,
    /// The end of the latest launch. CUDA runs an executable's launches one after another, so
    /// this stands for all of them.
    pub last: Mark,
    pub last_thread: ThreadId,
    /// How many addresses of stream-ordered memory the graph names.
    pub ordered_addresses: usize,
    /// By address, the allocations that no launch has used yet.
    pub arrivals: WordMap<u64, Need>,
    pub signals: Signals,
    pub news: News,
    /// A node has changed in a way that `signals` and `news` do not show yet.
    pub outdated: bool,
    /// Present if the graph leaves memory allocated, or frees another graph's.
    pub exchanges: Option<Arc<OwnMemory>>,
}

impl Launch {
    /// Whether a launch on `stream` needs nothing done before it, and no fence after it.
    #[inline(always)]
    pub fn is_routine_on(&self, stream: &Arc<Stream>) -> bool {
        let Signals { waits, gate, flags, .. } = &self.signals;
        !(self.outdated | gate | flags.is_some() | self.exchanges.is_some())
            & (waits.is_empty() & self.arrivals.is_empty() & (self.ordered_addresses == 0))
            && self.news.is_empty()
            && self.last.stamps().first().is_some_and(|last| last.is_on(stream))
    }
}

/// Faults that are reported at the next launch. Until then the program can still mend them,
/// as when it patches a graph that it built with placeholders.
#[derive(Default)]
pub struct News {
    pub stale: WordMap<u64, Stale>,
    pub pairs: Vec<UnorderedNodes>,
    pub pageable: Vec<Access>,
}

impl News {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stale.is_empty() && self.pairs.is_empty() && self.pageable.is_empty()
    }
}

pub struct Stale {
    pub allocation: Arc<Allocation>,
    pub user: User,
    pub reuse: Reuse,
}

/// The means by which a graph orders itself against other work.
#[derive(Default)]
pub struct Signals {
    pub waits: Vec<Arc<Event>>,
    pub records: Vec<Arc<Event>>,
    pub gate: bool,
    /// A host function can tell the program that the graph is done with its memory, a moment
    /// before the graph has finished.
    pub calls_host_last: bool,
    /// The pinned and managed words that its kernels name.
    pub flags: Option<Arc<[u64]>>,
}

impl Signals {
    #[inline(never)]
    pub fn record(&self, end: &Mark) {
        self.records.iter().for_each(|event| event.record(end));
    }

    pub fn of(graph: &Graph) -> Self {
        let (mut signals, mut flags) = (Self::default(), Vec::new());
        for node in &graph.nodes {
            let in_memory = |memory| {
                node.accesses.iter().filter(move |access: &&Access| access.memory == memory)
            };
            match node.role {
                Role::WaitEvent(event) => signals.waits.push(event::get(EventHandle(event))),
                Role::RecordEvent(event) => signals.records.push(event::get(EventHandle(event))),
                Role::Gate => signals.gate = true,
                Role::HostFunction => signals.calls_host_last = true,
                Role::Kernel(_) => {
                    flags.extend(in_memory(Memory::Shared).map(|access| access.address))
                }
                _ => {}
            }
            signals.calls_host_last &= in_memory(Memory::Ordered).next().is_none();
        }
        Self { flags: (!flags.is_empty()).then(|| flags.into()), ..signals }
    }
}

impl Object for Exec {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

impl Exec {
    pub fn new(context: Option<ContextHandle>) -> Arc<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let id = ExecId(COUNT.fetch_add(1, Relaxed).wrapping_add(1));
        Arc::new(Self {
            id,
            context,
            launch: Latch::default(),
            contents: Mutex::default(),
            retired: Retired::default(),
        })
    }
}

#[derive(Default)]
pub struct Execs(Cache<ExecHandle, Exec, 256>);

impl Execs {
    #[inline(always)]
    pub fn known(&self, handle: ExecHandle) -> Option<&Arc<Exec>> {
        self.0.known(handle)
    }

    #[inline]
    pub fn get(&mut self, handle: ExecHandle) -> Option<&Arc<Exec>> {
        self.0.get(handle, || EXECS.get(handle))
    }
}
