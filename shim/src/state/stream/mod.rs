//! One stream. [`order`] has its place among the others, and [`steps`] what the daemon is told of it.

mod delays;
mod order;
mod steps;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use graphwarden_core::event::{
    Event, KeyNamed, StreamGone, StreamId, StreamKind, StreamSeen, ThreadId,
};

use super::captures::forks::Member;
use super::context::Context;
use super::exec::in_flight::InFlight;
use super::fence::Fences;
use super::flags::NamedFlags;
use super::registry::{Object, Retired};
use crate::cuda::real::{Bypass, Outcome};
use crate::cuda::{StreamHandle, driver};
use crate::sys::lock;
use crate::sys::spin_lock::SpinLock;
use crate::telemetry::EventWriter;
pub use order::{Clock, Operation};

/// Threads on neighbouring streams must not share a cache line. What a kernel launch touches comes first.
#[repr(C, align(128))]
pub struct Stream {
    retired: Retired,
    maybe_capturing: AtomicBool,
    /// Its index in `--auto-graph`'s launch queue.
    pub queue_index: AtomicU8,
    pub kind: StreamKind,
    pub context: Arc<Context>,
    pub activity: steps::Activity,
    pub progress: order::Progress,
    state: SpinLock<State>,
    pub id: StreamId,
    /// Never null, so it means the same in every ABI.
    pub handle: StreamHandle,
    /// The first thread to use it, which for a per-thread stream is the only one.
    pub first_thread: ThreadId,
    pub member: Member,
    pub fences: Fences,
    pub flags: NamedFlags,
    pub in_flight: InFlight,
    delays: delays::Delays,
}

/// Under one lock, since a launch changes both parts.
#[derive(Default)]
#[repr(C)]
struct State {
    order: order::Order,
    steps: steps::Steps,
    /// What the program calls its key.
    name: Vec<u8>,
}

impl Object for Stream {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.context.spare_events).extend(self.fences.take_events());
    }
}

impl Stream {
    pub fn new(
        context: Arc<Context>,
        handle: StreamHandle,
        kind: StreamKind,
        out: &mut EventWriter,
    ) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let id = StreamId(COUNT.fetch_add(1, Relaxed).wrapping_add(1));
        out.emit(&StreamSeen { stream: id, kind, handle: handle.0 });
        Self {
            id,
            kind,
            handle,
            first_thread: out.id,
            context,
            fences: Fences::default(),
            flags: NamedFlags::default(),
            in_flight: InFlight::default(),
            delays: Default::default(),
            queue_index: AtomicU8::new(0),
            member: Member::default(),
            progress: Default::default(),
            activity: steps::Activity::new(),
            retired: Retired::default(),
            maybe_capturing: AtomicBool::new(false),
            state: SpinLock::default(),
        }
    }

    pub fn set_name(&self, out: &mut EventWriter, name: &[u8]) {
        lock(&self.state).name = name.into();
        out.emit_named(&KeyNamed { stream: self.id, reserved: 0 }, name);
    }

    pub fn description(&self) -> Vec<Event> {
        let (stream, name) = (self.id, &lock(&self.state).name);
        let seen =
            Event::new(0, StreamSeen { stream, kind: self.kind, handle: self.handle.0 }, b"");
        let named = Event::new(0, KeyNamed { stream, reserved: 0 }, name);
        if name.is_empty() { vec![seen] } else { vec![seen, named] }
    }

    pub fn close(&self, out: &mut EventWriter) {
        self.retired.set(true);
        self.flags.release_versions();
        self.flush(out);
        out.emit(&StreamGone { stream: self.id, reserved: 0 });
    }

    /// The stream began a capture, or may have joined one.
    pub fn suspect_capture(&self) {
        self.maybe_capturing.store(true, Release);
    }

    /// A capture also ends for the streams that joined it, without a call that names them, so
    /// the driver is asked for as long as there is doubt.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.maybe_capturing.load(Acquire) && {
            let over = driver::is_outside_capture(self.handle);
            if over {
                self.maybe_capturing.store(false, Release);
            }
            !over
        }
    }

    /// Whether [`Stream::prepare`] would have nothing to do.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        !self.maybe_capturing.load(Acquire) && !self.context.is_ahead_of(self)
    }

    /// Readies the stream for an operation. Bypasses one that will be captured, not run.
    #[inline]
    pub fn prepare(&self) -> Outcome {
        if self.is_capturing() {
            self.member.count_operation();
            return Err(Bypass::Captured);
        }
        self.context.catch_up(self);
        Ok(())
    }
}
