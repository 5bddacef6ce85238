//! What `--shake`, `--verify` and `--profile` do round a call's handler.

use std::sync::Arc;

use graphwarden_core::event::{ObjectKind, Origin};

use super::exec;
use crate::cuda::call_info::{CallClass, CallInfo};
use crate::cuda::nodes::NodeParameters;
use crate::cuda::real::{Outcome, Real};
use crate::cuda::{self, ExecHandle, GraphHandle, NodeHandle, Status, StreamHandle, instruments};
use crate::instrument::execs::{self, Nodes};
use crate::instrument::verify::{frozen, running};
use crate::instrument::{lines, profile, shake};
use crate::intercept::entry::Call;
use crate::intercept::thread::Thread;
use crate::intercept::trampolines::direct_links;
use crate::state::graph::reader::Reader;
use crate::state::stream::Stream;
use crate::state::{graph, node_owners};
use crate::sys::lock;

/// A call that names no stream works on the default one.
fn stream_of(thread: &mut Thread, info: &CallInfo) -> Option<Arc<Stream>> {
    let handle = info.stream.unwrap_or_default();
    thread.streams.get(handle, info.default_stream, &mut thread.out).ok().cloned()
}

/// Where the graph of the call's executable was made.
fn built(thread: &mut Thread, info: &CallInfo) -> Option<Origin> {
    Some(thread.execs.get(info.exec?).ok()?.version()?.built)
}

#[cold]
pub fn before_call(thread: &mut Thread, info: &CallInfo) {
    direct_links::redirect_new();
    if thread.numbers.is_some() && info.class == CallClass::Edit {
        let owner = || info.nodes[0].and_then(node_owners::of).map(graph::built);
        built(thread, info).or_else(owner).inspect(|&built| frozen::edited(&mut thread.out, built));
    }
    let stream = (info.class == CallClass::Work).then(|| stream_of(thread, info)).flatten();
    let stream = stream.filter(|it| !it.is_capturing());
    shake::before_call(&mut thread.out, info.call().name(), stream.as_deref());
}

/// For one that has succeeded.
#[cold]
pub fn after_call(thread: &mut Thread, info: &CallInfo) {
    if let Some(numbers) = &mut thread.numbers {
        match info.call().name() {
            b"cuEventRecord" | b"cuEventRecordWithFlags" => numbers.event_recorded(),
            b"cuGraphLaunch" => {
                _ = built(thread, info).inspect(|&it| frozen::replayed(&mut thread.out, it))
            }
            _ => {}
        }
    }
    // After any other call on a stream, its last node is an older one.
    let adds_node = info.stream.is_some()
        && !matches!(info.class, CallClass::Edit | CallClass::Destroy)
        && info.object.0 != ObjectKind::EVENT;
    let stream =
        adds_node.then(|| stream_of(thread, info)).flatten().filter(|it| it.is_capturing());
    if let Some(node) = stream.and_then(|it| instruments::last_captured(it.handle)) {
        lines::captured(Reader::new(&mut thread.kernels, &mut thread.out), node);
    }
}

/// Runs `handler` with `around` in the place of the driver's call.
fn handle(
    Call { thread, real, default_stream }: Call,
    around: impl Fn(&mut dyn FnMut() -> Status) -> Status,
    handler: impl FnOnce(Call) -> Outcome,
) -> Outcome {
    let (result, forward) = (real.result, &mut || around(real.forward));
    let outcome = handler(Call { thread, real: Real { forward, result }, default_stream });
    if result.get().is_none() {
        Real { forward, result }.status();
    }
    outcome
}

fn reader<'a>(call: &'a mut Call) -> Reader<'a> {
    Reader::new(&mut call.thread.kernels, &mut call.thread.out)
}

#[inline(always)]
pub fn instantiate(
    mut call: Call,
    made: cuda::Out<ExecHandle>,
    source: GraphHandle,
    upload: Option<StreamHandle>,
) -> Outcome {
    let handler = |call: Call| exec::instantiate(call, made, source, upload);
    if call.thread.is_profiled {
        let Call { thread, real: Real { forward, result }, default_stream } = call;
        let real = Real { forward, result };
        exec::instantiate(Call { thread, real, default_stream }, made, source, upload)?;
        let reader = Reader::new(&mut thread.kernels, &mut thread.out);
        profile::nodes::instantiated(reader, made.read()?);
        return Ok(());
    }
    let nodes = call
        .thread
        .is_instrumented
        .then(|| Nodes::for_instantiation(&mut reader(&mut call), source));
    let Some(nodes) = nodes.flatten() else { return handler(call) };
    handle(call, |forward| nodes.during_instantiation(forward), handler)?;
    nodes.instantiated(made.read()?).unwrap_or_else(running::note_unmarked);
    Ok(())
}

#[inline(always)]
pub fn update(
    call: Call,
    handle: ExecHandle,
    source: GraphHandle,
    result: cuda::UpdateResult,
) -> Outcome {
    let handler = |call: Call| exec::update(call, handle, source, result);
    if call.thread.is_instrumented {
        with_graph(call, (handle, None), source, Some(result.code()), &handler)
    } else {
        handler(call)
    }
}

#[inline(always)]
pub fn patch(
    call: Call,
    handle: ExecHandle,
    node: NodeHandle,
    parameters: NodeParameters,
) -> Outcome {
    match call.thread.is_instrumented {
        true => instrumented_patch(call, handle, node, parameters),
        false => exec::patch(call, handle, node, parameters),
    }
}

#[cold]
fn instrumented_patch(
    mut call: Call,
    handle: ExecHandle,
    node: NodeHandle,
    parameters: NodeParameters,
) -> Outcome {
    let handler = |call: Call| exec::patch(call, handle, node, parameters);
    if let NodeParameters::Child(source) = parameters {
        return with_graph(call, (handle, Some(node)), source, None, &handler);
    }
    let new = reader(&mut call).patch(node, parameters);
    handler(call)?;
    if let Some((markers, new)) = execs::get(handle).and_then(|it| it.markers).zip(new) {
        lock(&*markers).patch(new);
    }
    Ok(())
}

/// For a call that gives a new graph to an executable, or to a child node of it.
#[cold]
fn with_graph(
    mut call: Call,
    (exec, child): (ExecHandle, Option<NodeHandle>),
    source: GraphHandle,
    result: Option<cuda::Out<u32>>,
    handler: &dyn Fn(Call) -> Outcome,
) -> Outcome {
    let Some(exec) = execs::get(exec) else { return handler(call) };
    let Some(nodes) = Nodes::for_update(&mut reader(&mut call), source, &exec) else {
        return handler(call);
    };
    // That answer names nodes, which must not be the shim's. Without them the driver gives it too.
    const TOPOLOGY_CHANGED: u32 = 2;
    let around = |forward: &mut dyn FnMut() -> Status| match nodes.during(forward) {
        Status::SUCCESS => Status::SUCCESS,
        _ if result.and_then(|it| it.get()) == Some(TOPOLOGY_CHANGED) => forward(),
        status => status,
    };
    handle(call, around, handler)?;
    nodes.updated(&exec, child);
    Ok(())
}
