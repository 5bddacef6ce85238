//! Contexts, and the implicit order between a legacy stream and the blocking streams.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

use graphwarden_core::event::StreamKind;

use super::registry::{Object, Registry, Retired};
use super::stream::{Mark, Stream};
use crate::boundary::cuda::{ContextHandle, EventHandle};
use crate::lock;
use crate::thread::Out;

pub static CONTEXTS: Registry<ContextHandle, Context> = Registry::new();

/// A destroyed stream's work still counts until it is seen to finish, but a program may never
/// look. Past this many, the oldest is forgotten.
const MOST_CLOSED_STREAMS: usize = 64;

// Whether a blocking stream has work that the legacy stream's clock lacks. A flag, not a counter,
// so that threads launching on their own streams only read it.
const CLEAN: u8 = 0;
const DIRTY: u8 = 1;
const JOINING: u8 = 2;

pub struct Context {
    pub handle: ContextHandle,
    retired: Retired,
    streams: Mutex<Vec<Arc<Stream>>>,
    blocking_work: AtomicU8,
    legacy_position: AtomicU64,
    /// Events of the shim's own that no stream uses any more.
    pub spare_events: Mutex<Vec<EventHandle>>,
}

impl Object for Context {
    fn retired(&self) -> &Retired {
        &self.retired
    }
}

pub fn get(handle: ContextHandle) -> Arc<Context> {
    CONTEXTS.get_or_insert(handle, || {
        Arc::new(Context {
            handle,
            retired: Retired::default(),
            streams: Mutex::default(),
            blocking_work: AtomicU8::new(CLEAN),
            legacy_position: AtomicU64::new(0),
            spare_events: Mutex::default(),
        })
    })
}

pub fn all_streams() -> Vec<Arc<Stream>> {
    CONTEXTS.all().iter().flat_map(|context| context.streams()).collect()
}

impl Context {
    /// Starts following a stream. A context has one legacy stream, however often it is asked.
    pub fn open(
        self: &Arc<Self>,
        kind: StreamKind,
        make: impl FnOnce(Arc<Self>) -> Stream,
    ) -> Arc<Stream> {
        let mut streams = lock(&self.streams);
        if kind == StreamKind::LEGACY
            && let Some(legacy) = streams.iter().find(|stream| stream.kind == kind)
        {
            return Arc::clone(legacy);
        }
        let mut closed = streams.iter().filter(|stream| stream.retired().get()).count();
        streams.retain(|stream| {
            let forget =
                stream.retired().get() && (closed > MOST_CLOSED_STREAMS || stream.is_idle());
            if forget {
                closed -= 1;
                stream.forget_order();
            }
            !forget
        });
        let stream = Arc::new(make(Arc::clone(self)));
        streams.push(Arc::clone(&stream));
        stream
    }

    pub fn streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).clone()
    }

    /// The context is gone, with all its streams and work.
    pub fn close(&self, out: &mut Out) {
        let streams = std::mem::take(&mut *lock(&self.streams));
        for stream in streams {
            stream.close(out);
            stream.finish(u64::MAX);
            stream.forget_order();
        }
    }

    /// Adds everything submitted to the context so far to `mark`.
    pub fn mark_all(&self, mark: &mut Mark) {
        lock(&self.streams).iter().for_each(|stream| mark.raise(stream, stream.position()));
    }

    /// Called after each operation on one of the context's streams.
    #[inline]
    pub fn advanced(&self, kind: StreamKind, position: u64) {
        if kind == StreamKind::LEGACY {
            self.legacy_position.store(position, std::sync::atomic::Ordering::Release);
        } else if kind != StreamKind::NON_BLOCKING && self.blocking_work.load(SeqCst) != DIRTY {
            self.blocking_work.store(DIRTY, SeqCst);
        }
    }

    /// Gives `stream` the implicit order that its next operation gets from CUDA.
    #[inline]
    pub fn catch_up(&self, stream: &Stream) {
        if self.is_ahead_of(stream) {
            self.join_implicit(stream);
        }
    }

    #[inline(always)]
    pub fn is_ahead_of(&self, stream: &Stream) -> bool {
        match stream.kind {
            StreamKind::NON_BLOCKING => false,
            StreamKind::LEGACY => self.blocking_work.load(SeqCst) != CLEAN,
            _ => self.legacy_position.load(SeqCst) != stream.legacy_seen.load(SeqCst),
        }
    }

    #[inline(never)]
    fn join_implicit(&self, stream: &Stream) {
        let streams = lock(&self.streams);
        let is_legacy = stream.kind == StreamKind::LEGACY;
        let legacy_position = self.legacy_position.load(SeqCst);
        if is_legacy {
            self.blocking_work.store(JOINING, SeqCst);
        }
        let mut mark = Mark::default();
        for other in streams.iter().filter(|other| other.kind != StreamKind::NON_BLOCKING) {
            if (other.kind == StreamKind::LEGACY) != is_legacy {
                other.mark(&mut mark);
                stream.join(&mark);
            }
        }
        stream.legacy_seen.store(legacy_position, SeqCst);
        if is_legacy {
            // Stays DIRTY if a blocking stream moved meanwhile.
            let _ = self.blocking_work.compare_exchange(JOINING, CLEAN, SeqCst, SeqCst);
        }
    }
}
