//! What surrounds every followed call: the thread's state, the re-entry guard and the promise
//! that the driver is called exactly once and its result returned, even after a panic.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use graphwarden_core::event::Remedy;

use super::calls::steady::{Launch, Submit};
use super::calls::{instrumented, profiled};
use super::local;
use super::thread::Thread;
use crate::autograph::{self, Scope};
use crate::checks::captures::blame;
use crate::checks::captures::guard::{self, Guard};
use crate::checks::{failures, refusals, sharing};
use crate::cuda::call_info::CallInfo;
use crate::cuda::real::{Outcome, Real};
use crate::cuda::{Status, StreamHandle};
use crate::instrument::profile;
use crate::instrument::verify::running;
use crate::sys::panics::catching_panics;
use crate::sys::{os, phase, sabotage, settings};
use crate::telemetry::process_info;
use crate::telemetry::run_ends::RunEnd;

pub struct Call<'a> {
    pub thread: &'a mut Thread,
    pub real: Real<'a>,
    /// What the null stream means in the ABI that was called.
    pub default_stream: StreamHandle,
}

/// Stands in for a thread's state while that is lent out.
const BUSY: *mut Thread = std::ptr::dangling_mut();

/// `info` is a function so that what a hook does not use of it is never worked out.
#[inline(always)]
pub fn follow(
    info: impl Fn() -> CallInfo,
    forward: &mut dyn FnMut() -> Status,
    handler: impl Fn(Call) -> Outcome,
) -> Status {
    let result = Cell::new(None);
    with_thread(
        #[inline(always)]
        |thread| {
            let default_stream = info().default_stream;
            thread.out.count_call();
            sabotage::point("before-call");
            if let Some(flight) = &mut thread.flight {
                flight.enter(info().call().0, info().object, info().stream_handle());
            }
            if thread.is_instrumented {
                instrumented::before_call(thread, &info());
            }
            if thread.is_profiled {
                profiled::before_call(thread, &info());
            }
            // Allocations, frees and host waits are regular, and slow enough to hide the cost.
            if info().class.is_forbidden() {
                process_info::update_label(&mut thread.out);
            }
            let submits = info().submits_to_stream();
            let _work_call = (submits && autograph::is_active()).then(autograph::WorkCall::begin);
            if !info().launches_kernel() && !info().flushes_itself {
                let scope = match info().stream {
                    Some(_) => Scope::Stream(StreamHandle(info().stream_handle())),
                    None if info().is_about_event() => Scope::Event,
                    None => Scope::Everything,
                };
                autograph::flush_for(scope, RunEnd::Call(info().call()));
            }
            if info().edits_nodes() {
                autograph::recapture::forget_edited();
            }
            let in_use =
                sharing::enter(&mut thread.out, &mut thread.first_stacks, thread.repairs, &info());
            let (guarded, repairs) =
                (guard::is_needed(&thread.captures, thread.repairs, info().class), thread.repairs);
            let mut status = if guarded {
                let guard = Guard::before(&mut thread.as_caller(), repairs, &info());
                let status =
                    handle(thread, &mut || guard.call(forward), &result, default_stream, &handler);
                guard.after(&mut thread.as_caller(), &info(), status);
                status
            } else {
                handle(thread, forward, &result, default_stream, &handler)
            };
            sabotage::point("after-call");
            if thread.is_profiled {
                profiled::after_call(thread, &info());
            }
            if status == Status::SUCCESS
                && let Some(error) = autograph::refusals::take(info().call())
            {
                status = error;
                result.set(Some(error));
            }
            in_use.leave(&mut thread.out);
            if let Some(flight) = &mut thread.flight {
                flight.leave(status);
            }
            if status != Status::SUCCESS {
                failed(thread, &info(), status, guarded);
            } else if thread.is_instrumented {
                instrumented::after_call(thread, &info());
            }
            if status == Status::SUCCESS && thread.refusals.any_open() {
                thread.refusals.follow(&mut thread.out, &info());
            }
        },
    );
    result.get().unwrap_or_else(forward)
}

/// Makes a launch on a fast path, the `PLAIN` one or the steady one. `None` if nothing has
/// been done, and the call has to be followed.
#[inline(always)]
pub fn fast_path<const PLAIN: bool, L: Launch>(
    info: impl Fn() -> CallInfo,
    forward: impl FnOnce() -> Status,
    launch: impl FnOnce() -> Option<L>,
) -> Option<Status> {
    let mut result = None;
    with_thread(
        #[inline(always)]
        |thread| {
            let (Some(flight), false) = (&mut thread.flight, thread.is_instrumented) else {
                return;
            };
            if thread.is_profiled && !profile::leaves_launch_alone(PLAIN) {
                return;
            }
            flight.enter(info().call().0, info().object, info().stream_handle());
            sabotage::point("before-launch");
            if let Some(launch) = launch() {
                let submit = Submit { forward, result: &mut result };
                match PLAIN {
                    true => launch.plain(thread, &info(), submit),
                    false => launch.steady(thread, &info(), submit),
                };
            }
            sabotage::point("after-launch");
            let Some(flight) = &mut thread.flight else { return };
            let Some(status) = result else { return flight.take_back() };
            flight.leave(status);
            thread.out.count_call();
            if status != Status::SUCCESS {
                failed(thread, &info(), status, false);
            }
        },
    );
    result
}

#[cold]
fn failed(thread: &mut Thread, info: &CallInfo, status: Status, guarded: bool) {
    let is_told = refusals::note(&mut thread.as_caller(), info, status);
    if status.is_failure() {
        if !guarded && !is_told {
            blame::failure(&mut thread.as_caller(), info, status, &[], Remedy::NONE);
        }
        if status.is_sticky() && settings::verifies() {
            running::faulted(&mut thread.out);
        }
        failures::note(&mut thread.out, info.call(), status);
        autograph::failed(status);
    }
}

#[inline(always)]
fn handle(
    thread: &mut Thread,
    forward: &mut dyn FnMut() -> Status,
    result: &Cell<Option<Status>>,
    default_stream: StreamHandle,
    handler: &impl Fn(Call) -> Outcome,
) -> Status {
    _ = handler(Call { thread, real: Real { forward, result }, default_stream });
    // Still under the guard, in case another interposer calls back into us.
    result.get().unwrap_or_else(|| Real { forward, result }.status())
}

/// Does nothing while the shim is off, or when it is already at work further up the stack.
#[inline(always)]
pub fn with_thread(work: impl FnOnce(&mut Thread)) {
    if !phase::is_on() {
        return;
    }
    let current = &local::get().thread;
    let mut state = current.replace(BUSY);
    if state == BUSY {
        return;
    }
    catching_panics(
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
        key.map(|key| libc::pthread_setspecific(key, state.cast()));
    }
    state
}

/// Key destructors run after C++'s and Rust's, and again if one of them makes another call.
unsafe extern "C" fn release(state: *mut c_void) {
    // In a forked child the ring is still the parent's.
    if phase::is_on() && local::get().thread.replace(null_mut()) != BUSY {
        // SAFETY: `adopt` made the box, and nothing points to it any more.
        let state = unsafe { Box::from_raw(state.cast::<Thread>()) };
        catching_panics(move || {
            sabotage::point("thread-end");
            drop(state);
        });
    }
}
