//! How busy the targets are.

use std::collections::VecDeque;

/// A shorter burst is not worth a capture.
const WINDOW_NANOS: u64 = 1_000_000_000;

/// Readings of the time and the CPU time, over the last second.
#[derive(Default)]
pub struct CpuUsageWindow(VecDeque<(u64, u64)>);

impl CpuUsageWindow {
    /// In percent of one core. `None` until a second has been seen.
    pub fn add(&mut self, time: u64, cpu_nanos: u64) -> Option<f64> {
        self.0.push_back((time, cpu_nanos));
        while self.0.get(1).is_some_and(|second| second.0 + WINDOW_NANOS <= time) {
            self.0.pop_front();
        }
        let (start, before) = self.0.front().filter(|first| first.0 + WINDOW_NANOS <= time)?;
        Some(100.0 * cpu_nanos.saturating_sub(*before) as f64 / (time - start) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_mean_of_the_last_second() {
        let (mut load, tenth) = (CpuUsageWindow::default(), WINDOW_NANOS / 10);
        let readings = [(0, 0), (5, 0), (10, 2), (15, 12), (20, 22)];
        assert_eq!(
            readings.map(|(time, cpu)| load.add(time * tenth, cpu * tenth)),
            [None, None, Some(20.0), Some(120.0), Some(200.0)]
        );
    }
}
