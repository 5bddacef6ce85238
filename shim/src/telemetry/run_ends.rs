//! Why the runs of launches that `--auto-graph` can queue have ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::RunsEnded;

use super::EventWriter;
use crate::cuda::call_info::CallNumber;

#[derive(Clone, Copy)]
pub enum RunEnd {
    Call(CallNumber),
    OtherCall,
    EagerLaunch,
    OtherThread,
    Length,
}

/// In the order of the variants after the first.
const REASONS: [&str; 4] = [
    "a call that is not followed",
    "a launch that has to be eager",
    "a launch by another thread",
    "their length",
];
const MOST_CALLS: usize = 1024;

static COUNTS: [AtomicU64; REASONS.len() + MOST_CALLS] = [const { AtomicU64::new(0) }; _];
/// The sum of the counts, now and when they were last sent.
static ALL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

pub fn count(end: RunEnd) {
    let index = match end {
        RunEnd::OtherCall => 0,
        RunEnd::EagerLaunch => 1,
        RunEnd::OtherThread => 2,
        RunEnd::Length => 3,
        RunEnd::Call(call) => REASONS.len() + usize::from(call.0),
    };
    COUNTS.get(index).unwrap_or(&COUNTS[0]).fetch_add(1, Relaxed);
    ALL[0].fetch_add(1, Relaxed);
}

/// Whether the counts have grown by an eighth since they were sent.
pub fn are_due() -> bool {
    8 * ALL[0].load(Relaxed) > 9 * ALL[1].load(Relaxed)
}

#[cold]
pub fn send(out: &mut EventWriter) {
    ALL[1].store(ALL[0].load(Relaxed), Relaxed);
    for (index, count) in
        COUNTS.iter().map(|it| it.load(Relaxed)).enumerate().filter(|(_, count)| *count > 0)
    {
        let call = || CallNumber((index - REASONS.len()) as u16).name();
        out.emit_named(
            &RunsEnded { count },
            REASONS.get(index).map_or_else(call, |it| it.as_bytes()),
        );
    }
}
