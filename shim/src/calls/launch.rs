//! Kernel and graph launches, with all that they can need.

use std::sync::Arc;

use graphwarden_core::event::{ExecId, GraphLaunched};
use graphwarden_core::graph::{Memory, Role};
use graphwarden_core::listing::Listing;

use super::allocate;
use crate::auto::Offer;
use crate::boundary::cuda::{
    Attributes, EventHandle, ExecHandle, KernelNodeV1, LaunchConfig, StreamHandle,
};
use crate::boundary::entry::Call;
use crate::boundary::os;
use crate::captures::escapes;
use crate::memory::{Usage, User, index};
use crate::objects::exec::Exec;
use crate::objects::stream::Stream;
use crate::repair::{self, Need};
use crate::thread::{Out, Scratch, Thread};
use crate::{auto, findings, lock};

#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Plain,
    Cooperative,
    Configured(&'a LaunchConfig),
}

impl Manner<'_> {
    /// The events that the launch records.
    #[inline(always)]
    pub fn events(self) -> impl Iterator<Item = EventHandle> {
        let config = if let Self::Configured(config) = self { Some(config) } else { None };
        config.into_iter().flat_map(LaunchConfig::events)
    }

    /// `None` if a graph's node would not keep them.
    #[inline(always)]
    pub fn attributes(self) -> Option<Attributes> {
        match self {
            Self::Plain => Some(Attributes::default()),
            Self::Cooperative => None,
            Self::Configured(config) => config.attributes(),
        }
    }
}

#[inline]
pub fn kernel(
    call: Call,
    stream: StreamHandle,
    launch: &KernelNodeV1,
    manner: Manner,
) -> Option<()> {
    let Thread {
        out,
        streams,
        kernels,
        events,
        scratch,
        captures,
        flight,
        transcript,
        gathered,
        ..
    } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let recorded = manner.events();
    if stream.prepare().is_none() {
        auto::interrupt_for(Some(stream.handle));
        call.real.run()?;
        if transcript.is_of(stream.id)
            && let Some(kernel) = kernels.get(launch.function, out)
        {
            transcript.add(kernel.describe(
                launch,
                gathered,
                |_| false,
                &[],
                &mut scratch.accesses,
            ));
        }
        return recorded
            .into_iter()
            .try_for_each(|event| events.get(event).map(|event| event.record_in_capture(stream)));
    }
    let kernel = kernels.get(launch.function, out)?;
    flight.as_ref().inspect(|flight| flight.identify(kernel.id.0));
    let op = kernel.describe(launch, gathered, index::filter(true), &[], &mut scratch.accesses);
    let list = |listing: &mut Listing| kernel.list(launch, listing);
    // Memory that the host or another stream may be watching, or that needs a fence directly
    // after its use, cannot wait in a queue.
    let can_wait = scratch.accesses.is_empty();
    let run = || match auto::is_engaged() {
        false => call.real.run(),
        true => {
            let attributes = manner.attributes().filter(|_| can_wait);
            let offer = attributes.and_then(|all| Offer::new(kernel, launch, gathered, all, op));
            auto::launch(call.real, stream, offer)
        }
    };
    if !can_wait {
        auto::interrupt_for(Some(stream.handle));
    }
    eager(out, scratch, run, stream, Role::Kernel(op), list)?;
    if captures.may_be_open() {
        escapes::kernel(out, captures, stream, kernel, launch);
    }
    // These fire before the kernel ends, and the waiting kernel then does its own waiting.
    for event in recorded {
        stream.mark(&mut scratch.mark);
        events.get(event)?.record(&scratch.mark);
    }
    Some(())
}

/// Submits one operation, whose accesses are in `scratch`, to a prepared stream.
#[inline]
pub fn eager(
    out: &mut Out,
    scratch: &mut Scratch,
    run: impl FnOnce() -> Option<()>,
    stream: &Arc<Stream>,
    role: Role,
    list: impl FnOnce(&mut Listing),
) -> Option<()> {
    let submit = |out: &mut Out| {
        Some(match role.op() {
            Some(op) => {
                let time = stream.launch_time();
                run()?;
                stream.eager(out, op, time, |listing| {
                    listing.begin(role.user());
                    list(listing);
                })
            }
            None => {
                let began = stream.has_open_step().then(os::now);
                run()?;
                stream.host_copy(out, began)
            }
        })
    };
    if scratch.accesses.is_empty() {
        return submit(out).map(drop);
    }
    let Scratch { accesses, needs, recent, .. } = scratch;
    needs.extend(accesses.drain(..).filter_map(|access| {
        let user = User::new(&role, access.inferred, ExecId::NONE);
        Some(Need { address: access.address, allocation: recent.borrow(access.address)?, user })
    }));
    let mut flags =
        needs.iter().filter(|need| need.allocation.memory() == Memory::Shared).peekable();
    if matches!(role, Role::Kernel(_)) && flags.peek().is_some() {
        stream.name_flags(flags.map(|need| need.address));
    }
    repair::before_use(out, stream, needs);
    let position = submit(out);
    let is_ordered = |need: &Need| need.allocation.born.is_some();
    let fenced = position
        .filter(|&position| needs.iter().any(is_ordered) && stream.fence(position).is_some());
    for need in needs.drain(..) {
        if let Some(position) = fenced.filter(|_| is_ordered(&need)) {
            need.allocation.add_use(
                stream,
                position,
                Usage { thread: out.id, user: need.user, announced: false },
            );
        }
        recent.give_back(need.address, need.allocation);
    }
    position.map(drop)
}

pub fn graph(call: Call, exec: ExecHandle, stream: StreamHandle) -> Option<()> {
    let Thread { out, streams, execs, scratch, flight, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    let exec = execs.get(exec)?;
    flight.as_ref().inspect(|flight| flight.identify(exec.id.0.into()));
    let began = os::now();

    let mut launch = lock(&exec.launch);
    if launch.outdated {
        drop(launch);
        exec.refresh();
        launch = lock(&exec.launch);
    }
    if launch.last.stamps().first().is_some_and(|last| !last.is_on(stream)) {
        stream.join(&launch.last);
    }
    // Event nodes are taken to hold back, and to follow, the whole graph. That can hide a race
    // inside it, but never invents one.
    launch.signals.waits.iter().for_each(|event| event.hold(stream));
    if launch.signals.gate {
        stream.set_gate(stream.position() + 1);
    }
    launch.signals.flags.iter().for_each(|words| stream.name_graph_flags(words));
    if !launch.arrivals.is_empty() {
        // Taken, not drained: a table that once held many would be slow to scan for one.
        scratch.needs.extend(std::mem::take(&mut launch.arrivals).into_values());
    }
    let news = (!launch.news.is_empty()).then(|| (launch.built, std::mem::take(&mut launch.news)));
    let (needs_fence, exchanges) = (launch.ordered_addresses > 0, launch.exchanges.clone());
    drop(launch);

    if let Some((built, news)) = news {
        findings::report(out, exec, stream, built, news);
    }
    repair::before_use(out, stream, &mut scratch.needs);
    scratch.needs.clear();
    let submit = |out: &mut Out| {
        call.real.run()?;
        let (now, event) = launched(out, exec, stream, Some(began));
        if needs_fence {
            stream.fence(event.position);
        }
        // Last, because releasing a lock would wait for the cache lines that the daemon has read.
        out.emit_at(now, &event);
        Some(event.position)
    };
    match exchanges {
        None => submit(out),
        Some(own) => allocate::by_graph(out, exec, stream, &own, submit),
    }
    .map(drop)
}

/// Counts a launch that the driver has just taken. Gives the time, and the event to send.
#[inline(always)]
pub fn launched(
    out: &mut Out,
    exec: &Exec,
    stream: &Arc<Stream>,
    began: Option<u64>,
) -> (u64, GraphLaunched) {
    let now = os::now();
    let began = began.unwrap_or(now);
    let launch = &mut *lock(&exec.launch);
    launch.count += 1;
    launch.last_thread = out.id;
    let position = stream.launched(out, now, &mut launch.last);
    if !launch.signals.records.is_empty() {
        launch.signals.record(&launch.last);
    }
    let (preparation, work) = (std::mem::take(&mut launch.preparation), launch.work);
    (now, GraphLaunched { stream: stream.id, exec: exec.id, position, began, preparation, work })
}
