//! How far an estimate may be off by chance.
//!
//! Samples are not independent: a program has phases, and a collection takes many in a row. So a
//! capture is cut into slices, and the noise is what the slices show, or what independent samples
//! would give if that is more.

/// The chance that none of a table's intervals misses the truth.
pub const CONFIDENCE: f64 = 0.99;
pub const SLICES: usize = 20;
/// With fewer, their spread says too little.
const MIN_SLICES: usize = 3;

/// A ratio of two sums, such as a function's samples to all samples, or events to seconds.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub value: f64,
    variance: f64,
    slices: usize,
}

impl Estimate {
    /// Each slice has its part of the two sums.
    pub fn from_slices(slices: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let slices = slices.filter(|&(_, whole)| whole > 0.0);
        let (part, whole, len) = slices
            .clone()
            .fold((0.0, 0.0, 0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1, sum.2 + 1));
        if len == 0 {
            return Self::default();
        }
        let value = part / whole;
        let squares: f64 = slices.map(|(part, whole)| (part - value * whole).powi(2)).sum();
        let variance = squares / (whole * whole) * len as f64 / (len - 1).max(1) as f64;
        Self { value, variance, slices: len }
    }
}

/// The intervals of one table. They widen with its length, or some row would always seem to change.
pub struct Intervals {
    normal: f64,
}

impl Intervals {
    pub fn for_rows(rows: usize) -> Self {
        Self { normal: compute_normal_quantile((1.0 - CONFIDENCE) / 2.0 / rows.max(1) as f64) }
    }

    /// Half the width of the interval around `after - before`, given the variance that independent
    /// events would have. `None` if a capture is too short to tell.
    pub fn compute_margin(
        &self,
        before: Estimate,
        after: Estimate,
        independent: f64,
    ) -> Option<f64> {
        let fewest = Some(before.slices.min(after.slices)).filter(|&value| value >= MIN_SLICES)?;
        let observed = before.variance + after.variance;
        // Welch and Satterthwaite's degrees of freedom.
        let part = |estimate: Estimate| estimate.variance.powi(2) / (estimate.slices - 1) as f64;
        let freedom = (observed.powi(2) / (part(before) + part(after))).max((fewest - 1) as f64);
        let from_slices = compute_student_quantile(self.normal, freedom) * observed.sqrt();
        Some(from_slices.max(self.normal * independent.sqrt()))
    }
}

/// The point above which `tail` of the normal distribution lies: Abramowitz and Stegun, 26.2.22.
fn compute_normal_quantile(tail: f64) -> f64 {
    let t = (-2.0 * tail.ln()).sqrt();
    t - (2.30753 + 0.27061 * t) / (1.0 + 0.99229 * t + 0.04481 * t * t)
}

/// The point of Student's distribution that has the same tail as `normal`, approximately.
fn compute_student_quantile(normal: f64, freedom: f64) -> f64 {
    (freedom * ((normal * normal / (freedom - 0.5)).exp() - 1.0)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples come in runs of 20, as in a program with phases, which independent samples' noise
    /// would call a change more than half of the time.
    #[test]
    fn phases_are_not_called_a_change_but_a_shift_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut estimate = |share: f64| {
            let mut slice = || 20.0 * (0..100).filter(|_| random.f64() < share).count() as f64;
            Estimate::from_slices([(); SLICES].map(|()| (slice(), 2000.0)).into_iter())
        };
        let mut alarms = |after| {
            let is_alarm = |_: &u32| {
                let (before, after) = (estimate(0.1), estimate(after));
                let margin = Intervals::for_rows(1).compute_margin(
                    before,
                    after,
                    0.1 * 0.9 * 2.0 / 40_000.0,
                );
                (after.value - before.value).abs() > margin.unwrap()
            };
            (0..1000).filter(is_alarm).count()
        };
        assert!(alarms(0.1) <= 20);
        assert!(alarms(0.15) >= 950);
    }

    #[test]
    fn the_quantiles_match_the_tables() {
        for (tail, freedom, normal, student) in
            [(0.005, 38.0, 2.576, 2.712), (0.0005, 19.0, 3.291, 3.883), (0.005, 4.0, 2.576, 4.604)]
        {
            assert!((compute_normal_quantile(tail) - normal).abs() < 0.005);
            assert!((compute_student_quantile(normal, freedom) / student - 1.0).abs() < 0.04);
        }
    }
}
