//! The simulated device. It runs nothing until it must, on the thread that needs the result.

mod differential;
mod host;
pub mod idle;
mod schedule;
mod twins;
mod value;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use host::HostCall;
pub use schedule::{OpId, Rank, Schedule};
use twins::End;
pub use twins::Twin;
pub use value::{ValueWait, Word};

use crate::boundary::layout::Memset;
use crate::cost;
use crate::graph::Replay;
use crate::launch::Launch;
use crate::memory::{Address, Transfer};
use crate::settings::SETTINGS;
use crate::state::{Id, Sim};
use crate::status::{Error, Res};

/// A real launch queue is finite too.
const BACKLOG_LIMIT: usize = 4096;
/// Virtual nanoseconds that a second poll lets pass. Later polls double it, up to 256 times.
const POLL_STEP: u64 = 4000;
/// A kernel of this many nanoseconds ends by the real clock, so that a host can watch it hang.
const REAL_TIME: u64 = 3_000_000_000;

#[derive(Clone, Default)]
pub enum Work {
    #[default]
    Nothing,
    Kernel(Arc<Launch>),
    Copy(Arc<Transfer>),
    /// A copy whose source was read when it was submitted.
    StagedCopy(Arc<Transfer>, Vec<u8>),
    Memset(Memset),
    /// An allocation or a free: either leaves the memory's content undefined.
    Scramble(Address, usize),
    Stamp(Arc<Stamp>),
    Host(HostCall),
    WaitValue(ValueWait),
    WriteValue(Word, u64),
    Replay(Box<Replay>),
}

impl Work {
    /// What is left of it after a fault. A launch still has to release the events of its nodes,
    /// and `cuda.h` promises that a stream callback is told of the error.
    fn cancelled(self) -> Work {
        match self {
            Work::Stamp(_) | Work::Replay(_) => self,
            Work::Host(HostCall::Callback(callback, stream, data)) => {
                Work::Host(HostCall::Failed(callback, stream, data))
            }
            _ => Work::Nothing,
        }
    }
}

/// The time at which an event was reached.
pub struct Stamp {
    submitted: u64,
    pub reached: OnceLock<u64>,
}

impl Stamp {
    pub fn new(submitted: Instant) -> Arc<Stamp> {
        static EPOCH: OnceLock<Instant> = OnceLock::new();
        let submitted = (submitted - *EPOCH.get_or_init(|| submitted)).as_nanos() as u64;
        Arc::new(Stamp { submitted, reached: OnceLock::new() })
    }
}

#[derive(Default)]
pub struct Engine {
    pub schedule: Schedule,
    value_waits: Vec<(OpId, ValueWait)>,
    in_real_time: Vec<(OpId, Instant)>,
    host: host::HostFunctions,
    /// Time that the device spent waiting for the host. Event times include it.
    idle_time: u64,
    /// Kernels, copies and memsets run so far.
    operations: u64,
    /// How often work was given the chance to run.
    batches: u64,
    /// Contexts in which a kernel has used an illegal address. A reset gives a context a new id.
    pub faulted: BTreeSet<Id>,
}

impl Engine {
    fn is_cancelled(&self, op: OpId) -> bool {
        self.schedule.context(op).is_some_and(|context| self.faulted.contains(&context))
    }
}

impl Sim {
    /// Runs work for a waiting host, and says whether all of `ops` have finished.
    pub fn run_towards(&mut self, ops: &[OpId]) -> bool {
        if !self.engine.schedule.all_finished(ops) {
            self.advance_and_pay(|schedule| schedule.all_finished(ops));
        }
        self.engine.schedule.all_finished(ops)
    }

    /// Answers a query about `ops`, which were asked about `earlier_polls` times before.
    pub fn poll(&mut self, ops: &[OpId], earlier_polls: u32) -> Res {
        if earlier_polls > 0 && !self.engine.schedule.all_finished(ops) {
            let before = self.engine.operations;
            let step = POLL_STEP << (earlier_polls - 1).min(8);
            self.advance(step, |schedule| schedule.all_finished(ops));
            // A query must not block, so long kernels cost it nothing.
            self.cost += (self.engine.operations - before) * cost::DEVICE_OPERATION;
        }
        let finished = self.engine.schedule.all_finished(ops);
        finished.then_some(()).ok_or(Error::NotReady)
    }

    pub fn relieve_backlog(&mut self) {
        if self.engine.schedule.pending() > BACKLOG_LIMIT {
            self.advance_and_pay(|schedule| schedule.pending() <= BACKLOG_LIMIT / 2);
        }
    }

    fn advance_and_pay(&mut self, enough: impl Fn(&Schedule) -> bool) {
        let before = self.engine.schedule.clock;
        self.advance(u64::MAX, enough);
        self.cost = self.cost.saturating_add(self.engine.schedule.clock - before);
    }

    /// Runs all short work on every stream. Then, unless that was `enough`, lets a host function
    /// run or a long kernel end within `time`, and repeats. Never blocks.
    fn advance(&mut self, time: u64, enough: impl Fn(&Schedule) -> bool) {
        self.engine.batches += 1;
        let horizon = self.engine.schedule.clock.saturating_add(time);
        loop {
            self.retry_waits();
            if let Some((op, rank, work)) = self.engine.schedule.start_next() {
                self.perform(op, rank, work);
            } else if enough(&self.engine.schedule)
                || self.engine.host.take_turn()
                || !self.engine.schedule.pass_time(horizon)
            {
                return self.engine.schedule.end_batch();
            }
        }
    }

    fn perform(&mut self, op: OpId, rank: Rank, work: Work) {
        let (engine, space) = (&mut self.engine, &mut self.memory.space);
        let work = if engine.is_cancelled(op) { work.cancelled() } else { work };
        if let Work::Kernel(_) | Work::Copy(_) | Work::StagedCopy(..) | Work::Memset(_) = work {
            engine.operations += 1;
            engine.schedule.clock = engine.schedule.clock.saturating_add(cost::DEVICE_OPERATION);
        }
        match work {
            Work::Nothing => {}
            Work::Kernel(launch) => match launch.code.twin.map(|twin| twin.run(&launch, space)) {
                Some(End::After { nanoseconds }) if SETTINGS.costs && nanoseconds >= REAL_TIME => {
                    let end = Instant::now() + Duration::from_nanos(nanoseconds);
                    return engine.in_real_time.push((op, end));
                }
                Some(End::After { nanoseconds }) => {
                    return engine.schedule.finish_after(op, nanoseconds);
                }
                Some(End::When(wait)) => return engine.value_waits.push((op, wait)),
                Some(End::Faulting) => {
                    engine.faulted.insert(launch.context_id);
                    engine.schedule.abort(launch.context_id);
                }
                Some(End::Now) | None => {}
            },
            Work::Copy(transfer) => transfer.run(space),
            Work::StagedCopy(transfer, bytes) => transfer.run_staged(&bytes, space),
            Work::Memset(memset) => memset.run(space),
            Work::Scramble(address, size) => space.scramble(address, size),
            Work::Stamp(stamp) => {
                let clock = engine.schedule.clock;
                engine.idle_time = engine.idle_time.max(stamp.submitted.saturating_sub(clock));
                stamp.reached.get_or_init(|| clock.saturating_add(engine.idle_time));
            }
            Work::Host(call) => return engine.host.enqueue(op, call),
            Work::WaitValue(wait) => return engine.value_waits.push((op, wait)),
            Work::WriteValue(word, value) => word.write(value, space),
            Work::Replay(replay) => replay.expand(op, rank, &mut engine.schedule),
        }
        engine.schedule.finish(op);
    }

    fn retry_waits(&mut self) {
        let mut waits = std::mem::take(&mut self.engine.value_waits);
        waits.retain(|(op, wait)| {
            let over = self.engine.is_cancelled(*op) || wait.is_satisfied(&self.memory.space);
            if over {
                self.engine.schedule.finish(*op);
            }
            !over
        });
        self.engine.value_waits = waits;
        for (op, end) in std::mem::take(&mut self.engine.in_real_time) {
            match self.engine.is_cancelled(op) || end <= Instant::now() {
                true => self.engine.schedule.finish(op),
                false => self.engine.in_real_time.push((op, end)),
            }
        }
    }
}
