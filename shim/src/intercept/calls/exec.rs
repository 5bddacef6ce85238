//! Making and changing executables.

use std::sync::Arc;

use graphwarden_core::event::{BuildKind, GraphAllocated, GraphBuilt};
use graphwarden_core::graph::plan::Plan;
use graphwarden_core::graph::{Edge, Graph, Node, Role};
use graphwarden_core::hash::Work;
use graphwarden_core::settings::Repairs;

use crate::autograph::{self, recapture};
use crate::checks::{self, shadows, stale_kernels};
use crate::cuda::nodes::NodeParameters;
use crate::cuda::real::{Bypass, Outcome, Real};
use crate::cuda::{self, ExecHandle, GraphHandle, NodeHandle, StreamHandle, driver};
use crate::instrument::verify::pointer_tables;
use crate::intercept::entry::Call;
use crate::intercept::nccl;
use crate::intercept::thread::Thread;
use crate::repair::graphs::{self, with_edges};
use crate::repair::{replaced, updates, waits};
use crate::state::cache;
use crate::state::exec::{EXECS, Exec, Version};
use crate::state::graph::reader::{self, Reader, Resolved, Snapshot};
use crate::state::graph::{self, additions, trace};
use crate::state::kernel;
use crate::state::memory::allocations;
use crate::state::stream::Stream;
use crate::sys::{lock, os, settings};
use crate::telemetry::{EventWriter, drawings, origin, privacy};

/// Naming native frames makes the daemon read a framework's symbols, which can take seconds. A few
/// graphs are never churn, and their Python lines are enough for the inventory.
const GRAPHS_WITH_BRIEF_STACKS: u32 = 7;

pub fn instantiate(
    call: Call,
    handle: cuda::Out<ExecHandle>,
    source: GraphHandle,
    upload: Option<StreamHandle>,
) -> Outcome {
    let (thread, began, context) = (call.thread, os::now(), driver::current_context());
    let exec = Exec::new(context);
    stale_kernels::check(&mut thread.out, "cuGraphInstantiate", exec.id, source);
    shadows::check(&mut thread.kernels, &mut thread.out, source);
    let snapshot = Snapshot::take(thread.out.id, source);
    let may_get_edges = |it: &Snapshot| {
        it.shadow.has_memory_nodes()
            || thread.repairs.contains(Repairs::HAZARDS)
            || thread.repairs.contains(Repairs::SERIALIZE)
    };
    let version = match snapshot {
        Some(snapshot) if !may_get_edges(&snapshot) => {
            instantiate_as_it_is(call.real, &exec, snapshot)?
        }
        snapshot => {
            let reader = Reader::new(&mut thread.kernels, &mut thread.out);
            instantiate_with_edges(call.real, reader, &exec, source, snapshot)?
        }
    };

    match exec.id.0 > GRAPHS_WITH_BRIEF_STACKS {
        true => origin::send(&mut thread.out, [version.built.stack]),
        false => origin::send_briefly(&mut thread.out, version.built.stack),
    }
    let (work, oldest_memory) = version.with_analysis(|analysis| {
        drawings::send(&mut thread.out, exec.id, &analysis.graph, &version.inserted, false);
        (analysis.graph.work, oldest_memory(&analysis.graph))
    });
    let built = GraphBuilt { kind: BuildKind::INSTANTIATED, oldest_memory, ..Default::default() };
    load(thread, &exec, (Arc::clone(&version), work), built, began);
    let Thread { out, streams, .. } = thread;
    send_memory(out, &version);
    if let Some(stream) = upload.and_then(|it| streams.get(it, call.default_stream, out).ok())
        && stream.prepare().is_ok()
    {
        uploaded(&exec, stream);
    }
    if kernel::has_collectives() {
        nccl::redirect_links();
    }
    handle.set(replaced::handle_for(handle.read()?));
    EXECS.insert(handle.read()?, exec).inspect(|old| old.close(out));
    Ok(())
}

fn send_memory(out: &mut EventWriter, version: &Version) {
    let blocks = version.with_blocks(|blocks| cache::pools::measure(version.exec, &blocks.own));
    let (memory, partners) = blocks.unwrap_or_default();
    let node_bytes = version.own.as_ref().map_or(0, |own| own.bytes());
    if memory.block_bytes > 0 || node_bytes > 0 {
        out.emit_named(&GraphAllocated { exec: version.exec, node_bytes, ..memory }, &partners);
    }
    checks::waste::instantiated(out, version, &memory);
}

/// What the analysis finds is only reported, so for a large graph another thread does it during the
/// driver's call. It is done before any launch, which may be the process's last act.
fn instantiate_as_it_is(real: Real, exec: &Exec, snapshot: Snapshot) -> Outcome<Arc<Version>> {
    /// Below this, starting a thread costs more than the analysis.
    const FEWEST_NODES_FOR_A_THREAD: usize = 256;
    let analyse = || {
        let resolved = snapshot.resolve()?;
        let plan = Plan::new(&resolved.graph, settings::repairs());
        Some(Version::analysed(exec.id, resolved, Vec::new(), Some(plan), None))
    };
    let (made, version) = match snapshot.shadow.nodes.len() >= FEWEST_NODES_FOR_A_THREAD {
        true => os::in_parallel(|| real.run(), analyse),
        false => (real.run(), analyse()),
    };
    made.and(version.ok_or(Bypass::Refused))
}

fn instantiate_with_edges(
    real: Real,
    mut reader: Reader,
    exec: &Exec,
    source: GraphHandle,
    snapshot: Option<Snapshot>,
) -> Outcome<Arc<Version>> {
    let planned = |it: Resolved| (Plan::new(&it.graph, settings::repairs()), it);
    // A graph that gets edges is read back, so that a repair never rests on a shadow.
    let (plan, resolved) = (snapshot.and_then(|it| it.resolve()).map(planned))
        .filter(|(plan, _)| plan.edges.is_empty())
        .or_else(|| reader.resolved_from_driver(source).map(planned))
        .ok_or(Bypass::Refused)?;
    let is_repaired = !plan.edges.is_empty() && !updates::has_executable(&resolved);
    let wanted = if is_repaired { &plan.edges[..] } else { &[] };

    let (made, inserted) = with_edges(&resolved.graph, wanted, exec.context, || real.run().ok());
    made.ok_or(Bypass::Refused)?;

    reader.finish();
    lock(&exec.launch).is_reordered = graphs::is_reordered(&resolved.graph);
    Ok(analysed(exec, resolved, inserted, Some(plan), None))
}

pub fn upload(call: Call, exec: ExecHandle, stream: StreamHandle) -> Outcome {
    let Thread { out, streams, execs, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    let exec = execs.get(exec)?;
    if let Some(version) = exec.version() {
        stale_kernels::report(
            out,
            "cuGraphUpload",
            (exec.id, version.built),
            &version.unloaded_kernels(),
        );
    }
    call.real.run()?;
    uploaded(exec, stream);
    Ok(())
}

/// An executable's uploads and launches run one after another.
fn uploaded(exec: &Exec, stream: &Arc<Stream>) {
    let launch = &mut *lock(&exec.launch);
    stream.join(&launch.last);
    stream.join(&launch.uploaded);
    stream.advance();
    stream.copy_clock(&mut launch.uploaded);
}

pub fn update(
    call: Call,
    handle: ExecHandle,
    source: GraphHandle,
    result: cuda::UpdateResult,
) -> Outcome {
    let thread = call.thread;
    let (exec, began) = (Arc::clone(thread.execs.get(handle)?), os::now());
    stale_kernels::check(&mut thread.out, "cuGraphExecUpdate", exec.id, source);
    shadows::check(&mut thread.kernels, &mut thread.out, source);
    let (old, is_reordered) = {
        let launch = lock(&exec.launch);
        (launch.version.clone().ok_or(Bypass::UnknownObject)?, launch.is_reordered)
    };
    let built = GraphBuilt { kind: BuildKind::UPDATED, ..Default::default() };
    let mut reader = Reader::new(&mut thread.kernels, &mut thread.out);

    // The driver wants the same edges on both sides. With none inserted, nothing precedes the call.
    let (resolved, updated) = if old.inserted.is_empty() && !is_reordered && !additions::any() {
        let Real { forward, result: status } = call.real;
        let update = || Real { forward, result: status }.run();
        let updated = recapture::update(exec.id, result.is_whole().then_some(source), update)
            .unwrap_or_else(|| {
                result.set_success();
                status.set(Some(cuda::Status::SUCCESS));
                Ok(())
            });
        let updated = updated.ok();
        let is_plain = !cache::is_followed() && !thread.repairs.contains(Repairs::HAZARDS);
        let from_shadow = || {
            graph::with_shadow(reader.out.id, source, |it, built| old.updated(source, it, built))
        };
        if let Some(new) = updated.filter(|()| is_plain).and_then(|()| from_shadow().ok()?) {
            load(thread, &exec, new, built, began);
            return Ok(());
        }
        (reader.resolved(source).ok_or(Bypass::Refused)?, updated.map(|()| (Vec::new(), None)))
    } else {
        recapture::forget_edited();
        let resolved = reader.resolved_from_driver(source).ok_or(Bypass::Refused)?;
        let updated = updates::with_same_edges(call.real, (&exec, handle), &old, &resolved);
        (resolved, updated)
    };

    let (work, outline) = (resolved.graph.work, resolved.graph.outline());
    let Some((inserted, plan)) = updated else {
        thread.refusals.update_result = result.code().get().unwrap_or(0);
        trace::send_if_due(&mut thread.out, &mut thread.kernels, source, (&work, outline, began));
        thread.out.emit(&GraphBuilt {
            exec: exec.id,
            kind: BuildKind::UPDATE_REFUSED,
            outline,
            work: privacy::redacted(work),
            took: (os::now() - began).max(1),
            refusal: thread.refusals.update_result,
            stack: resolved.built.stack,
            ..built
        });
        return Err(Bypass::Refused);
    };
    if plan.is_some() {
        result.set_success();
    }
    reader.finish();
    checks::updates::check(&mut thread.out, &old, None, (source, &resolved.graph.nodes));
    let version = analysed(&exec, resolved, inserted, plan, Some(&old));
    load(thread, &exec, (version, work), built, began);
    Ok(())
}

fn analysed(
    exec: &Exec,
    resolved: Resolved,
    inserted: Vec<Edge>,
    plan: Option<Plan>,
    old: Option<&Version>,
) -> Arc<Version> {
    let version = Version::analysed(exec.id, resolved, inserted, plan, old);
    version.with_analysis(|analysis| analysis.waits.clone()).inspect(waits::watch);
    version
}

/// Gives the executable its new version, and sends the event for the call.
fn load(
    thread: &mut Thread,
    exec: &Arc<Exec>,
    (version, work): (Arc<Version>, Work),
    built: GraphBuilt,
    began: u64,
) {
    let Thread { out, kernels, captured, .. } = thread;
    let outline = version.outline(&work);
    if lock(&exec.launch).count_update() {
        trace::send_if_due(out, kernels, version.source, (&work, outline, began));
    }
    let capturing =
        captured.take_if(|(graph, _)| *graph == version.source).map_or(0, |(_, took)| took);
    let now = os::now();
    let built = GraphBuilt {
        exec: exec.id,
        edges_inserted: version.inserted.len() as u64,
        outline,
        work: privacy::redacted(work),
        took: (capturing + (now - began)).max(1),
        stack: version.built.stack,
        ..built
    };
    if capturing > 0 && autograph::is_active() && lock(&exec.launch).work == built.work {
        recapture::note_needless_update(work.kernels as usize);
    }
    if settings::verifies() {
        pointer_tables::built(&version);
    }
    exec.load(out, version, built.work, built.took);
    out.emit_at(now, &built);
}

/// When the oldest memory that the graph's first nodes name was allocated, or zero if none is known.
fn oldest_memory(graph: &Graph) -> u64 {
    /// Memory that outlasts its graphs, such as weights, is among a step's first operands.
    const MOST_ACCESSES: usize = 64;
    let accesses = graph.nodes.iter().flat_map(|node| &node.accesses).take(MOST_ACCESSES);
    let blocks = accesses.filter_map(|access| allocations::starting_at(access.buffer));
    blocks.map(|block| block.origin.time).min().unwrap_or(0)
}

pub fn patch(
    call: Call,
    exec: ExecHandle,
    node: NodeHandle,
    parameters: NodeParameters,
) -> Outcome {
    let Thread { out, kernels, execs, refusals, .. } = call.thread;
    let exec = execs.get(exec)?;
    let version = exec.version().ok_or(Bypass::UnknownObject)?;
    let mut reader = Reader::new(kernels, out);
    let mut nodes = if let NodeParameters::Child(child) = parameters {
        stale_kernels::check(reader.out, "cuGraphExecChildGraphNodeSetParams", exec.id, child);
        let graph = reader.read_back(child).ok_or(Bypass::Refused)?;
        let edges = version.edges_inside(node, &graph).ok_or(Bypass::Refused)?;
        with_edges(&graph, &edges, exec.context, || call.real.run().ok())
            .0
            .ok_or(Bypass::Refused)?;
        checks::updates::check(reader.out, &version, Some(node), (child, &graph.nodes));
        let holder = Node { handle: node.0, role: Role::Child, ..Node::default() };
        std::iter::once(holder).chain(graph.nodes).collect()
    } else {
        call.real.run().inspect_err(|_| {
            if let NodeParameters::Kernel(launch) = parameters {
                refusals.describe(&launch, [0; 3]);
            }
        })?;
        vec![reader.patch(node, parameters).ok_or(Bypass::UnknownObject)?]
    };
    reader.finish();
    reader::keep_pageable(&mut nodes, reader::is_pageable);
    let accesses = nodes.iter().flat_map(|node| &node.accesses).filter(|_| cache::is_followed());
    let addresses = accesses.map(|access| access.address).collect();
    let work = version.patch(nodes).ok_or(Bypass::UnknownObject)?;
    lock(&exec.launch).work = privacy::redacted(work);
    version.renew_blocks(addresses);
    Ok(())
}

pub fn enable(call: Call, exec: ExecHandle, node: NodeHandle, enabled: bool) -> Outcome {
    call.real.run()?;
    let version = call.thread.execs.get(exec)?.version().ok_or(Bypass::UnknownObject)?;
    let addresses = version.enable(node, enabled).ok_or(Bypass::UnknownObject)?;
    version.renew_blocks(addresses);
    Ok(())
}
