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
    /// By its place in `UNHOOKED`.
    Unhooked(u8),
    OtherCall,
    EagerLaunch,
    OtherThread,
    Length,
}

impl RunEnd {
    pub fn unhooked(name: &'static [u8]) -> Self {
        let place = UNHOOKED.iter().position(|it| *it.get_or_init(|| name) == name);
        place.map_or(Self::OtherCall, |place| Self::Unhooked(place as u8))
    }
}

/// In the order of the variants that have no field.
const REASONS: [&str; 4] =
    ["another call", "a launch that has to be eager", "a launch by another thread", "their length"];
const FIRST_UNHOOKED: usize = REASONS.len();
const FIRST_HOOKED: usize = FIRST_UNHOOKED + UNHOOKED.len();

/// The names of the first entry points without a hook that have ended a run.
static UNHOOKED: [OnceLock<&[u8]>; 32] = [const { OnceLock::new() }; _];
static COUNTS: [AtomicU64; FIRST_HOOKED + CallNumber::LIMIT] = [const { AtomicU64::new(0) }; _];
/// The sum of the counts, now and when they were last sent.
static ALL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

pub fn count(end: RunEnd) {
    let index = match end {
        RunEnd::OtherCall => 0,
        RunEnd::EagerLaunch => 1,
        RunEnd::OtherThread => 2,
        RunEnd::Length => 3,
        RunEnd::Unhooked(place) => FIRST_UNHOOKED + usize::from(place),
        RunEnd::Call(call) => FIRST_HOOKED + usize::from(call.0),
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
            ..FIRST_UNHOOKED => REASONS[index].as_bytes(),
            FIRST_UNHOOKED..FIRST_HOOKED => {
                UNHOOKED[index - FIRST_UNHOOKED].get().copied().unwrap_or_default()
            }
            _ => CallNumber((index - FIRST_HOOKED) as u16).name(),
        };
        out.emit_named(&RunsEnded { count }, reason);
    }
}
