//! Kernel and graph launches: the hot path.

use std::sync::Arc;

use graphwarden_core::event::{ExecId, GraphLaunched};
use graphwarden_core::graph::Role;

use crate::boundary::cuda::{ExecHandle, KernelNodeV1, LaunchConfig, StreamHandle};
use crate::boundary::entry::{Call, Real};
use crate::boundary::os;
use crate::lock;
use crate::memory::{Use, User, index};
use crate::objects::stream::{Stamp, Stream};
use crate::repair::{self, Need};
use crate::thread::{Out, Scratch, Thread};

#[inline]
pub fn kernel(
    call: Call,
    stream: StreamHandle,
    launch: &KernelNodeV1,
    config: Option<&LaunchConfig>,
) -> Option<()> {
    let Thread { out, streams, kernels, events, scratch, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    let recorded = config.into_iter().flat_map(LaunchConfig::events);
    if stream.prepare().is_none() {
        call.real.run()?;
        return recorded
            .into_iter()
            .try_for_each(|event| events.get(event).map(|event| event.record_in_capture()));
    }
    let op = kernels.describe(launch, index::span(), &mut scratch.accesses, out)?;
    eager(out, scratch, call.real, stream, Role::Kernel(op))?;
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
    real: Real,
    stream: &Arc<Stream>,
    role: Role,
) -> Option<()> {
    let submit = |out: &mut Out| {
        Some(match role.op() {
            Some(op) => {
                let time = stream.launch_time();
                real.run()?;
                stream.eager(out, op, time)
            }
            None => {
                let began = os::now();
                real.run()?;
                stream.host_copy(out, began)
            }
        })
    };
    if scratch.accesses.is_empty() {
        return submit(out).map(drop);
    }
    let Scratch { accesses, needs, .. } = scratch;
    needs.extend(accesses.drain(..).filter_map(|access| {
        Some(Need {
            allocation: index::find(access.address)?,
            user: User::new(&role, &access, ExecId::NONE),
        })
    }));
    repair::before_use(out, stream, needs);
    let needs = needs.drain(..);
    let position = submit(out)?;
    if needs.len() > 0 {
        stream.fence(position)?;
    }
    for Need { allocation, user } in needs {
        let stamp = Stamp { timeline: Arc::clone(stream), position };
        allocation.add_use(Use { stamp, thread: out.id, user, announced: false });
    }
    Some(())
}

pub fn graph(call: Call, exec: ExecHandle, stream: StreamHandle) -> Option<()> {
    let Thread { out, streams, execs, scratch, .. } = call.thread;
    let stream = streams.get(stream, call.default_stream, out)?;
    stream.prepare()?;
    let exec = execs.get(exec)?;
    let began = os::now();
    let uses_pools = {
        let mut launch = lock(&exec.launch);
        if launch.last.stamps().first().is_some_and(|last| !last.is_on(stream)) {
            stream.join(&launch.last);
        }
        // Event nodes are taken to hold back, and to follow, the whole graph. That can hide a
        // race inside it, but never invents one.
        launch.signals.waits.iter().for_each(|event| event.hold(stream));
        if launch.signals.gate {
            stream.set_gate(stream.position() + 1);
        }
        if !launch.arrivals.is_empty() {
            scratch.needs.extend(launch.arrivals.drain().map(|(_, need)| need));
        }
        launch.named > 0
    };
    if !scratch.needs.is_empty() {
        repair::before_use(out, stream, &mut scratch.needs);
        scratch.needs.clear();
    }
    call.real.run()?;
    let position = {
        let launch = &mut *lock(&exec.launch);
        let preparation = std::mem::take(&mut launch.preparation);
        let event = GraphLaunched {
            stream: stream.id,
            exec: exec.id,
            position: 0,
            began,
            preparation,
            work: launch.work,
        };
        launch.count += 1;
        launch.last_thread = out.id;
        let position = stream.launched(out, event, &mut launch.last);
        launch.signals.records.iter().for_each(|event| event.record(&launch.last));
        position
    };
    if uses_pools {
        stream.fence(position)?;
    }
    Some(())
}
