//! Threads that are closing an NCCL communicator. From 2.26 on, NCCL waits there, outside the driver,
//! until every graph that captured one of the communicator's collectives has been destroyed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use graphwarden_core::event::{Origin, Pending, StackId, WaitKind};

use super::{Timer, Waiter, send_for};
use crate::state::exec::{EXECS, Version};
use crate::state::kernel;
use crate::sys::{lock, os};
use crate::telemetry::{EventWriter, origin};

const MOST_GRAPHS: usize = 256;
const MOST_CAPTURED: usize = 1 << 14;

struct Closing {
    waiter: Waiter,
    communicator: usize,
    stack: StackId,
    timer: Timer,
}

static CLOSING: Mutex<Vec<Closing>> = Mutex::new(Vec::new());
/// When a capture began, and a communicator that it has had a collective of.
static CAPTURED: Mutex<BTreeSet<(u64, usize)>> = Mutex::new(BTreeSet::new());

pub fn note_captured(capture: Origin, communicator: usize) {
    let all = &mut *lock(&CAPTURED);
    all.insert((capture.time, communicator));
    if let Some(&(oldest, _)) = all.first().filter(|_| all.len() > MOST_CAPTURED) {
        *all = all.split_off(&(oldest + 1, 0));
    }
}

pub fn begin(out: &EventWriter, call: &'static [u8], communicator: usize) {
    let stack = origin::FINDINGS.origin_on_credit(out).stack;
    let (waiter, timer) = (Waiter { thread: out.id, call }, Timer::new(os::now()));
    lock(&CLOSING).push(Closing { waiter, communicator, stack, timer });
}

pub fn end(out: &mut EventWriter) {
    let thread = out.id;
    let all = &mut *lock(&CLOSING);
    all.extract_if(.., |it| it.waiter.thread == thread).for_each(|it| it.timer.end(out, thread));
}

pub(super) fn look(out: &mut EventWriter, now: u64) {
    for Closing { waiter, communicator, stack, timer } in lock(&CLOSING).iter_mut() {
        let graphs = if timer.is_due(now) { holders_of(*communicator) } else { Vec::new() };
        for version in &graphs {
            origin::send(out, [*stack, version.built.stack]);
            send_for(
                out,
                waiter.thread,
                &Pending { exec: version.exec, ..Pending::default() },
                b"",
            );
        }
        if !graphs.is_empty() {
            timer.report(out, *waiter, WaitKind::CLOSING, *stack);
        }
    }
}

/// A graph whose collectives' calls were not seen may hold any communicator.
fn may_hold(version: &Version, communicator: usize) -> bool {
    let (all, began) = (lock(&CAPTURED), version.built.time);
    all.contains(&(began, communicator)) || all.range((began, 0)..(began + 1, 0)).next().is_none()
}

fn holders_of(communicator: usize) -> Vec<Arc<Version>> {
    if !kernel::has_collectives() {
        return Vec::new();
    }
    let has_one = |it: &Arc<Version>| it.with_analysis(|it| kernel::has_collectives_in(&it.graph));
    let mut execs = EXECS.all();
    execs.sort_by_key(|exec| exec.id);
    let versions = execs.iter().filter_map(|exec| exec.version());
    versions.filter(|it| may_hold(it, communicator)).filter(has_one).take(MOST_GRAPHS).collect()
}
