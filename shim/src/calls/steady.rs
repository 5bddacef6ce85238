//! The short way for a launch that has nothing new about it, which is nearly every launch.
//!
//! The driver's own launch pushes the shim's code out of the processor's caches, so what a launch
//! costs is the code that it runs through. Here everything is looked at first, and at the least
//! doubt the call is left, untouched, to [`launch`].

use graphwarden_core::graph::Role;
use graphwarden_core::settings::Repairs;

use super::launch::{self, Manner};
use crate::boundary::about::About;
use crate::boundary::cuda::{ExecHandle, KernelNodeV1, Status, StreamHandle};
use crate::boundary::entry::Call;
use crate::boundary::os;
use crate::memory::index;
use crate::thread::Thread;
use crate::{auto, lock, sharing};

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

pub trait Launch {
    /// Changes nothing unless it uses `submit`.
    fn steady(
        self,
        thread: &mut Thread,
        about: &About,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()>;

    /// The way that suits every launch.
    fn follow(self, call: Call) -> Option<()>;
}

pub struct KernelLaunch<'a> {
    pub stream: StreamHandle,
    pub node: KernelNodeV1,
    pub manner: Manner<'a>,
}

impl Launch for KernelLaunch<'_> {
    #[inline(always)]
    fn steady(
        self,
        thread: &mut Thread,
        about: &About,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, kernels, captures, flight, transcript, .. } = thread;
        let stream = streams.known(self.stream, about.default_stream)?;
        let kernel = kernels.known(self.node.function)?;
        // The thread's own capture is open until the shim sees its end, so the driver is not asked.
        let is_captured = transcript.is_of(stream.id) && stream.member.capture().is_some();
        let is_eager = stream.is_ready() && !captures.may_be_open();
        if !(is_captured || is_eager) || self.manner.events().next().is_some() {
            return None;
        }
        flight.as_ref()?.identify(kernel.id.0);
        let _submitting =
            if auto::is_engaged() { Some(auto::let_pass(stream, is_captured)?) } else { None };
        // A graph's uses of memory are read from the graph.
        let op = kernel.hash(&self.node, index::filter(!is_captured))?;
        if is_captured {
            stream.member.count_operation();
            submit.run()?;
            transcript.add(op);
            return Some(());
        }
        let time = stream.launch_time();
        submit.run()?;
        stream.eager(out, op, time, |listing| {
            listing.begin(Role::Kernel(op).user());
            kernel.list(&self.node, listing)
        });
        Some(())
    }

    #[inline(always)]
    fn follow(self, call: Call) -> Option<()> {
        launch::kernel(call, self.stream, &self.node, self.manner)
    }
}

pub struct GraphLaunch {
    pub exec: ExecHandle,
    pub stream: StreamHandle,
}

impl Launch for GraphLaunch {
    #[inline(always)]
    fn steady(
        self,
        thread: &mut Thread,
        about: &About,
        submit: Submit<impl FnOnce() -> Status>,
    ) -> Option<()> {
        let Thread { out, streams, execs, flight, samples, repairs, .. } = thread;
        let stream = streams.known(self.stream, about.default_stream)?;
        let exec = execs.known(self.exec)?;
        if !stream.is_ready() || auto::is_engaged() || repairs.contains(Repairs::LOCKS) {
            return None;
        }
        let visit = sharing::enter_alone(samples, out, about)?;
        lock(&exec.launch).is_routine_on(stream).then_some(())?;
        flight.as_ref()?.identify(exec.id.0.into());
        let began = os::now();
        if submit.run().is_some() {
            let (now, event) = launch::launched(out, exec, stream, began);
            out.emit_at(now, &event);
        }
        visit.leave(out);
        Some(())
    }

    #[inline(always)]
    fn follow(self, call: Call) -> Option<()> {
        launch::graph(call, self.exec, self.stream)
    }
}
