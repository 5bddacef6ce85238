//! What a process says of itself once, and has to say again to each new daemon.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use graphwarden_core::event::{Body, DeviceUsed, Event, Labelled, Payload, ThreadNamed};
use graphwarden_core::label::{self, Label};
use graphwarden_core::wire::Frame;

use crate::boundary::cuda::ContextHandle;
use crate::boundary::{command_line, driver, os, python};
use crate::objects::context::{self, CONTEXTS};
use crate::objects::kernel::KERNELS;
use crate::objects::registry::Object;
use crate::thread::Out;
use crate::{lock, session};

const MOST_KEPT: usize = 256;

/// The process's start comes first.
static KEPT: Mutex<Vec<Event>> = Mutex::new(Vec::new());
/// Of the process title at the latest label.
static TITLE_HASH: AtomicU64 = AtomicU64::new(0);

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

/// Says what the process is called. A later label replaces this one.
pub fn label(out: &mut Out) {
    // Read this late because launchers, and workers themselves, set them after the process began.
    static RANKS: OnceLock<[u32; 2]> = OnceLock::new();
    let read = |variables| {
        label::rank(variables, |name| std::env::var_os(name)).map_or(0, |rank| rank.wrapping_add(1))
    };
    let [rank, local_rank] = *RANKS.get_or_init(|| [read(&label::RANK), read(&label::LOCAL_RANK)]);
    // Held throughout, so that the label which is sent last was also read last.
    let mut kept = lock(&KEPT);
    TITLE_HASH.store(command_line::title_hash(), Relaxed);
    let Label { command, is_title, .. } = command_line::label();
    let labelled = Labelled {
        rank,
        local_rank,
        is_python: python::is_present().into(),
        lacks_python_frames: python::lacks_frames().into(),
        is_title: is_title.into(),
    };
    let event = Event::new(os::now(), labelled, &command);
    out.push(&Frame::of(&event));
    kept.retain(|known| !matches!(known.body, Body::Labelled(_)));
    kept.push(event);
}

/// A worker may take its title after `cuInit`, as vLLM's do once they know their rank.
#[inline(never)]
pub fn update_label(out: &mut Out) {
    if command_line::title_hash() != TITLE_HASH.load(Relaxed) {
        label(out);
    }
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
