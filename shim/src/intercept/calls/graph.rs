//! Building graphs.

use graphwarden_core::event::ThreadId;
use graphwarden_core::graph::Role;

use crate::autograph::recapture;
use crate::cuda::nodes::{self, AnyNode, NodeParameters};
use crate::cuda::real::{Bypass, Outcome, Real};
use crate::cuda::{self, Attributes, GraphHandle, KernelNodeV1, NodeHandle, Status};
use crate::instrument::{lines, profile};
use crate::intercept::entry::Call;
use crate::intercept::thread::Thread;
use crate::repair::replaced;
use crate::state::graph::shadow::NewNode;
use crate::state::graph::{self, describe, unloaded};
use crate::state::memory::allocations;
use crate::state::{kernel, node_owners};
use crate::sys::os;
use crate::telemetry::origin;

/// The parameters that all calls which add a node have.
#[derive(Clone, Copy)]
pub struct Addition<'a> {
    pub node: cuda::Out<NodeHandle>,
    pub to: GraphHandle,
    pub after: &'a [NodeHandle],
}

pub fn create(call: Call, created: cuda::Out<GraphHandle>) -> Outcome {
    call.real.run()?;
    node_owners::forget_graph(created.read()?);
    graph::created(created.read()?, origin::of_graph(&call.thread.out, os::now()));
    Ok(())
}

pub fn clone(call: Call, created: cuda::Out<GraphHandle>, original: GraphHandle) -> Outcome {
    call.real.run()?;
    node_owners::forget_graph(created.read()?);
    graph::cloned(created.read()?, original, origin::of_graph(&call.thread.out, os::now()));
    if call.thread.is_instrumented {
        lines::copied(original, created.read()?);
    }
    Ok(())
}

pub fn destroy(call: Call, destroyed: GraphHandle) -> Outcome {
    graph::forget(call.thread.out.id, destroyed);
    node_owners::forget_graph(destroyed);
    if replaced::holds_back(destroyed) || recapture::keeps(destroyed) {
        return call.real.replace(|| Status::SUCCESS);
    }
    call.real.run()
}

/// A call that gives a node of `graph`.
pub fn give_node(call: Call, node: cuda::Out<NodeHandle>, graph: GraphHandle) -> Outcome {
    call.real.run()?;
    node_owners::learn(graph, &[node.read()?]);
    Ok(())
}

/// Makes the call, and gives the new node.
#[inline(always)]
fn add(thread: &Thread, real: Real, Addition { node, to, .. }: Addition) -> Outcome<NodeHandle> {
    real.run()?;
    node_owners::learn(to, &[node.read()?]);
    if thread.is_instrumented {
        lines::added(&thread.out, node.read()?);
    } else if thread.is_profiled {
        profile::nodes::added(&thread.out, node.read()?);
    }
    node.read()
}

#[inline(always)]
pub fn add_kernel(call: Call, addition: Addition, launch: &KernelNodeV1) -> Outcome {
    let node = add(call.thread, call.real, addition)
        .inspect_err(|_| call.thread.refusals.describe(launch, [0; 3]))?;
    record_kernel(call.thread, addition, node, launch)
}

#[inline(always)]
pub fn add_child(call: Call, addition: Addition, child: GraphHandle) -> Outcome {
    let node = add(call.thread, call.real, addition)?;
    record_child(call.thread, addition, node, child);
    Ok(())
}

#[inline(always)]
fn record_child(thread: &Thread, addition: Addition, node: NodeHandle, child: GraphHandle) {
    graph::child_added(thread.out.id, addition.to, node, addition.after, child);
    if thread.is_instrumented {
        nodes::child_graph(node).inspect(|&copy| lines::copied(child, copy));
    }
}

/// For the rarer types of node, whose parameters the driver is asked for.
pub fn add_other(call: Call, addition: Addition) -> Outcome {
    let node = add(call.thread, call.real, addition)?;
    record_other(call.thread, addition, node)
}

/// A conditional node's bodies are given out once, here.
pub fn add_any_node(call: Call, addition: Addition, parameters: cuda::Out<AnyNode>) -> Outcome {
    let node = add(call.thread, call.real, addition).inspect_err(|_| {
        if let Some(NodeParameters::Kernel(launch)) = parameters.get().map(|it| it.parameters()) {
            call.thread.refusals.describe(&launch, [0; 3]);
        }
    })?;
    let parameters = parameters.read()?;
    match parameters.parameters() {
        NodeParameters::Kernel(launch) => record_kernel(call.thread, addition, node, &launch)?,
        NodeParameters::Child(child) => record_child(call.thread, addition, node, child),
        _ => record_other(call.thread, addition, node)?,
    }
    if let Some(bodies) = parameters.bodies() {
        graph::set_bodies(addition.to, node, bodies);
    } else if parameters.moves_child() {
        graph::child_moved(addition.to);
    }
    Ok(())
}

#[inline(always)]
fn record_kernel(
    thread: &mut Thread,
    addition: Addition,
    node: NodeHandle,
    launch: &KernelNodeV1,
) -> Outcome {
    let Thread { out, kernels, .. } = thread;
    let Some(kernel) = kernels.of(launch, out) else { return unknown_node(addition.to) };
    record(out.id, addition, node, |new| kernel.describe_node(launch, [0; 3], new));
    Ok(())
}

fn record_other(thread: &mut Thread, addition: Addition, node: NodeHandle) -> Outcome {
    let thread = thread.out.id;
    match nodes::parameters(node) {
        Some(NodeParameters::Copy(copy)) => {
            let copy = describe::resolved(copy);
            record(thread, addition, node, |new| describe::copy(copy, |access| new.add(access)))
        }
        Some(NodeParameters::Memset(set)) => {
            record(thread, addition, node, |new| describe::memset(&set, |access| new.add(access)))
        }
        Some(NodeParameters::Plain(role)) if !matches!(role, Role::Unknown(_)) => {
            record(thread, addition, node, |_| role)
        }
        _ => return unknown_node(addition.to),
    }
    Ok(())
}

#[inline(always)]
fn record(
    thread: ThreadId,
    Addition { to, after, .. }: Addition,
    node: NodeHandle,
    describe: impl FnOnce(&mut NewNode) -> Role,
) {
    graph::edit(thread, to, |record| {
        let index = record.shadow.add_node(allocations::changes(), describe);
        record.node_added(index, node, after);
        if !matches!(record.shadow.nodes[index as usize].role, Role::Other | Role::Free { .. }) {
            record.note_edit();
        }
    });
}

#[cold]
fn unknown_node(graph: GraphHandle) -> Outcome {
    graph::edited(Some(graph), "a node that the driver does not describe");
    Err(Bypass::UnknownObject)
}

pub fn edit_node(call: Call, node: NodeHandle) -> Outcome {
    call.real.run()?;
    graph::edited(node_owners::of(node), "new parameters for a node");
    Ok(())
}

pub fn edit_any_node(call: Call, node: NodeHandle, parameters: &AnyNode) -> Outcome {
    match parameters.parameters() {
        NodeParameters::Kernel(launch) => edit_kernel(call, node, &launch),
        _ => {
            edit_node(call, node).inspect(|()| unloaded::node_replaced(node_owners::of(node), None))
        }
    }
}

pub fn edit_kernel(call: Call, node: NodeHandle, launch: &KernelNodeV1) -> Outcome {
    let Thread { out, kernels, refusals, .. } = call.thread;
    call.real.run().inspect_err(|_| refusals.describe(launch, [0; 3]))?;
    let (owner, kernel) = (node_owners::of(node), kernels.of(launch, out));
    graph::edited(owner, "new parameters for a node");
    unloaded::node_replaced(owner, kernel.map(|kernel| (kernel.attributes.module, kernel.id)));
    Ok(())
}

pub fn set_attribute(
    call: Call,
    node: NodeHandle,
    attribute: u32,
    value: cuda::Out<[u32; 3]>,
) -> Outcome {
    if attribute != Attributes::CLUSTER {
        return call.real.run();
    }
    let (status, cluster) = (call.real.status(), value.read()?);
    if status == Status::SUCCESS {
        graph::set_cluster(node_owners::of(node), node, cluster);
    } else if status == Status::INVALID_CLUSTER_SIZE
        && let Some(NodeParameters::Kernel(launch)) = nodes::parameters(node)
    {
        call.thread.refusals.describe(&launch, cluster);
    }
    Ok(())
}

pub fn copy_attributes(call: Call, to: NodeHandle) -> Outcome {
    call.real.run()?;
    if kernel::has_clusters() {
        graph::not_modelled(node_owners::of(to), "attributes that were copied to a node");
    }
    Ok(())
}

pub fn destroy_node(call: Call, node: NodeHandle) -> Outcome {
    unloaded::node_replaced(node_owners::of(node), None);
    graph::not_modelled(node_owners::of(node), "a destroyed node");
    node_owners::forget_node(node);
    call.real.run()
}
