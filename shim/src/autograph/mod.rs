//! `--auto-graph`: queues eager launches that recur, and launches them as graphs.
//!
//! A queue's lock is held across driver calls, and comes before any other lock of the shim's.
//! Nothing under it looks a symbol up, since a thread in `dlopen` may be waiting for it.

pub mod attributes;
mod batch;
mod chunk_graphs;
mod chunk_trie;
mod deadline;
pub mod effects;
pub mod idle;
mod non_empty;
mod pending_builds;
mod queue;
mod queues;
pub mod refusals;
mod validated;

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use graphwarden_core::event::StreamKind;
use graphwarden_core::settings::{AutoGraph, Repairs};

use crate::cuda::real::{Outcome, Real};
use crate::cuda::{Status, StreamHandle, driver, replay};
use crate::state::stream::Stream;
use crate::sys::panics::catching_panics;
use crate::sys::{imports, os, phase, settings};
use crate::telemetry::run_ends::{self, RunEnd};
use crate::telemetry::{EventWriter, autograph_totals};
pub use batch::LaunchCall;
use effects::Effect;
use non_empty::NON_EMPTY;
use queue::{Decision, LaunchQueue};
use queues::SLOTS;
pub use queues::{Submitting, release_queue};

/// A queue that is backing off checks the time once in this many launches.
const BYPASSED_LAUNCHES: u32 = 1024;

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
    if STOPPED.get().is_none() && deadline::start().is_none() {
        return stop("its thread could not be started");
    }
    ACTIVE.store(STOPPED.get().is_none(), SeqCst);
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
    }
}

/// Comes after `STOPPED` is set, which a launch checks under its queue's lock. So a flushed
/// queue stays empty, and later calls have nothing to flush.
fn deactivate(is_exiting: bool) {
    // The graphs go first: nothing will tell the queues that a module or a context has ended. At the
    // exit that would only cost time.
    if is_exiting {
        queues::for_each(LaunchQueue::flush);
    } else if queues::for_each(LaunchQueue::drop_graphs) {
        attributes::clear();
        ACTIVE.store(false, SeqCst);
    }
}

/// The child has neither the driver nor the threads that hold the queues.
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

/// Comes before any call that could see queued launches or be ordered against them.
#[inline(always)]
pub fn flush() {
    flush_for(None, RunEnd::OtherCall);
}

/// The same for a call that may be confined to one stream.
#[inline(always)]
pub fn flush_for(stream: Option<StreamHandle>, why: RunEnd) {
    #[inline(never)]
    fn flush_all(stream: Option<StreamHandle>, why: RunEnd) {
        catching_panics(|| queues::flush_all(stream, why));
    }
    if is_active() {
        flush_all(stream, why);
    }
}

/// Comes before a call that ends functions or contexts.
pub fn drop_graphs() {
    if is_active() {
        queues::for_each(LaunchQueue::drop_graphs);
        attributes::clear();
    }
}

/// Comes before a call that has no hook.
pub fn before_other_call(effect: Effect) {
    flush();
    match effect {
        Effect::DropGraphs => drop_graphs(),
        Effect::Stop if is_active() => {
            stop("the program uses texture references, or an unknown way to destroy a stream")
        }
        _ => {}
    }
}

/// For a kernel launch that bypasses the queues. `None` if it may be queued or needs a flush first.
#[inline(always)]
pub fn bypass(stream: &Stream, is_captured: bool) -> Option<Submitting> {
    if !is_captured {
        queues::count_bypass(stream)?;
    }
    Some(Submitting::begin()).filter(|_| NON_EMPTY.get() == 0)
}

/// The queue of `stream`, if it alone has launches queued and this thread's last call was one of them.
#[inline(always)]
pub fn open_queue(stream: &Stream) -> Option<usize> {
    queues::assigned(stream)
        .filter(|&queue| NON_EMPTY.get() == 1 << queue && queues::made_last_launch(queue))
}

/// Queues a launch on an [`open_queue`], or changes nothing. The thread need not count as
/// [`Submitting`], since the launches before this one keep the stream from counting as idle.
#[inline(always)]
pub fn try_append(index: usize, stream: &Arc<Stream>, call: &LaunchCall) -> Option<()> {
    (driver::current_context()? == stream.context.handle).then_some(())?;
    queues::with_locked(index, |queue| {
        (STOPPED.get().is_none() && queue.is_for(stream) && queues::made_last_launch(index))
            .then_some(())?;
        queue.try_append(call).inspect(|()| _ = queues::count_launch(index))
    })?
}

/// A launch that a graph could make, with its stream's queue.
struct Queueable<'a> {
    queue: usize,
    stream: &'a Arc<Stream>,
    call: LaunchCall<'a>,
}

/// Every other kernel launch comes here while the mode is active, and is queued or made. `call`
/// is `None` for one that has to be eager.
#[inline(never)]
pub fn launch(real: Real, stream: &Arc<Stream>, call: Option<LaunchCall>) -> Outcome {
    let queueable = || {
        STOPPED.get().is_none().then_some(())?;
        let is_current = || driver::current_context() == Some(stream.context.handle);
        let queue = queues::assign(stream, || {
            // No other thread could flush a per-thread stream, and a graph would leave a green
            // context's share of the GPU.
            let is_eligible =
                stream.kind != StreamKind::PER_THREAD && !replay::is_green(stream.handle);
            is_eligible.then(|| {
                LaunchQueue::new(Arc::clone(stream), settings::auto_graph() == AutoGraph::On)
            })
        })?;
        let call = call.filter(|_| queues::count_bypass(stream).is_none() && is_current())?;
        Some(Queueable { queue, stream, call })
    };
    match queueable() {
        Some(queueable) => queueable.submit(real),
        None => {
            queues::flush_all(Some(stream.handle), RunEnd::EagerLaunch);
            real.run()
        }
    }
}

impl Queueable<'_> {
    #[inline]
    fn submit(&self, real: Real) -> Outcome {
        let Self { queue: index, stream, call } = self;
        // The deadline thread may be the one that is blocked.
        let may_queue = queues::flush_others(*index, stream.handle);
        let decision = queues::with_locked(*index, |queue| {
            if !may_queue || STOPPED.get().is_some() || !queue.is_for(stream) {
                queues::end_run();
                queue.flush();
                return None;
            }
            queues::count_switch(*index);
            queue.prepare(queues::count_launch(*index));
            if queue.wants_to_build() {
                queues::while_building(*index, |is_alone| queue.build_if_gpu_idle(is_alone));
            }
            Some(queue.try_queue(call))
        });
        match decision.flatten() {
            Some(Decision::Queued) => return real.replace(|| Status::SUCCESS),
            Some(Decision::Eager) => {}
            Some(Decision::CheckImports) => check_imports(),
            Some(Decision::Bypass) => {
                SLOTS[*index].bypasses.store(BYPASSED_LAUNCHES, Relaxed);
                return real.run();
            }
            None => return real.run(),
        }
        real.run().inspect_err(|_| queues::end_run())?;
        // Another thread may have used the queue meanwhile, and begun a run of its own.
        queues::with_locked(*index, |queue| {
            queues::made_last_launch(*index).then(|| queue.accepted(call))
        });
        Ok(())
    }
}
