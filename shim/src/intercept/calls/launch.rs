//! Kernel and graph launches, with all that they can need.

use std::sync::Arc;

use graphwarden_core::event::{ExecId, GraphLaunched, Reference};
use graphwarden_core::graph::flags::{Flag, Flags};
use graphwarden_core::graph::{Access, Memory, Role};
use graphwarden_core::trace::Trace;

use super::allocate;
use crate::autograph::{LaunchCall, Operation::Launch, recapture};
use crate::checks::captures::escapes;
use crate::checks::graph_faults;
use crate::checks::waits::{FirstLaunch, receives, requests};
use crate::checks::waste;
use crate::cuda::arguments::Gathered;
use crate::cuda::real::{Bypass, Outcome};
use crate::cuda::{
    Attributes, EventHandle, ExecHandle, KernelNodeV1, LaunchConfig, Status, StreamHandle,
};
use crate::instrument::verify::launches::Marked;
use crate::instrument::verify::pointer_tables;
use crate::intercept::entry::Call;
use crate::intercept::thread::{Scratch, Thread};
use crate::repair::{frees, waits};
use crate::state::cache::{self, table};
use crate::state::exec::{Exec, LaunchRecord, Requirements, Version, in_flight};
use crate::state::flags::GraphFlags;
use crate::state::kernel::Kernel;
use crate::state::memory::index::Recent;
use crate::state::memory::{Need, Usage, User, index};
use crate::state::stream::{Operation, Stream};
use crate::sys::{lock, os, settings};
use crate::telemetry::{EventWriter, sampling};
use crate::{autograph, repair};

#[derive(Clone, Copy)]
pub enum LaunchKind<'a> {
    Plain,
    Cooperative,
    Configured(&'a LaunchConfig),
}

impl LaunchKind<'_> {
    /// The events that the launch records.
    #[inline(always)]
    pub fn events(self) -> impl Iterator<Item = EventHandle> {
        let config = if let Self::Configured(config) = self { Some(config) } else { None };
        config.into_iter().flat_map(LaunchConfig::events)
    }

    #[inline(always)]
    pub fn records_events(self) -> bool {
        matches!(self, Self::Configured(config) if config.events().any(|_| true))
    }

    /// Zeros where none is given.
    #[inline(always)]
    pub fn cluster(self) -> [u32; 3] {
        if let Self::Configured(config) = self { config.cluster() } else { [0; 3] }
    }

    /// The launch as `--auto-graph` keeps it, with its arguments in `room`. `None` if they cannot be
    /// copied, or a graph's node would not keep its attributes.
    #[inline(always)]
    pub fn copy_call<'a>(
        self,
        kernel: &'a Arc<Kernel>,
        launch: &'a KernelNodeV1,
        room: &'a mut Gathered,
    ) -> Option<LaunchCall<'a>> {
        let attributes = match self {
            Self::Plain => Attributes::default(),
            Self::Cooperative => return None,
            Self::Configured(config) => config.attributes()?,
        };
        LaunchCall::new(kernel, launch, attributes, room)
    }
}

#[inline]
pub fn kernel(
    call: Call,
    stream: StreamHandle,
    launch: &KernelNodeV1,
    kind: LaunchKind,
) -> Outcome {
    call.thread.flag_writes.withdraw();
    let Thread {
        out,
        streams,
        kernels,
        events,
        scratch,
        captures,
        flight,
        gathered,
        refusals,
        is_instrumented,
        numbers,
        stalls,
        ..
    } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let recorded = kind.events();
    if stream.prepare().is_err() {
        let is_held = recapture::is_open() && {
            let call = kernels.of(launch, out).and_then(|it| kind.copy_call(it, launch, gathered));
            recapture::hold(stream, out.id, call)
        };
        let made = if is_held { call.real.replace(|| Status::SUCCESS) } else { call.real.run() };
        made.inspect_err(|_| refusals.describe(launch, kind.cluster()))?;
        if let Some(kernel) = kernels.of(launch, out) {
            captures.add_node(stream, |node| kernel.describe_node(launch, kind.cluster(), node));
            if let Some(numbers) = numbers {
                numbers.kernel(out, stream, kernel, launch);
            }
        }
        return recorded
            .into_iter()
            .try_for_each(|event| events.get(event).map(|event| event.record_in_capture(stream)))
            .ok_or(Bypass::Refused);
    }
    let is_first = kernels.known(launch.function).is_none();
    let first = is_first.then(|| (FirstLaunch::begin(), stream.last_active(), os::now()));
    let kernel = kernels.of(launch, out).ok_or(Bypass::Refused)?;
    flight.as_ref().inspect(|flight| flight.identify(kernel.id.0));
    let may_name_blocks = cache::is_watched(stream) || index::has_blocks_on_scratch();
    let (is_indexed, is_cached) = (index::filter(true), table::filter(may_name_blocks));
    let op = kernel.describe(launch, |it| is_cached(it) || is_indexed(it), &mut scratch.accesses);
    let list = |trace: &mut Trace| kernel.list(launch, trace);
    // Memory that the host or another stream may be watching, or that needs a fence directly
    // after its use, cannot wait in a queue. Nor can a collective, whose order ranks have to agree on.
    let is_small =
        |it: &Access| index::find(it.address).is_none_or(|it| it.memory() == Memory::Small);
    let can_wait = autograph::is_active()
        && kernel.may_receive.is_none()
        && scratch.accesses.iter().all(is_small);
    let marked = (*is_instrumented && settings::verifies())
        .then(|| Marked::of_kernel(out, stream, kernel, launch));
    let run = || match (autograph::is_active(), marked.flatten()) {
        (_, Some(marked)) => marked.run(stream, || call.real.run()),
        (false, None) => call.real.run(),
        (true, None) => {
            let launch_call =
                if can_wait { kind.copy_call(kernel, launch, gathered) } else { None };
            autograph::submit(call.real, stream, launch_call.map(Launch))
        }
    };
    if !can_wait {
        autograph::before_eager(stream);
    }
    eager(out, scratch, run, stream, Role::Kernel(op), list)?;
    if let Some((_, last_active, began)) = first {
        stalls.first_launch(out, kernel.id, last_active, began);
    }
    if let Some((position, address)) = scratch.poll.take() {
        stream.note_poll(position, address);
        kernel.note_may_poll();
    }
    kernel.may_receive.inspect(|&it| receives::note_collective(stream, it));
    if *is_instrumented && settings::verifies() {
        pointer_tables::launched(kernel, launch);
    }
    if let Some(numbers) = numbers {
        numbers.kernel(out, stream, kernel, launch);
    }
    if captures.may_be_open() {
        escapes::kernel(out, captures, stream, kernel, launch);
    }
    // These fire before the kernel ends, and the waiting kernel then does its own waiting.
    for event in recorded {
        stream.copy_clock(&mut scratch.clock);
        events.get(event).ok_or(Bypass::Refused)?.record(&scratch.clock);
    }
    Ok(())
}

/// Submits one operation, whose accesses are in `scratch`, to a prepared stream.
#[inline]
pub fn eager(
    out: &mut EventWriter,
    scratch: &mut Scratch,
    run: impl FnOnce() -> Outcome,
    stream: &Arc<Stream>,
    role: Role,
    list: impl FnOnce(&mut Trace),
) -> Outcome {
    // A copy to or from the host can block its thread, and would hold the stream's markers meanwhile.
    let is_marked = matches!(role, Role::Copy(Some(_)) | Role::Memset(_)) && settings::verifies();
    let marked =
        is_marked.then(|| Marked::of_operation(out, stream, role, scratch.accesses.clone()));
    let run = || match marked.flatten() {
        Some(marked) => marked.run(stream, run),
        None => run(),
    };
    if cache::is_followed() {
        scratch.submission.before_eager(out, stream, role, &scratch.accesses);
        scratch.accesses.retain(|access| index::filter(true)(access.address));
    }
    let position = in_stream_order(out, scratch, run, stream, role, list);
    scratch.submission.after(out, stream, position.ok());
    position.map(drop)
}

/// Puts the operation after the stream-ordered allocations that it uses, and gives its position.
#[inline]
fn in_stream_order(
    out: &mut EventWriter,
    scratch: &mut Scratch,
    run: impl FnOnce() -> Outcome,
    stream: &Arc<Stream>,
    role: Role,
    list: impl FnOnce(&mut Trace),
) -> Outcome<u64> {
    let Scratch { accesses, needs, recent, poll, host_copy, .. } = scratch;
    let submit = |out: &mut EventWriter| {
        Ok(match role.op() {
            Some(op) => {
                let time = stream.launch_time();
                run()?;
                stream.eager(out, op, time, |trace| {
                    trace.begin(role.user());
                    list(trace);
                })
            }
            None => {
                let began = stream.has_open_step().then(os::now);
                run()?;
                stream.host_copy(out, began, host_copy)
            }
        })
    };
    if accesses.is_empty() {
        return submit(out);
    }
    find_needs(role, accesses, recent, needs);
    let is_ordered = |need: &Need| need.allocation.born.is_some();
    let has_ordered = needs.iter().any(is_ordered);
    let flags =
        if has_ordered { Flags::of([(role, &accesses[..])].into_iter()) } else { Flags::default() };
    repair::before_use(out, stream, needs, &flags);
    let start = flags.all().any(|flag| flag.signals_host).then(|| stream.fence_here()).flatten();
    let time = if flags.is_empty() { 0 } else { os::now() };
    let position = submit(out).ok();
    if let Some(position) = position
        && index::follows_flags()
        && Flag::of(role, accesses).next().is_some()
    {
        stream.name_flags(Flag::of(role, accesses), position);
    }
    *poll = position.zip(requests::polled_by(role, accesses).next());
    accesses.clear();
    let fenced = position.filter(|&position| has_ordered && stream.fence(position).is_some());
    for need in needs.drain(..) {
        if let Some(position) = fenced.filter(|_| is_ordered(&need)) {
            let (thread, flags, start) = (out.id, flags.clone(), start.clone());
            let usage = Usage { thread, user: need.user, flags, time, start };
            need.allocation.add_use(stream, position, usage);
        }
        recent.give_back(need.address, need.allocation);
    }
    position.ok_or(Bypass::Refused)
}

/// Looks an eager operation's accesses up, and leaves those that are to a block, each with its need.
fn find_needs(role: Role, accesses: &mut Vec<Access>, recent: &mut Recent, needs: &mut Vec<Need>) {
    accesses.retain_mut(|access| {
        let Some(allocation) = recent.borrow(access.address) else { return false };
        (access.memory, access.buffer) = (allocation.memory(), allocation.base);
        let user = User::new(&role, access.reference, ExecId::NONE);
        needs.push(Need { address: access.address, allocation, user });
        true
    });
    for index in (0..accesses.len()).filter(|_| matches!(role, Role::Kernel(_))) {
        let block_of = |begin: &Access| {
            needs.iter().find(|need| need.address == begin.address).map(|it| it.allocation.range())
        };
        let access = accesses[index];
        if access.address == access.buffer && access.may_end_range(accesses, block_of) {
            (accesses[index].reference, needs[index].user.reference) =
                (Reference::RANGE_END, Reference::RANGE_END);
        }
    }
}

pub fn graph(call: Call, exec: ExecHandle, stream: StreamHandle) -> Outcome {
    call.thread.flag_writes.withdraw();
    let Thread { out, streams, execs, scratch, flight, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    let exec = execs.get(exec)?;
    flight.as_ref().inspect(|flight| flight.identify(exec.id.0.into()));
    let began = os::now();

    let (version, unknown_to_driver) = {
        let launch = &mut *lock(&exec.launch);
        let elsewhere = launch.last.first().filter(|last| !last.is_on(stream));
        if elsewhere.is_some() {
            stream.join(&launch.last);
        }
        if !launch.uploaded.is_empty() {
            stream.join(&std::mem::take(&mut launch.uploaded));
        }
        let version = launch.version.clone().ok_or(Bypass::UnknownObject)?;
        (version, elsewhere.filter(|_| launch.is_replaced).cloned())
    };
    let needs = &mut scratch.needs;
    let mut required = version.before_launch(stream, needs);
    // Event nodes are taken to hold back, and to follow, the whole graph. That can hide a race
    // inside it, but never invents one.
    required.events.iter().flat_map(|events| &events.waits).for_each(|event| event.hold(stream));
    required.waits.as_ref().inspect(|inner| waits::watch(inner));
    if let Some(findings) = required.findings.take() {
        graph_faults::report(out, &version, stream, *findings);
    }
    if settings::verifies() {
        pointer_tables::before_launch(out, stream, &version);
    }
    unknown_to_driver.inspect(|last| stream.await_fence(last));
    let flags = match required.flags.as_ref() {
        Some(GraphFlags::Known(flags)) => flags.clone(),
        _ => Flags::default(),
    };
    repair::before_use(out, stream, needs, &flags);
    scratch.submission.before_graph(out, stream, &version);
    waste::before_launch(out);

    let mut position = None;
    let submit = |out: &mut EventWriter| {
        let start = (required.signals_host && required.names_ordered).then(|| stream.fence_here());
        call.real.run_reclaiming(|| frees::reclaim(out))?;
        let (now, event) = launched(out, exec, stream, Some(began));
        position = Some(event.position);
        let end = Operation { timeline: Arc::clone(stream), position: event.position };
        let record = LaunchRecord { end, thread: out.id, time: began, start: start.flatten() };
        record_graph_launch(exec, &version, required, &record);
        // Last, because releasing a lock would wait for the cache lines that the daemon has read.
        out.emit_at(now, &event);
        Ok(record)
    };
    let outcome = match &version.own {
        None => submit(out).map(drop),
        Some(own) => allocate::by_graph(out, (exec, &version), stream, own, &flags, submit),
    };
    scratch.submission.after(out, stream, position);
    if outcome.is_err() {
        // The next launch may be on another stream, and needs the same edges.
        version.with_analysis(|analysis| analysis.references.restore_pending(needs));
    }
    needs.clear();
    outcome
}

fn record_graph_launch(
    exec: &Exec,
    version: &Arc<Version>,
    required: Requirements,
    launch: &LaunchRecord,
) {
    let Operation { timeline: stream, position } = &launch.end;
    if let Some(events) = &required.events {
        let end = &lock(&exec.launch).last;
        events.records.iter().for_each(|event| event.record(end));
    }
    if version.needs_fence(&required) {
        stream.fence(*position);
    }
    if version.own.is_some() {
        lock(&exec.launch).is_replaced = false;
    }
    if required.names_ordered {
        version.launched(launch.clone());
        in_flight::add(stream, *position, version);
    }
    if let Some(flags) = required.flags {
        stream.name_graph_flags(flags, *position, launch.time);
    }
    if required.awaits_host {
        stream.note_opaque_wait(*position);
    }
    if let Some(inner) = required.waits {
        waits::launched(stream, inner);
    }
}

/// Counts a launch that the driver has just taken. Gives the time, and the event to send.
#[inline(always)]
pub fn launched(
    out: &mut EventWriter,
    exec: &Exec,
    stream: &Arc<Stream>,
    began: Option<u64>,
) -> (u64, GraphLaunched) {
    let now = os::now();
    let began = began.unwrap_or(now);
    let mut guard = lock(&exec.launch);
    let launch = &mut *guard;
    launch.count += 1;
    let position = stream.launched(out, now, &launch.work, &mut launch.last);
    let (preparation, work) = (std::mem::take(&mut launch.preparation), launch.work);
    let is_sampled = sampling::picks_graph_launch(launch.count);
    drop(guard);
    if is_sampled {
        sampling::send_graph(out, stream.id, exec.id, now);
    }
    (now, GraphLaunched { stream: stream.id, exec: exec.id, position, began, preparation, work })
}
