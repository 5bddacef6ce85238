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

/// Each one's handle and kind, for a thread that cannot get the submitter's lock.
static SLOTS: [(AtomicU64, AtomicU32); MOST_STREAMS] =
    [const { (AtomicU64::new(0), AtomicU32::new(0)) }; _];
/// Sets of indices: those that a stream has, and those with operations in the latest run.
static TAKEN: AtomicU64 = AtomicU64::new(0);
static IN_RUN: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn index_of(stream: &Stream) -> Option<u8> {
    stream.queue_index.load(Relaxed).checked_sub(1).filter(|&it| usize::from(it) < MOST_STREAMS)
}

#[inline(always)]
pub fn is_ineligible(stream: &Stream) -> bool {
    stream.queue_index.load(Relaxed) == INELIGIBLE
}

#[cold]
pub fn assign(stream: &Arc<Stream>, submitter: &mut Submitter) -> Option<u8> {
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
        SLOTS[index].0.store(stream.handle.0, SeqCst);
        SLOTS[index].1.store(stream.kind.0, SeqCst);
        submitter.set_stream(index, Some(stream));
    }
    index_of(stream)
}

/// Gives the index that it had, for [`release`].
pub fn make_ineligible(stream: &Stream) -> Option<usize> {
    let index = stream.queue_index.swap(INELIGIBLE, SeqCst).checked_sub(1)?;
    Some(index.into()).filter(|&index| index < MOST_STREAMS)
}

pub fn release(index: usize, submitter: &mut Submitter) {
    submitter.set_stream(index, None);
    TAKEN.fetch_and(!(1 << index), Relaxed);
}

/// For the holder of the writer's lock, as is the next. Comes before a write, which publishes it.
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
    let blocks = || {
        stream == StreamHandle::PER_THREAD
            || driver::describe_stream(stream).is_none_or(|(_, blocks)| blocks)
    };
    let set = IN_RUN.load(SeqCst);
    (0..MOST_STREAMS).filter(|index| set & 1 << index != 0).any(|index| {
        let (handle, kind) = (SLOTS[index].0.load(SeqCst), StreamKind(SLOTS[index].1.load(SeqCst)));
        handle == stream.0
            || (stream == StreamHandle::LEGACY && kind != StreamKind::NON_BLOCKING)
            || (kind == StreamKind::LEGACY && blocks())
    })
}
