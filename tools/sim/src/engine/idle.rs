//! The thread that runs work for a host which waits without calling the driver.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use crate::call::{self, PROGRESS};
use crate::status::{Error, Res};

const TICK: Duration = Duration::from_millis(5);
/// Ticks without a call after which the host may be waiting.
const QUIET_TICKS: u32 = 4;
/// Ticks after which pending work runs whatever the host is doing.
const OVERDUE_TICKS: u32 = 400;
/// Processor time, in `/proc`'s hundredths of a second, that marks a thread as polling.
const POLLING_TIME: u64 = 3;

pub fn start() -> Res {
    let thread = std::thread::Builder::new().name("gw-sim-idle".into());
    thread.spawn(watch).map(drop).map_err(|_| Error::OperatingSystem)
}

/// What has been seen of the host since its latest call.
#[derive(Default)]
struct Silence {
    calls: u64,
    ticks: u32,
    first_processor_time: Option<u64>,
    waiting: bool,
}

impl Silence {
    /// A thread that is runnable but gets no processor is not waiting: the machine is busy.
    /// Running its work then would hide a race that the seed is meant to show.
    fn observe(&mut self, os_id: i32) {
        self.ticks += 1;
        let waiting = thread_status(os_id).is_none_or(|(runnable, time)| {
            let first = *self.first_processor_time.get_or_insert(time);
            !runnable || time >= first + POLLING_TIME
        });
        self.waiting = waiting && self.ticks >= QUIET_TICKS;
    }
}

fn watch() {
    let mut silence = Silence::default();
    let (mut batches, mut stalled_ticks) = (0, 0);
    loop {
        std::thread::sleep(TICK);
        let mut sim = call::lock();
        let has_work = sim.engine.schedule.pending() > 0;
        let stalled = has_work && sim.engine.batches == batches;
        stalled_ticks = if stalled { stalled_ticks + 1 } else { 0 };
        if !has_work || sim.calls != silence.calls {
            silence = Silence { calls: sim.calls, ..Silence::default() };
        } else if !silence.waiting {
            // The thread must not be seen asleep on our own lock.
            let os_id = sim.thread().os_id;
            drop(sim);
            silence.observe(os_id);
            sim = call::lock();
        }
        let overdue = stalled_ticks >= OVERDUE_TICKS;
        let began = Instant::now();
        let mut time = TICK * if overdue { stalled_ticks } else { 1 };
        // Going on as each host function returns saves a chain of them a tick apiece.
        while overdue || (silence.waiting && sim.calls == silence.calls) {
            sim.advance(std::mem::take(&mut time).as_nanos() as u64, |_| false);
            if !sim.engine.host.is_running() || began.elapsed() > TICK {
                break;
            }
            sim = PROGRESS.wait_timeout(sim, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        batches = sim.engine.batches;
    }
}

/// Whether a thread of this process wants a processor, and how much time it has had.
fn thread_status(os_id: i32) -> Option<(bool, u64)> {
    let stat = std::fs::read_to_string(format!("/proc/self/task/{os_id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let runnable = matches!(fields.next()?, "R" | "D");
    let user: u64 = fields.nth(10)?.parse().ok()?;
    let system: u64 = fields.next()?.parse().ok()?;
    Some((runnable, user + system))
}
