//! Copies and memsets.

use std::sync::Arc;

use graphwarden_core::event::{CallSite, Finished, HostCopy, UseKind, WaitCall};
use graphwarden_core::graph::operands::Operand;
use graphwarden_core::graph::{Access, Role};

use super::{launch, wait};
use crate::autograph::{self, Operation, TransferCall};
use crate::checks::captures::escapes;
use crate::checks::waits::may_block;
use crate::checks::waste;
use crate::cuda::real::{Bypass, Outcome, Real};
use crate::cuda::replay::DeviceTransfer;
use crate::cuda::{ContextHandle, MemoryType, MemsetNode, Side, StreamHandle, Transfer};
use crate::instrument::verify::pointer_tables;
use crate::intercept::entry::Call;
use crate::intercept::thread::Thread;
use crate::state::cache::inputs;
use crate::state::captures;
use crate::state::graph::describe;
use crate::state::memory::index;
use crate::state::stream::{Clock, Stream};
use crate::state::streams::legacy_of;
use crate::sys::{os, settings};
use crate::telemetry::{origin, traces};

/// Whether the call is one of those without `Async` in their names.
#[derive(PartialEq)]
pub enum Blocking {
    Yes,
    No,
}

/// A call that has a `transfer` has not flushed `--auto-graph`'s queue. This does, unless it may be queued.
fn to_queue(stream: &Stream, transfer: Option<DeviceTransfer>) -> Option<TransferCall> {
    let transfer = transfer.filter(|_| autograph::is_active())?;
    let call = (!captures::any_open()).then(|| TransferCall::new(transfer)).flatten();
    if call.is_none() {
        autograph::before_eager(stream);
    }
    call
}

fn run_or_queue(real: Real, stream: &Arc<Stream>, call: Option<TransferCall>) -> Outcome {
    match call {
        Some(call) => autograph::submit(real, stream, Some(Operation::Transfer(call))),
        None => real.run(),
    }
}

pub fn one(call: Call, stream: StreamHandle, blocking: Blocking, transfer: Transfer) -> Outcome {
    copy(call, stream, blocking, transfer, None)
}

pub fn on_device(call: Call, stream: StreamHandle, to: u64, from: u64, bytes: u64) -> Outcome {
    let transfer = Transfer::linear(Side::device(to), Side::device(from), bytes);
    copy(call, stream, Blocking::No, transfer, Some(DeviceTransfer::Copy { to, from, bytes }))
}

fn copy(
    call: Call,
    stream: StreamHandle,
    blocking: Blocking,
    transfer: Transfer,
    queueable: Option<DeviceTransfer>,
) -> Outcome {
    let transfer = describe::resolved(transfer);
    if transfer.to.place != MemoryType::Host {
        call.thread.note_write(transfer.to.address, transfer.bytes);
    }
    let Thread { out, streams, scratch, captures, flight, numbers, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let queueable = to_queue(stream, queueable);
    let is_captured = stream.prepare() == Err(Bypass::Captured);
    if let (Some(numbers), Blocking::No) = (numbers, &blocking) {
        numbers.transfer(
            out,
            stream,
            UseKind::COPY,
            transfer.bytes,
            &[transfer.to.address, transfer.from.address],
        );
    }
    if is_captured {
        call.real.run()?;
        captures.add_node(stream, |node| describe::copy(transfer, |access| node.add(access)));
        if settings::verifies() {
            pointer_tables::captured(out, transfer);
        }
        return Ok(());
    }
    let role = describe::copy(transfer, |access| scratch.add_if_followed(access));
    let is_pinned_or_managed = |side: Side| {
        index::filter(true)(side.address)
            && index::find(side.address).is_some_and(|found| found.memory().is_host_visible())
    };
    let completes = blocking == Blocking::Yes
        && (transfer.to.place == MemoryType::Host
            || is_pinned_or_managed(transfer.to)
            || is_pinned_or_managed(transfer.from));
    // From pageable memory the call waits only for earlier work, and between devices for none.
    let waits = completes || (blocking == Blocking::Yes && transfer.from.place == MemoryType::Host);
    if waits {
        stream.copy_clock(&mut scratch.clock);
    }
    let (mut _blocked, mut site) = (None, CallSite::default());
    if role.op().is_none() {
        stream.expect_copy(transfer.bytes);
        let began = (waits || transfer.to.place == MemoryType::Host).then(os::now);
        if completes || stream.has_open_step() {
            site = origin::of_wait(out, began);
        }
        scratch.host_copy = HostCopy { site, bytes: transfer.bytes, ..HostCopy::default() };
        _blocked = began.and_then(|began| may_block(flight, began));
    }
    launch::eager(
        out,
        scratch,
        || run_or_queue(call.real, stream, queueable),
        stream,
        role,
        |trace| traces::copy(&transfer, trace),
    )?;
    if settings::verifies() {
        pointer_tables::copied(out, stream, transfer);
    }
    if transfer.bytes >= inputs::SMALLEST {
        waste::copied(out, stream, transfer);
    }
    // Constants and tables are often uploaded at their first use, which may be in a capture.
    if captures.may_be_open() && role.op().is_some() {
        escapes::write(out, captures, stream, role, transfer.to.address);
    }
    if completes {
        // The copy is next on the stream, unless another thread came between.
        let copy = scratch.clock.first().map_or(0, |last| last.position + 1);
        scratch.clock.raise(stream, copy);
        let wait = Finished { site, call: WaitCall::COPY, ..Finished::default() };
        wait::seen(out, &scratch.clock, os::now(), &wait);
    } else if waits {
        // CUDA documents that wait, but the call's length says nothing of it.
        wait::note_finished(&scratch.clock);
    }
    Ok(())
}

/// A blocking peer copy also has a place in the legacy streams of both ends' contexts.
pub fn between_peers(call: Call, ends: [ContextHandle; 2], transfer: Transfer) -> Outcome {
    let Thread { out, streams, .. } = call.thread;
    let stream = Arc::clone(streams.get(call.default_stream, call.default_stream, out)?);
    let ends = ends.into_iter().filter(|end| end.0 != 0);
    let (ends, mut clock) = (Vec::from_iter(ends.map(|end| legacy_of(end, out))), Clock::default());
    for end in &ends {
        end.context.catch_up(end);
        end.copy_clock(&mut clock);
        stream.join(&clock);
    }
    one(call, stream.handle, Blocking::Yes, transfer)?;
    stream.copy_clock(&mut clock);
    for end in &ends {
        end.join(&clock);
        end.advance();
    }
    Ok(())
}

/// A batch may mix directions, so it is treated as a boundary.
pub fn batch(call: Call, stream: StreamHandle, ends: [&[u64]; 2]) -> Outcome {
    let Thread { out, streams, scratch, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    for &address in ends.into_iter().flatten() {
        scratch.add_if_followed(Access {
            address,
            operand: Operand::Parameter,
            ..Access::default()
        });
    }
    if settings::verifies() {
        ends[0].iter().for_each(|&to| pointer_tables::overwritten(to, None));
    }
    scratch.host_copy = HostCopy::default();
    launch::eager(out, scratch, || call.real.run(), stream, Role::Copy(None), |_| {})
}

fn memset_node<V: Into<u32>>(to: u64, value: V, [pitch, width, height]: [u64; 3]) -> MemsetNode {
    let element_bytes = size_of::<V>() as u32;
    MemsetNode { to, pitch, value: value.into(), element_bytes, width, height }
}

/// `extent` is the pitch, the width and the height.
pub fn memset(
    call: Call,
    stream: StreamHandle,
    to: u64,
    value: impl Into<u32>,
    extent: [u64; 3],
) -> Outcome {
    set(call, stream, memset_node(to, value, extent), None)
}

pub fn linear_memset(
    call: Call,
    stream: StreamHandle,
    to: u64,
    value: impl Into<u32>,
    count: u64,
) -> Outcome {
    let memset @ MemsetNode { value, element_bytes, .. } = memset_node(to, value, [0, count, 1]);
    set(call, stream, memset, Some(DeviceTransfer::Memset { to, value, element_bytes, count }))
}

fn set(
    call: Call,
    stream: StreamHandle,
    memset: MemsetNode,
    queueable: Option<DeviceTransfer>,
) -> Outcome {
    let MemsetNode { to, height, .. } = memset;
    call.thread.note_write(to, memset.bytes());
    let Thread { out, streams, scratch, captures, numbers, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let queueable = to_queue(stream, queueable);
    let is_captured = stream.prepare() == Err(Bypass::Captured);
    if let Some(numbers) = numbers {
        numbers.transfer(out, stream, UseKind::MEMSET, memset.bytes(), &[to]);
    }
    if is_captured {
        call.real.run()?;
        captures.add_node(stream, |node| describe::memset(&memset, |access| node.add(access)));
        return Ok(());
    }
    let role = describe::memset(&memset, |access| scratch.add_if_followed(access));
    launch::eager(
        out,
        scratch,
        || run_or_queue(call.real, stream, queueable),
        stream,
        role,
        |trace| traces::memset(&memset, trace),
    )?;
    if settings::verifies() {
        pointer_tables::overwritten(to, (height <= 1).then(|| memset.bytes()));
    }
    if captures.may_be_open() {
        escapes::write(out, captures, stream, role, to);
    }
    Ok(())
}
