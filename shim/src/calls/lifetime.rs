//! The ends of objects' lives, after which their handles can mean something else.

use std::sync::Mutex;

use crate::boundary::cuda::{
    self, ContextHandle, Device, EventHandle, ExecHandle, FunctionHandle, ModuleHandle,
    StreamHandle,
};
use crate::boundary::driver;
use crate::boundary::entry::Call;
use crate::objects::context::{self, CONTEXTS};
use crate::objects::event::EVENTS;
use crate::objects::exec::EXECS;
use crate::objects::fence;
use crate::objects::kernel::{KERNELS, LIBRARIES};
use crate::objects::streams::STREAMS;
use crate::repair::{frees, postponed, replaced, waits};
use crate::thread::Out;
use crate::{auto, captures, introductions, lock};

static PRIMARY_CONTEXTS: Mutex<Vec<(Device, ContextHandle)>> = Mutex::new(Vec::new());

/// `event` gives it once the driver has succeeded.
pub fn share_event(call: Call, event: impl FnOnce() -> Option<EventHandle>) -> Option<()> {
    call.real.run()?;
    call.thread.events.get(event()?)?.share();
    Some(())
}

pub fn get_kernels<K: IntoIterator<Item = FunctionHandle>>(
    call: Call,
    library: ModuleHandle,
    kernels: impl FnOnce() -> K,
) -> Option<()> {
    call.real.run()?;
    lock(&LIBRARIES).extend(kernels().into_iter().map(|kernel| (kernel, library)));
    Some(())
}

pub fn destroy_event(call: Call, event: EventHandle) -> Option<()> {
    EVENTS.destroy(event, || call.real.run()).map(drop)
}

pub fn destroy_stream(call: Call, stream: StreamHandle) -> Option<()> {
    let abandoned = captures::abandon(|capturing| capturing.handle == stream);
    let destroy = || {
        auto::quiet::await_questions();
        call.real.run()
    };
    STREAMS.destroy(stream, destroy)?.close(&mut call.thread.out);
    if abandoned {
        postponed::run_due();
    }
    Some(())
}

pub fn destroy_exec(call: Call, exec: ExecHandle) -> Option<()> {
    EXECS.destroy(exec, || call.real.run())?.close(&mut call.thread.out);
    replaced::forget(exec);
    Some(())
}

/// Which kernels a module held is not kept, so all are learnt again at their next launch.
pub fn unload(call: Call, unloaded: ModuleHandle) -> Option<()> {
    lock(&LIBRARIES).retain(|_, library| *library != unloaded);
    auto::forget();
    KERNELS.retire_where(|_| true);
    call.real.run()
}

pub fn destroy_context(call: Call, context: ContextHandle) -> Option<()> {
    postponed::run_all();
    auto::forget();
    // The driver waits for the context's launches, which the shim is about to take for finished.
    let _watched = waits::in_graphs();
    fence::while_none_is_queried(|| forget_context(&mut call.thread.out, context));
    call.real.run()?;
    frees::make_due();
    Some(())
}

pub fn convert_green(call: Call, context: cuda::Out<ContextHandle>) -> Option<()> {
    call.real.run()?;
    let (context, out) = (context.get()?, &mut call.thread.out);
    let primary = primary_of(driver::describe_device(context)?.0)?;
    introductions::device(out, context);
    context::get(context).set_primary(context::get(primary));
    Some(())
}

pub fn retain_primary(call: Call, context: cuda::Out<ContextHandle>, device: Device) -> Option<()> {
    call.real.run()?;
    let mut primaries = lock(&PRIMARY_CONTEXTS);
    primaries.retain(|(known, _)| *known != device);
    primaries.push((device, context.get()?));
    Some(())
}

pub fn release_primary(call: Call, device: Device) -> Option<()> {
    // This may be the context's end.
    postponed::run_all();
    auto::forget();
    fence::while_none_is_queried(|| {
        call.real.run()?;
        if !driver::primary_context_is_active(device)? {
            forget_context(&mut call.thread.out, primary_of(device)?);
        }
        Some(())
    })
}

pub fn reset_primary(call: Call, device: Device) -> Option<()> {
    destroy_context(call, primary_of(device)?)
}

fn primary_of(device: Device) -> Option<ContextHandle> {
    lock(&PRIMARY_CONTEXTS).iter().find(|(known, _)| *known == device).map(|(_, context)| *context)
}

/// The shim's own events die with the context. Its streams count as finished from here on, so
/// those events are never used again.
fn forget_context(out: &mut Out, handle: ContextHandle) {
    captures::abandon(|capturing| capturing.context.is_covered_by(handle));
    KERNELS.retire_where(|_| true);
    STREAMS.retire_where(|stream| stream.context.is_covered_by(handle));
    CONTEXTS
        .retire_where(|context| context.is_covered_by(handle))
        .iter()
        .for_each(|context| context.close(out));
    EXECS.retire_where(|exec| exec.context == Some(handle)).iter().for_each(|exec| exec.close(out));
}
