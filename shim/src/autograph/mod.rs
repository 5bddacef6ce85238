//! `--auto-graph`: queues eager launches, and has a worker thread make them, as graphs where that pays.
//!
//! [`runs`] writes the [`queue`], and the [`submitter`] reads it. The queue's locks come before any
//! other of the shim's. Nothing under them looks a symbol up, since a thread in `dlopen` may be waiting.

pub mod attributes;
mod batch;
pub mod call_time;
mod chunk_graphs;
mod chunk_trie;
mod chunker;
pub mod effects;
pub mod idle;
mod pace;
mod pending_builds;
mod period;
mod queue;
pub mod recapture;
mod record;
pub mod refusals;
mod ring;
mod runs;
mod spare_core;
mod steps;
mod streams;
mod submitter;
mod validated;
mod worker;

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, OnceLock};

use graphwarden_core::settings::{AutoGraph, Repairs};

use crate::cuda::real::{Outcome, Real};
use crate::cuda::{Status, StreamHandle, replay};
use crate::state::captures;
use crate::state::stream::Stream;
use crate::sys::panics::catching_panics;
use crate::sys::{imports, os, phase, settings};
use crate::telemetry::run_ends::{self, RunEnd};
use crate::telemetry::{EventWriter, autograph_totals};
use effects::Effect;
pub use queue::WorkCall;
pub use record::LaunchCall;
use runs::NotQueued;
pub use runs::{Operation, has_open_run, is_bypassing};
pub use validated::TransferCall;
use validated::Validated;

/// Launches may be queued, now or still: other calls have to flush.
static ACTIVE: AtomicBool = AtomicBool::new(false);
/// Why the mode has stopped. It is empty for the end of the process.
static STOPPED: OnceLock<String> = OnceLock::new();

static INTERPOSITION: OnceLock<Interposition> = OnceLock::new();

/// Which of the driver's functions, by name, the shim intercepts.
#[derive(Clone, Copy)]
pub struct Interposition {
    pub is_intercepted: fn(&CStr) -> bool,
    pub is_also_intercepted_by_another: fn(&CStr) -> bool,
}

pub fn is_wanted() -> bool {
    settings::auto_graph() != AutoGraph::Off
}

#[inline(always)]
pub fn is_active() -> bool {
    ACTIVE.load(Acquire)
}

fn is_stopped() -> bool {
    STOPPED.get().is_some()
}

/// Comes after the shim has started.
pub fn start(interposition: Interposition) {
    if !is_wanted() || INTERPOSITION.set(interposition).is_err() {
        return;
    }
    autograph_totals::send(&mut EventWriter::new(), STOPPED.get().map_or("", |reason| reason));
    if settings::repairs() == Repairs::NONE {
        return stop("--observe allows no change to the program");
    }
    if !replay::is_supported() {
        return stop("it needs a driver for CUDA 12.4 or later");
    }
    if [c"cuLaunchKernel", c"cuLaunchKernelEx"]
        .into_iter()
        .any(interposition.is_also_intercepted_by_another)
    {
        return stop("another preloaded library catches launches, and would miss the queued ones");
    }
    check_imports();
    if !is_stopped() && worker::start().is_none() {
        return stop("its thread could not be started");
    }
    ACTIVE.store(!is_stopped(), SeqCst);
}

/// Turns the mode off for good, and says why unless `reason` is empty.
#[cold]
pub fn stop(reason: &str) {
    if is_wanted() && STOPPED.set(reason.into()).is_ok() {
        if is_active() {
            deactivate(reason.is_empty());
        }
        if !reason.is_empty() {
            os::keeping_errno(|| os::say(&format!("--auto-graph is off: {reason}.")));
        }
        if phase::is_on() {
            let out = &mut EventWriter::new();
            autograph_totals::send(out, reason);
            run_ends::send(out);
        }
    } else if is_active() {
        // Another thread may still be stopping it, and the caller about to turn the shim off.
        queue::drain_or_overtake(|| true);
    }
}

/// Its pause is leaked, so that it never ends. Then the queue stays empty, and later calls have nothing to flush.
fn deactivate(is_exiting: bool) {
    if queue::is_in_lock() {
        return runs::end_any();
    }
    std::mem::forget(runs::Pause::begin());
    // The graphs go first: nothing will tell of the end of a module or a context. At the exit that
    // would only cost time.
    if is_exiting {
        queue::drain_or_overtake(|| true);
    } else {
        drop_graphs();
        ACTIVE.store(false, SeqCst);
    }
}

/// The child has neither the driver nor the worker.
pub fn forked() {
    ACTIVE.store(false, SeqCst);
}

/// A context that has failed must go on failing every launch at once.
#[cold]
pub fn failed(status: Status) {
    if status.is_sticky() {
        stop(&format!("the context has failed with {status}"));
    }
}

#[cold]
fn refused(status: Status) {
    failed(status);
    stop(&format!(
        "the driver refused a queued launch with {status}, which the next wait for it returns"
    ));
}

fn check_new_imports() {
    if imports::have_changed() {
        check_imports();
    }
}

fn check_imports() {
    let could_overtake = |name: &CStr| {
        effects::is_driver_style(name.to_bytes())
            && effects::of(name.to_bytes()) != Effect::None
            && !INTERPOSITION.get().is_some_and(|it| (it.is_intercepted)(name))
    };
    if let Some((file, symbol)) = os::keeping_errno(|| imports::new_driver_import(could_overtake)) {
        stop(&format!("{file} links directly to {symbol}, which could overtake queued launches"));
    }
}

/// What a call can see or be ordered against.
#[derive(Clone, Copy)]
pub enum Scope {
    Everything,
    Stream(StreamHandle),
    /// An event's record is never queued, so no queued operation matters to it.
    Event,
}

/// Comes before a call that could see queued launches, be ordered against them, or change what they do.
fn flush(call: &'static [u8]) {
    if is_active() {
        flush_for(Scope::Everything, RunEnd::Named(call));
        os::keeping_errno(|| catching_panics(recapture::forget_all));
    }
}

/// Ends this thread's run, and gives the driver what any thread has queued.
#[inline(always)]
pub fn flush_for(scope: Scope, why: RunEnd) {
    #[inline(never)]
    fn flush_now(scope: Scope, why: RunEnd) {
        catching_panics(|| {
            runs::end_own(why);
            recapture::interrupt();
            match scope {
                Scope::Everything => queue::drain(None),
                Scope::Stream(stream) => queue::drain(Some(stream)),
                // The GPU should not idle while the thread waits.
                Scope::Event => runs::is_last_writer() && queue::drain(None),
            };
        });
    }
    if is_active() {
        flush_now(scope, why);
    }
}

/// Comes before an operation that cannot be queued.
#[inline(always)]
pub fn before_eager(stream: &Stream) {
    flush_for(Scope::Stream(stream.handle), RunEnd::EagerLaunch);
}

/// Comes after a new capture is in the shim's state, and before the driver's call. Another thread's
/// run would go on without a look at it.
pub fn before_capture() {
    if is_active() && !queue::is_in_lock() {
        drop(runs::Pause::begin());
    }
}

/// Its imports are checked when the next run begins.
pub fn before_loading_library() {
    if is_active() {
        runs::end_own(RunEnd::Named(b"dlopen"));
        runs::end_any();
        flush(b"dlopen");
    }
}

/// Comes before a call that ends functions or contexts.
pub fn drop_graphs() {
    if is_active() {
        recapture::forget_all();
        queue::exclusively(forget_launches);
        attributes::clear();
    }
}

/// A graph's nodes go by the ids of validated launches, so both end together.
fn forget_launches(producer: &mut runs::Producer, submitter: &mut submitter::Submitter) {
    producer.validated = Validated::new();
    submitter.drop_graphs();
}

/// The stream has been destroyed.
pub fn release_queue(stream: &Stream) {
    // Where another thread has the lock, and may be blocked, the next new stream does the rest.
    if streams::note_destroyed(stream) {
        queue::try_submitter(streams::release_destroyed);
    }
}

/// Comes before a call that has no hook.
pub fn before_other_call(name: &'static [u8], effect: Effect) {
    if effect != Effect::None {
        call_time::count(false, || flush(name));
    }
    match effect {
        Effect::DropGraphs => drop_graphs(),
        Effect::Stop if is_active() => {
            stop("the program uses texture references, or an unknown way to destroy a stream")
        }
        _ => {}
    }
}

/// For a launch that is made at once. `None` if it may be queued, or needs a flush first.
#[inline(always)]
pub fn bypass(stream: &Stream, is_captured: bool) -> Option<WorkCall> {
    if !is_captured && !streams::is_ineligible(stream) {
        runs::count_bypass()?;
    }
    Some(WorkCall::begin()).filter(|_| queue::is_clear())
}

/// The same for a graph's launch, which ends the thread's run. One that has to be timed gets `None` too.
#[inline(always)]
pub fn bypass_for_graph(why: RunEnd) -> Option<WorkCall> {
    runs::end_own(why);
    Some(WorkCall::begin())
        .filter(|_| queue::is_clear() && !recapture::is_open() && !call_time::is_timed())
}

/// Queues a launch in the thread's open run, or changes nothing.
#[inline(always)]
pub fn try_append(stream: &Stream, call: LaunchCall) -> Option<()> {
    runs::is_current(stream).then(|| runs::append(stream, &Operation::Launch(call)).ok())?
}

/// Every other launch, memset or copy comes here while the mode is active, and is queued or made.
/// `operation` is `None` for one that has to be eager.
#[inline(never)]
pub fn submit(real: Real, stream: &Arc<Stream>, operation: Option<Operation>) -> Outcome {
    let may_queue = !streams::is_ineligible(stream)
        && !is_stopped()
        && !queue::is_in_lock()
        && !captures::any_open()
        && runs::is_current(stream);
    let Some(operation) = operation.filter(|_| may_queue) else {
        before_eager(stream);
        return real.run();
    };
    let (mut may_begin, drain) =
        (runs::count_bypass().is_none(), || queue::drain(Some(stream.handle)));
    loop {
        match runs::append(stream, &operation) {
            Ok(()) => return real.replace(|| Status::SUCCESS),
            Err(NotQueued::NoRoom) => runs::make_room(&operation),
            Err(NotQueued::NoRun) => {
                if !(drain() && std::mem::take(&mut may_begin) && begin_run(stream, &operation)) {
                    return real.run();
                }
            }
            Err(NotQueued::NotValidated) => break,
        }
    }
    drain();
    real.run()?;
    if runs::accept(stream, &operation) {
        drop_graphs();
    }
    Ok(())
}

fn begin_run(stream: &Arc<Stream>, operation: &Operation) -> bool {
    check_new_imports();
    !is_stopped() && runs::begin(stream, operation)
}
