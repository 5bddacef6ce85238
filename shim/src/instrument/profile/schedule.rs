//! When to take samples.
//!
//! Sampling takes a sixteenth of the launches and of the time at most. So however much it slows
//! the sampled work, the program loses no more than that.

use super::holds::LONGEST_HOLD;

/// How many times as long as a burst the rest after it is: at first, so that a short program has
/// samples too, and then for good.
const RESTS_TO_BURST: [u64; 2] = [15, 47];
const FIRST_BURSTS: u32 = 2;
/// In nanoseconds. After the first, a burst ends with the next run of launches.
const BURSTS: [u64; 2] = [15_000_000, 100_000_000];
/// Launches between looks at the clock during a rest.
const BETWEEN_LOOKS: u32 = 16;
/// A new kernel is a sign of a warm-up, whose times are not typical, or of an autotuner, whose own
/// timings must not be disturbed. So this many nanoseconds follow it with no sample.
const AFTER_NEW_KERNEL: u64 = 50_000_000;
/// A burst waits for a run's beginning for this many launches.
const PATIENCE: u32 = 512;

enum State {
    Resting { until: u64 },
    Waiting { launches: u32 },
    Sampling { launches: u64, took: u64, latest: u64 },
}

pub struct Schedule {
    state: State,
    kernels: u32,
    /// Since the last new kernel.
    bursts: u32,
}

impl Schedule {
    pub const fn new() -> Self {
        Self { state: State::Resting { until: 0 }, kernels: 0, bursts: 0 }
    }

    pub fn is_sampling(&self) -> bool {
        matches!(self.state, State::Sampling { .. })
    }

    /// Whether a whole burst has passed since the process has had so many kernels.
    pub fn has_sampled_since(&self, kernels: u32) -> bool {
        self.kernels == kernels && self.bursts > 0
    }

    /// Is told of a launch, and of how many kernels the process has. Gives how many launches to leave
    /// alone, if this is one.
    pub fn rest(&mut self, now: u64, begins_run: bool, kernels: u32) -> Option<u32> {
        let is_new = std::mem::replace(&mut self.kernels, kernels) != kernels;
        let quiet_until = if is_new { now + AFTER_NEW_KERNEL } else { 0 };
        self.bursts = if is_new { 0 } else { self.bursts };
        let (state, rest) = match self.state {
            State::Sampling { launches, took, latest } => {
                // Beyond that the hold is over, and the program is at other things.
                let took = took + now.saturating_sub(latest).min(LONGEST_HOLD);
                if is_new || took >= BURSTS[usize::from(!begins_run)] {
                    let factor = RESTS_TO_BURST[usize::from(self.bursts >= FIRST_BURSTS)];
                    self.bursts = self.bursts.saturating_add((!is_new).into());
                    let until = quiet_until.max(now + factor * took);
                    (State::Resting { until }, Some((factor * launches) as u32))
                } else {
                    (State::Sampling { launches: launches + 1, took, latest: now }, None)
                }
            }
            State::Resting { until } if now < until || is_new => {
                (State::Resting { until: until.max(quiet_until) }, Some(BETWEEN_LOOKS))
            }
            State::Waiting { .. } if is_new => {
                (State::Resting { until: quiet_until }, Some(BETWEEN_LOOKS))
            }
            State::Resting { .. } if !begins_run => (State::Waiting { launches: 1 }, None),
            State::Waiting { launches } if !begins_run && launches < PATIENCE => {
                (State::Waiting { launches: launches + 1 }, None)
            }
            _ => (State::Sampling { launches: 1, took: 0, latest: now }, None),
        };
        self.state = state;
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of that length, with each launch's time in nanoseconds given whether it is sampled. Gives
    /// the shares of the launches and of the time that were sampled, and the runs sampled whole.
    fn sample(
        run: u64,
        kernels: impl Fn(u64) -> u32,
        took: impl Fn(bool) -> u64,
    ) -> ([f64; 2], u64) {
        const LAUNCHES: u64 = 2_000_000;
        let (mut schedule, mut unwatched, mut now) = (Schedule::new(), 0, 0);
        let (mut sampled, mut in_a_row, mut whole) = ([0; 2], 0, 0);
        for launch in 0..LAUNCHES {
            unwatched = match unwatched {
                0 => schedule.rest(now, launch % run == 0, kernels(now)).unwrap_or(0),
                left => left - 1,
            };
            let is_sampled = schedule.is_sampling();
            now += took(is_sampled);
            in_a_row = if is_sampled { in_a_row + 1 } else { 0 };
            whole += u64::from(launch % run == run - 1 && in_a_row >= run);
            if is_sampled {
                sampled = [sampled[0] + 1, sampled[1] + took(true)];
            }
        }
        ([sampled[0] as f64 / LAUNCHES as f64, sampled[1] as f64 / now as f64], whole)
    }

    #[test]
    fn samples_take_a_sixteenth_at_most_however_much_they_cost() {
        for (run, cost) in [(1, 10_000), (300, 10_000), (4096, 10_000), (3, LONGEST_HOLD)] {
            let (shares, whole) =
                sample(run, |_| 1, |is_sampled| if is_sampled { cost } else { 5000 });
            assert!(shares.iter().all(|&it| it > 0.0 && it < 0.07), "{run}: {shares:?}");
            assert!(whole > 0 || run > PATIENCE.into(), "{run}");
        }
    }

    #[test]
    fn a_long_loop_is_sampled_less() {
        let (shares, _) = sample(300, |_| 1, |_| 5000);
        assert!(shares.iter().all(|&it| it < 0.03), "{shares:?}");
    }

    #[test]
    fn there_is_no_sample_while_new_kernels_keep_coming() {
        let (shares, _) = sample(10, |now| 1 + (now / 20_000_000) as u32, |_| 5000);
        assert_eq!(shares, [0.0; 2]);
    }
}
