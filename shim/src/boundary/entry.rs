//! What surrounds every followed call: the thread's state, the re-entry guard and the promise
//! that the driver is called exactly once and its result returned, even after a panic.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

use graphwarden_core::event::Remedy;

use super::about::About;
use super::cuda::{Status, StreamHandle};
use super::{local, os, pool};
use crate::calls::steady::{Launch, Submit};
use crate::objects::transcript;
use crate::thread::Thread;
use crate::{auto, captures, failures, introductions, sabotage, session, sharing};

/// The driver call that a hook stands in for.
pub struct Real<'a> {
    forward: &'a mut dyn FnMut() -> Status,
    result: &'a Cell<Option<Status>>,
}

impl Real<'_> {
    #[inline]
    pub fn status(self) -> Status {
        let status = (self.forward)();
        self.result.set(Some(status));
        status
    }

    /// `None` if the driver refused.
    #[inline]
    pub fn run(self) -> Option<()> {
        self.status().ok()
    }

    /// Makes the call again for as long as it runs out of memory and `reclaim` frees some.
    pub fn run_reclaiming(self, mut reclaim: impl FnMut() -> bool) -> Option<()> {
        loop {
            let status = (self.forward)();
            self.result.set(Some(status));
            if status != Status::OUT_OF_MEMORY || !reclaim() {
                return status.ok();
            }
        }
    }

    /// Makes the call with other arguments.
    pub fn replace(self, call: impl FnOnce() -> Status) -> Option<()> {
        let status = call();
        self.result.set(Some(status));
        status.ok()
    }
}

pub struct Call<'a> {
    pub thread: &'a mut Thread,
    pub real: Real<'a>,
    /// What the null stream means in the ABI that was called.
    pub default_stream: StreamHandle,
}

/// Stands in for a thread's state while that is lent out.
const BUSY: *mut Thread = std::ptr::dangling_mut();

/// Runs a call's handler around the given way of reaching the driver.
pub type Handle<'a> = &'a mut dyn FnMut(&mut Thread, &mut dyn FnMut() -> Status) -> Status;

/// `about` is a function so that what a hook does not use of it is never worked out.
#[inline(always)]
pub fn follow(
    about: impl Fn() -> About,
    forward: &mut dyn FnMut() -> Status,
    handler: impl Fn(Call) -> Option<()>,
) -> Status {
    let result = Cell::new(None);
    with_thread(
        #[inline(always)]
        |thread| {
            let default_stream = about().default_stream;
            thread.out.count_call();
            sabotage::point("before-call");
            if let Some(flight) = &mut thread.flight {
                flight.enter(about().call().0, about().object, about().stream_handle());
            }
            // Allocations, frees and host waits are regular, and slow enough to hide the cost.
            if about().nature.may_be_forbidden() {
                introductions::update_label(&mut thread.out);
            }
            let submits = about().submits_to_stream();
            let _submitting = (submits && auto::is_engaged()).then(auto::Submitting::begin);
            if !about().launches_kernel() {
                auto::interrupt_for(about().stream.map(|_| StreamHandle(about().stream_handle())));
            }
            if about().edits_node() {
                transcript::node_edited();
            }
            let visit = sharing::enter(thread, &about());
            let guarded = captures::guards(thread, about().nature);
            let mut status = if guarded {
                captures::guard::call(thread, &about(), forward, &mut |thread, forward| {
                    handle(thread, forward, &result, default_stream, &handler)
                })
            } else {
                handle(thread, forward, &result, default_stream, &handler)
            };
            sabotage::point("after-call");
            if status == Status::SUCCESS
                && let Some(error) = auto::refusals::take(about().call())
            {
                status = error;
                result.set(Some(error));
            }
            visit.leave(&mut thread.out);
            if let Some(flight) = &mut thread.flight {
                flight.leave(status);
            }
            if status != Status::SUCCESS {
                failed(thread, &about(), status, guarded);
            }
        },
    );
    result.get().unwrap_or_else(forward)
}

/// Makes a launch in the short way, if it is like the thread's earlier ones. `None` if nothing has
/// been done, and the call has to be followed.
#[inline(always)]
pub fn steadily<L: Launch>(
    about: impl Fn() -> About,
    forward: impl FnOnce() -> Status,
    launch: impl FnOnce() -> Option<L>,
) -> Option<Status> {
    let mut result = None;
    with_thread(
        #[inline(always)]
        |thread| {
            let Some(flight) = &mut thread.flight else { return };
            flight.enter(about().call().0, about().object, about().stream_handle());
            sabotage::point("before-launch");
            if let Some(launch) = launch() {
                launch.steady(thread, &about(), Submit { forward, result: &mut result });
            }
            sabotage::point("after-launch");
            let Some(flight) = &mut thread.flight else { return };
            let Some(status) = result else { return flight.take_back() };
            flight.leave(status);
            thread.out.count_call();
            if status != Status::SUCCESS {
                failed(thread, &about(), status, false);
            }
        },
    );
    result
}

#[cold]
fn failed(thread: &mut Thread, about: &About, status: Status, guarded: bool) {
    if status.is_failure() {
        if !guarded {
            captures::blame::failure(thread, about, status, &[], Remedy::NONE);
        }
        failures::note(&mut thread.out, about.call(), status);
        auto::failed(status);
    }
}

#[inline(always)]
fn handle(
    thread: &mut Thread,
    forward: &mut dyn FnMut() -> Status,
    result: &Cell<Option<Status>>,
    default_stream: StreamHandle,
    handler: &impl Fn(Call) -> Option<()>,
) -> Status {
    handler(Call { thread, real: Real { forward, result }, default_stream });
    // Still under the guard, in case another interposer calls back into us.
    result.get().unwrap_or_else(|| Real { forward, result }.status())
}

/// Does nothing while the shim is off, or when it is already at work further up the stack.
#[inline(always)]
pub fn with_thread(work: impl FnOnce(&mut Thread)) {
    if !session::is_on() {
        return;
    }
    let current = &local::get().thread;
    let mut state = current.replace(BUSY);
    if state == BUSY {
        return;
    }
    shielded(
        #[inline(always)]
        || {
            if state.is_null() {
                state = adopt();
            }
            // SAFETY: the state is this thread's own, and BUSY keeps out a second borrow.
            let thread = unsafe { &mut *state };
            let errno = thread.errno;
            errno.keep(
                #[inline(always)]
                || work(thread),
            );
        },
    );
    current.set(state);
}

/// A panic in `work` stops the shim instead of the program, and gives `None`.
#[inline(always)]
pub fn shield<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(survive).ok()
}

#[inline(always)]
pub fn shielded(work: impl FnOnce()) {
    shield(work);
}

#[cold]
#[inline(never)]
fn survive(_: Box<dyn std::any::Any + Send>) {
    session::stop();
}

#[cold]
fn adopt() -> *mut Thread {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let state = Box::into_raw(os::keeping_errno(|| Box::new(Thread::new())));
    // SAFETY: `release` stays mapped, and takes the pointer that is stored here.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(release)) == 0).then_some(key)
        });
        if key.is_some_and(|key| libc::pthread_setspecific(key, state.cast()) == 0) {
            pool::open();
        }
    }
    state
}

/// Key destructors run after C++'s and Rust's, and again if one of them makes another call.
unsafe extern "C" fn release(state: *mut c_void) {
    // In a forked child the ring is still the parent's.
    if session::is_on() && local::get().thread.replace(null_mut()) != BUSY {
        // SAFETY: `adopt` made the box, and nothing points to it any more.
        let state = unsafe { Box::from_raw(state.cast::<Thread>()) };
        shielded(move || {
            sabotage::point("thread-end");
            drop(state);
        });
    }
    pool::close();
}
