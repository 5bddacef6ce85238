//! Long pauses of the host that end in a kernel's first launch.

use graphwarden_core::event::Stalled;
use graphwarden_core::hash::KernelId;

use super::{EventWriter, origin};
use crate::sys::os;

/// Compiling, tuning and loading all end in a kernel's first launch, so only those launches are timed.
#[derive(Default)]
pub struct StallWatch {
    last_first_launch: u64,
}

impl StallWatch {
    /// The launch has returned. It `began` on a stream that was last seen at work at `last_active`.
    #[cold]
    pub fn first_launch(
        &mut self,
        out: &mut EventWriter,
        kernel: KernelId,
        last_active: u64,
        began: u64,
    ) {
        let now = os::now();
        let since = std::mem::replace(&mut self.last_first_launch, now).max(last_active);
        if now.saturating_sub(since) >= Stalled::SHORTEST {
            let stack = origin::of_launch(out, now, true).unwrap_or_default();
            out.emit_at(now, &Stalled { since, took: now - began, kernel, stack, reserved: 0 });
        }
    }
}
