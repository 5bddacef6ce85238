//! Averages of timings that stray steps do not move.

/// A figure in nanoseconds for each operation.
#[derive(Clone, Copy)]
pub struct Sample {
    pub value: f64,
    pub weight: f64,
}

impl Sample {
    pub fn of_step(operations: u64, nanoseconds: u64) -> Self {
        let weight = operations as f64;
        Self { value: nanoseconds as f64 / weight, weight }
    }
}

pub struct Estimate {
    /// The interquartile mean.
    pub mean: f64,
    pub standard_error: f64,
}

/// Of a normal distribution, in standard deviations.
const INTERQUARTILE_RANGE: f64 = 1.35;

pub fn estimate(samples: impl IntoIterator<Item = Sample>) -> Option<Estimate> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_unstable_by(|a, b| a.value.total_cmp(&b.value));
    let all = samples.iter().map(|it| it.weight).sum::<f64>();
    let effective_count = all * all / samples.iter().map(|it| it.weight.powi(2)).sum::<f64>();
    let mut before = 0.0;
    samples.retain_mut(|it| {
        let [start, end] = [before, before + it.weight].map(|at| at.clamp(all / 4.0, all * 0.75));
        (before, it.weight) = (before + it.weight, end - start);
        it.weight > 0.0
    });
    let range = samples.last()?.value - samples[0].value;
    Some(Estimate {
        mean: samples.iter().map(|it| it.value * it.weight).sum::<f64>() / (all / 2.0),
        standard_error: range / INTERQUARTILE_RANGE / effective_count.sqrt(),
    })
}

pub fn mean(samples: impl IntoIterator<Item = Sample>) -> Option<f64> {
    estimate(samples).map(|it| it.mean)
}
