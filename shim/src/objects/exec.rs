//! Executable graphs. All that a launch needs is kept current as the executable changes, so a
//! replay costs the same whatever its node count.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{ExecId, ThreadId};
use graphwarden_core::graph::{Flat, Graph, Leaf, Node, Role};
use graphwarden_core::hash::{WordMap, Work};

use super::event::{self, Event};
use super::registry::{Cache, Object, Registry, Retired};
use super::stream::Mark;
use crate::boundary::cuda::{ContextHandle, EventHandle, ExecHandle, NodeHandle};
use crate::lock;
use crate::memory::ledger::Renaming;
use crate::repair::Need;

pub static EXECS: Registry<ExecHandle, Exec> = Registry::new();

pub struct Exec {
    pub id: ExecId,
    pub context: Option<ContextHandle>,
    pub launch: Mutex<Launch>,
    retired: Retired,
    /// Locked before the ledger, and never by a launch.
    nodes: Mutex<Nodes>,
}

/// What a launch reads and writes.
#[derive(Default)]
pub struct Launch {
    pub work: Work,
    /// Time spent on capturing and building since the last launch.
    pub preparation: u64,
    pub count: u64,
    /// The end of the latest launch. CUDA runs an executable's launches one after another, so
    /// this stands for all of them.
    pub last: Mark,
    pub last_thread: ThreadId,
    /// How many addresses of stream-ordered memory the graph names.
    pub named: usize,
    /// By address, the allocations that no launch has used yet.
    pub arrivals: WordMap<u64, Need>,
    pub signals: Signals,
}

/// The nodes by which a graph orders itself against other work.
#[derive(Default)]
pub struct Signals {
    pub waits: Vec<Arc<Event>>,
    pub records: Vec<Arc<Event>>,
    pub gate: bool,
    /// A host function can tell the program that the graph is done with its memory, a moment
    /// before the graph has finished.
    pub calls_host_last: bool,
}

#[derive(Default)]
struct Nodes {
    leaves: Vec<Leaf>,
    disabled: Vec<bool>,
    /// Built at the first patch. Handles stay those of the graph that was instantiated.
    by_handle: WordMap<u64, usize>,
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
            launch: Mutex::default(),
            retired: Retired::default(),
            nodes: Mutex::default(),
        })
    }

    /// Gives the executable new contents, from an instantiation or a whole-graph update.
    pub fn load(self: &Arc<Self>, flat: Flat, preparation: u64) {
        let Flat { mut leaves, work } = flat;
        let mut nodes = lock(&self.nodes);
        let mut renaming = Renaming::new(self);
        if leaves.len() == nodes.leaves.len() {
            for ((new, old), &disabled) in leaves.iter_mut().zip(&nodes.leaves).zip(&nodes.disabled)
            {
                new.handle = old.handle;
                if !disabled {
                    renaming.replace(Some(old), Some(new));
                }
            }
            nodes.leaves = leaves;
        } else {
            leaves.iter().for_each(|new| renaming.replace(None, Some(new)));
            nodes.enabled().for_each(|old| renaming.replace(Some(old), None));
            *nodes = Nodes { disabled: vec![false; leaves.len()], leaves, ..Nodes::default() };
        }
        drop(renaming);
        let signals = nodes.signals();
        let mut launch = lock(&self.launch);
        (launch.work, launch.signals) = (work, signals);
        launch.preparation = launch.preparation.saturating_add(preparation.max(1));
    }

    /// Follows an update of one node, which may be a whole child graph.
    pub fn patch(self: &Arc<Self>, node: Node) -> Option<()> {
        let mut nodes = lock(&self.nodes);
        let start = nodes.find(NodeHandle(node.handle))?;
        let patch = Graph { nodes: vec![node], edges: Vec::new() }.flatten().leaves;
        if patch.len() != 1 + nodes.leaves[start].inside.len() {
            return None;
        }
        let (mut renaming, mut resignal) = (Renaming::new(self), false);
        for (index, new) in (start..).zip(patch) {
            if !nodes.disabled[index] {
                renaming.replace(Some(&nodes.leaves[index]), Some(&new));
            }
            let leaf = &mut nodes.leaves[index];
            if let Some((old, new)) = leaf.role.op().zip(new.role.op()) {
                lock(&self.launch).work.replace(leaf.rank, old, new);
            }
            resignal |= matches!(new.role, Role::RecordEvent(_) | Role::WaitEvent(_));
            (leaf.role, leaf.accesses) = (new.role, new.accesses);
        }
        drop(renaming);
        if resignal {
            let signals = nodes.signals();
            lock(&self.launch).signals = signals;
        }
        Some(())
    }

    /// A disabled node uses no memory.
    pub fn enable(self: &Arc<Self>, node: NodeHandle, enabled: bool) -> Option<()> {
        let mut nodes = lock(&self.nodes);
        let index = nodes.find(node)?;
        if std::mem::replace(&mut nodes.disabled[index], !enabled) == enabled {
            let leaf = &nodes.leaves[index];
            Renaming::new(self).replace((!enabled).then_some(leaf), enabled.then_some(leaf));
        }
        Some(())
    }

    /// The executable is gone. A launch in flight still runs, and still uses its memory.
    pub fn close(self: &Arc<Self>) {
        self.load(Flat::default(), 0);
        *lock(&self.launch) = Launch::default();
    }
}

impl Nodes {
    fn find(&mut self, node: NodeHandle) -> Option<usize> {
        if self.by_handle.is_empty() {
            self.by_handle = self.leaves.iter().map(|leaf| leaf.handle).zip(0..).collect();
        }
        self.by_handle.get(&node.0).copied()
    }

    fn enabled(&self) -> impl Iterator<Item = &Leaf> {
        self.leaves
            .iter()
            .zip(&self.disabled)
            .filter(|(_, disabled)| !**disabled)
            .map(|(leaf, _)| leaf)
    }

    fn signals(&self) -> Signals {
        let mut signals = Signals::default();
        for leaf in &self.leaves {
            match leaf.role {
                Role::WaitEvent(event) => signals.waits.push(event::get(EventHandle(event))),
                Role::RecordEvent(event) => signals.records.push(event::get(EventHandle(event))),
                Role::Gate => signals.gate = true,
                Role::HostFunction => signals.calls_host_last = true,
                _ => signals.calls_host_last &= leaf.accesses.is_empty(),
            }
        }
        signals
    }
}

#[derive(Default)]
pub struct Execs(Cache<ExecHandle, Exec>);

impl Execs {
    #[inline]
    pub fn get(&mut self, handle: ExecHandle) -> Option<&Arc<Exec>> {
        self.0.get(handle, || EXECS.get(handle))
    }
}
