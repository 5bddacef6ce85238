//! What a process says of itself once, and has to say again to each new daemon.

use std::sync::Mutex;

use graphwarden_core::event::{Body, DeviceUsed, Event, Labelled, Payload, ThreadNamed};
use graphwarden_core::label;
use graphwarden_core::wire::Frame;

use crate::boundary::cuda::ContextHandle;
use crate::boundary::{driver, os, python};
use crate::objects::context::{self, CONTEXTS};
use crate::objects::kernel::KERNELS;
use crate::objects::registry::Object;
use crate::thread::Out;
use crate::{lock, session};

const MOST_KEPT: usize = 256;

/// The process's start comes first.
static KEPT: Mutex<Vec<Event>> = Mutex::new(Vec::new());

/// Sends an event that stays true, unless it has been sent.
pub fn tell(out: &mut Out, payload: impl Payload, text: &[u8]) {
    let (event, mut kept) = (Event::new(os::now(), payload, text), lock(&KEPT));
    if !kept.iter().any(|known| (known.body, &known.data) == (event.body, &event.data)) {
        out.push(&Frame::of(&event));
        if kept.len() < MOST_KEPT {
            kept.push(event);
        }
    }
}

/// Read this late because launchers, and workers themselves, set both after the process began.
pub fn label(out: &mut Out) {
    let rank = |variables| {
        label::rank(variables, |name| std::env::var_os(name)).map_or(0, |rank| rank.wrapping_add(1))
    };
    let labelled = Labelled {
        rank: rank(&label::RANK),
        local_rank: rank(&label::LOCAL_RANK),
        is_python: python::is_present().into(),
        ..Labelled::default()
    };
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let arguments = line.split(|&byte| byte == 0).skip(1).filter(|word| !word.is_empty());
    tell(out, labelled, &label::command(&os::program_name(), arguments));
}

/// Comes before a context's first stream is followed.
pub fn device(out: &mut Out, context: ContextHandle) {
    if CONTEXTS.get(context).is_none()
        && let Some((device, address)) = driver::describe_device(context)
    {
        tell(out, DeviceUsed { ordinal: device.0 as u32, reserved: 0 }, &address);
    }
}

/// They are dated at the process's start, so that they come before whatever else is waiting.
pub fn all() -> Vec<Event> {
    let mut events = lock(&KEPT).clone();
    let streams = context::all_streams();
    let open = streams.iter().filter(|stream| !stream.retired().get());
    events.extend(open.flat_map(|stream| stream.introduction()));
    let survey = session::board().into_iter().flat_map(|board| board.survey(0));
    let threads = survey.filter(|event| matches!(event.body, Body::ThreadSurveyed(_)));
    events.extend(threads.map(|event| Event { body: ThreadNamed {}.into(), ..event }));
    events.extend(KERNELS.all().iter().map(|kernel| kernel.introduction()));
    let began = events.first().map_or(0, |first| first.time);
    events.iter_mut().for_each(|event| event.time = began);
    events
}
