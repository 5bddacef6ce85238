//! The longest times that a process went without launching before a kernel's first launch, which is
//! where it compiles, tunes and loads.

use std::cmp::Reverse;

use graphwarden_core::event::Stalled;

use super::names::{Names, innermost};
use crate::report::loops::StallReport;

const MAX_STALLS: usize = 8;

/// Each with its length, the longest first.
#[derive(Default)]
pub struct Stalls(Vec<(u64, Stalled)>);

impl Stalls {
    pub fn add(&mut self, stall: &Stalled, ended: u64) {
        // A stream's first launch follows nothing that the shim saw.
        let since = if stall.since == 0 { ended.saturating_sub(stall.took) } else { stall.since };
        if ended.saturating_sub(since) >= Stalled::SHORTEST {
            self.0.push((ended - since, Stalled { since, ..*stall }));
            self.0.sort_by_key(|(length, _)| Reverse(*length));
            self.0.truncate(MAX_STALLS);
        }
    }

    /// `origin` is when the process initialised CUDA.
    pub fn report(&self, names: &Names, origin: u64) -> Vec<StallReport> {
        let report = |(length, stall): &(u64, Stalled)| StallReport {
            frames: innermost(names.call_site(stall.stack)),
            kernel: names.kernel(stall.kernel),
            start_s: stall.since.saturating_sub(origin) as f64 / 1e9,
            took_ms: *length as f64 / 1e6,
            in_launch_ms: stall.took as f64 / 1e6,
        };
        self.0.iter().map(report).collect()
    }
}
