//! Beginning and ending captures.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::CaptureMode;
use graphwarden_core::settings::Repairs;

use crate::autograph::{self, idle, recapture};
use crate::checks::captures::escapes;
use crate::cuda;
use crate::cuda::real::{Bypass, Outcome};
use crate::cuda::{GraphHandle, StreamHandle};
use crate::intercept::entry::Call;
use crate::intercept::nccl;
use crate::intercept::thread::Thread;
use crate::repair::{capture_lock, postponed};
use crate::state::{cache, captures, graph, kernel};
use crate::sys::os;
use crate::telemetry::origin;

const UNTIMED_NODES: usize = 2;

/// `into` is a graph of the program's that the capture adds to.
pub fn begin(
    call: Call,
    stream: StreamHandle,
    mode: CaptureMode,
    into: Option<GraphHandle>,
) -> Outcome {
    let Thread { out, streams, captures: own, repairs, is_instrumented, is_profiled, .. } =
        call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    // The driver is going to refuse.
    if stream.member.capture().is_some() {
        return Err(Bypass::Refused);
    }
    if kernel::has_collectives() {
        nccl::redirect_links();
    }
    let nested = !own.open().is_empty();
    let lock_guard = repairs.contains(Repairs::CAPTURE).then(|| {
        Box::new(capture_lock::for_capture(stream.context.handle, nested))
            as captures::CaptureLockGuard
    });
    // Other threads must know of the capture before the driver can refuse them for it.
    let capture = own.begin(out, stream, (mode, into.is_some()), lock_guard);
    autograph::before_capture();
    idle::await_stream_queries();
    if into.is_some() {
        graph::not_modelled(into, "a capture into an existing graph");
    }
    if call.real.run().is_err() {
        captures::close(capture, false);
        capture.record.discard();
        postponed::run_due();
        return Err(Bypass::Refused);
    }
    capture.confirm();
    cache::table::capture_began(capture.began.time);
    stream.suspect_capture();
    if into.is_none() && !*is_instrumented && !*is_profiled {
        recapture::begin(stream, out.id);
    }
    Ok(())
}

/// It makes a command list for a graphics API, and no graph.
pub fn begin_for_graphics(call: Call, stream: StreamHandle) -> Outcome {
    let stream = call.thread.streams.get(stream, call.default_stream, &mut call.thread.out)?;
    call.real.run()?;
    stream.suspect_capture();
    Ok(())
}

pub fn set_dependencies(call: Call, stream: StreamHandle) -> Outcome {
    let Thread { out, streams, captures, .. } = call.thread;
    let capture = captures.find(streams.get(stream, call.default_stream, out)?);
    let reason = "dependencies that the program set in a capture";
    capture.and_then(|capture| capture.record.edit(|record| record.give_up_shadow(reason)));
    call.real.run()
}

pub fn end(call: Call, stream: StreamHandle, captured: cuda::Out<GraphHandle>) -> Outcome {
    let Thread { out, streams, kernels, captures: own, repairs, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let Some(capture) = own.take_begun_on(stream) else {
        recapture::interrupt();
        return Err(Bypass::UnknownObject);
    };
    capture.prepare_to_end();

    let ended = recapture::end((stream.handle, out.id), captured, || call.real.run());

    if ended.is_err() && stream.is_capturing() {
        capture.resume();
        own.put_back(out.id, capture);
        return Err(Bypass::Refused);
    }
    captures::close(&capture, ended.is_err());
    if repairs.contains(Repairs::CAPTURE) {
        postponed::run_due();
    }
    let made = ended.and_then(|()| captured.read());
    if made.is_err() || capture.is_into_graph {
        capture.record.discard();
    }
    let made =
        made.inspect_err(|_| own.failed_to_end = ended.is_err().then(|| Arc::clone(&capture)))?;
    let began = capture.began.time;
    let built = origin::of_graph(out, began);
    let nodes = if capture.is_into_graph {
        graph::captured_into(made, built);
        usize::MAX
    } else {
        capture.record.end(made, built)
    };
    // Reading the clock would be a good part of what so short a capture costs.
    let took = if nodes > UNTIMED_NODES { os::now().saturating_sub(began) } else { 0 };
    call.thread.captured = Some((made, took));
    if capture.is_throwaway.load(Relaxed) {
        return Ok(());
    }
    if call.thread.refusals.any_open() {
        call.thread.refusals.capture_ended(out, capture.id, made);
    }
    if let Some(numbers) = &mut call.thread.numbers {
        numbers.capture_ended(out, &capture);
    }
    if capture.has_escapes.load(Relaxed) {
        escapes::judge(out, kernels, &capture, made);
    }
    Ok(())
}
