//! The launch queue's memory: a ring of records, with one writer and one reader at a time.
//!
//! A record is *written* by the program's thread, *read* by whoever has the reader's lock, and
//! *submitted* once the driver has it and all before it. The worker must not sleep on one that is not
//! submitted. It decides that under the writer's lock, so a write needs no fence to learn of it.

#[cfg(test)]
mod model;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, Ordering};

/// An `AtomicU64`, or the model checker's.
pub trait Atomic {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
}

impl Atomic for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order)
    }
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

/// Its positions count words since the start.
pub struct Ring<const WORDS: usize, A = AtomicU64> {
    written: Padded<A>,
    read: Padded<A>,
    submitted: Padded<A>,
    words: [A; WORDS],
}

/// What the writer's lock guards. The positions are copies, since the reader polls the ring's own.
pub struct Writer {
    written: u64,
    known_read: u64,
    is_worker_asleep: bool,
}

impl Writer {
    pub const fn new() -> Self {
        Self { written: 0, known_read: 0, is_worker_asleep: false }
    }

    /// Comes after a write. Says whether the caller has to wake the worker.
    #[inline(always)]
    pub fn take_sleeping_worker(&mut self) -> bool {
        std::mem::take(&mut self.is_worker_asleep)
    }
}

impl<const WORDS: usize> Ring<WORDS> {
    pub const fn new() -> Self {
        Self {
            written: Padded(AtomicU64::new(0)),
            read: Padded(AtomicU64::new(0)),
            submitted: Padded(AtomicU64::new(0)),
            words: [const { AtomicU64::new(0) }; WORDS],
        }
    }
}

impl<const WORDS: usize, A: Atomic> Ring<WORDS, A> {
    /// Writes both parts as one record. `None` if there is no room.
    #[inline(always)]
    pub fn write(&self, writer: &mut Writer, head: &[u64], rest: &[u64]) -> Option<()> {
        let length = (head.len() + rest.len()) as u64;
        let end = writer.written + 1 + length;
        if end - writer.known_read > WORDS as u64 {
            writer.known_read = self.read.0.load(Acquire);
            (end - writer.known_read <= WORDS as u64).then_some(())?;
        }
        let mut at = writer.written;
        for part in [&[length], head, rest] {
            for &word in part {
                self.word(at).store(word, Relaxed);
                at += 1;
            }
        }
        writer.written = end;
        self.written.0.store(end, Release);
        Some(())
    }

    #[inline(always)]
    fn word(&self, position: u64) -> &A {
        &self.words[position as usize % WORDS]
    }

    /// For the holder of the reader's lock. Takes the next record that begins before `end`, which
    /// [`Self::written`] has given.
    pub fn read(&self, end: u64, record: &mut Vec<u64>) -> Option<()> {
        let start = Some(self.read.0.load(Relaxed)).filter(|&start| start < end)? + 1;
        let next = start + self.word(start - 1).load(Relaxed);
        record.clear();
        record.extend((start..next).map(|at| self.word(at).load(Relaxed)));
        self.read.0.store(next, Release);
        Some(())
    }

    /// For the same thread, once the driver has all that has been read.
    pub fn mark_submitted(&self) {
        self.submitted.0.store(self.read.0.load(Relaxed), Release);
    }

    #[inline(always)]
    pub fn written(&self) -> u64 {
        self.written.0.load(Acquire)
    }

    #[inline(always)]
    pub fn read_position(&self) -> u64 {
        self.read.0.load(Acquire)
    }

    #[inline(always)]
    pub fn submitted(&self) -> u64 {
        self.submitted.0.load(Acquire)
    }

    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.written() <= self.submitted()
    }

    /// For the worker. If it may, the next write will say that it has to be woken.
    pub fn may_worker_sleep(&self, writer: &mut Writer) -> bool {
        writer.is_worker_asleep = self.is_drained();
        writer.is_worker_asleep
    }
}
