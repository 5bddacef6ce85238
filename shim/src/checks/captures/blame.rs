//! Reports how each call bears on a capture's invalidation.
//!
//! The thread that breaks a capture may still be inside the driver when another gets the error. So
//! each call reports only what it knows itself, and the daemon picks the culprit among them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::{
    Blame, CaptureHit, CaptureMode, Origin, PassedLimit, Remedy, StackId, ThreadId,
};
use graphwarden_core::hash::KernelId;

use super::{Caller, guard};
use crate::cuda::Status;
use crate::cuda::call_info::{CallClass, CallInfo};
use crate::state::captures;
use crate::state::captures::{Capture, Health, forks};
use crate::sys::{lock, os};
use crate::telemetry::{EventWriter, origin};

/// A thread that polls is refused thousands of times in one capture.
const MOST_REPORTED: u32 = 64;
/// Of the errors that follow from an earlier one, the first few get stacks.
const MOST_WITH_STACKS: u32 = 4;
/// For how many nanoseconds after a broken capture has ended a failed call can still be linked to it.
const BLAME_WINDOW: u64 = 1_000_000_000;

/// A capture, and how it was just before a call.
pub struct Watched {
    pub capture: Arc<Capture>,
    pub before: Health,
}

struct CallResult<'a> {
    info: &'a CallInfo,
    status: Status,
    remedy: Remedy,
    /// For a launch, its kernel and the limit that it has passed.
    launch: (KernelId, PassedLimit),
}

pub fn success(out: &mut EventWriter, info: &CallInfo, status: Status, watched: &[Watched]) {
    let class = info.class;
    for Watched { capture, before } in watched.iter().filter(|w| w.before != Health::Broken) {
        let after = capture.health(out.id);
        let is_known_to_break = class.releases() && class.is_forbidden();
        let blame = match after {
            Health::Broken if is_known_to_break && *before == Health::Intact => Blame::SILENT,
            Health::Broken => Blame::SUSPECT,
            Health::Unknown if is_known_to_break => Blame::SUSPECT,
            _ => continue,
        };
        CallResult::new(info, status, Remedy::NONE).report(out, capture, blame, after);
    }
}

/// A repair has kept the call from invalidating `capture`.
pub fn spared(out: &mut EventWriter, info: &CallInfo, remedy: Remedy, capture: &Capture) {
    {
        let spared = &mut lock(&capture.state).verdicts.spared;
        if spared.contains(&info.call()) {
            return;
        }
        spared.push(info.call());
    }
    CallResult::new(info, Status::SUCCESS, remedy).report(
        out,
        capture,
        Blame::SPARED,
        Health::Intact,
    );
}

#[cold]
pub fn failure(
    caller: &mut Caller,
    info: &CallInfo,
    status: Status,
    watched: &[Watched],
    remedy: Remedy,
) {
    let named =
        caller.captures.failed_to_end.take().or_else(|| guard::capture_of_stream(caller, info));
    // That is the context's failure, and no capture's.
    if status.is_sticky() {
        return;
    }
    let launch = std::mem::take(&mut caller.refusals.in_broken_capture);
    let (out, result) = (&mut *caller.out, CallResult { info, status, remedy, launch });
    let is_named = |capture: &Capture| named.as_ref().is_some_and(|named| named.id == capture.id);
    let mut candidates =
        Vec::from_iter(named.iter().chain(watched.iter().map(|w| &w.capture)).cloned());
    for capture in possible_causes(out.id, info, status, named.is_some()) {
        if candidates.iter().all(|known| known.id != capture.id) {
            candidates.push(capture);
        }
    }

    let (mut explained, mut intact) = (false, None);
    for capture in &candidates {
        let watched = watched.iter().find(|watched| watched.capture.id == capture.id);
        let is_unrelated = watched.is_none() && !is_named(capture);
        // An ended capture is linked only to an error that no other capture explains.
        if is_unrelated && !capture.is_open() && explained {
            continue;
        }
        let after = capture.health(out.id);
        if after == Health::Intact {
            intact = intact.or(Some(capture));
            continue;
        }
        let is_first = status != Status::STREAM_CAPTURE_INVALIDATED
            && match watched.map(|watched| watched.before) {
                Some(Health::Intact) => true,
                Some(Health::Broken) => false,
                _ => {
                    let verdicts = &lock(&capture.state).verdicts;
                    !verdicts.has_culprit && verdicts.known_to != Some(out.id)
                }
            };
        let blame = match (is_first, status.is_about_capture()) {
            (true, true) => Blame::REFUSED,
            (true, false) => Blame::SUSPECT,
            (false, true) => Blame::LATER,
            (false, false) => continue,
        };
        explained = true;
        result.report(out, capture, blame, after);
    }

    let lost_work = info.class == CallClass::Work && named.is_some();
    if let Some(capture) = intact.filter(|capture| !explained && capture.is_open())
        && (status.is_about_capture() || lost_work)
        && status != Status::STREAM_CAPTURE_INVALIDATED
    {
        result.report(out, capture, Blame::SURVIVED, Health::Intact);
    }
}

/// The captures that CUDA's rules allow to be the reason for `status`.
fn possible_causes(
    thread: ThreadId,
    info: &CallInfo,
    status: Status,
    names_capture: bool,
) -> Vec<Arc<Capture>> {
    if !status.is_about_capture() {
        return Vec::new();
    }
    let awaited = (info.class == CallClass::DeviceWait).then(|| guard::awaited_context(info));
    let could_cause = |capture: &Capture| {
        let is_own = capture.began.thread == thread;
        match status {
            Status::STREAM_CAPTURE_MERGE | Status::STREAM_CAPTURE_IMPLICIT => true,
            _ if names_capture => false,
            Status::STREAM_CAPTURE_UNSUPPORTED => {
                is_own
                    || capture.mode == CaptureMode::GLOBAL
                    || awaited == Some(Some(capture.stream.context.handle))
            }
            Status::STREAM_CAPTURE_INVALIDATED => is_own,
            _ => true,
        }
    };
    // A thread's calls do not overlap, so it has not been inside one since its own capture ended.
    let is_recent = |capture: &Capture| {
        capture.failed_at().is_none_or(|at| {
            capture.began.thread != thread && os::now().saturating_sub(at) < BLAME_WINDOW
        })
    };
    let mut captures = captures::open_and_broken();
    captures.retain(|capture| could_cause(capture) && is_recent(capture));
    captures
}

impl<'a> CallResult<'a> {
    fn new(info: &'a CallInfo, status: Status, remedy: Remedy) -> Self {
        Self { info, status, remedy, launch: Default::default() }
    }

    fn report(&self, out: &mut EventWriter, capture: &Capture, blame: Blame, health: Health) {
        if capture.is_throwaway.load(Relaxed) {
            return;
        }
        let invalid = health == Health::Broken;
        let is_early = {
            let verdicts = &mut lock(&capture.state).verdicts;
            let is_culprit = invalid && matches!(blame, Blame::REFUSED | Blame::SILENT);
            let is_first_sign = invalid && verdicts.known_to.is_none();
            verdicts.has_culprit |= is_culprit;
            verdicts.known_to = if invalid { Some(out.id) } else { verdicts.known_to };
            verdicts.told = verdicts.told.saturating_add(1);
            if verdicts.told > MOST_REPORTED && !is_culprit && !is_first_sign {
                return;
            }
            is_first_sign || verdicts.told <= MOST_WITH_STACKS
        };
        let mut call = Origin { time: os::now(), thread: out.id, stack: StackId::NONE };
        if is_early || blame != Blame::LATER {
            call.stack = origin::FINDINGS.origin(out).stack;
        }
        let unjoined = self.status == Status::STREAM_CAPTURE_UNJOINED;
        let (fork, forked, last) =
            unjoined.then(|| forks::unjoined(capture)).flatten().unwrap_or_default();
        if call.stack != StackId::NONE {
            out.send_thread_name(out.id);
            out.send_thread_name(capture.began.thread);
        }
        origin::send(out, [capture.began.stack, call.stack, forked.stack, last.stack]);
        let hit = CaptureHit {
            capture: capture.id,
            mode: capture.mode,
            stream: capture.stream.id,
            blame,
            status: self.status,
            remedy: self.remedy,
            invalid: invalid.into(),
            fork,
            forked,
            began: capture.began,
            call,
            last_kernel: last.user.1,
            last_kind: last.user.0,
            last_stack: last.stack,
            kernel: self.launch.0,
            passed: self.launch.1,
        };
        out.emit_named(&hit, self.info.call().name());
    }
}
