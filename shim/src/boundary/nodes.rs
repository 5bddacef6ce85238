//! Asks the driver what a graph holds.

use std::ptr::null_mut;

use graphwarden_core::graph::Role;

use super::cuda::*;
use super::driver::{call, fetch};

/// What a node is, with the parameters that matter here.
#[derive(Clone, Copy)]
pub enum NodeParameters {
    Kernel(KernelNodeV1),
    Copy(Transfer),
    Memset(MemsetNode),
    Child(GraphHandle),
    /// Any other kind, which needs no more looking into.
    Plain(Role),
}

const KERNEL: u32 = 0;
const COPY: u32 = 1;
const MEMSET: u32 = 2;
const HOST: u32 = 3;
const CHILD: u32 = 4;
const WAIT_EVENT: u32 = 6;
const RECORD_EVENT: u32 = 7;
const SIGNAL_SEMAPHORE: u32 = 8;
const WAIT_SEMAPHORE: u32 = 9;
const ALLOCATE: u32 = 10;
const FREE: u32 = 11;
const MEMORY_OPERATION: u32 = 12;
const CONDITIONAL: u32 = 13;

fn without_parameters(kind: u32) -> NodeParameters {
    NodeParameters::Plain(match kind {
        HOST => Role::HostFunction,
        SIGNAL_SEMAPHORE | WAIT_SEMAPHORE | MEMORY_OPERATION => Role::Gate,
        CONDITIONAL => Role::Conditional,
        _ => Role::Other,
    })
}

/// `CUgraphNodeParams`. Only the program makes one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AnyNode {
    kind: u32,
    reserved: [u32; 3],
    of: AnyParameters,
}

#[derive(Clone, Copy)]
#[repr(C)]
union AnyParameters {
    kernel: KernelNode,
    copy: CopyNode,
    memset: MemsetNode,
    handle: u64,
    conditional: ConditionalNode,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ConditionalNode {
    handle: u64,
    kind: u32,
    body_count: u32,
    bodies: Array<GraphHandle>,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Default)]
#[repr(C)]
struct AllocateNode {
    pool_and_access: [u64; 13],
    bytes: u64,
    address: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CopyNode {
    flags_and_context: [u64; 2],
    copy: Copy3D,
}

impl AnyNode {
    /// The graphs that the driver has just made for a conditional node.
    pub fn bodies(&self) -> Option<Vec<GraphHandle>> {
        (self.kind == CONDITIONAL).then(|| {
            // SAFETY: `kind` says which member is filled in, and the driver wrote that many handles.
            unsafe {
                self.of.conditional.bodies.slice(self.of.conditional.body_count as usize).into()
            }
        })
    }

    pub fn parameters(&self) -> NodeParameters {
        // SAFETY: `kind` says which member the program filled in.
        unsafe {
            match self.kind {
                KERNEL => NodeParameters::Kernel(self.of.kernel.launch()),
                COPY => NodeParameters::Copy(self.of.copy.copy.transfer()),
                MEMSET => NodeParameters::Memset(self.of.memset),
                CHILD => NodeParameters::Child(GraphHandle(self.of.handle)),
                WAIT_EVENT => NodeParameters::Plain(Role::WaitEvent(self.of.handle)),
                RECORD_EVENT => NodeParameters::Plain(Role::RecordEvent(self.of.handle)),
                other => without_parameters(other),
            }
        }
    }
}

pub fn parameters(node: NodeHandle) -> Option<NodeParameters> {
    type N = NodeHandle;
    Some(match fetch(|kind| call!(cuGraphNodeGetType(node => N, kind => &mut u32)))? {
        KERNEL => NodeParameters::Kernel(
            fetch(|out| call!(cuGraphKernelNodeGetParams_v2(node => N, out => &mut KernelNode)))?
                .launch(),
        ),
        COPY => NodeParameters::Copy(
            fetch(|out| call!(cuGraphMemcpyNodeGetParams(node => N, out => &mut Copy3D)))?
                .transfer(),
        ),
        MEMSET => NodeParameters::Memset(fetch(
            |out| call!(cuGraphMemsetNodeGetParams(node => N, out => &mut MemsetNode)),
        )?),
        CHILD => NodeParameters::Child(fetch(
            |out| call!(cuGraphChildGraphNodeGetGraph(node => N, out => &mut GraphHandle)),
        )?),
        WAIT_EVENT => NodeParameters::Plain(Role::WaitEvent(fetch(
            |out| call!(cuGraphEventWaitNodeGetEvent(node => N, out => &mut u64)),
        )?)),
        RECORD_EVENT => NodeParameters::Plain(Role::RecordEvent(fetch(
            |out| call!(cuGraphEventRecordNodeGetEvent(node => N, out => &mut u64)),
        )?)),
        ALLOCATE => {
            let AllocateNode { address, bytes, .. } = fetch(
                |out| call!(cuGraphMemAllocNodeGetParams(node => N, out => &mut AllocateNode)),
            )?;
            NodeParameters::Plain(Role::Allocate { address, bytes })
        }
        FREE => {
            let address =
                fetch(|out| call!(cuGraphMemFreeNodeGetParams(node => N, out => &mut u64)))?;
            NodeParameters::Plain(Role::Free { address, bytes: 0 })
        }
        other => without_parameters(other),
    })
}

fn list(graph: GraphHandle, nodes: *mut NodeHandle, count: &mut usize) -> Status {
    call!(cuGraphGetNodes(graph => GraphHandle, nodes => *mut NodeHandle, count => &mut usize))
}

pub fn count(graph: GraphHandle) -> Option<usize> {
    fetch(|count| list(graph, null_mut(), count))
}

/// In the order in which they were added.
pub fn of(graph: GraphHandle) -> Option<Vec<NodeHandle>> {
    let mut count = count(graph)?;
    let mut nodes = vec![NodeHandle::default(); count];
    if count > 0 {
        list(graph, nodes.as_mut_ptr(), &mut count).ok()?;
    }
    nodes.truncate(count);
    Some(nodes)
}

/// Room for one node's dependencies at a time.
#[derive(Default)]
pub struct Dependencies {
    nodes: Vec<NodeHandle>,
    data: Vec<EdgeData>,
}

impl Dependencies {
    /// In the order that an update compares.
    pub fn of(&mut self, node: NodeHandle) -> Option<&[NodeHandle]> {
        type N = NodeHandle;
        // Without room for edge data the driver refuses to list a programmatic edge.
        let list = |nodes: *mut N, data: *mut EdgeData, count: &mut usize| match call!(cuGraphNodeGetDependencies_v2(
            node => N, nodes => *mut N, data => *mut EdgeData, &mut *count => &mut usize
        )) {
            Status::NOT_SUPPORTED => {
                call!(cuGraphNodeGetDependencies(node => N, nodes => *mut N, count => &mut usize))
            }
            status => status,
        };
        let mut room = 4;
        loop {
            if self.nodes.len() < room {
                self.nodes.resize(room, NodeHandle::default());
                self.data.resize(room, EdgeData::default());
            }
            let mut count = room;
            list(self.nodes.as_mut_ptr(), self.data.as_mut_ptr(), &mut count).ok()?;
            if count < room {
                return Some(&self.nodes[..count]);
            }
            room = fetch(|count| list(null_mut(), null_mut(), count))?.max(room) + 1;
        }
    }
}

/// Adds an ordinary edge. The graph's other edges keep their data.
pub fn add_edge(graph: GraphHandle, (from, to): (NodeHandle, NodeHandle)) -> Option<()> {
    call!(cuGraphAddDependencies(graph => GraphHandle, &from => &NodeHandle, &to => &NodeHandle, 1 => usize)).ok()
}

pub fn remove_edge(graph: GraphHandle, (from, to): (NodeHandle, NodeHandle)) -> Option<()> {
    call!(cuGraphRemoveDependencies(graph => GraphHandle, &from => &NodeHandle, &to => &NodeHandle, 1 => usize)).ok()
}

#[cfg(test)]
pub(super) mod layouts;
