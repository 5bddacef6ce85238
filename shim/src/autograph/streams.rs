//! The streams whose operations can be queued, each by a small index.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use graphwarden_core::event::StreamKind;

use super::submitter::Submitter;
use crate::cuda::{StreamHandle, driver, replay};
use crate::state::stream::Stream;

pub const MOST_STREAMS: usize = u64::BITS as usize;

/// Values of [`Stream::queue_index`], which otherwise holds the index plus one.
const UNASSIGNED: u8 = 0;
const INELIGIBLE: u8 = u8::MAX;

struct Slot {
    handle: AtomicU64,
    context: AtomicU64,
    kind: AtomicU32,
}

/// For a thread that cannot get the submitter's lock.
static SLOTS: [Slot; MOST_STREAMS] = [const {
    Slot { handle: AtomicU64::new(0), context: AtomicU64::new(0), kind: AtomicU32::new(0) }
}; _];
/// Sets of indices: those that a stream has, those of streams that have been destroyed since, and those
/// with operations in the latest run.
static TAKEN: AtomicU64 = AtomicU64::new(0);
static DESTROYED: AtomicU64 = AtomicU64::new(0);
static IN_RUN: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn index_of(stream: &Stream) -> Option<u8> {
    decode(stream.queue_index.load(Relaxed))
}

#[inline(always)]
fn decode(value: u8) -> Option<u8> {
    value.checked_sub(1).filter(|&it| usize::from(it) < MOST_STREAMS)
}

#[inline(always)]
pub fn is_ineligible(stream: &Stream) -> bool {
    stream.queue_index.load(Relaxed) == INELIGIBLE
}

#[cold]
pub fn assign(stream: &Arc<Stream>, submitter: &mut Submitter) -> Option<u8> {
    release_destroyed(submitter);
    let index = TAKEN.load(Relaxed).trailing_ones() as usize;
    if stream.queue_index.load(Relaxed) != UNASSIGNED || index == MOST_STREAMS {
        return index_of(stream);
    }
    // No other thread could launch on a per-thread stream, and a graph would leave a green context's
    // share of the GPU.
    let is_eligible = stream.kind != StreamKind::PER_THREAD && !replay::is_green(stream.handle);
    let value = if is_eligible { index as u8 + 1 } else { INELIGIBLE };
    if stream.queue_index.compare_exchange(UNASSIGNED, value, SeqCst, SeqCst).is_ok() && is_eligible
    {
        TAKEN.fetch_or(1 << index, Relaxed);
        SLOTS[index].handle.store(stream.handle.0, SeqCst);
        SLOTS[index].context.store(stream.context.handle.0, SeqCst);
        SLOTS[index].kind.store(stream.kind.0, SeqCst);
        submitter.set_stream(index, Some(stream));
    }
    index_of(stream)
}

/// Nothing of its own is queued. Says whether it had an index, for [`release_destroyed`].
pub fn note_destroyed(stream: &Stream) -> bool {
    let index = decode(stream.queue_index.swap(INELIGIBLE, SeqCst));
    index.map(|index| DESTROYED.fetch_or(1 << index, SeqCst)).is_some()
}

pub fn release_destroyed(submitter: &mut Submitter) {
    let destroyed = DESTROYED.swap(0, SeqCst);
    members(destroyed).for_each(|index| submitter.set_stream(index, None));
    TAKEN.fetch_and(!destroyed, Relaxed);
}

fn members(set: u64) -> impl Iterator<Item = usize> {
    (0..MOST_STREAMS).filter(move |index| set & 1 << index != 0)
}

/// For the holder of the producer's lock, as is the next. Comes before a write, which publishes it.
#[inline(always)]
pub fn add_to_run(index: u8) {
    let set = IN_RUN.load(Relaxed);
    if set & 1 << index == 0 {
        IN_RUN.store(set | 1 << index, Relaxed);
    }
}

/// Nothing is queued.
pub fn begin_run() {
    IN_RUN.store(0, Relaxed);
}

/// Whether work on `stream` has to follow that of a stream in the latest run.
pub fn is_ordered_after_run(stream: StreamHandle) -> bool {
    let (context, blocks) = match stream {
        StreamHandle::LEGACY | StreamHandle::PER_THREAD => (driver::current_context(), true),
        _ => driver::describe_stream(stream)
            .map_or((None, true), |((own, primary), blocks)| (primary.or(Some(own)), blocks)),
    };
    members(IN_RUN.load(SeqCst)).map(|index| &SLOTS[index]).any(|slot| {
        let kind = StreamKind(slot.kind.load(SeqCst));
        context.is_none_or(|it| it.0 == slot.context.load(SeqCst))
            && (slot.handle.load(SeqCst) == stream.0
                || (stream == StreamHandle::LEGACY && kind != StreamKind::NON_BLOCKING)
                || (kind == StreamKind::LEGACY && blocks))
    })
}
