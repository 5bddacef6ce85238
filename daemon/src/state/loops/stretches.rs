//! The latest calls as iterations: single ones, or many together where a loop is one long run.

use std::ops::Range;

use graphwarden_core::event::{EagerRun, ExecId};

use super::calls::Kind;
use super::{Loops, iterations};

/// Calls that make up this many iterations.
pub struct Stretch {
    pub calls: Range<usize>,
    pub iterations: f64,
    pub span: [u64; 2],
}

impl Stretch {
    pub fn took(&self) -> u64 {
        self.span[1].saturating_sub(self.span[0])
    }
}

impl Loops {
    /// In order.
    pub(super) fn stretches(&self) -> Vec<Stretch> {
        let calls = &self.calls.latest;
        let iteration = |it: Range<usize>| {
            let began =
                it.start.checked_sub(1).map_or(calls[0].began, |before| calls[before].ended);
            let span = [began, calls[it.end - 1].ended];
            Stretch { calls: it, iterations: 1.0, span }
        };
        let mut stretches = self.periodic();
        let periodic = Vec::from_iter(stretches.iter().map(|it| it.calls.clone()));
        let is_apart = |it: &Range<usize>| {
            let next = periodic.partition_point(|other| other.end <= it.start);
            periodic.get(next).is_none_or(|other| other.start >= it.end)
        };
        stretches.extend(iterations::cut(calls).into_iter().filter(is_apart).map(iteration));
        // The earlier calls may have been cut at another place in each iteration.
        stretches.retain(|it| it.calls.start + it.calls.end > 2 * self.used_calls);
        stretches.sort_by_key(|it| it.calls.start);
        stretches
    }

    /// The runs of a loop that neither waits nor copies. The wait that ends the last one belongs to it.
    fn periodic(&self) -> Vec<Stretch> {
        let (calls, mut stretches, mut is_cut) = (&self.calls.latest, Vec::new(), false);
        for (index, call) in calls.iter().enumerate() {
            let Kind::Work { stream, exec: ExecId::NONE, .. } = call.kind else {
                is_cut = false;
                continue;
            };
            let goes_on =
                std::mem::replace(&mut is_cut, call.operations() >= u64::from(EagerRun::LONGEST));
            if let Some(period) = self.periods.of(stream).filter(|_| is_cut || goes_on) {
                let wait =
                    calls.get(index + 1).filter(|next| matches!(next.kind, Kind::Wait { .. }));
                let (first, mut iterations) =
                    (call.began, call.operations() as f64 / f64::from(period));
                let mut stretch = (index, first);
                // A short rest of a run says little by itself.
                if let Some(Stretch { calls, span, iterations: before }) =
                    stretches.pop_if(|_| goes_on && !is_cut)
                {
                    (stretch, iterations) = ((calls.start, span[0]), iterations + before);
                }
                let calls = stretch.0..index + 1 + usize::from(wait.is_some());
                stretches.push(Stretch {
                    calls,
                    iterations,
                    span: [stretch.1, wait.unwrap_or(call).ended],
                });
            }
        }
        stretches
    }
}
