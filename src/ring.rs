//! The shared region through which events leave a process: one single-writer ring per thread.
//!
//! It is laid out over plain atomic words, so both sides are safe code and a hostile or dead
//! peer can cause nothing worse than wrong events. A writer never waits: it drops and counts.
//!
//! A header and every ring's controls come first, and then each ring's data. Both sides map a ring's
//! data only once a thread has claimed it.

use std::ops::Range;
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
pub const SHAPE: Shape = Shape { rings: 4096, ring_words: 1 << 17 };
/// The fewest rings that are of use: the shim's own threads take some.
pub const SMALLEST_SHAPE: Shape = Shape { rings: 4, ..SHAPE };

impl Shape {
    /// The words that a region of this shape needs, if it is a possible shape.
    pub const fn words(self) -> Option<usize> {
        let is_too_large = self.ring_words > SHAPE.ring_words || self.rings > SHAPE.rings;
        if !self.ring_words.is_power_of_two() || is_too_large {
            return None;
        }
        Some(self.data(self.rings).start)
    }

    /// A process's shape, with as many of its rings as fit in `words`.
    pub fn fitting(words: usize) -> Option<Self> {
        let rings = words.saturating_sub(BLOCK) / (BLOCK + SHAPE.ring_words);
        (rings >= SMALLEST_SHAPE.rings).then_some(Self { rings: rings.min(SHAPE.rings), ..SHAPE })
    }

    /// The words of the header and the controls.
    pub const fn control_words(self) -> usize {
        BLOCK * (1 + self.rings)
    }

    /// Where one ring's data lies.
    pub const fn data(self, ring: usize) -> Range<usize> {
        let start = self.control_words() + ring * self.ring_words;
        start..start + self.ring_words
    }
}

/// `words` reaches at least to the end of the controls.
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
        shape.words().and_then(|_| words.get(..shape.control_words()))?;
        words[RING_COUNT].store(shape.rings as u64, Relaxed);
        words[RING_WORDS].store(shape.ring_words as u64, Relaxed);
        words[0].store(MAGIC, Release);
        Some(Self { words, shape })
    }

    /// `None` unless the memory begins with a region of this version.
    pub fn open(words: &'a [W]) -> Option<Self> {
        if words.get(..BLOCK)?[0].load(Acquire) != MAGIC {
            return None;
        }
        let read = |index: usize| usize::try_from(words[index].load(Relaxed)).ok();
        let shape = Shape { rings: read(RING_COUNT)?, ring_words: read(RING_WORDS)? };
        shape.words().and_then(|_| words.get(..shape.control_words()))?;
        Some(Self { words, shape })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    fn controls(&self, ring: usize) -> &'a [W; BLOCK] {
        &self.words.as_chunks().0[1 + ring]
    }

    /// For a region that is mapped whole.
    pub fn claim(&self) -> Option<Writer<'a, W>> {
        self.claim_mapping(|ring| self.words.get(self.shape.data(ring)))
    }

    /// Takes the lowest free ring, so that short-lived threads keep reusing the same pages. `map`
    /// gives that ring's data.
    pub fn claim_mapping(
        &self,
        map: impl FnOnce(usize) -> Option<&'a [W]>,
    ) -> Option<Writer<'a, W>> {
        let ring = (0..self.shape.rings).find(|&ring| {
            self.controls(ring)[OWNED].compare_exchange(0, 1, AcqRel, Relaxed).is_ok()
        })?;
        let controls = self.controls(ring);
        let Some(data) = map(ring) else {
            controls[OWNED].store(0, Release);
            return None;
        };
        self.words[RINGS_USED].fetch_max(ring as u64 + 1, Release);
        let (head, tail) = (controls[HEAD].load(Relaxed), controls[TAIL].load(Acquire));
        Some(Writer { controls, data, head, tail })
    }

    /// Counts an event from a thread that found no free ring.
    pub fn count_homeless(&self) {
        self.words[HOMELESS].fetch_add(1, Relaxed);
    }

    pub fn rings_used(&self) -> usize {
        self.words[RINGS_USED].load(Acquire).min(self.shape.rings as u64) as usize
    }

    /// Moves all that one ring holds to the end of `bytes`. One that is not mapped yet keeps it.
    pub fn drain(&self, ring: usize, bytes: &mut Vec<u8>) -> Result<(), Garbled> {
        let Some(data) = self.words.get(self.shape.data(ring)) else { return Ok(()) };
        let controls = self.controls(ring);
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
    fn a_ring_keeps_its_events_until_the_reader_maps_it_and_stays_free_if_the_writer_cannot() {
        let memory = memory();
        let controls = Region::create(&memory[..SHAPE.control_words()], SHAPE).unwrap();
        assert!(controls.claim().is_none() && controls.rings_used() == 0);
        push(&mut controls.claim_mapping(|ring| memory.get(SHAPE.data(ring))).unwrap(), 7);
        assert_eq!((times(&controls), times(&Region::open(&memory).unwrap())), (vec![], vec![7]));
    }

    #[test]
    fn a_shape_takes_the_rings_that_fit() {
        let least = SMALLEST_SHAPE.words().unwrap();
        let rings =
            [least - 1, least, usize::MAX].map(|words| Shape::fitting(words).map(|it| it.rings));
        assert_eq!(rings, [None, Some(SMALLEST_SHAPE.rings), Some(super::SHAPE.rings)]);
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
        assert!(Region::open(&memory[..SHAPE.control_words() - 1]).is_none());
        region.controls(0)[HEAD].store(1 << 40, Relaxed);
        assert_eq!(region.drain(0, &mut Vec::new()), Err(Garbled));
        memory[RING_WORDS].store(63, Relaxed);
        assert!(Region::open(&memory).is_none());
    }
}
