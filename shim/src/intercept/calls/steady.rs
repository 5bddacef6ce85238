//! The fast paths for a launch that has nothing new about it, which is nearly every launch.
//!
//! The driver's own launch pushes the shim's code out of the processor's caches, so what a launch
//! costs is the code that it runs through. Each path looks at everything first, and at the least
//! doubt leaves the call, untouched, to the next: [`Launch::plain`], [`Launch::steady`], [`launch`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::graph::Role;
use graphwarden_core::hash::Op;
use graphwarden_core::settings::Repairs;

use super::copy;
use super::launch;
use super::launch::LaunchKind;
use crate::autograph;
use crate::autograph::recapture;
use crate::checks::sharing;
use crate::cuda::arguments::Gathered;
use crate::cuda::call_info::CallInfo;
use crate::cuda::real::Outcome;
use crate::cuda::{ExecHandle, KernelNodeV1, Status, StreamHandle};
use crate::intercept::entry::Call;
use crate::intercept::thread::Thread;
use crate::state::cache;
use crate::state::captures::{Capture, OwnCaptures};
use crate::state::kernel::Kernel;
use crate::state::memory::index;
use crate::state::stream::Stream;
use crate::state::streams::Streams;
use crate::sys::{lock, os};
use crate::telemetry::EventWriter;
use crate::telemetry::run_ends::RunEnd;

/// The driver call, and where its result goes.
pub struct Submit<'a, F> {
    pub forward: F,
    pub result: &'a mut Option<Status>,
}

impl<F: FnOnce() -> Status> Submit<'_, F> {
    #[inline(always)]
    fn run(self) -> Option<()> {
        self.result.insert((self.forward)()).ok()
    }
}

pub trait Launch: Sized {
    /// For one that needs only to be counted. Changes nothing unless it uses `submit`.
    fn plain(
        self,
        thread: &mut Thread,
        info: &CallInfo,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()>;

    /// The same for one whose arguments have to be read, or that is captured or queued.
    #[inline(always)]
    fn steady(
        self,
        _: &mut Thread,
        _: &CallInfo,
        _: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        None
    }

    /// The way that suits every launch.
    fn follow(self, call: Call) -> Outcome;
}

pub struct KernelLaunch<'a> {
    pub stream: StreamHandle,
    pub node: KernelNodeV1,
    pub kind: LaunchKind<'a>,
}

impl KernelLaunch<'_> {
    #[inline(never)]
    fn queue(
        self,
        out: &mut EventWriter,
        stream: &Arc<Stream>,
        kernel: &Arc<Kernel>,
        gathered: &mut Gathered,
        result: &mut Option<Status>,
    ) -> Option<()> {
        let call = self.kind.copy_call(kernel, &self.node, gathered)?;
        if call.arguments.iter().copied().any(index::filter(true)) {
            return None;
        }
        let op = match stream.wants_argument_hashes() {
            true => hash_arguments(kernel, &self.node)?,
            false => Op::kernel(kernel.id, self.node.geometry, 0),
        };
        let time = stream.launch_time();
        autograph::try_append(stream, call)?;
        *result = Some(Status::SUCCESS);
        self.count(out, stream, kernel, op, time);
        Some(())
    }

    #[inline(never)]
    fn hold(
        &self,
        out: &EventWriter,
        stream: &Stream,
        kernel: &Arc<Kernel>,
        gathered: &mut Gathered,
    ) -> bool {
        recapture::hold(stream, out.id, self.kind.copy_call(kernel, &self.node, gathered))
    }

    #[inline(always)]
    fn count(&self, out: &mut EventWriter, stream: &Stream, kernel: &Kernel, op: Op, time: u64) {
        stream.eager(out, op, time, |trace| {
            trace.begin(Role::Kernel(op).user());
            kernel.list(&self.node, trace)
        });
    }
}

/// `None` for a launch that names memory whose uses are checked.
#[inline(never)]
fn hash_arguments(kernel: &Kernel, launch: &KernelNodeV1) -> Option<Op> {
    kernel.hash(launch, index::filter(index::needs_arguments()))
}

#[inline(never)]
fn record_captured(capture: &Capture, stream: &Stream, kernel: &Kernel, launch: &KernelLaunch) {
    capture
        .add_node(stream, |node| kernel.describe_node(&launch.node, launch.kind.cluster(), node));
}

/// Tells the compiler to lay the branch that calls it out of the way.
#[cold]
fn unusual<T>() -> Option<T> {
    None
}

/// The stream, if its eager work has only to be counted.
#[inline(always)]
fn stream_that_counts<'a>(
    streams: &'a Streams,
    captures: &OwnCaptures,
    handle: StreamHandle,
    info: &CallInfo,
) -> Option<&'a Arc<Stream>> {
    if captures.may_be_open() | index::has_ordered() {
        return unusual();
    }
    match streams.known(handle, info.default_stream) {
        Some(it) if it.is_ready() && it.only_counts_launches() && !cache::is_watched(it) => {
            Some(it)
        }
        _ => unusual(),
    }
}

impl Launch for KernelLaunch<'_> {
    #[inline(always)]
    fn plain(
        self,
        thread: &mut Thread,
        info: &CallInfo,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, kernels, captures, flight, .. } = thread;
        let is_auto = autograph::is_active();
        if index::needs_arguments() || (is_auto && !autograph::is_bypassing()) {
            return unusual();
        }
        let stream = stream_that_counts(streams, captures, self.stream, info)?;
        let Some(kernel) = kernels.plain_id(self.node.function) else { return unusual() };
        if self.kind.records_events() {
            return unusual();
        }
        flight.as_ref()?.identify(kernel.0);
        let _work_call = if is_auto { Some(autograph::bypass(stream, false)?) } else { None };
        let (op, time) = (Op::kernel(kernel, self.node.geometry, 0), stream.launch_time());
        submit.run().or_else(unusual)?;
        stream.count_launch(out, op, time);
        Some(())
    }

    #[inline(always)]
    fn steady(
        self,
        thread: &mut Thread,
        info: &CallInfo,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, kernels, captures, flight, gathered, refusals, .. } = thread;
        let stream = streams.known(self.stream, info.default_stream)?;
        let kernel = kernels.known(self.node.function)?;
        // The thread's own capture is open until the shim sees its end, so the driver is not asked.
        let capture = if captures.may_be_open() { Some(captures.own(stream)?) } else { None };
        let is_captured = capture.is_some();
        if !(is_captured || (stream.is_ready() && !cache::is_watched(stream)))
            || kernel.may_poll.load(Relaxed)
            || self.kind.records_events()
        {
            return None;
        }
        flight.as_ref()?.identify(kernel.id.0);
        let mut _work_call = None;
        if autograph::is_active() {
            _work_call = autograph::bypass(stream, is_captured);
            if _work_call.is_none() {
                (!is_captured && autograph::has_open_run()).then_some(())?;
                return self.queue(out, stream, kernel, gathered, submit.result);
            }
        }
        if let Some(capture) = capture {
            stream.member.count_operation();
            let is_held = recapture::is_open() && self.hold(out, stream, kernel, gathered);
            match if is_held { submit.result.insert(Status::SUCCESS).ok() } else { submit.run() } {
                Some(()) => record_captured(capture, stream, kernel, &self),
                None => refusals.describe(&self.node, self.kind.cluster()),
            }
            return Some(());
        }
        let op = match index::needs_arguments() || stream.wants_argument_hashes() {
            true => hash_arguments(kernel, &self.node)?,
            false => Op::kernel(kernel.id, self.node.geometry, 0),
        };
        let time = stream.launch_time();
        submit.run()?;
        self.count(out, stream, kernel, op, time);
        Some(())
    }

    #[inline(always)]
    fn follow(self, call: Call) -> Outcome {
        launch::kernel(call, self.stream, &self.node, self.kind)
    }
}

/// PyTorch copies between contiguous tensors so, and DDP does for every gradient.
pub struct DeviceCopy {
    pub to: u64,
    pub from: u64,
    pub bytes: u64,
    pub stream: StreamHandle,
}

impl Launch for DeviceCopy {
    #[inline(always)]
    fn plain(
        self,
        thread: &mut Thread,
        info: &CallInfo,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, captures, .. } = thread;
        if autograph::is_active() {
            return unusual();
        }
        let stream = stream_that_counts(streams, captures, self.stream, info)?;
        if [self.to, self.from].into_iter().any(index::filter(true)) {
            return unusual();
        }
        let (op, time) = (Op::copy(self.to, self.from, self.bytes), stream.launch_time());
        submit.run().or_else(unusual)?;
        stream.count_launch(out, op, time);
        Some(())
    }

    #[inline(always)]
    fn follow(self, call: Call) -> Outcome {
        copy::on_device(call, self.stream, self.to, self.from, self.bytes)
    }
}

pub struct GraphLaunch {
    pub exec: ExecHandle,
    pub stream: StreamHandle,
}

impl Launch for GraphLaunch {
    #[inline(always)]
    fn plain(
        self,
        thread: &mut Thread,
        info: &CallInfo,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, execs, flight, first_stacks, repairs, .. } = thread;
        let stream = streams.known(self.stream, info.default_stream)?;
        let exec = execs.known(self.exec)?;
        if !stream.is_ready() || repairs.contains(Repairs::LOCKS) {
            return None;
        }
        let _work_call = match autograph::is_active() {
            true => Some(autograph::bypass_for_graph(RunEnd::Call(info.call()))?),
            false => None,
        };
        let in_use = sharing::enter_alone(first_stacks, out, info)?;
        lock(&exec.launch).is_routine_on(stream).then_some(())?;
        flight.as_ref()?.identify(exec.id.0.into());
        // Behind work that has not been waited for, it matters little when the call began.
        let began = (!stream.has_open_step()).then(os::now);
        if submit.run().is_some() {
            let (now, event) = launch::launched(out, exec, stream, began);
            out.emit_at(now, &event);
        }
        in_use.leave(out);
        Some(())
    }

    #[inline(always)]
    fn follow(self, call: Call) -> Outcome {
        super::profiled::launch_graph(call, self.exec, self.stream)
    }
}
