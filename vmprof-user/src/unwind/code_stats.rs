//! Runs a runtime's code statistics job occasionally, on another thread, so that samples do not wait for it.

use std::thread::JoinHandle;

use crate::process::monotonic_nanos;
use crate::runtime::{CounterValue, Runtime};

/// Samples come first, and a short capture needs only the last statistics.
const FIRST_DELAY_NANOS: u64 = 500_000_000;
/// It takes at most one part in this many of the time.
const SHARE: u64 = 1000;

pub struct CodeStatsScheduler {
    next: u64,
    /// Its result, and how long it took.
    running: Option<JoinHandle<(Vec<CounterValue>, u64)>>,
}

impl CodeStatsScheduler {
    /// Schedules the first job.
    pub fn start() -> Self {
        Self { next: monotonic_nanos() + FIRST_DELAY_NANOS, running: None }
    }

    /// What has been counted since the last call, if anything. The last call waits for a new count.
    pub fn poll(&mut self, runtime: &mut dyn Runtime, is_last: bool) -> Vec<CounterValue> {
        let finished = self.running.take_if(|join_handle| is_last || join_handle.is_finished());
        let mut stack_counts = Vec::new();
        if let Some((measurements, nanos)) =
            finished.and_then(|join_handle| join_handle.join().ok())
        {
            (stack_counts, self.next) =
                (measurements, monotonic_nanos() + (nanos * SHARE).max(FIRST_DELAY_NANOS));
        }
        if is_last {
            stack_counts.extend(
                runtime.create_code_stats_job().into_iter().flat_map(|code_stats| code_stats()),
            );
        } else if self.running.is_none() && monotonic_nanos() >= self.next {
            let started = monotonic_nanos();
            self.running = runtime.create_code_stats_job().and_then(|code_stats| {
                std::thread::Builder::new()
                    .spawn(move || (code_stats(), monotonic_nanos() - started))
                    .ok()
            });
        }
        stack_counts
    }
}
