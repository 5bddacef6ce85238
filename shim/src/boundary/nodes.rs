//! Asks the driver what a graph holds.

use std::ptr::null_mut;

use super::cuda::*;
use super::driver::{call, fetch};

/// What a node is, with the parameters that matter here.
#[derive(Clone, Copy)]
pub enum NodeParameters {
    Kernel(KernelNodeV1),
    Copy(Transfer),
    Memset(MemsetNode),
    Host,
    Child(GraphHandle),
    WaitEvent(EventHandle),
    RecordEvent(EventHandle),
    /// A semaphore or a memory operation.
    Gate,
    Other,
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
const MEMORY_OPERATION: u32 = 12;

fn without_parameters(kind: u32) -> NodeParameters {
    match kind {
        HOST => NodeParameters::Host,
        SIGNAL_SEMAPHORE | WAIT_SEMAPHORE | MEMORY_OPERATION => NodeParameters::Gate,
        _ => NodeParameters::Other,
    }
}

/// `CUgraphNodeParams`. Only the program makes one.
#[repr(C)]
pub struct AnyNode {
    kind: u32,
    reserved: [u32; 3],
    of: AnyParameters,
}

#[repr(C)]
union AnyParameters {
    kernel: KernelNode,
    copy: CopyNode,
    memset: MemsetNode,
    handle: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CopyNode {
    flags_and_context: [u64; 2],
    copy: Copy3D,
}

impl AnyNode {
    pub fn parameters(&self) -> NodeParameters {
        // SAFETY: `kind` says which member the program filled in.
        unsafe {
            match self.kind {
                KERNEL => NodeParameters::Kernel(self.of.kernel.launch()),
                COPY => NodeParameters::Copy(self.of.copy.copy.transfer()),
                MEMSET => NodeParameters::Memset(self.of.memset),
                CHILD => NodeParameters::Child(GraphHandle(self.of.handle)),
                WAIT_EVENT => NodeParameters::WaitEvent(EventHandle(self.of.handle)),
                RECORD_EVENT => NodeParameters::RecordEvent(EventHandle(self.of.handle)),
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
        WAIT_EVENT => NodeParameters::WaitEvent(fetch(
            |out| call!(cuGraphEventWaitNodeGetEvent(node => N, out => &mut EventHandle)),
        )?),
        RECORD_EVENT => NodeParameters::RecordEvent(fetch(
            |out| call!(cuGraphEventRecordNodeGetEvent(node => N, out => &mut EventHandle)),
        )?),
        other => without_parameters(other),
    })
}

/// In the order in which they were added.
pub fn of(graph: GraphHandle) -> Option<Vec<NodeHandle>> {
    let list = |nodes: *mut NodeHandle, count: &mut usize| call!(cuGraphGetNodes(graph => GraphHandle, nodes => *mut NodeHandle, count => &mut usize));
    let mut count = fetch(|count| list(null_mut(), count))?;
    let mut nodes = vec![NodeHandle::default(); count];
    if count > 0 {
        list(nodes.as_mut_ptr(), &mut count).ok()?;
    }
    nodes.truncate(count);
    Some(nodes)
}

pub fn edges(graph: GraphHandle) -> Option<impl Iterator<Item = (NodeHandle, NodeHandle)>> {
    type Nodes = *mut NodeHandle;
    // Without room for edge data the driver refuses to list a programmatic edge.
    let list = |from: Nodes, to: Nodes, data: *mut u64, count: &mut usize| match call!(cuGraphGetEdges_v2(
        graph => GraphHandle, from => Nodes, to => Nodes, data => *mut u64, &mut *count => &mut usize
    )) {
        Status::NOT_SUPPORTED => {
            call!(cuGraphGetEdges(graph => GraphHandle, from => Nodes, to => Nodes, count => &mut usize))
        }
        status => status,
    };
    let mut count = fetch(|count| list(null_mut(), null_mut(), null_mut(), count))?;
    let mut from = vec![NodeHandle::default(); count];
    let (mut to, mut data) = (from.clone(), vec![0; count]);
    if count > 0 {
        list(from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count).ok()?;
    }
    Some(from.into_iter().zip(to).take(count))
}
