//! Finds a moment at which it is safe to instantiate.
//!
//! Now and then the driver waits for all of the context's work before it instantiates. A kernel
//! that spins until a later launch would never end, so graphs are built only while nothing runs.

use graphwarden_core::event::StreamKind;

use super::streams;
use crate::cuda::driver;
use crate::state::fence::QUERYING;
use crate::state::registry::Object;
use crate::state::stream::Stream;
use crate::state::{cache, captures};
use crate::sys::{lock, os, settings};

/// The nanoseconds that the latest launch is given to end, where the GPU keeps up with the host.
const GRACE: u64 = 30_000;

pub fn is_gpu_idle(own: &Stream) -> bool {
    let (streams, until) = (own.context.active_streams(), os::now() + GRACE);
    let _querying = lock(&QUERYING);
    // The driver can get a queued operation before the stream's state has it.
    let is_known_idle = |it: &Stream| it.is_idle() && streams::index_of(it).is_none();
    streams.iter().all(|it| is_known_idle(it) || finishes_by(it, until))
}

/// Whether a stream of the current context runs out of work within so many nanoseconds.
pub fn has_caught_up(stream: &Stream, grace: u64) -> bool {
    let _querying = lock(&QUERYING);
    driver::current_context() == Some(stream.context.handle)
        && finishes_by(stream, os::now() + grace)
}

fn finishes_by(stream: &Stream, until: u64) -> bool {
    if stream.kind == StreamKind::PER_THREAD || stream.retired().get() {
        // This thread cannot query it.
        return !stream.has_unseen_work();
    }
    let mut answers = std::iter::repeat_with(|| driver::is_idle(stream.handle));
    !captures::any_open()
        && driver::is_outside_capture(stream.handle)
        && answers.find(|&finished| finished || os::now() > until) == Some(true)
}

/// Asks the driver even where the shim knows of no work on this thread's `own` stream.
pub fn has_finished(own: &Stream) -> bool {
    let _querying = lock(&QUERYING);
    !captures::any_open() && driver::is_idle(own.handle)
}

/// Comes after a new capture or a stream's end is in the shim's state, and before the driver's call.
pub fn await_stream_queries() {
    if super::is_active() || cache::is_followed() || settings::profiles() {
        drop(lock(&QUERYING));
    }
}
