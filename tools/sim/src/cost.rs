//! What calls cost the host and work costs the device, in nanoseconds, after an H200.

use std::time::{Duration, Instant};

pub const KERNEL_LAUNCH: u64 = 2500;
pub const TRANSFER: u64 = 2000;
pub const GRAPH_LAUNCH: u64 = 1300;
pub const EVENT_RECORD: u64 = 110;
pub const TIMED_EVENT_RECORD: u64 = 700;
pub const CAPTURE_NODE: u64 = 310;
pub const INSTANTIATE_NODE: u64 = 580;
pub const UPDATE_NODE: u64 = 60;
pub const MAP_MIB: u64 = 8000;
pub const UNMAP_MIB: u64 = 2000;

/// Device time of a kernel, copy or memset. A GPU takes 750, but hides it behind the next
/// eager launch. Here the two add up, so this figure keeps a replay three times faster.
pub const DEVICE_OPERATION: u64 = 1200;

/// Returns at `deadline`, spinning for the last stretch because a sleep overshoots.
pub fn pass_time_until(deadline: Instant) {
    const SPIN: Duration = Duration::from_micros(500);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        if left > SPIN * 2 {
            std::thread::sleep(left - SPIN);
        } else {
            std::hint::spin_loop();
        }
    }
}
