//! Everything the simulated driver knows.

use std::collections::BTreeMap;

use crate::capture::{Capture, Mode};
use crate::context::ContextState;
use crate::device::DeviceState;
use crate::engine::Engine;
use crate::event::EventState;
use crate::graph::{ConditionState, ExecState, GraphState, NodeState};
use crate::handle::{
    Condition, Context, Event, Exec, Function, Graph, Kernel, Library, Module, Node,
    ResourceDescriptor, Stream, Table,
};
use crate::ipc::Ipc;
use crate::memory::Memory;
use crate::module::{FunctionState, KernelState, ModuleState};
use crate::stream::StreamState;

/// Names one object for good, unlike its handle, which is used again.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    pub fn number(self) -> u64 {
        self.0
    }
}

/// A host thread's place in [`Sim::threads`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadIndex(pub usize);

pub struct ThreadState {
    pub os_id: i32,
    pub contexts: Vec<Context>,
    pub capture_mode: Mode,
}

/// Who holds the lock, or held it last.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub thread: ThreadIndex,
    /// The call came through a `_ptsz` or `_ptds` export.
    pub per_thread_stream: bool,
}

#[derive(Default)]
pub struct Sim {
    pub caller: Caller,
    pub calls: u64,
    /// Nanoseconds that the current call is to take.
    pub cost: u64,
    pub threads: Vec<ThreadState>,
    pub devices: Vec<DeviceState>,
    pub contexts: Table<Context, ContextState>,
    /// The number of multiprocessors in each.
    pub resource_descriptors: Table<ResourceDescriptor, u32>,
    pub modules: Table<Module, ModuleState>,
    pub functions: Table<Function, FunctionState>,
    pub libraries: Table<Library, Module>,
    pub kernels: Table<Kernel, KernelState>,
    pub streams: Table<Stream, StreamState>,
    pub events: Table<Event, EventState>,
    pub captures: BTreeMap<Id, Capture>,
    pub graphs: Table<Graph, GraphState>,
    pub nodes: Table<Node, NodeState>,
    pub conditions: Table<Condition, ConditionState>,
    pub execs: Table<Exec, ExecState>,
    pub memory: Memory,
    pub ipc: Ipc,
    pub engine: Engine,
    last_id: u64,
}

impl Sim {
    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    pub fn thread(&mut self) -> &mut ThreadState {
        &mut self.threads[self.caller.thread.0]
    }
}
