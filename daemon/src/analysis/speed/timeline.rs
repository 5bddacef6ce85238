//! A key's steps over time, in bounded room: neighbours are put together as the run grows.

use super::clock::Moment;
use super::steps::Step;
use crate::report::Stretch;

const MOST_STRETCHES: usize = 1024;

#[derive(Default)]
pub struct Timeline {
    stretches: Vec<Stretch>,
    /// Each holds two to this power of steps, and the last has room for this many more.
    halvings: u32,
    room: u64,
}

impl Timeline {
    #[inline]
    pub fn add(&mut self, step: &Step, [from, to]: [Moment; 2]) {
        if self.room == 0 {
            self.open(from);
        }
        self.room -= 1;
        if let Some(last) = self.stretches.last_mut() {
            last.end_s = to.seconds();
            last.steps[step.way()] += 1;
            last.busy_us[step.way()] += step.latency as f64 * 1e-3;
        }
    }

    fn open(&mut self, from: Moment) {
        if self.stretches.len() == MOST_STRETCHES {
            let join = |[first, second]: &[Stretch; 2]| Stretch {
                start_s: first.start_s,
                end_s: second.end_s,
                steps: std::array::from_fn(|way| first.steps[way] + second.steps[way]),
                busy_us: std::array::from_fn(|way| first.busy_us[way] + second.busy_us[way]),
            };
            self.stretches = self.stretches.as_chunks().0.iter().map(join).collect();
            self.halvings += 1;
        }
        self.stretches.push(Stretch { start_s: from.seconds(), ..Stretch::default() });
        self.room = 1 << self.halvings;
    }

    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }
}

#[cfg(test)]
mod tests {
    use super::super::Mode;
    use super::*;

    #[test]
    fn a_long_run_keeps_every_step_and_both_ends_in_bounded_room() {
        let mut timeline = Timeline::default();
        for number in 0..100_000 {
            let mode = if number % 4 == 0 { Mode::Eager } else { Mode::Replayed };
            let at = |time| Moment { time, ..Moment::default() };
            let step = Step { mode, latency: 1000, ..Step::default() };
            timeline.add(&step, [at(number * 1_000_000), at((number + 1) * 1_000_000)]);
        }
        let all = timeline.stretches();
        let steps = [0, 1, 2].map(|way| all.iter().map(|one| one.steps[way]).sum::<u64>());
        assert_eq!(steps, [25_000, 0, 75_000]);
        assert!((MOST_STRETCHES / 2..=MOST_STRETCHES).contains(&all.len()));
        assert_eq!((all[0].start_s, all[all.len() - 1].end_s), (0.0, 100.0));
    }
}
