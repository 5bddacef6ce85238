//! Finds the numbers that change from one eager step to the next, and are fixed in a graph.
//!
//! A capture says what a step is: an eager step is a stretch of the capturing thread's operations
//! with the same kernels in the same order, which names some of the same memory.

mod log;
mod series;

use std::collections::{HashMap, HashSet};

use crate::event::{NumberKind, NumberType, StackId};
pub use log::{Log, Number, Operation};
use series::Series;

/// How many eager steps before a capture are looked at, and how many values after it are kept.
const MOST_STEPS: usize = 32;

/// A number that the program goes on changing, and the graph does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Frozen {
    /// Its operation's place in the capture.
    pub operation: usize,
    pub number: Number,
    pub shown_as: NumberType,
    pub is_of_warm_up: bool,
    /// The eager steps' values, the oldest first.
    pub values: Vec<u64>,
    /// Where the latest of them was launched.
    pub eager: StackId,
}

/// What a replay has shown.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Those that have not been given before.
    Frozen(Vec<Frozen>),
    /// One that was given has turned back, so the program chooses between sizes, or loops over an index.
    Withdrawn,
}

/// One number of one captured operation.
struct Place {
    operation: usize,
    index: usize,
    number: Number,
    /// The warm-up's values, if they show it to be frozen.
    warm_up: Vec<u64>,
    /// The captured value, and then each other that eager steps have changed it to.
    later: Vec<u64>,
    /// How many replays there had been at its first such change.
    changed_at: u64,
    /// The captured value has run eagerly since the first replay, so eager steps are not just for other sizes.
    has_run_both_ways: bool,
    eager: StackId,
    is_told: bool,
}

/// A captured step, and what eager steps have done beside its replays.
pub struct Watch {
    captured: Vec<Operation>,
    places: Vec<Place>,
    /// The position in the log up to which eager steps have been looked for.
    position: u64,
    replays: u64,
    /// How many replays there had been at each of the last three eager steps, the latest last.
    replays_at_steps: [u64; 3],
    steps: usize,
}

impl Watch {
    /// At the end of the capture.
    pub fn new(captured: Vec<Operation>, log: &Log) -> Self {
        let mut warm_ups = Vec::from_iter(log.steps_before_end(&captured).take(MOST_STEPS));
        warm_ups.reverse();
        let is_timed = warm_ups.last().is_some_and(|&step| log.at(step).follows_event);
        let place = |(operation, index): (usize, usize)| {
            let number = captured[operation].numbers[index];
            let eager = Vec::from_iter(warm_ups.iter().map(|step| log.at(step + operation as u64)));
            let mut values = Vec::from_iter(eager.iter().map(|it| it.numbers[index].bits));
            let moving = series::moving_in_warm_up(number, &values, is_timed);
            let has_changed = values.iter().rev().take(2).any(|&value| value != number.bits);
            values.drain(..values.len() - moving);
            let place = Place {
                operation,
                index,
                number,
                warm_up: values,
                later: vec![number.bits],
                changed_at: 0,
                has_run_both_ways: false,
                eager: eager.last().map_or(StackId::NONE, |it| it.origin.stack),
                is_told: false,
            };
            (place, has_changed)
        };
        let mut places = Vec::from_iter(fixed_in_step(&captured).into_iter().map(place));
        // A float may follow from a size, as 1 / n does, and the sizes here are only those of other variants.
        let sizes = || places.iter().filter(|(it, has_changed)| *has_changed && it.is_integer());
        if sizes().next().is_some() && sizes().all(|(it, _)| it.warm_up.is_empty()) {
            places.iter_mut().for_each(|(it, _)| it.warm_up.clear());
        }
        let places = places.into_iter().map(|(place, _)| place).collect();
        Self {
            captured,
            places,
            position: log.end(),
            replays: 0,
            replays_at_steps: [0; 3],
            steps: 0,
        }
    }

    pub fn operation(&self, frozen: &Frozen) -> &Operation {
        &self.captured[frozen.operation]
    }

    pub fn replayed(&mut self, log: &Log) -> Verdict {
        let steps_before = self.steps;
        while let Some(step) = log.next_step(&self.captured, &mut self.position) {
            for place in &mut self.places {
                place.see(log.at(step + place.operation as u64), self.replays);
            }
            self.replays_at_steps.rotate_left(1);
            (self.replays_at_steps[2], self.steps) = (self.replays, self.steps + 1);
        }
        self.replays += 1;
        if self.replays < 2 || (self.replays > 2 && self.steps == steps_before) {
            return Verdict::Frozen(Vec::new());
        }
        if self.places.iter().any(|it| it.is_told && it.has_turned_back()) {
            return Verdict::Withdrawn;
        }
        Verdict::Frozen(self.newly_frozen())
    }

    fn newly_frozen(&mut self) -> Vec<Frozen> {
        let [first, second, third] = self.replays_at_steps;
        // A server's other sizes come when they come, and a comparison with eager steps at fixed intervals.
        let interval =
            (self.steps >= 3 && second - first == third - second).then_some(third - second);
        let has_variants = self.places.iter().any(Place::has_turned_back);
        let (mut frozen, mut with_parameter) = (Vec::new(), None);
        for place in &mut self.places {
            // A grid mostly follows from a length, which comes first and says more.
            let is_covered =
                place.number.kind == NumberKind::GRID && with_parameter == Some(place.operation);
            if !place.is_told && !is_covered {
                let values = match () {
                    () if place.has_turned_back() => continue,
                    () if !place.warm_up.is_empty() => &place.warm_up,
                    () if !has_variants && place.moves_on(interval, third) => &place.later[1..],
                    () => continue,
                };
                frozen.extend(place.series().map(|series| Frozen {
                    operation: place.operation,
                    number: place.number,
                    shown_as: series.read_as,
                    is_of_warm_up: !place.warm_up.is_empty(),
                    values: values.into(),
                    eager: place.eager,
                }));
                place.is_told = true;
            }
            with_parameter = Some(place.operation).filter(|_| place.is_told).or(with_parameter);
        }
        frozen
    }
}

impl Place {
    fn see(&mut self, eager: &Operation, replays: u64) {
        let value = eager.numbers[self.index].bits;
        if self.later.last() == Some(&value) {
            self.has_run_both_ways |= self.later.len() == 1 && replays > 0;
            return;
        }
        if self.later.len() == 1 {
            self.changed_at = replays;
        }
        // Once it has turned back, that must stay in sight.
        if self.later.len() < MOST_STEPS {
            self.later.push(value);
        } else if !self.has_turned_back() {
            self.later.remove(1);
            self.later.push(value);
        }
        if self.warm_up.is_empty() {
            self.eager = eager.origin.stack;
        }
    }

    fn series(&self) -> Option<Series> {
        Series::read(self.number, &[&self.warm_up[..], &self.later].concat())
    }

    fn is_integer(&self) -> bool {
        self.series().is_some_and(|it| it.read_as == NumberType::INTEGER)
    }

    fn has_turned_back(&self) -> bool {
        self.later.len() > 1
            && self
                .series()
                .is_some_and(|it| it.read_as == NumberType::INTEGER && !it.is_monotonic())
    }

    /// Whether eager steps have left the captured value behind. `interval` is how many replays come
    /// between two of them, if that is fixed, and `replays` how many came before the latest.
    fn moves_on(&self, interval: Option<u64>, replays: u64) -> bool {
        let changes = self.later.len() - 1;
        let Some(series) = (changes > 0).then(|| self.series()).flatten() else { return false };
        series.is_monotonic()
            && match interval {
                _ if self.has_run_both_ways && replays > self.changed_at => true,
                None => false,
                Some(0) => changes >= 3 && series.is_evenly_spaced(),
                Some(_) => changes >= 3 || (changes == 2 && series.is_evenly_spaced()),
            }
    }
}

/// The numbers of a capture, by operation and index, but for those that change inside it: the index of a
/// loop, or a counter in a graph of several steps.
fn fixed_in_step(captured: &[Operation]) -> Vec<(usize, usize)> {
    let repeats_after = |period: &usize| {
        captured.len().is_multiple_of(*period)
            && captured.iter().zip(&captured[*period..]).all(|(a, b)| a.user == b.user)
    };
    let period = (1..captured.len()).find(repeats_after).unwrap_or(captured.len());
    let all = captured
        .iter()
        .enumerate()
        .flat_map(|(at, it)| (0..it.numbers.len()).map(move |index| (at, index)));
    // Two operations are at one place if they come from one line, or a whole period apart.
    let places = |(at, index): (usize, usize)| {
        let Operation { user, origin, .. } = &captured[at];
        [Ok(origin.stack), Err(at % period)].map(|place| (*user, place, index))
    };
    let (mut first, mut changing) = (HashMap::new(), HashSet::new());
    for (at, index) in all.clone() {
        let value = captured[at].numbers[index].bits;
        let differs = |place: &_| *first.entry(*place).or_insert(value) != value;
        changing.extend(places((at, index)).into_iter().filter(differs));
    }
    all.filter(|&it| !places(it).iter().any(|place| changing.contains(place))).collect()
}
