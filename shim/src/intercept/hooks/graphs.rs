//! Captures, graphs as wholes, and executables.

use graphwarden_core::event::CaptureMode;
use graphwarden_core::graph::Role;

use super::given;
use crate::autograph::recapture;
use crate::cuda::nodes::{AnyNode, NodeParameters};
use crate::cuda::*;
use crate::intercept::calls::{capture, exec, graph, instrumented, pass};
use crate::intercept::table::hooks;
use crate::intercept::trampolines;
use crate::sys::os;
use crate::sys::panics::catching_panics;

hooks! { CAPTURES, Edit, call, real;
    [cuStreamBeginCapture, cuStreamBeginCapture_ptsz](stream: StreamHandle) =>
        capture::begin(call, stream, CaptureMode::GLOBAL, None);
    [cuStreamBeginCapture_v2, cuStreamBeginCapture_v2_ptsz](stream: StreamHandle, mode: CaptureMode) =>
        capture::begin(call, stream, mode, None);
    [cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph_ptsz](
        stream: StreamHandle, into: GraphHandle, after: Opaque, edge_data: Opaque, count: usize, mode: CaptureMode
    ) => capture::begin(call, stream, mode, Some(into));
    [cuStreamBeginRecaptureToGraph, cuStreamBeginRecaptureToGraph_ptsz](
        stream: StreamHandle, mode: CaptureMode, into: GraphHandle, function: Opaque, data: Opaque
    ) => capture::begin(call, stream, mode, Some(into));
    [cuStreamBeginCaptureToCig, cuStreamBeginCaptureToCig_ptsz](stream: StreamHandle, parameters: Opaque) =>
        capture::begin_for_graphics(call, stream);
    [cuStreamUpdateCaptureDependencies, cuStreamUpdateCaptureDependencies_ptsz](
        stream: StreamHandle, nodes: Opaque, count: usize, flags: u32
    ) => capture::set_dependencies(call, stream);
    [cuStreamUpdateCaptureDependencies_v2, cuStreamUpdateCaptureDependencies_v2_ptsz](
        stream: StreamHandle, nodes: Opaque, edge_data: Opaque, count: usize, flags: u32
    ) => capture::set_dependencies(call, stream);
    [cuStreamEndCapture, cuStreamEndCapture_ptsz](stream: StreamHandle, captured: Out<GraphHandle>) =>
        capture::end(call, stream, captured);
}

fn delayed(query: impl FnOnce() -> Status) -> Status {
    trampolines::delay(b"cuStreamGetCaptureInfo");
    query()
}

/// For a query that can return the capture's graph, which must then have all its nodes.
fn seeing_capture(query: impl FnOnce() -> Status) -> Status {
    if recapture::is_open() {
        os::keeping_errno(|| catching_panics(recapture::interrupt));
    }
    delayed(query)
}

// The first version has a hook because the resolver reports any version of a hooked call that lacks one.
hooks! { CAPTURE_QUERIES, raw, call, real;
    [cuStreamGetCaptureInfo, cuStreamGetCaptureInfo_ptsz](stream: StreamHandle, status: Opaque, id: Opaque) =>
        delayed(|| real(stream, status, id));
    [cuStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2_ptsz](
        stream: StreamHandle, status: Opaque, id: Opaque, graph: Opaque, nodes: Opaque, count: Opaque
    ) => seeing_capture(|| real(stream, status, id, graph, nodes, count));
    [cuStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v3_ptsz](
        stream: StreamHandle, status: Opaque, id: Opaque, graph: Opaque, nodes: Opaque, edge_data: Opaque, count: Opaque
    ) => seeing_capture(|| real(stream, status, id, graph, nodes, edge_data, count));
}

hooks! { GRAPHS, Other, call, real;
    [cuGraphCreate](created: Out<GraphHandle>, flags: u32) => graph::create(call, created);
    [cuGraphClone](created: Out<GraphHandle>, original: GraphHandle) => graph::clone(call, created, original);
    [cuGraphDebugDotPrint](graph: GraphHandle, path: Opaque, flags: u32) => pass(call);
    [cuGraphExecGetFlags, cuGraphExecGetId](exec: ExecHandle, flags: Opaque) => pass(call);
    [cuGraphNodeGetEnabled](exec: ExecHandle, node: NodeHandle, enabled: Opaque) => pass(call);
}

hooks! { INSTANTIATIONS, Doubtful, call, real;
    [cuGraphInstantiate, cuGraphInstantiate_v2](
        exec: Out<ExecHandle>, source: GraphHandle, culprit: Opaque, log: Opaque, log_bytes: usize
    ) => instrumented::instantiate(call, exec, source, None);
    [cuGraphInstantiateWithFlags](exec: Out<ExecHandle>, source: GraphHandle, flags: u64) =>
        instrumented::instantiate(call, exec, source, None);
    [cuGraphInstantiateWithParams, cuGraphInstantiateWithParams_ptsz](
        exec: Out<ExecHandle>, source: GraphHandle, parameters: Out<Instantiation>
    ) => instrumented::instantiate(call, exec, source, parameters.read()?.upload_stream());
}

hooks! { UPDATES, Edit, call, real;
    [cuGraphExecUpdate](exec: ExecHandle, source: GraphHandle, culprit: Out<NodeHandle>, result: Out<u32>) =>
        instrumented::update(call, exec, source, UpdateResult::Apart(result, culprit));
    [cuGraphExecUpdate_v2](exec: ExecHandle, source: GraphHandle, result: Out<UpdateResultInfo>) =>
        instrumented::update(call, exec, source, UpdateResult::InStruct(result));

    [cuGraphExecKernelNodeSetParams](exec: ExecHandle, node: NodeHandle, to: Option<&KernelNodeV1>) =>
        instrumented::patch(call, exec, node, NodeParameters::Kernel(*given(to)?));
    [cuGraphExecKernelNodeSetParams_v2](exec: ExecHandle, node: NodeHandle, to: Option<&KernelNode>) =>
        instrumented::patch(call, exec, node, NodeParameters::Kernel(given(to)?.launch()));
    [cuGraphExecMemcpyNodeSetParams](exec: ExecHandle, node: NodeHandle, to: Option<&Copy3D>, context: Opaque) =>
        instrumented::patch(call, exec, node, NodeParameters::Copy(given(to)?.transfer()));
    [cuGraphExecMemsetNodeSetParams](exec: ExecHandle, node: NodeHandle, to: Option<&MemsetNode>, context: Opaque) =>
        instrumented::patch(call, exec, node, NodeParameters::Memset(*given(to)?));
    [cuGraphExecChildGraphNodeSetParams](exec: ExecHandle, node: NodeHandle, to: GraphHandle) =>
        instrumented::patch(call, exec, node, NodeParameters::Child(to));
    [cuGraphExecEventRecordNodeSetEvent](exec: ExecHandle, node: NodeHandle, to: EventHandle) =>
        instrumented::patch(call, exec, node, NodeParameters::Plain(Role::RecordEvent(to.0)));
    [cuGraphExecEventWaitNodeSetEvent](exec: ExecHandle, node: NodeHandle, to: EventHandle) =>
        instrumented::patch(call, exec, node, NodeParameters::Plain(Role::WaitEvent(to.0)));
    [cuGraphExecNodeSetParams](exec: ExecHandle, node: NodeHandle, to: Option<&AnyNode>) =>
        instrumented::patch(call, exec, node, given(to)?.parameters());
    [cuGraphNodeSetEnabled](exec: ExecHandle, node: NodeHandle, enabled: u32) =>
        exec::enable(call, exec, node, enabled != 0);
    [
        cuGraphExecHostNodeSetParams, cuGraphExecBatchMemOpNodeSetParams,
        cuGraphExecExternalSemaphoresSignalNodeSetParams, cuGraphExecExternalSemaphoresWaitNodeSetParams
    ](exec: ExecHandle, node: NodeHandle, to: Opaque) => pass(call);
}
