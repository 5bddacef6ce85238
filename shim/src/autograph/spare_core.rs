//! Whether the worker has a core that no other thread wants. It yields between polls, so a poll that
//! takes long shows that one does.

/// All in nanoseconds. A poll takes about a microsecond.
const LONGEST_POLL: u64 = 200_000;
/// Of this much time awake, it may lose a quarter.
const REVIEW: u64 = 40_000_000;
/// The times for which it gives the core up double from the first to the longest. That is short, since
/// many programs keep all cores busy only while they start, and a try costs 10 ms.
const ABSENCES: std::ops::RangeInclusive<u64> = 250_000_000..=2_000_000_000;

#[derive(Default)]
pub struct SpareCore {
    awake: u64,
    lost: u64,
    absences: u32,
    until: u64,
}

impl SpareCore {
    /// It has spent this long submitting, or on one poll.
    pub fn note(&mut self, working: u64, polling: u64) {
        self.awake += working + polling;
        self.lost += if polling > LONGEST_POLL { polling } else { 0 };
    }

    pub fn is_spare(&mut self, now: u64) -> bool {
        if self.lost > REVIEW / 4 {
            self.until = now + (ABSENCES.start() << self.absences.min(16)).min(*ABSENCES.end());
            (self.awake, self.lost, self.absences) = (0, 0, self.absences.saturating_add(1));
        } else if self.awake >= REVIEW {
            (self.awake, self.lost, self.absences) = (0, 0, self.absences / 2);
        }
        now >= self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute for which it polls, if each `period`th poll loses a time slice.
    fn share(core: &mut SpareCore, now: &mut u64, period: u64) -> f64 {
        const MINUTE: u64 = 60_000_000_000;
        let (end, mut polled, mut polls) = (*now + MINUTE, 0, 0);
        while *now < end {
            polls += 1;
            let took = if polls % period == 0 { 3_000_000 } else { 100_000 };
            if core.is_spare(*now) {
                core.note(0, took);
                polled += took;
            }
            *now += took;
        }
        polled as f64 / MINUTE as f64
    }

    #[test]
    fn a_busy_core_is_given_up_and_taken_again_once_it_is_free() {
        let (core, now) = (&mut SpareCore::default(), &mut 0);
        assert!(share(core, now, 500) > 0.99);
        assert!(share(core, now, 2) < 0.01);
        assert!(share(core, now, 500) > 0.96);
    }
}
