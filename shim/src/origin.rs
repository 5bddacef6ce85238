//! Where the program made a call, so that a finding can point to it later.
//!
//! A stack walk takes microseconds, and some programs allocate or build graphs all the time. So
//! walks are paid for from budgets, and a call that finds its budget empty gets no stack.

use std::hash::BuildHasherDefault;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use graphwarden_core::event::{Origin, StackId, StackSeen};
use graphwarden_core::hash::{WordMap, mix};

use crate::boundary::{os, stack};
use crate::thread::Out;
use crate::{lock, session};

/// Each budget may take one part in this many of the time, and save up this many nanoseconds.
const SHARE: u64 = 1000;
const BURST: u64 = 20_000_000;
const MOST_STACKS: usize = 4096;

/// Holds the time at which all its walks so far will have been earned.
pub struct Budget(AtomicU64);

/// For what frameworks do at every step: stream-ordered allocations, captures, new graphs.
pub static FREQUENT: Budget = Budget(AtomicU64::new(0));
/// For other allocations, and frees of memory that a graph names.
pub static RARE: Budget = Budget(AtomicU64::new(0));
pub static FINDINGS: Budget = Budget(AtomicU64::new(0));

struct Stacks {
    ids: WordMap<u64, StackId>,
    /// By id, from 1. A stack is taken out once the daemon has it.
    unsent: Vec<Option<Vec<usize>>>,
}

static STACKS: Mutex<Stacks> =
    Mutex::new(Stacks { ids: WordMap::with_hasher(BuildHasherDefault::new()), unsent: Vec::new() });

impl Budget {
    pub fn origin(&self, out: &Out) -> Origin {
        let (time, earned) = (os::now(), self.0.load(Relaxed));
        let mut stack = StackId::NONE;
        if earned < time + BURST * SHARE && session::region().is_some() {
            stack = intern(os::keeping_errno(stack::walk));
            self.0.store(earned.max(time) + (os::now() - time).min(BURST / 10) * SHARE, Relaxed);
        }
        Origin { time, thread: out.id, stack }
    }
}

fn intern(frames: Vec<usize>) -> StackId {
    let hash = frames.iter().fold(0, |hash, &frame| mix(hash, frame as u64));
    let Stacks { ids, unsent } = &mut *lock(&STACKS);
    if ids.len() < MOST_STACKS {
        ids.entry(hash).or_insert_with(|| {
            unsent.push(Some(frames));
            StackId(unsent.len() as u32)
        });
    }
    ids.get(&hash).copied().unwrap_or(StackId::NONE)
}

/// Sends the stacks that a finding is about to refer to.
pub fn send<const N: usize>(out: &mut Out, stacks: [StackId; N]) {
    for id in stacks.into_iter().filter(|&id| id != StackId::NONE) {
        let frames = lock(&STACKS).unsent[id.0 as usize - 1].take();
        if let Some(frames) = frames {
            out.emit_named(
                &StackSeen { stack: id, reserved: 0 },
                &os::keeping_errno(|| stack::locate(&frames)),
            );
        }
    }
}
