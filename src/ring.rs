//! The shared region through which events leave a process: one single-writer ring per thread.
//!
//! It is laid out over plain atomic words, so both sides are safe code and a hostile or dead
//! peer can cause nothing worse than wrong events. A writer never waits: it drops and counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::wire::Frame;
use crate::word::Word;

/// Ends in the layout's version.
const MAGIC: u64 = u64::from_le_bytes(*b"GWRINGS1");

/// The header and each ring's controls take this many words.
const BLOCK: usize = 32;
// Words of the header.
const RING_COUNT: usize = 1;
const RING_WORDS: usize = 2;
const RINGS_USED: usize = 3;
const HOMELESS: usize = 4;
// Words of a ring's controls. The reader's word has a cache line of its own, and the counter
// that every call writes is away from the head that the reader polls.
const HEAD: usize = 0;
const OWNED: usize = 1;
const CALLS: usize = 8;
const DROPPED: usize = 9;
const TAIL: usize = 16;

/// How many rings a region has, and the words in each (a power of two).
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rings: usize,
    pub ring_words: usize,
}

/// A process's: 1 MiB a thread. Only the pages that have been written take memory.
pub const SHAPE: Shape = Shape { rings: 512, ring_words: 1 << 17 };

impl Shape {
    /// The words that a region of this shape needs, if it is a possible shape.
    pub const fn words(self) -> Option<usize> {
        if !self.ring_words.is_power_of_two() || self.ring_words > 1 << 17 || self.rings > 1 << 10 {
            return None;
        }
        Some(BLOCK + self.rings * (BLOCK + self.ring_words))
    }
}

pub struct Region<'a, W = AtomicU64> {
    words: &'a [W],
    shape: Shape,
}

/// A ring's positions were impossible, so its contents were thrown away.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbled;

impl<'a, W: Word> Region<'a, W> {
    /// Formats zeroed memory.
    pub fn create(words: &'a [W], shape: Shape) -> Option<Self> {
        words.get(..shape.words()?)?;
        words[RING_COUNT].store(shape.rings as u64, Relaxed);
        words[RING_WORDS].store(shape.ring_words as u64, Relaxed);
        words[0].store(MAGIC, Release);
        Some(Self { words, shape })
    }

    /// `None` unless the memory holds a whole region of this version.
    pub fn open(words: &'a [W]) -> Option<Self> {
        if words.get(..BLOCK)?[0].load(Acquire) != MAGIC {
            return None;
        }
        let read = |index: usize| usize::try_from(words[index].load(Relaxed)).ok();
        let shape = Shape { rings: read(RING_COUNT)?, ring_words: read(RING_WORDS)? };
        words.get(..shape.words()?)?;
        Some(Self { words, shape })
    }

    /// The memory after the rings, which a reader of this version need not know.
    pub fn rest(&self) -> &'a [W] {
        &self.words[self.shape.words().unwrap_or(self.words.len())..]
    }

    fn controls(&self, ring: usize) -> &'a [W; BLOCK] {
        &self.words.as_chunks().0[1 + ring]
    }

    fn data(&self, ring: usize) -> &'a [W] {
        let Shape { rings, ring_words } = self.shape;
        &self.words[BLOCK * (1 + rings) + ring * ring_words..][..ring_words]
    }

    /// Takes the lowest free ring, so that short-lived threads keep reusing the same pages.
    pub fn claim(&self) -> Option<Writer<'a, W>> {
        let ring = (0..self.shape.rings).find(|&ring| {
            self.controls(ring)[OWNED].compare_exchange(0, 1, AcqRel, Relaxed).is_ok()
        })?;
        self.words[RINGS_USED].fetch_max(ring as u64 + 1, Release);
        let controls = self.controls(ring);
        let (head, tail) = (controls[HEAD].load(Relaxed), controls[TAIL].load(Acquire));
        Some(Writer { controls, data: self.data(ring), head, tail })
    }

    /// Counts an event from a thread that found no free ring.
    pub fn count_homeless(&self) {
        self.words[HOMELESS].fetch_add(1, Relaxed);
    }

    pub fn rings_used(&self) -> usize {
        self.words[RINGS_USED].load(Acquire).min(self.shape.rings as u64) as usize
    }

    /// Moves all that one ring holds to the end of `bytes`.
    pub fn drain(&self, ring: usize, bytes: &mut Vec<u8>) -> Result<(), Garbled> {
        let (controls, data) = (self.controls(ring), self.data(ring));
        let (head, tail) = (controls[HEAD].load(Acquire), controls[TAIL].load(Relaxed));
        let pending = head.wrapping_sub(tail);
        if pending == 0 {
            return Ok(());
        }
        let possible = pending <= data.len() as u64;
        if possible {
            let (before, from) = data.split_at(tail as usize & (data.len() - 1));
            bytes.reserve(8 * pending as usize);
            let words = from.iter().chain(before).take(pending as usize);
            words.for_each(|word| bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes()));
        }
        controls[TAIL].store(head, Release);
        if possible { Ok(()) } else { Err(Garbled) }
    }

    /// Driver calls seen so far.
    pub fn calls(&self) -> u64 {
        self.sum(CALLS)
    }

    /// Events lost so far.
    pub fn dropped(&self) -> u64 {
        self.sum(DROPPED).saturating_add(self.words[HOMELESS].load(Relaxed))
    }

    fn sum(&self, counter: usize) -> u64 {
        (0..self.rings_used())
            .map(|ring| self.controls(ring)[counter].load(Relaxed))
            .fold(0, u64::saturating_add)
    }
}

/// The writing end of one ring. Dropping it frees the ring for another thread.
pub struct Writer<'a, W: Word = AtomicU64> {
    controls: &'a [W; BLOCK],
    data: &'a [W],
    head: u64,
    /// The tail as last seen. The reader's cache line is touched only when this says "full".
    tail: u64,
}

impl<W: Word> Writer<'_, W> {
    #[inline(always)]
    pub fn push(&mut self, frame: &Frame) {
        let end = self.head.wrapping_add(frame.words() as u64);
        let capacity = self.data.len() as u64;
        if end.wrapping_sub(self.tail) > capacity {
            self.tail = self.controls[TAIL].load(Acquire);
            if end.wrapping_sub(self.tail) > capacity {
                return self.count(DROPPED);
            }
        }
        let (data, at) = (self.data, self.head as usize & (self.data.len() - 1));
        match data.get(at..at + frame.words()) {
            Some(room) => {
                let mut room = room.iter();
                frame.for_each_word(|word| _ = room.next().map(|slot| slot.store(word, Relaxed)));
            }
            None => wrap(data, at, frame),
        }
        self.head = end;
        self.controls[HEAD].store(end, Release);
    }

    /// Whether this many bytes would leave half of the ring free for other events.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let used = self.head.wrapping_sub(self.controls[TAIL].load(Acquire));
        used.saturating_add(bytes as u64 / 8) <= self.data.len() as u64 / 2
    }

    #[inline]
    pub fn count_call(&mut self) {
        self.count(CALLS);
    }

    /// There is one writer, so no locked instruction is needed.
    #[inline]
    fn count(&mut self, counter: usize) {
        let counter = &self.controls[counter];
        counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Writes a frame that goes round the ring's end.
#[cold]
fn wrap<W: Word>(data: &[W], mut at: usize, frame: &Frame) {
    frame.for_each_word(|word| {
        data[at % data.len()].store(word, Relaxed);
        at += 1;
    });
}

impl<W: Word> Drop for Writer<'_, W> {
    fn drop(&mut self) {
        self.controls[OWNED].store(0, Release);
    }
}

#[cfg(test)]
mod model;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Tally, ThreadId};
    use crate::wire::Decoder;

    const SHAPE: Shape = Shape { rings: 2, ring_words: 64 };

    fn memory() -> Vec<AtomicU64> {
        (0..SHAPE.words().unwrap()).map(|_| AtomicU64::new(0)).collect()
    }

    fn push(writer: &mut Writer, time: u64) {
        writer.push(&Frame::new(time, ThreadId(1), &Tally { calls: time, dropped: !time }, b"odd"));
    }

    fn times(region: &Region) -> Vec<u64> {
        let mut bytes = Vec::new();
        region.drain(0, &mut bytes).unwrap();
        Decoder(&bytes)
            .inspect(|event| {
                assert_eq!(event.body, Tally { calls: event.time, dropped: !event.time }.into())
            })
            .map(|event| event.time)
            .collect()
    }

    #[test]
    fn a_full_ring_drops_and_counts_then_recovers() {
        let memory = memory();
        let region = Region::create(&memory, SHAPE).unwrap();
        let mut writer = region.claim().unwrap();
        (0..20).for_each(|time| push(&mut writer, time));
        assert_eq!((times(&region), region.dropped()), ((0..12).collect(), 8));
        push(&mut writer, 99);
        assert_eq!(times(&region), [99]);
    }

    #[test]
    fn a_freed_ring_is_reused_with_its_contents() {
        let memory = memory();
        let region = Region::create(&memory, SHAPE).unwrap();
        let (mut first, _second) = (region.claim().unwrap(), region.claim().unwrap());
        assert!(region.claim().is_none());
        push(&mut first, 1);
        drop(first);
        push(&mut region.claim().unwrap(), 2);
        assert_eq!(times(&region), [1, 2]);
    }

    #[test]
    fn every_event_is_delivered_in_order_or_counted() {
        let memory = memory();
        let region = Region::create(&memory, SHAPE).unwrap();
        let mut writer = region.claim().unwrap();
        let mut seen = Vec::new();
        std::thread::scope(|scope| {
            let writing =
                scope.spawn(move || (0..200_000).for_each(|time| push(&mut writer, time)));
            while !writing.is_finished() {
                seen.extend(times(&region));
            }
        });
        seen.extend(times(&region));
        assert!(seen.is_sorted_by(|a, b| a < b));
        assert_eq!(seen.len() as u64 + region.dropped(), 200_000);
    }

    #[test]
    fn impossible_layouts_and_positions_are_refused() {
        let memory = memory();
        assert!(Region::open(&memory).is_none());
        let region = Region::create(&memory, SHAPE).unwrap();
        assert!(Region::open(&memory).is_some());
        assert!(Region::open(&memory[..100]).is_none());
        region.controls(0)[HEAD].store(1 << 40, Relaxed);
        assert_eq!(region.drain(0, &mut Vec::new()), Err(Garbled));
        memory[RING_WORDS].store(63, Relaxed);
        assert!(Region::open(&memory).is_none());
    }
}
