//! How the values of one number run: as a counter or a schedule does, or as sizes and trials do.

use super::Number;
use crate::event::{NumberKind, NumberType};
use crate::trace::may_be_address;

/// An integer that changes by more than this, and unevenly, is a seed or a hash.
const LARGEST_STRIDE: f64 = (1 << 22) as f64;

/// Values in order, without those that repeat the one before.
pub struct Series {
    pub read_as: NumberType,
    values: Vec<f64>,
}

impl Series {
    /// `None` for what may be pointers or random bits.
    pub fn read(number: Number, bits: &[u64]) -> Option<Self> {
        let is_everyday = |it: f64| it == 0.0 || (1e-12..1e12).contains(&it.abs());
        let are_floats = || {
            let floats = || bits.iter().map(|&it| number.float(it));
            floats().all(is_everyday) && floats().any(|it| it != 0.0)
        };
        let read_as = match number.declared {
            NumberType::FLOAT => NumberType::FLOAT,
            _ if number.kind == NumberKind::PARAMETER
                && bits.iter().any(|&it| may_be_address(it)) =>
            {
                return None;
            }
            NumberType::UNKNOWN if number.bytes >= 4 && are_floats() => NumberType::FLOAT,
            _ => NumberType::INTEGER,
        };
        let read = |&it: &u64| match read_as {
            NumberType::FLOAT => number.float(it),
            _ => number.integer(it) as f64,
        };
        let mut series = Self { read_as, values: bits.iter().map(read).collect() };
        series.values.dedup();
        let is_random = read_as == NumberType::INTEGER
            && number.kind == NumberKind::PARAMETER
            && series.looks_random();
        (!is_random && series.values.iter().all(|it| it.is_finite())).then_some(series)
    }

    fn looks_random(&self) -> bool {
        let is_even = self.values.len() > 2 && self.is_evenly_spaced();
        self.values.iter().any(|it| it.abs() > u32::MAX.into())
            || (!is_even && self.strides().any(|it| it.abs() > LARGEST_STRIDE))
    }

    fn strides(&self) -> impl Iterator<Item = f64> {
        self.values.windows(2).map(|pair| pair[1] - pair[0])
    }

    pub fn is_monotonic(&self) -> bool {
        self.strides().all(|it| it > 0.0) || self.strides().all(|it| it < 0.0)
    }

    pub fn is_evenly_spaced(&self) -> bool {
        let tolerance = if self.read_as == NumberType::FLOAT { 1e-3 } else { 0.0 };
        self.strides()
            .zip(self.strides().skip(1))
            .all(|(a, b)| (a - b).abs() <= tolerance * a.abs())
    }
}

impl Number {
    pub fn integer(self, bits: u64) -> i64 {
        let unused = 64 - 8 * u32::from(self.bytes.clamp(1, 8));
        (bits << unused) as i64 >> unused
    }

    pub fn float(self, bits: u64) -> f64 {
        if self.bytes == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }
}

/// How many of the last warm-up steps show `captured` to change at every step. Zero if it is not frozen.
pub fn moving_in_warm_up(captured: Number, warm_ups: &[u64], is_timed: bool) -> usize {
    // A program may warm up or time several sizes and capture the last, so that takes more evidence.
    let was_warmed_up = warm_ups.last() == Some(&captured.bits);
    let (all, most) = ([warm_ups, &[captured.bits]].concat(), warm_ups.len());
    let recurs = || warm_ups[..most - 1].contains(&captured.bits);
    if was_warmed_up && (is_timed || captured.kind == NumberKind::GRID || recurs()) {
        return 0;
    }
    let all = &all[..all.len() - usize::from(was_warmed_up)];
    let moves = |steps: &usize| {
        let bits = &all[most - steps..];
        let are_distinct = (1..bits.len()).all(|at| !bits[..at].contains(&bits[at]));
        (bits.len() >= 3 && are_distinct)
            && Series::read(captured, bits).is_some_and(|series| match series.read_as {
                NumberType::FLOAT => series.is_monotonic() || bits.len() > 3,
                _ if series.is_evenly_spaced() => true,
                // Only if no step at all speaks against it.
                _ => series.is_monotonic() && bits.len() > 3 && !was_warmed_up && *steps == most,
            })
    };
    (2..=most).rev().find(moves).unwrap_or(0)
}
