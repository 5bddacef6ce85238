//! Building graphs, and making and changing executables.

use std::sync::Arc;

use graphwarden_core::event::{BuildKind, GraphBuilt};
use graphwarden_core::graph::plan::Plan;
use graphwarden_core::graph::{Edge, Node, Role};

use crate::boundary::cuda::{self, EdgeData, ExecHandle, GraphHandle, NodeHandle, Status};
use crate::boundary::entry::Call;
use crate::boundary::nodes::{AnyNode, NodeParameters};
use crate::boundary::{driver, os};
use crate::memory::cached;
use crate::objects::contents::Version;
use crate::objects::exec::{EXECS, Exec};
use crate::objects::graph;
use crate::objects::reader::Reader;
use crate::repair::graphs::with_edges;
use crate::sharing::owners;
use crate::thread::Thread;
use crate::{listings, lock, origin, session};

/// Naming a stack makes the daemon read the program's symbols, and a few graphs are never churn.
const GRAPHS_WITHOUT_STACKS: u32 = 7;

pub fn create(call: Call, created: cuda::Out<GraphHandle>) -> Option<()> {
    call.real.run()?;
    // The handle may last have been that of a graph that went with its parent.
    graph::forget(created.get()?);
    call.thread.transcript.forget(created.get()?);
    owners::forget_graph(created.get()?);
    graph::set_built(created.get()?, origin::FREQUENT.origin(&call.thread.out));
    Some(())
}

pub fn destroy(call: Call, destroyed: GraphHandle) -> Option<()> {
    graph::forget(destroyed);
    owners::forget_graph(destroyed);
    call.real.run()
}

/// A call that gives a node of `graph`.
pub fn give_node(call: Call, node: cuda::Out<NodeHandle>, graph: GraphHandle) -> Option<()> {
    call.real.run()?;
    owners::learn(graph, &[node.get()?]);
    Some(())
}

/// A call that fills a list with nodes of `graph`. `list` gives the list's first so many.
pub fn list_nodes<'a>(
    call: Call,
    graph: Option<GraphHandle>,
    count: cuda::Out<usize>,
    list: impl FnOnce(usize) -> &'a [NodeHandle],
) -> Option<()> {
    let room = count.get()?;
    call.real.run()?;
    owners::learn(graph?, list(room.min(count.get()?)));
    Some(())
}

pub fn destroy_node(call: Call, node: NodeHandle) -> Option<()> {
    owners::forget_node(node);
    call.real.run()
}

/// A conditional node's bodies are given out once, here.
pub fn add_node(
    call: Call,
    node: cuda::Out<NodeHandle>,
    to: GraphHandle,
    parameters: cuda::Out<AnyNode>,
) -> Option<()> {
    give_node(call, node, to)?;
    graph::set_bodies(to, node.get()?, parameters.get()?.bodies()?);
    Some(())
}

/// The driver refuses an edge that is there already, so the program's own copy of one of the
/// shim's is left out. `add` makes the call with other lists.
pub fn add_edges(
    call: Call,
    to_graph: GraphHandle,
    [from, to]: [&[NodeHandle]; 2],
    data: &[EdgeData],
    add: impl FnOnce(&[NodeHandle], &[NodeHandle], &[EdgeData]) -> Status,
) -> Option<()> {
    if from.is_empty() || from.len() != to.len() || !graph::has_stuck(to_graph) {
        return None;
    }
    let kept =
        (0..from.len()).filter(|&index| !graph::hand_over(to_graph, (from[index], to[index])));
    let (from, (to, data)): (Vec<_>, (Vec<_>, Vec<_>)) = kept
        .map(|index| (from[index], (to[index], data.get(index).copied().unwrap_or_default())))
        .unzip();
    call.real.replace(|| if from.is_empty() { Status::SUCCESS } else { add(&from, &to, &data) })
}

pub fn instantiate(call: Call, handle: cuda::Out<ExecHandle>, source: GraphHandle) -> Option<()> {
    let began = os::now();
    let mut reader = Reader::new(call.thread);
    let version = reader.version(source)?;
    let plan = Plan::new(&version.graph, session::repairs());
    let (made, inserted) = with_edges(source, &version.graph, &plan.edges, || call.real.run());
    made?;
    reader.finish();
    let exec = Exec::new(driver::current_context());
    let built = describe(call.thread, &exec, BuildKind::INSTANTIATED, &version, &inserted);
    if exec.id.0 > GRAPHS_WITHOUT_STACKS {
        origin::send(&mut call.thread.out, [built.stack]);
    }
    exec.load(&mut call.thread.out, version, inserted, Some(plan));
    cached::loaded(&exec);
    exec.draw(&mut call.thread.out, false);
    prepared(call.thread, &exec, source, &built, began);
    EXECS.insert(handle.get()?, exec)?.close(&mut call.thread.out);
    Some(())
}

/// An update needs the executable's topology, so the new graph gets the same edges and no others.
pub fn update(
    call: Call,
    exec: ExecHandle,
    source: GraphHandle,
    result: cuda::Out<u32>,
) -> Option<()> {
    let exec = Arc::clone(call.thread.execs.get(exec)?);
    let began = os::now();
    let refused = |thread: &mut Thread, version: &Version| {
        let refused = describe(thread, &exec, BuildKind::UPDATE_REFUSED, version, &[]);
        let (took, refusal) = ((os::now() - began).max(1), result.get().unwrap_or(0));
        thread.out.emit(&GraphBuilt { took, refusal, ..refused });
        None
    };
    let work = call.thread.transcript.take_work_of(source);
    if let Some((work, outline)) = work.and_then(|work| Some((work, exec.outline_if_just(work)?))) {
        if call.real.run().is_none() {
            let version = Reader::new(call.thread).version(source)?;
            return refused(call.thread, &version);
        }
        let origin = graph::history(source).0;
        lock(&exec.launch).built = origin;
        let (kind, stack) = (BuildKind::UPDATED, origin.stack);
        let built =
            GraphBuilt { exec: exec.id, kind, outline, work, stack, ..GraphBuilt::default() };
        prepared(call.thread, &exec, source, &built, began);
        return Some(());
    }
    let mut reader = Reader::new(call.thread);
    let version = reader.version(source)?;
    let (updated, inserted) =
        with_edges(source, &version.graph, &exec.edges_for(&version.graph), || call.real.run());
    if updated.is_none() {
        return refused(call.thread, &version);
    }
    reader.finish();
    let built = describe(call.thread, &exec, BuildKind::UPDATED, &version, &inserted);
    exec.load(&mut call.thread.out, version, inserted, None);
    cached::loaded(&exec);
    prepared(call.thread, &exec, source, &built, began);
    Some(())
}

/// Lists the graph if that is due, and gives the event for the call, still without its time.
fn describe(
    thread: &mut Thread,
    exec: &Exec,
    kind: BuildKind,
    Version { graph, built, .. }: &Version,
    inserted: &[Edge],
) -> GraphBuilt {
    listings::graph(thread, graph);
    GraphBuilt {
        exec: exec.id,
        kind,
        edges_inserted: inserted.len() as u64,
        outline: graph.outline(),
        work: graph.work,
        stack: built.stack,
        ..GraphBuilt::default()
    }
}

fn prepared(thread: &mut Thread, exec: &Exec, source: GraphHandle, built: &GraphBuilt, began: u64) {
    let capturing =
        thread.captured.take_if(|(captured, _)| *captured == source).map_or(0, |(_, took)| took);
    let now = os::now();
    let took = (capturing + (now - began)).max(1);
    lock(&exec.launch).preparation += took;
    thread.out.emit_at(now, &GraphBuilt { took, ..*built });
}

pub fn patch(
    call: Call,
    exec: ExecHandle,
    node: NodeHandle,
    parameters: NodeParameters,
) -> Option<()> {
    let exec = Arc::clone(call.thread.execs.get(exec)?);
    let mut reader = Reader::new(call.thread);
    let NodeParameters::Child(child) = parameters else {
        call.real.run()?;
        return exec.patch(vec![reader.patch(node, parameters)?]);
    };
    let graph = reader.graph(child)?;
    with_edges(child, &graph, &exec.edges_inside(node, &graph)?, || call.real.run()).0?;
    reader.finish();
    let holder = Node { handle: node.0, role: Role::Child, ..Node::default() };
    exec.patch(std::iter::once(holder).chain(graph.nodes).collect())
}

pub fn enable(call: Call, exec: ExecHandle, node: NodeHandle, enabled: bool) -> Option<()> {
    call.real.run()?;
    call.thread.execs.get(exec)?.enable(node, enabled)
}
