//! A lock for data that nearly every call uses, and that is seldom contended.
//!
//! A mutex has to find out at its release whether anyone sleeps on it, which is a second locked
//! instruction, and that waits for all of the driver's stores. Here a waiter polls instead.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::os;

/// A waiter spins, then yields, and then sleeps, so that a holder of lower priority gets to run.
const SPINS: u32 = 64;
const YIELDS: u32 = 64;
const SLEEP: Duration = Duration::from_micros(50);

#[derive(Default)]
#[repr(C)]
pub struct SpinLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the one guard that there is at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct SpinGuard<'a, T> {
    is_held: &'a AtomicBool,
    /// Not a reference, which would have to stay exclusive until `drop` had returned.
    value: *mut T,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        if self.is_held.swap(true, Acquire) {
            wait_for(&self.is_held);
        }
        SpinGuard { is_held: &self.is_held, value: self.value.get() }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        let is_taken = !self.is_held.load(Relaxed) && !self.is_held.swap(true, Acquire);
        is_taken.then(|| SpinGuard { is_held: &self.is_held, value: self.value.get() })
    }
}

#[cold]
fn wait_for(is_held: &AtomicBool) {
    let mut polls = 0u32;
    while is_held.load(Relaxed) || is_held.swap(true, Acquire) {
        match polls.checked_sub(SPINS) {
            None => std::hint::spin_loop(),
            Some(..YIELDS) => std::thread::yield_now(),
            _ => os::keeping_errno(|| os::uncancelled(|| std::thread::sleep(SLEEP))),
        }
        polls = polls.saturating_add(1);
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is borrowed and held for as long as the guard lives.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.value }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.is_held.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_even_when_a_holder_sleeps() {
        let lock = SpinLock::new(0);
        let count = || {
            for round in 0..20_000 {
                let mut held = lock.lock();
                let before = std::hint::black_box(*held);
                if round % 5_000 == 0 {
                    std::thread::sleep(40 * SLEEP);
                }
                *held = before + 1;
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
        let held = lock.try_lock().unwrap();
        assert!(*held == 80_000 && lock.try_lock().is_none());
    }
}
