//! Lists the operations of a few long runs. A loop that never waits is one run, whose hash does not
//! show its period.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{RunListed, StreamId};
use graphwarden_core::hash::{Op, Work, slot_of};
use graphwarden_core::wire::MAX_TEXT;
use zerocopy::IntoBytes;

use crate::sys::os;
use crate::telemetry::EventWriter;
use crate::telemetry::token_bucket::TokenBucket;

/// A listing may begin where a run has this length, or twice that, and so on.
const FIRST_MILESTONE: u32 = 1024;
/// Enough for three iterations of a large model.
const LONGEST_LISTING: usize = 12_288;
const OPS_PER_EVENT: usize = MAX_TEXT / size_of::<u64>();
/// An endless run is listed again after it has been cut this often, in case the program has changed
/// to another loop or the daemon is a new one.
const CUTS_BETWEEN_LISTINGS: u32 = 64;

static LISTED_OPS: TokenBucket = TokenBucket::new(500, 3 * LONGEST_LISTING as u64);
/// The hashes of the runs' beginnings that a listing has followed. One can push another out.
static BEGINNINGS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
const SLOTS: usize = 256;

#[derive(Default)]
pub struct Lister {
    listing: Option<Box<Listing>>,
    /// How often the open run has been cut for its length.
    cuts: u32,
}

#[derive(Default)]
struct Listing {
    unsent: Vec<u64>,
    sent: usize,
}

impl Lister {
    #[inline]
    fn is_listing(&self) -> bool {
        self.listing.is_some()
    }

    #[inline]
    pub fn next_checkpoint(&self, length: u32) -> u32 {
        match self.listing {
            Some(_) => length + 1,
            None => (length + 1).next_power_of_two().max(FIRST_MILESTONE),
        }
    }

    pub fn checkpoint(&mut self, out: &mut EventWriter, stream: StreamId, run: &Work, op: Op) {
        match &mut self.listing {
            Some(listing) => {
                listing.unsent.push(op.structure);
                if listing.unsent.len() == OPS_PER_EVENT {
                    self.send(out, stream, os::now());
                }
            }
            None if run.ops >= FIRST_MILESTONE && run.ops.is_power_of_two() => self.consider(run),
            None => {}
        }
    }

    fn consider(&mut self, run: &Work) {
        let slot = &BEGINNINGS[slot_of::<SLOTS>(run.structure)];
        let is_wanted = match self.cuts {
            0 => slot.load(Relaxed) != run.structure,
            cuts => cuts.is_multiple_of(CUTS_BETWEEN_LISTINGS),
        };
        if is_wanted && LISTED_OPS.has_tokens(os::now()) {
            slot.store(run.structure, Relaxed);
            self.listing = Some(Box::default());
        }
    }

    #[inline]
    pub fn end_run(&mut self, out: &mut EventWriter, stream: StreamId, is_whole: bool, now: u64) {
        self.cuts = if is_whole { 0 } else { self.cuts.wrapping_add(1) };
        if self.is_listing() {
            self.send(out, stream, now);
            self.listing.take_if(|_| is_whole);
        }
    }

    #[cold]
    fn send(&mut self, out: &mut EventWriter, stream: StreamId, now: u64) {
        let Some(Listing { unsent, sent }) = self.listing.as_deref_mut() else { return };
        let has_room = out.can_spare(unsent.as_bytes().len());
        if has_room && !unsent.is_empty() {
            out.emit_dated(now, &RunListed { stream, earlier: *sent as u32 }, unsent.as_bytes());
        }
        LISTED_OPS.spend(now, unsent.len() as u64);
        *sent += unsent.len();
        unsent.clear();
        if !has_room || *sent >= LONGEST_LISTING {
            self.listing = None;
        }
    }
}
