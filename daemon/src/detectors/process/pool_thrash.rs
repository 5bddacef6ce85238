//! `pool-thrash`: a stream-ordered pool gives its memory back at waits, and maps it again.
//!
//! The shim proves each remapping by the pool's size. What is left is whether they cost enough.

use std::collections::BTreeMap;

use graphwarden_core::event::{Body, Event, Origin, PoolRemapped, StackId};

use super::DetectInEvents;
use crate::detectors::found::Found;
use crate::detectors::loss::Loss;
use crate::finding::{FindingId, Severity};
use crate::state::ProcessState;

const MAX_POOLS: usize = 64;
const MAX_STACKS: usize = 64;
/// With fewer than `window` remappings, a warning takes this many times `least-loss`.
const LOSS_OF_FEW: f64 = 20.0;

/// One pool's remappings. Times are nanoseconds.
#[derive(Clone, Default)]
pub struct Thrash {
    pub latest: PoolRemapped,
    count: u64,
    pub lost: f64,
    slowest: f64,
    /// For how long the process was at work from the first to the latest.
    meanwhile: f64,
    /// When the latest came, by the clock and by the process's time at work.
    seen: Option<(u64, u64)>,
    sites: BTreeMap<StackId, Site>,
}

#[derive(Clone, Copy, Default)]
pub struct Site {
    pub origin: Origin,
    /// Of its latest allocation.
    pub bytes: u64,
    lost: f64,
}

#[derive(Default)]
pub struct Detector {
    pools: BTreeMap<u64, Thrash>,
}

impl DetectInEvents for Detector {
    type Details = Thrash;

    #[inline]
    fn observe(&mut self, event: &Event, state: &ProcessState) -> bool {
        let Body::PoolRemapped(new) = &event.body else { return false };
        if self.pools.len() < MAX_POOLS || self.pools.contains_key(&new.pool) {
            let origin = Origin { time: event.time, thread: event.thread, stack: new.stack };
            let active = state.work.shared.clock.active();
            self.pools.entry(new.pool).or_default().add(new, origin, active);
        }
        true
    }

    fn found(&self, state: &ProcessState) -> Vec<(Found, Thrash)> {
        self.pools.values().filter_map(|pool| Some((pool.found(state)?, pool.clone()))).collect()
    }
}

impl Thrash {
    fn add(&mut self, new: &PoolRemapped, origin: Origin, active: u64) {
        let took = new.took as f64;
        let lost = took * (new.remapped as f64 / new.mapped.max(1) as f64).min(1.0);
        // An allocation that ends an idle stretch is in no step, so the time at work lacks it.
        let since = self.seen.replace((origin.time, active)).map_or(0.0, |(time, then)| {
            (origin.time.saturating_sub(time) as f64).min(active.saturating_sub(then) as f64 + took)
        });
        self.meanwhile += since.max(took);
        (self.latest, self.count) = (*new, self.count + 1);
        (self.lost, self.slowest) = (self.lost + lost, self.slowest.max(lost));
        if self.sites.len() < MAX_STACKS || self.sites.contains_key(&new.stack) {
            let site = self.sites.entry(new.stack).or_default();
            *site = Site { origin, bytes: new.bytes, lost: site.lost + lost };
        }
    }

    /// The allocation that lost most, among those with a stack if there are any.
    pub fn costliest(&self) -> Site {
        let worth = |site: &&Site| (site.origin.stack != StackId::NONE, site.lost as u64);
        self.sites.values().max_by_key(worth).copied().unwrap_or_default()
    }

    fn found(&self, state: &ProcessState) -> Option<Found> {
        let thresholds = state.thresholds();
        // The slowest is left out, since the scheduler may have held the thread up in it.
        let (spread, least) = (self.lost - self.slowest, 1e6 * thresholds.least_loss);
        if self.count < thresholds.repeats || spread < least {
            return None;
        }
        // A program that has set a threshold has chosen memory over time.
        let is_grave = self.latest.release_threshold == 0
            && spread >= thresholds.loss * self.meanwhile
            && (self.count >= thresholds.window || spread >= LOSS_OF_FEW * least);
        let severity = if is_grave { Severity::Warning } else { Severity::Note };
        let loss = Loss::in_host_calls(self.lost);
        Some(Found {
            count: self.count,
            speedup: loss.speedup(self.meanwhile),
            loss: Some(loss),
            ..Found::new(FindingId::PoolThrash, severity)
        })
    }
}
