//! Detects a sampling rate far below the requested one, as when the kernel throttles the timers.

const MIN_RATE_FRACTION: f64 = 0.8;
/// With fewer expected samples, a shortfall may be chance.
const MIN_EXPECTED_SAMPLES: f64 = 200.0;

/// Returns a warning if `sample_count`, which includes dropped samples, is far below what `rate`
/// gives in `cpu_nanos`. `kernel_limit` is the current `kernel.perf_event_max_sample_rate`.
pub fn check_rate(
    sample_count: u64,
    cpu_nanos: u64,
    rate: u32,
    kernel_limit: u32,
) -> Option<String> {
    let cpu_seconds = cpu_nanos as f64 / 1e9;
    let expected_count = cpu_seconds * f64::from(rate);
    if expected_count < MIN_EXPECTED_SAMPLES
        || sample_count as f64 >= expected_count * MIN_RATE_FRACTION
    {
        return None;
    }
    let cause = if kernel_limit < rate {
        format!(
            "kernel.perf_event_max_sample_rate fell to {kernel_limit} during the capture; raise it, \
             or lower the rate with -F"
        )
    } else {
        "the kernel throttled the timers or a hypervisor delayed them; lower the rate with -F"
            .to_owned()
    };
    // In steps of 10%, so that a series prints the warning once and not for every interval.
    let percent = (sample_count as f64 / expected_count * 10.0).round() * 10.0;
    Some(format!(
        "The achieved rate is only about {percent}% of the requested {rate} Hz, so shares may be \
         skewed: {cause}."
    ))
}

#[cfg(test)]
mod tests {
    use super::check_rate;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn only_a_large_shortfall_of_many_samples_is_a_warning() {
        assert_eq!(check_rate(900, SECOND, 997, 50_000), None);
        assert_eq!(check_rate(0, SECOND, 99, 50_000), None);
        let throttled = check_rate(300, SECOND, 997, 250).unwrap();
        assert!(throttled.contains("about 30%") && throttled.contains("fell to 250"));
        assert!(check_rate(0, SECOND, 997, 50_000).unwrap().contains("hypervisor"));
    }
}
