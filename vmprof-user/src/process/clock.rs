//! The sample clock: `CLOCK_MONOTONIC` of the initial time namespace, which BPF always reads.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use super::directory::ProcDirectory;

/// Returns the nanoseconds on the sample clock.
pub fn monotonic_nanos() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        ProcDirectory::open(std::process::id()).map_or(0, |directory| read_clock_offset(&directory))
    });
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET) as u64
}

/// Returns the nanoseconds by which a process's `CLOCK_MONOTONIC` is ahead of the sample clock.
pub(super) fn read_clock_offset(process: &ProcDirectory) -> i64 {
    let read_link = |name| rustix::fs::readlinkat(&process.0, name, Vec::new()).ok();
    // The file describes the namespace of future children, which differs after `unshare`.
    if read_link("ns/time") != read_link("ns/time_for_children") {
        return 0;
    }
    let offsets = process.read("timens_offsets").unwrap_or_default();
    parse_monotonic_offset(&String::from_utf8_lossy(&offsets)).unwrap_or(0)
}

fn parse_monotonic_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}
