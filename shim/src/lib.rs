//! The `LD_PRELOAD` library: it follows a process's CUDA driver calls, inserts missing edges
//! and writes events. `docs/architecture.md` gives the rules that it keeps.
//!
//! Locks nest in one order, and none is held across a driver call:
//! a framework's blocks, an executable's contents, the ledger, its launch state, an event, a context's streams, a stream.
//! A capture's lock is the exception: it is held while the driver is asked for the capture's status,
//! so that the stream cannot be destroyed under the question. [`auto`] has its own rules.

#![deny(unsafe_code)]

mod attachment;
mod auto;
#[allow(unsafe_code)]
mod boundary;
mod calls;
mod captures;
mod drawings;
mod failures;
mod findings;
mod introductions;
mod listings;
mod memory;
mod objects;
mod origin;
mod repair;
mod sabotage;
mod scripts;
mod session;
mod sharing;
mod thread;

use std::sync::{Mutex, MutexGuard, PoisonError};

use boundary::latch::{Held, Latch};

trait Lock<'a> {
    type Guard;

    fn take(&'a self) -> Self::Guard;
}

impl<'a, T: 'a> Lock<'a> for Mutex<T> {
    type Guard = MutexGuard<'a, T>;

    /// A panic stops the shim for good, so poison only meets calls that are on their way out.
    fn take(&'a self) -> Self::Guard {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a, T: 'a> Lock<'a> for Latch<T> {
    type Guard = Held<'a, T>;

    #[inline(always)]
    fn take(&'a self) -> Self::Guard {
        self.lock()
    }
}

#[inline(always)]
fn lock<'a, L: Lock<'a>>(lock: &'a L) -> L::Guard {
    lock.take()
}
