//! Tells `--profile` what kind of call the program is making.

use graphwarden_core::event::{ExecId, TimedKind};

use crate::cuda::call_info::{CallClass, CallInfo};
use crate::instrument::profile::{self, Work};
use crate::intercept::thread::Thread;
use crate::sys::lock;

/// `None` for a call that is not timed.
fn work_of(thread: &mut Thread, info: &CallInfo) -> Option<Work> {
    (info.class == CallClass::Work && info.stream.is_some()).then_some(())?;
    if let Some(handle) = info.exec {
        let exec = thread.execs.get(handle).ok()?;
        // The first launch also uploads the graph.
        let is_replay = lock(&exec.launch).count > 0;
        return is_replay.then_some(Work { kind: TimedKind::GRAPH, exec: exec.id });
    }
    let name = info.call().name();
    let stays_on_device = name.starts_with(b"cuMemset") || name == b"cuMemcpyDtoDAsync";
    let kind = match info.launches_kernel() || stays_on_device {
        true => TimedKind::LAUNCHES,
        false => name.starts_with(b"cuMemcpy").then_some(TimedKind::COPY)?,
    };
    Some(Work { kind, exec: ExecId::NONE })
}

#[cold]
pub fn before_call(thread: &mut Thread, info: &CallInfo) {
    if !profile::is_busy() {
        return;
    }
    let work = work_of(thread, info);
    let Thread { streams, out, .. } = thread;
    let stream = work.and_then(|_| streams.get(info.stream?, info.default_stream, out).ok());
    match (stream.filter(|it| !it.is_capturing()).zip(work), info.call().name()) {
        (Some((stream, work)), _) => profile::before_work(out, stream, work),
        (
            None,
            b"cuCtxDestroy"
            | b"cuGreenCtxDestroy"
            | b"cuDevicePrimaryCtxRelease"
            | b"cuDevicePrimaryCtxReset",
        ) => profile::before_context_ends(out),
        (None, name) if name.starts_with(b"cuStreamBeginCapture") => profile::before_capture(out),
        (None, _) => profile::before_other_call(out),
    }
}

#[cold]
pub fn after_call(thread: &mut Thread, info: &CallInfo) {
    if info.class == CallClass::Work && !info.launches_kernel() && profile::is_busy() {
        profile::after_work(&mut thread.out);
    }
}
