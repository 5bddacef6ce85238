//! Pinned memory that copies have yet to read. The host's writes make no call, so a sample of each
//! source is taken when its copy is submitted, and compared while the copy may still be pending.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{MemoryKind, UseKind};

use super::uses::{Pointer, Use};
use crate::cuda::pinned;
use crate::state::memory::{Allocation, index};
use crate::state::registry::Object;
use crate::sys::lock;

const MOST_SAMPLES: usize = 32;

#[derive(Clone)]
pub struct Source {
    pub allocation: Arc<Allocation>,
    pub pointer: Pointer,
}

pub struct Sample {
    pub allocation: Arc<Allocation>,
    pub copy: Use,
    hash: u64,
}

/// Pinned memory is read only under this lock, which its free takes first.
static SAMPLES: Mutex<VecDeque<Sample>> = Mutex::new(VecDeque::new());
static HAS_SAMPLES: AtomicBool = AtomicBool::new(false);

impl Source {
    /// `None` unless it is a copy's source. Memory that the device may write is from then on not sampled.
    pub fn of(pointer: &Pointer) -> Option<Self> {
        let allocation = index::find(pointer.address).filter(|it| it.kind == MemoryKind::PINNED)?;
        if !pointer.reads() {
            stop_sampling(&allocation);
        }
        let bytes = pointer.bytes.min(allocation.end() - pointer.address);
        (pointer.reads() && pointer.by.kind == UseKind::COPY && bytes > 0)
            .then(|| Self { allocation, pointer: Pointer { bytes, ..*pointer } })
    }

    /// A hash of some of its words, unless it is not to be sampled.
    pub fn hash(&self) -> Option<u64> {
        let _samples = lock(&SAMPLES);
        is_sampled(&self.allocation)
            .then(|| pinned::sample(self.pointer.address, self.pointer.bytes))
    }
}

/// Reads a part of a pinned allocation, unless that is not to be sampled.
pub fn read(allocation: &Allocation, address: u64, words: &mut [u64]) -> Option<()> {
    let _samples = lock(&SAMPLES);
    let fits = allocation.holds(address) && size_of_val(words) as u64 <= allocation.end() - address;
    (fits && is_sampled(allocation)).then(|| pinned::read(address, words))
}

fn is_sampled(allocation: &Allocation) -> bool {
    allocation.is_live() && !allocation.is_never_sampled.load(Relaxed)
}

/// Comes before the memory is freed, or is written by the device.
pub fn stop_sampling(allocation: &Allocation) {
    if allocation.kind == MemoryKind::PINNED && is_sampled(allocation) {
        let samples = &mut *lock(&SAMPLES);
        allocation.is_never_sampled.store(true, Relaxed);
        samples.retain(|it| it.allocation.base != allocation.base);
    }
}

/// A cache has handed this memory out anew, so the device has finished writing it.
pub fn resume_sampling(base: u64, bytes: u64) {
    // A block of PyTorch's is a whole allocation, of the next power of two.
    let whole = index::find(base).filter(|it| it.base == base && it.bytes / 2 < bytes);
    whole.inspect(|it| it.is_never_sampled.store(false, Relaxed));
}

pub fn add(allocation: Arc<Allocation>, copy: Use, hash: u64) {
    let samples = &mut *lock(&SAMPLES);
    let is_same = |it: &Sample| it.copy.pointer.address == copy.pointer.address;
    samples.retain(|it| !it.copy.operation.is_finished() && !is_same(it));
    samples.truncate(MOST_SAMPLES - 1);
    samples.push_front(Sample { allocation, copy, hash });
    HAS_SAMPLES.store(true, Relaxed);
}

#[inline(always)]
pub fn any() -> bool {
    HAS_SAMPLES.load(Relaxed)
}

/// The wanted samples that differ now, and whose copies the host has not seen finish.
pub fn take_changed(is_wanted: impl Fn(&Sample) -> bool) -> Vec<Sample> {
    let (samples, mut changed) = (&mut *lock(&SAMPLES), Vec::new());
    for _ in 0..samples.len() {
        let Some(sample) = samples.pop_front() else { break };
        let Use { operation, pointer, .. } = &sample.copy;
        let has_ended = || operation.is_finished() || operation.timeline.context.retired().get();
        if has_ended() || !is_sampled(&sample.allocation) {
            continue;
        }
        if !is_wanted(&sample) || pinned::sample(pointer.address, pointer.bytes) == sample.hash {
            samples.push_back(sample);
        } else if !has_ended() {
            changed.push(sample);
        }
    }
    HAS_SAMPLES.store(!samples.is_empty(), Relaxed);
    changed
}
