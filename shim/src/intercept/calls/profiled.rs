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
    match info.call().name() {
        b"cuCtxDestroy"
        | b"cuCtxDetach"
        | b"cuGreenCtxDestroy"
        | b"cuDevicePrimaryCtxRelease"
        | b"cuDevicePrimaryCtxReset" => profile::before_context_ends(&mut thread.out),
        name if name == b"cuStreamDestroy" || name.starts_with(b"cuStreamBegin") => {
            profile::before_stream_changes(&thread.out, info.stream_handle())
        }
        _ if profile::is_busy() => {
            let work = work_of(thread, info);
            let Thread { streams, out, .. } = thread;
            let stream =
                work.and_then(|_| streams.get(info.stream?, info.default_stream, out).ok());
            match stream.filter(|it| !it.is_capturing()).zip(work) {
                Some((stream, work)) => profile::before_work(out, stream, work),
                None => profile::before_other_call(out, info.stream_handle()),
            }
        }
        _ => {}
    }
}

#[cold]
pub fn after_call(thread: &mut Thread, info: &CallInfo) {
    if info.class == CallClass::Work && !info.launches_kernel() && profile::is_busy() {
        profile::after_work(&mut thread.out);
    }
}
