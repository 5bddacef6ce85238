//! Merges a process's rings into one sequence of events. The process may write anything there.

use std::sync::atomic::AtomicU64;

use graphwarden_core::event::{Body, Event};
use graphwarden_core::ring::Region;
use graphwarden_core::wire::Decoder;

/// A pass ends after this much, so that one process's flood takes no other's turn.
const MOST_BYTES_A_PASS: usize = 2 << 20;
/// After this many rings' worth of nonsense, none is read again.
const MOST_GARBLED: u64 = 16;
/// A burst's buffers are given back.
const KEPT_EVENTS: usize = 256;

#[derive(Default)]
pub struct Rings {
    bytes: Vec<u8>,
    held: Vec<Event>,
    /// The ring at which the latest pass was cut short.
    resume: Option<usize>,
    /// The latest time of any event read so far.
    pub newest: u64,
    pub garbled: u64,
    pub bytes_read: usize,
}

fn is_from_shim(event: &Event) -> bool {
    use Body::*;
    !matches!(event.body, Tally(_) | ProcessEnded(_) | StackNamed(_) | Died(_) | Attached(_))
}

impl Rings {
    pub fn is_behind(&self) -> bool {
        self.resume.is_some()
    }

    pub fn is_hopeless(&self) -> bool {
        self.garbled >= MOST_GARBLED
    }

    /// Delivers events in the order of their times, and says whether there were any.
    ///
    /// Rings are read one after another, so an event can be read before its cause in another
    /// ring. But that cause was written before the event's time, so one more pass is sure to
    /// find it: each event is held back for a pass.
    pub fn drain(&mut self, words: &[AtomicU64], mut deliver: impl FnMut(&Event)) -> bool {
        let (settled, first) = (self.newest, self.resume.take().unwrap_or(0));
        match Region::open(words) {
            Some(region) => self.read(&region, first),
            None => self.garbled = MOST_GARBLED,
        }
        self.held.sort_by_key(|event| event.time);
        let Some(last) = self.held.last() else {
            self.held.shrink_to(KEPT_EVENTS);
            self.bytes.clear();
            self.bytes.shrink_to(64 * KEPT_EVENTS);
            return false;
        };
        self.newest = self.newest.max(last.time);
        let ready = self.held.partition_point(|event| event.time <= settled);
        self.held.drain(..ready).for_each(|event| deliver(&event));
        true
    }

    fn read(&mut self, region: &Region, first: usize) {
        let (count, mut read) = (region.rings_used(), 0);
        for ring in (0..count).map(|step| (first + step) % count) {
            if self.is_hopeless() || read >= MOST_BYTES_A_PASS {
                self.resume = Some(ring).filter(|_| !self.is_hopeless());
                break;
            }
            self.bytes.clear();
            if region.drain(ring, &mut self.bytes).is_ok() && Decoder(&self.bytes).is_sound() {
                self.held.extend(Decoder(&self.bytes).filter(is_from_shim));
            } else {
                self.garbled += 1;
            }
            read += self.bytes.len();
        }
        self.bytes_read = self.bytes_read.wrapping_add(read);
    }
}
