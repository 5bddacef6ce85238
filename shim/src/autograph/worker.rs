//! The thread that submits what the program's thread queues.
//!
//! With a core of its own it polls the queue. Without one the program's thread reads the queue itself,
//! and this one only sends held launches when no call comes, as from a host that polls mapped memory.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use graphwarden_core::settings::AutoGraph;

use super::queue::{self, PRODUCER, RING};
use super::spare_core::SpareCore;
use super::submitter::{Reader, Submitter};
use crate::sys::panics::catching_panics;
use crate::sys::{lock, os, settings};
use crate::telemetry::autograph_totals::TOTALS;

/// In nanoseconds. Held launches are sent once this long has passed without another.
const DEADLINE: u64 = 500_000;
/// Waking the thread costs a launch a system call, so it stays up between steps: polling, or else
/// with a look at each deadline.
const POLLING: u64 = 4_000_000;
const TICKING: u64 = 100_000_000;
/// Between these it offers its core to other threads.
const POLLS: u32 = 32;

static THREAD: OnceLock<Thread> = OnceLock::new();
static HAS_CORE: AtomicBool = AtomicBool::new(false);

pub fn start() -> Option<()> {
    let spawn = || thread::Builder::new().name("graphwarden".into()).spawn(|| catching_panics(run));
    THREAD.set(os::with_signals_blocked(spawn).ok()?.thread().clone()).ok()
}

#[cold]
pub fn wake() {
    THREAD.get().inspect(|worker| worker.unpark());
}

#[inline(always)]
pub fn has_core() -> bool {
    HAS_CORE.load(Relaxed)
}

/// It never ends, since the driver's clean-up of a thread could meet that of the process. While it polls
/// it reads nothing that shares a cache line with what the program's thread writes, but the ring's end.
fn run() {
    let has_cores = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let adapts = settings::auto_graph() == AutoGraph::On;
    let (mut core, mut is_polling) = (SpareCore::default(), false);
    // The queue's end, and since when it has been there.
    let (mut written, mut since) = (0, 0);
    loop {
        let now = os::now();
        let may_poll = has_cores && (!adapts || core.is_spare(now));
        if std::mem::replace(&mut is_polling, may_poll) != may_poll {
            HAS_CORE.store(may_poll, Relaxed);
        }
        if std::mem::replace(&mut written, RING.written()) != written {
            since = now;
        }
        let reader = Reader::Worker { adapts };
        if is_polling
            && RING.read_position() < written
            && queue::try_submitter(|it| read_all(it, reader)).is_some()
        {
            core.note(os::now() - now, 0);
            continue;
        }
        if now - since >= DEADLINE && !RING.is_drained() {
            queue::try_submitter(|submitter| expire(submitter, written));
        } else if now - since >= if is_polling { POLLING } else { TICKING }
            && RING.may_worker_sleep(&mut lock(&PRODUCER.0).writer)
        {
            thread::park();
            continue;
        }
        if is_polling {
            let began = os::now();
            if !poll(written) {
                thread::yield_now();
            }
            core.note(0, os::now() - began);
        } else {
            thread::sleep(Duration::from_nanos(DEADLINE));
        }
    }
}

/// It keeps the lock for as long as more comes, since the driver's state is in this core's caches.
fn read_all(submitter: &mut Submitter, reader: Reader) {
    while RING.read_position() < RING.written() {
        submitter.read(RING.written(), reader);
    }
}

fn poll(written: u64) -> bool {
    (0..POLLS).any(|_| {
        std::hint::spin_loop();
        RING.written() != written
    })
}

fn expire(submitter: &mut Submitter, written: u64) {
    if RING.written() == written && !RING.is_drained() {
        TOTALS.deadlines.fetch_add(1, Relaxed);
        submitter.read(written, Reader::Helper);
        submitter.flush();
    }
}
