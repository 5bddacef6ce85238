//! What a process's loops can gain: `graph-starvation`, `host-sync` and `graph-no-gain`.
//!
//! All are notes, since each may be intended. A report ranks them by the time to be had.

use graphwarden_core::event::TimedKind;

use super::found::{Collect, Found};
use super::loss::{Loss, MIN_LAUNCHES};
use crate::finding::churn::{Episode, EpisodeKind};
use crate::finding::{FindingId, Severity};
use crate::report::loops::{LoopReport, WaitSite};
use crate::state::ProcessState;
use crate::state::loops::sums::{Loop, Shape};

/// A loop with less than this share of the longest one's time is not worth a finding.
const LEAST_SHARE: f64 = 0.1;
/// The host launches an operation in less than a third of this many nanoseconds.
const LONG_OPERATION: f64 = 30_000.0;
/// A GPU that is the bottleneck works for this share of the time.
const BUSY: f64 = 0.7;
const MANY_GRAPHS: f64 = 8.0;
/// A wait that comes in fewer of the iterations is for logging.
pub const REGULAR_WAIT: f64 = 0.5;

/// A loop that is launched eagerly, and would be faster as a graph.
pub struct EagerLoop {
    pub report: LoopReport,
    /// What is replayed of the same work for smaller sizes.
    pub missed: Option<MissedSizes>,
}

pub struct MissedSizes {
    pub replayed: LoopReport,
    /// The bytes that all sizes are a multiple of. The others are in that unit.
    pub unit: u32,
    pub largest_replayed: u32,
    /// The least and the most.
    pub eager: [u32; 2],
    pub to_add: Vec<u32>,
}

/// A wait that parts an iteration's graphs, or keeps the host from running ahead.
pub struct InnerWait {
    pub report: LoopReport,
    pub site: WaitSite,
}

pub struct NoGain {
    pub report: LoopReport,
    pub reason: Reason,
}

#[derive(Clone, Copy)]
pub enum Reason {
    BoundByGpu,
    TinyGraphs,
    /// With the nanoseconds of the copies and of the graphs.
    InputCopy([f64; 2]),
}

/// Says whether it has judged a loop of eager launches.
pub fn found<C>(state: &ProcessState, all: &mut C) -> bool
where
    C: Collect<EagerLoop> + Collect<InnerWait> + Collect<NoGain>,
{
    let loops = state.loops.all();
    let lasting = || loops.iter().filter(|it| it.iterations >= state.thresholds().starved as f64);
    let least = lasting().next().map_or(0.0, |longest| LEAST_SHARE * longest.total_time());
    let mut has_judged_eager = false;
    for own in lasting().filter(|it| it.total_time() >= least) {
        let checks = LoopChecks {
            own,
            shape: own.shape(),
            report: state.loops.describe(own, &state.names),
            state,
        };
        let replayed = checks.replayed(&loops);
        let missed = replayed.and_then(|it| checks.missed_sizes(it));
        // Such as warm-ups and prefills. A key's detectors know whether their variants recur.
        if replayed.is_some() && missed.is_none() {
            continue;
        }
        match checks.eager(replayed, missed) {
            Some(eager) => all.collect(vec![eager]),
            None => all.collect(Vec::from_iter(checks.inner_wait())),
        }
        all.collect(Vec::from_iter(checks.no_gain()));
        has_judged_eager |= checks.is_mostly_eager();
    }
    has_judged_eager
}

struct LoopChecks<'a> {
    own: &'a Loop,
    shape: Shape,
    report: LoopReport,
    state: &'a ProcessState,
}

impl LoopChecks<'_> {
    /// `None` if saving that many nanoseconds in each iteration is not worth a user's time.
    fn saving(&self, id: FindingId, saved: f64) -> Option<Found> {
        let (own, thresholds) = (self.own, self.state.thresholds());
        let now = own.iteration_time();
        let saved = saved.min(now - 1.0);
        (saved >= thresholds.loss * now).then_some(())?;
        let episode = Episode {
            kind: EpisodeKind::Finding(id),
            start_s: own.span[0].saturating_sub(self.state.work.shared.clock.origin) as f64 / 1e9,
            end_s: None,
            first_step: 1,
            last_step: self.report.iterations,
            recovery: None,
            recovered_step: None,
            time_lost_ms: Some(saved * own.iterations / 1e6),
            variant: None,
            mean_us: None,
        };
        Some(Found {
            loss: Some(Loss::predicted(saved * own.iterations, own.total_time())),
            speedup: Some(self.speedup(saved)),
            episodes: vec![episode],
            ..self.remark(id)
        })
    }

    /// Without the GPU's time, `as_graph` is a bound, and half of what that would save is the estimate.
    fn as_one_graph(&self, id: FindingId, as_graph: f64) -> Option<Found> {
        let now = self.own.iteration_time();
        if self.own.gpu_time().is_some() {
            return self.saving(id, now - as_graph);
        }
        let found = self.saving(id, (now - as_graph) / 2.0)?;
        Some(Found { speedup: None, speedup_at_most: Some(self.speedup(now - as_graph)), ..found })
    }

    /// How many times as fast the process gets if each iteration saves that many nanoseconds. Its other work stays.
    fn speedup(&self, saved: f64) -> f64 {
        let all = self.own.iteration_time() + self.own.other_work_time();
        all / (all - saved)
    }

    fn remark(&self, id: FindingId) -> Found {
        Found { count: self.report.iterations, ..Found::new(id, Severity::Note).proven_if(false) }
    }

    fn is_mostly_eager(&self) -> bool {
        self.shape.eager_kernels >= MIN_LAUNCHES.into() && self.shape.eager >= self.shape.graphed
    }

    /// The loop that replays about as much work as this one launches eagerly.
    fn replayed<'a>(&self, loops: &'a [Loop]) -> Option<&'a Loop> {
        loops.iter().find(|other| {
            let shape = other.shape();
            self.is_mostly_eager()
                && shape.graphed > shape.eager
                && shape.is_as_large_as(&self.shape)
        })
    }

    fn eager(
        &self,
        replayed: Option<&Loop>,
        missed: Option<MissedSizes>,
    ) -> Option<(Found, EagerLoop)> {
        self.is_mostly_eager().then_some(())?;
        let prediction = self.own.prediction();
        // More work takes no less than the replays of the smaller sizes do.
        let least = replayed.filter(|_| prediction.gpu_time.is_none());
        let as_graph = prediction.as_graph.max(least.map_or(0.0, Loop::iteration_time));
        let found = self.as_one_graph(FindingId::GraphStarvation, as_graph)?;
        Some((found, EagerLoop { report: self.report.clone(), missed }))
    }

    fn missed_sizes(&self, replayed: &Loop) -> Option<MissedSizes> {
        let (sizes, largest) = (&self.own.sizes, *replayed.sizes.keys().last()?);
        let (least, most) = (*sizes.keys().find(|&&it| it > largest)?, *sizes.keys().last()?);
        let missed = Vec::from_iter(sizes.range(least..).map(|(&size, &count)| (size, count)));
        let all = missed.iter().map(|(_, count)| count).sum::<u64>();
        (2 * all > sizes.values().sum()).then_some(())?;
        let unit = sizes.keys().chain(replayed.sizes.keys()).copied().fold(0, common_divisor);
        // Each of three graphs would take a third of the iterations, padded to its size.
        let at_third = |third: u64| {
            let mut below = 0;
            let reaches = |(_, count): &&(u32, u64)| {
                below += count;
                3 * below >= third * all
            };
            missed.iter().find(reaches).map(|(size, _)| size / unit)
        };
        let mut to_add = Vec::from_iter((1..=3).filter_map(at_third));
        to_add.dedup();
        Some(MissedSizes {
            replayed: self.state.loops.describe(replayed, &self.state.names),
            unit,
            largest_replayed: largest / unit,
            eager: [least / unit, most / unit],
            to_add,
        })
    }

    /// A loop may need one wait in each iteration, for its result.
    fn inner_wait(&self) -> Option<(Found, InnerWait)> {
        let waits = &self.report.waits;
        let regular = || waits.iter().filter(|it| it.waits >= REGULAR_WAIT);
        (regular().map(|it| it.waits).sum::<f64>() >= 1.0 + REGULAR_WAIT).then_some(())?;
        let needed =
            regular().filter(|it| it.waits < 1.0 + REGULAR_WAIT).max_by_key(|it| it.idle_us as u64);
        let inner = || regular().filter(|&it| Some(it) != needed);
        let site = inner().max_by_key(|it| it.idle_us as u64)?;
        let found = if self.shape.graphs >= 1.0 + REGULAR_WAIT && !self.is_mostly_eager() {
            // Without the waits, the graphs between them are one.
            let share = site.idle_us / inner().map(|it| it.idle_us).sum::<f64>().max(1.0);
            let now = self.own.iteration_time();
            self.as_one_graph(
                FindingId::HostSync,
                now - share * (now - self.own.prediction().as_graph),
            )?
        } else {
            // Eager launches take the host's time all the same.
            let kept = if needed.is_some() { 0.0 } else { 1.0 / site.waits };
            self.saving(FindingId::HostSync, 1e3 * (1.0 - kept) * site.idle_us.min(site.waited_us))?
        };
        Some((found, InnerWait { report: self.report.clone(), site: site.clone() }))
    }

    fn no_gain(&self) -> Option<(Found, NoGain)> {
        const ID: FindingId = FindingId::GraphNoGain;
        let (own, Shape { graphs, graphed, eager_kernels, .. }) = (self.own, self.shape);
        let copies = own.gpu_time_of(TimedKind::LAUNCHES).zip(own.gpu_time_of(TimedKind::COPY));
        let times = copies
            .zip(own.gpu_time_of(TimedKind::GRAPH))
            .map(|((on, to), graphs)| [on + to, graphs]);
        let outweighs = |[copies, in_graphs]: &[f64; 2]| {
            self.shape.has_graph()
                && eager_kernels < 1.0
                && *copies >= in_graphs.max(LONG_OPERATION)
        };
        let (found, reason) = if let Some(times) = times.filter(outweighs) {
            (self.saving(ID, times[0])?, Reason::InputCopy(times))
        } else if own.gpu_time().is_some_and(|gpu| self.is_bound_by(gpu)) {
            (self.remark(ID), Reason::BoundByGpu)
        } else if graphs >= MANY_GRAPHS && graphed < graphs * f64::from(MIN_LAUNCHES) {
            (self.as_one_graph(ID, own.prediction().as_graph)?, Reason::TinyGraphs)
        } else {
            return None;
        };
        Some((found, NoGain { report: self.report.clone(), reason }))
    }

    fn is_bound_by(&self, gpu_time: f64) -> bool {
        let now = self.own.iteration_time();
        match self.is_mostly_eager() {
            _ if gpu_time < BUSY * now => false,
            true => now - self.own.prediction().as_graph < self.state.thresholds().loss * now,
            false => {
                self.shape.has_graph()
                    && gpu_time >= LONG_OPERATION * self.shape.operations()
                    && self.inner_wait().is_none()
            }
        }
    }
}

fn common_divisor(one: u32, other: u32) -> u32 {
    if other == 0 { one } else { common_divisor(other, one % other) }
}
