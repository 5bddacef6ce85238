//! Why the runs of launches that `--auto-graph` can queue have ended.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use graphwarden_core::event::RunsEnded;

use super::EventWriter;
use crate::cuda::call_info::CallNumber;

#[derive(Clone, Copy)]
pub enum RunEnd {
    Call(CallNumber),
    /// A call that has no `CallNumber`, such as one without a hook.
    Named(&'static [u8]),
    EagerLaunch,
    OtherThread,
    Length,
}

/// The first is for the named calls that `NAMES` has no room for. The rest follow the variants without a field.
const REASONS: [&str; 4] =
    ["another call", "a launch that has to be eager", "a launch by another thread", "their length"];
const FIRST_NAMED: usize = REASONS.len();
const FIRST_NUMBERED: usize = FIRST_NAMED + NAMES.len();

/// In the order in which they first ended a run.
static NAMES: [OnceLock<&[u8]>; 32] = [const { OnceLock::new() }; _];
static COUNTS: [AtomicU64; FIRST_NUMBERED + CallNumber::LIMIT] = [const { AtomicU64::new(0) }; _];
/// The sum of the counts, now and when they were last sent.
static ALL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

pub fn count(end: RunEnd) {
    let index = match end {
        RunEnd::EagerLaunch => 1,
        RunEnd::OtherThread => 2,
        RunEnd::Length => 3,
        RunEnd::Named(name) => {
            let place = NAMES.iter().position(|it| *it.get_or_init(|| name) == name);
            place.map_or(0, |place| FIRST_NAMED + place)
        }
        RunEnd::Call(call) => FIRST_NUMBERED + usize::from(call.0),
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
        let reason = match index {
            ..FIRST_NAMED => REASONS[index].as_bytes(),
            FIRST_NAMED..FIRST_NUMBERED => {
                NAMES[index - FIRST_NAMED].get().copied().unwrap_or_default()
            }
            _ => CallNumber((index - FIRST_NUMBERED) as u16).name(),
        };
        out.emit_named(&RunsEnded { count }, reason);
    }
}
