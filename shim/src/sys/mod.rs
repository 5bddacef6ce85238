//! The operating system, the C library and the dynamic linker. Nothing here calls CUDA.

pub mod command_line;
pub mod daemon_socket;
pub mod forks;
pub mod imports;
pub mod library;
pub mod loaded_files;
pub mod os;
pub mod panics;
pub mod phase;
pub mod python;
pub mod sabotage;
pub mod settings;
pub mod spin_lock;
pub mod stack;
pub mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use spin_lock::{SpinGuard, SpinLock};

pub trait Lock<'a> {
    type Guard;

    fn take(&'a self) -> Self::Guard;
}

impl<'a, T: 'a> Lock<'a> for Mutex<T> {
    type Guard = MutexGuard<'a, T>;

    /// A panic stops the shim for good, so only calls that were already under way find a lock poisoned.
    fn take(&'a self) -> Self::Guard {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a, T: 'a> Lock<'a> for SpinLock<T> {
    type Guard = SpinGuard<'a, T>;

    #[inline(always)]
    fn take(&'a self) -> Self::Guard {
        self.lock()
    }
}

#[inline(always)]
pub fn lock<'a, L: Lock<'a>>(lock: &'a L) -> L::Guard {
    lock.take()
}
