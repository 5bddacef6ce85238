//! What each thread keeps for itself, so that the launch path shares nothing.

use graphwarden_core::event::{Gap, GapKind, Payload, ThreadId, ThreadNamed};
use graphwarden_core::flight::Recorder;
use graphwarden_core::graph::Access;
use graphwarden_core::ring::Writer;
use graphwarden_core::settings::Repairs;
use graphwarden_core::wire::Frame;

use crate::boundary::arguments::Gathered;
use crate::boundary::cuda::GraphHandle;
use crate::boundary::os;
use crate::calls::wait::Poll;
use crate::memory::index::Recent;
use crate::objects::event::Events;
use crate::objects::exec::Execs;
use crate::objects::kernel::Kernels;
use crate::objects::stream::Mark;
use crate::objects::streams::Streams;
use crate::objects::transcript::Transcript;
use crate::repair::Need;
use crate::sharing::samples::Samples;
use crate::{captures, introductions, session};

pub struct Thread {
    pub out: Out,
    pub streams: Streams,
    pub kernels: Kernels,
    pub execs: Execs,
    pub events: Events,
    pub scratch: Scratch,
    pub gathered: Gathered,
    pub poll: Poll,
    /// The graph of this thread's latest capture, and the time that the capture took.
    pub captured: Option<(GraphHandle, u64)>,
    pub transcript: Transcript,
    pub flight: Option<Recorder<'static>>,
    pub captures: captures::Own,
    pub samples: Samples,
    /// A copy of the setting, which is cheaper to read here.
    pub repairs: Repairs,
    pub errno: os::Errno,
}

/// Buffers that keep their memory from call to call.
#[derive(Default)]
pub struct Scratch {
    pub mark: Mark,
    pub accesses: Vec<Access>,
    pub needs: Vec<Need>,
    pub recent: Recent,
}

impl Thread {
    pub fn new() -> Self {
        let mut out = Out::new();
        let flight = session::board().and_then(|board| board.claim(out.id));
        out.introduce(out.id);
        Self {
            out,
            streams: Streams::default(),
            kernels: Kernels::default(),
            execs: Execs::default(),
            events: Events::default(),
            scratch: Scratch::default(),
            gathered: Gathered::default(),
            poll: Poll::default(),
            captured: None,
            transcript: Transcript::default(),
            flight,
            captures: captures::Own::default(),
            samples: Samples::default(),
            repairs: session::repairs(),
            errno: os::Errno::own(),
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.streams.close_own(&mut self.out);
        self.samples.forget(self.out.id);
    }
}

/// Where a thread's events go: its ring, if there is one to be had.
pub struct Out {
    pub id: ThreadId,
    ring: Option<Writer<'static>>,
}

impl Out {
    pub fn new() -> Self {
        Self { id: os::thread_id(), ring: session::claim_ring() }
    }

    #[inline]
    pub fn count_call(&mut self) {
        if let Some(ring) = &mut self.ring {
            ring.count_call();
        }
    }

    pub fn emit(&mut self, payload: &impl Payload) {
        self.emit_named(payload, b"");
    }

    pub fn emit_named(&mut self, payload: &impl Payload, text: &[u8]) {
        self.emit_dated(os::now(), payload, text);
    }

    pub fn emit_dated(&mut self, time: u64, payload: &impl Payload, text: &[u8]) {
        self.push(&Frame::new(time, self.id, payload, text));
    }

    /// For callers that have just read the clock.
    #[inline(always)]
    pub fn emit_at(&mut self, time: u64, payload: &impl Payload) {
        let frame = Frame::new(time, self.id, payload, b"");
        match &mut self.ring {
            Some(ring) => ring.push(&frame),
            None => self.push(&frame),
        }
    }

    /// Whether there is room for bulk that can be done without.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.ring.as_ref().is_some_and(|ring| ring.can_spare(bytes))
    }

    /// Sends a thread's present name, which it may have taken long after its first call.
    pub fn introduce(&mut self, thread: ThreadId) {
        if let Some(name) = os::keeping_errno(|| os::thread_name(thread)) {
            session::board().inspect(|board| board.rename(thread, name));
            let text = name.split(|&byte| byte == 0).next().unwrap_or_default();
            self.push(&Frame::new(os::now(), thread, &ThreadNamed {}, text));
        }
    }

    pub fn gap(&mut self, kind: GapKind, text: &[u8]) {
        introductions::tell(self, Gap { kind, reserved: 0 }, text);
    }

    #[inline(never)]
    pub fn push(&mut self, frame: &Frame) {
        match (&mut self.ring, session::region()) {
            (Some(ring), _) => ring.push(frame),
            (None, Some(region)) => region.count_homeless(),
            (None, None) => {}
        }
    }
}
