//! Sends the hash of each operation of a few long runs. A loop that never waits is one run, whose
//! own hash does not show its period.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{RunHashed, StreamId};
use graphwarden_core::hash::{Op, Work, slot_of};
use graphwarden_core::wire::MAX_TEXT;
use zerocopy::IntoBytes;

use crate::sys::os;
use crate::telemetry::EventWriter;
use crate::telemetry::token_bucket::TokenBucket;

/// A sequence of hashes may begin where a run has this length, or twice that, and so on.
const SHORTEST_RUN: u32 = 1024;
/// Enough for three iterations of a large model.
const LONGEST_SEQUENCE: usize = 12_288;
const OPS_PER_EVENT: usize = MAX_TEXT / size_of::<u64>();
/// An endless run is recorded again after it has been cut this often, in case the program has changed
/// to another loop or the daemon is a new one.
const CUTS_BETWEEN_SEQUENCES: u32 = 64;

static BUDGET: TokenBucket = TokenBucket::new(500, 3 * LONGEST_SEQUENCE as u64);
/// The hashes of the runs' beginnings that a sequence has followed. One can push another out.
static BEGINNINGS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
const SLOTS: usize = 256;

#[derive(Default)]
pub struct HashRecorder {
    sequence: Option<Box<Sequence>>,
    /// How often the open run has been cut for its length.
    cuts: u32,
}

#[derive(Default)]
struct Sequence {
    unsent: Vec<u64>,
    sent: usize,
}

impl HashRecorder {
    #[inline]
    pub fn next_checkpoint(&self, length: u32) -> u32 {
        match self.sequence {
            Some(_) => length + 1,
            None => (length + 1).next_power_of_two().max(SHORTEST_RUN),
        }
    }

    pub fn checkpoint(&mut self, out: &mut EventWriter, stream: StreamId, run: &Work, op: Op) {
        match &mut self.sequence {
            Some(sequence) => {
                sequence.unsent.push(op.structure);
                if sequence.unsent.len() == OPS_PER_EVENT {
                    self.send(out, stream, os::now());
                }
            }
            None if run.ops >= SHORTEST_RUN && run.ops.is_power_of_two() => self.consider(run),
            None => {}
        }
    }

    fn consider(&mut self, run: &Work) {
        let slot = &BEGINNINGS[slot_of::<SLOTS>(run.structure)];
        let is_wanted = match self.cuts {
            0 => slot.load(Relaxed) != run.structure,
            cuts => cuts.is_multiple_of(CUTS_BETWEEN_SEQUENCES),
        };
        if is_wanted && BUDGET.has_tokens(os::now()) {
            slot.store(run.structure, Relaxed);
            self.sequence = Some(Box::default());
        }
    }

    #[inline]
    pub fn end_run(&mut self, out: &mut EventWriter, stream: StreamId, is_whole: bool, now: u64) {
        self.cuts = if is_whole { 0 } else { self.cuts.wrapping_add(1) };
        if self.sequence.is_some() {
            self.send(out, stream, now);
            self.sequence.take_if(|_| is_whole);
        }
    }

    #[cold]
    fn send(&mut self, out: &mut EventWriter, stream: StreamId, now: u64) {
        let Some(Sequence { unsent, sent }) = self.sequence.as_deref_mut() else { return };
        let has_room = out.can_spare(unsent.as_bytes().len());
        if has_room && !unsent.is_empty() {
            out.emit_dated(now, &RunHashed { stream, earlier: *sent as u32 }, unsent.as_bytes());
        }
        BUDGET.spend(now, unsent.len() as u64);
        *sent += unsent.len();
        unsent.clear();
        if !has_room || *sent >= LONGEST_SEQUENCE {
            self.sequence = None;
        }
    }
}
