//! Decides whether `--auto-graph` pays on one stream.
//!
//! Replaying saves the host time, but holds work back from the GPU, and no formula tells which
//! weighs more. So now and then comes a probe, in which eager and replayed laps take turns and those
//! of the same work are compared. A lap goes from the first launch after a host wait until the host sees
//! the stream drained, or where it never does, to the first launch after its next wait.

use crate::hash::{WordMap, mix};

/// Laps before the first probe.
const FIRST_PROBE_AFTER: u64 = 32;
/// Which laps of a probe are eager. A host's speed drifts, so the two kinds have to be mixed, and
/// in this order every place of a cycle of up to four laps gets both.
const PROBE: [bool; 12] =
    [true, false, false, true, true, true, false, true, false, false, true, false];
/// A probe also ends after this many nanoseconds.
const LONGEST_PROBE: u64 = 1_000_000_000;
/// The laps between probes double from the least to the most, for as long as replaying pays.
const SPACINGS: std::ops::RangeInclusive<u64> = 48..=3072;
/// A longer lap holds idle time, or so much work that nothing here can matter to it.
const LONGEST_LAP: u64 = 500_000_000;
/// How many probes in a row must find a loss, since a single one is mostly noise.
const LOSSES_TO_REST: u8 = 2;
/// Each time this many launches have passed, an eighth must have been replayed, after allowing a
/// few for each node that was built.
const REVIEW_LAUNCHES: u64 = 16_384;
const BUILD_COST: u64 = 4;
/// Rests double from the first to the longest.
const RESTS: std::ops::RangeInclusive<u64> = 250_000_000..=64_000_000_000;
const MOST_KINDS: usize = 256;
const SAMPLES: usize = PROBE.len() / 2;
/// A kind's gain is the mean of about this many probes.
const PROBES_REMEMBERED: i64 = 16;
/// A gain of this part of the time is beyond doubt, and counts as this many.
const CLEAR_GAIN: (i64, u32) = (10, 3);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Plan {
    #[default]
    Replay,
    /// Launch eagerly, to compare.
    Compare,
    /// Launch eagerly, and do not even look.
    Rest,
}

/// Consecutive launches with no other call between them.
#[derive(Clone, Copy, Default)]
pub struct Run {
    /// Equal for runs of the same kernels.
    pub signature: u64,
    pub launches: u32,
    /// How many of them ran in graphs, and how many nodes were built meanwhile.
    pub replayed: u32,
    pub built: u32,
}

/// The latest few durations.
#[derive(Default)]
struct Samples {
    values: [u64; SAMPLES],
    count: usize,
}

impl Samples {
    fn add(&mut self, value: u64) {
        self.values[self.count % SAMPLES] = value;
        self.count += 1;
    }

    fn median(&self) -> Option<i64> {
        let mut values = self.values;
        let values = &mut values[..self.count.min(SAMPLES)];
        values.sort_unstable();
        Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) as i64 / 2)
    }
}

/// The laps of one sequence of kernels.
#[derive(Default)]
struct Kind {
    eager: Samples,
    replayed: Samples,
    /// Its replayed laps, and those since the last probe.
    laps: i64,
    recent_laps: i64,
    /// The nanoseconds that replaying saves a lap.
    gain: i64,
    probes: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Replaying,
    Probing,
    Resting,
}

/// What has happened since it was last asked for.
#[derive(Default, PartialEq)]
pub struct Progress {
    pub probes: u64,
    pub rests: u64,
    /// In nanoseconds. A probe can correct the earlier figures downwards.
    pub saved: i64,
}

#[derive(Default)]
pub struct Judge {
    phase: Phase,
    /// The open lap: when it began, and its runs as one.
    began: Option<u64>,
    lap: Run,
    kinds: WordMap<u64, Kind>,
    /// Laps of the present phase, and when a probe or a rest is over at the latest.
    laps: u64,
    until: u64,
    /// How many probes in a row have found a gain, or a loss, and how many rests have not helped.
    gains: u32,
    losses: u8,
    rests: u32,
    /// Launches since the last review, and what they have earned.
    launches: u64,
    earned: i64,
    progress: Progress,
}

impl Judge {
    /// `run` has ended, and the next begins `now`. `lap_end` is present if the host has seen the
    /// stream make progress since `run` began.
    pub fn next(&mut self, run: Run, lap_end: Option<u64>, now: u64) -> Plan {
        let has_waited = lap_end.is_some();
        if self.phase == Phase::Resting {
            if now >= self.until {
                self.turn(Phase::Replaying, 0);
            }
            return self.plan();
        }
        self.lap.signature = mix(self.lap.signature, run.signature);
        self.lap.replayed = self.lap.replayed.saturating_add(run.replayed);
        self.lap.built = self.lap.built.saturating_add(run.built);
        if let Some(end) = lap_end {
            self.end_lap(end);
        }
        if self.phase == Phase::Probing {
            if self.laps >= PROBE.len() as u64 || now >= self.until {
                self.end_probe(now);
            }
        } else if !self.review(run) {
            self.rest(now);
        } else if has_waited && self.laps >= self.laps_to_probe() {
            self.turn(Phase::Probing, now + LONGEST_PROBE);
        }
        if has_waited && self.phase != Phase::Resting {
            self.began = Some(now);
        }
        self.plan()
    }

    pub fn take_progress(&mut self) -> Progress {
        std::mem::take(&mut self.progress)
    }

    fn plan(&self) -> Plan {
        match self.phase {
            Phase::Probing if PROBE[self.laps as usize] => Plan::Compare,
            Phase::Resting => Plan::Rest,
            _ => Plan::Replay,
        }
    }

    fn turn(&mut self, phase: Phase, until: u64) {
        (self.phase, self.until, self.laps, self.began) = (phase, until, 0, None);
    }

    fn laps_to_probe(&self) -> u64 {
        match self.gains {
            0 => FIRST_PROBE_AFTER,
            gains => (SPACINGS.start() << gains.min(16)).min(*SPACINGS.end()),
        }
    }

    fn end_lap(&mut self, now: u64) {
        let (lap, is_probe) = (std::mem::take(&mut self.lap), self.phase == Phase::Probing);
        let (took, plan) = (self.began.map(|began| now.saturating_sub(began)), self.plan());
        self.laps += u64::from(is_probe || lap.replayed > 0);
        let Some(took) = took.filter(|&took| took < LONGEST_LAP && lap.built == 0) else { return };
        if self.kinds.len() >= MOST_KINDS && !self.kinds.contains_key(&lap.signature) {
            self.kinds.clear();
        }
        let kind = self.kinds.entry(lap.signature).or_default();
        if plan == Plan::Compare {
            kind.eager.add(took);
        } else if lap.replayed > 0 {
            (kind.laps, kind.recent_laps) = (kind.laps + 1, kind.recent_laps + 1);
            self.progress.saved += kind.gain;
            if is_probe {
                kind.replayed.add(took);
            }
        }
    }

    fn end_probe(&mut self, now: u64) {
        let (mut total, mut time) = (None, 0);
        for kind in self.kinds.values_mut() {
            let [eager, replayed] = [&mut kind.eager, &mut kind.replayed].map(std::mem::take);
            let laps = std::mem::take(&mut kind.recent_laps);
            if let Some((eager, replayed)) = eager.median().zip(replayed.median()) {
                *total.get_or_insert(0) += (eager - replayed) * laps;
                time += eager * laps;
                kind.probes = PROBES_REMEMBERED.min(kind.probes + 1);
                let correction = (eager - replayed - kind.gain) / kind.probes;
                kind.gain += correction;
                self.progress.saved += correction * kind.laps;
            }
        }
        self.progress.probes += 1;
        if total.is_some_and(|total| total < 0) {
            (self.gains, self.losses) = (0, self.losses.saturating_add(1));
        } else {
            let is_clear = total.is_some_and(|total| total > time / CLEAR_GAIN.0);
            self.gains = self.gains.saturating_add(if is_clear { CLEAR_GAIN.1 } else { 1 });
            (self.losses, self.rests) = (0, self.rests / 2);
        }
        if self.losses >= LOSSES_TO_REST { self.rest(now) } else { self.turn(Phase::Replaying, 0) }
    }

    /// Whether enough is being replayed to be worth the looking.
    fn review(&mut self, run: Run) -> bool {
        self.launches += u64::from(run.launches);
        self.earned += i64::from(run.replayed) - (BUILD_COST * u64::from(run.built)) as i64;
        self.launches < REVIEW_LAUNCHES
            || 8 * std::mem::take(&mut self.earned) >= std::mem::take(&mut self.launches) as i64
    }

    fn rest(&mut self, now: u64) {
        let length = (RESTS.start() << self.rests.min(16)).min(*RESTS.end());
        self.rests = self.rests.saturating_add(1);
        self.progress.rests += 1;
        self.turn(Phase::Resting, now + length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: u64 = 1000;

    /// How the laps went: the share that was replayed, the share that rested, and the time saved.
    fn drive(laps: u64, replayable: u32, took: impl Fn(u64, Plan) -> u64) -> (f64, f64, i64) {
        let (mut judge, mut now, mut plan) = (Judge::default(), 0, Plan::Replay);
        let (mut replayed, mut rested, mut saved) = (0, 0, 0);
        for lap in 0..laps {
            now += took(lap, plan) * US;
            let replayed_now = if plan == Plan::Replay { replayable } else { 0 };
            replayed += u64::from(replayed_now > 0);
            rested += u64::from(plan == Plan::Rest);
            let run = Run { signature: lap % 2, launches: 500, replayed: replayed_now, built: 0 };
            plan = judge.next(run, Some(now), now);
            saved += judge.take_progress().saved;
        }
        (replayed as f64 / laps as f64, rested as f64 / laps as f64, saved)
    }

    #[test]
    fn a_gain_is_measured_and_seldom_probed() {
        let took = |lap, plan| 5000 * (lap % 2) + if plan == Plan::Replay { 2000 } else { 3000 };
        let (replayed, rested, saved) = drive(10_000, 500, took);
        assert!(replayed > 0.99 && rested == 0.0, "{replayed} {rested}");
        // The first lap has no beginning.
        assert_eq!(saved, ((replayed * 10_000.0).round() as i64 - 1) * 1000 * US as i64);
    }

    #[test]
    fn a_host_that_speeds_up_does_not_pass_for_a_loss() {
        let took =
            |lap, plan| if lap < 32 { 9000 } else { 3000 } - 300 * u64::from(plan == Plan::Replay);
        let (replayed, _, saved) = drive(200, 500, took);
        assert_eq!(saved, ((replayed * 200.0).round() as i64 - 1) * 300 * US as i64);
    }

    #[test]
    fn a_loss_leads_to_longer_and_longer_rests() {
        let (replayed, _, saved) =
            drive(100_000, 500, |_, plan| if plan == Plan::Replay { 3100 } else { 3000 });
        assert!(replayed < 0.01 && saved < 0, "{replayed} {saved}");
    }

    #[test]
    fn a_loss_that_passes_is_forgiven() {
        let took = |lap, plan| if (plan == Plan::Replay) == (lap < 1000) { 3000 } else { 2000 };
        assert!(drive(20_000, 500, took).0 > 0.85);
    }

    #[test]
    fn pauses_and_stray_slow_laps_do_not_turn_a_gain() {
        let took = |lap, plan| {
            let noise =
                [(7, 20_000), (50, 2_000_000)].map(|(every, us)| us * u64::from(lap % every == 0));
            noise.iter().sum::<u64>() + if plan == Plan::Replay { 2700 } else { 3000 }
        };
        assert_eq!(drive(20_000, 500, took).1, 0.0);
    }

    #[test]
    fn work_that_never_recurs_is_hardly_looked_at() {
        assert!(drive(100_000, 0, |_, _| 3000).1 > 0.99);
    }

    #[test]
    fn a_host_that_never_waits_is_never_probed() {
        let (mut judge, run) =
            (Judge::default(), Run { launches: 500, replayed: 500, ..Run::default() });
        assert!((0..10_000).all(|lap| judge.next(run, None, lap * 1000 * US) == Plan::Replay));
    }
}
