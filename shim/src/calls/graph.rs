//! Capturing graphs, and making and changing executables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{BuildKind, GraphBuilt};

use crate::boundary::cuda::{self, ExecHandle, GraphHandle, NodeHandle, StreamHandle};
use crate::boundary::entry::Call;
use crate::boundary::nodes::NodeParameters;
use crate::boundary::{driver, os};
use crate::objects::exec::{EXECS, Exec};
use crate::objects::graph::Reader;
use crate::thread::Thread;

pub fn begin_capture(call: Call, stream: StreamHandle) -> Option<()> {
    let stream = call.thread.streams.get(stream, call.default_stream, &mut call.thread.out)?;
    let began = os::now();
    call.real.run()?;
    stream.capture_began.store(began, Relaxed);
    stream.suspect_capture();
    Some(())
}

pub fn end_capture(call: Call, stream: StreamHandle, graph: cuda::Out<GraphHandle>) -> Option<()> {
    let stream = call.thread.streams.get(stream, call.default_stream, &mut call.thread.out)?;
    call.real.run()?;
    call.thread.captured =
        Some((graph.get()?, os::now().saturating_sub(stream.capture_began.load(Relaxed))));
    Some(())
}

pub fn instantiate(call: Call, handle: cuda::Out<ExecHandle>, graph: GraphHandle) -> Option<()> {
    let began = os::now();
    call.real.run()?;
    let exec = Exec::new(driver::current_context());
    load(call.thread, &exec, graph, BuildKind::INSTANTIATED, began);
    EXECS.insert(handle.get()?, exec)?.close();
    Some(())
}

pub fn update(call: Call, exec: ExecHandle, graph: GraphHandle) -> Option<()> {
    let exec = Arc::clone(call.thread.execs.get(exec)?);
    let began = os::now();
    match call.real.run() {
        Some(()) => load(call.thread, &exec, graph, BuildKind::UPDATED, began),
        None => {
            call.thread.out.emit(&GraphBuilt { exec: exec.id, kind: BuildKind::UPDATE_REFUSED })
        }
    }
    Some(())
}

fn load(thread: &mut Thread, exec: &Arc<Exec>, graph: GraphHandle, kind: BuildKind, began: u64) {
    let Thread { out, kernels, captured, .. } = thread;
    let flat = Reader { kernels, out }.graph(graph).flatten();
    let capturing =
        captured.take_if(|(captured, _)| *captured == graph).map_or(0, |(_, took)| took);
    exec.load(flat, capturing + (os::now() - began));
    out.emit(&GraphBuilt { exec: exec.id, kind });
}

pub fn patch(
    call: Call,
    exec: ExecHandle,
    node: NodeHandle,
    parameters: NodeParameters,
) -> Option<()> {
    let Thread { out, kernels, execs, .. } = call.thread;
    call.real.run()?;
    execs.get(exec)?.patch(Reader { kernels, out }.node(node, parameters))
}

pub fn enable(call: Call, exec: ExecHandle, node: NodeHandle, enabled: bool) -> Option<()> {
    call.real.run()?;
    call.thread.execs.get(exec)?.enable(node, enabled)
}
