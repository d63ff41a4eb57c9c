//! One CPU-clock timer on each CPU, with a period that is jittered.
//!
//! A timer per thread would miss short threads, and would be reprogrammed at every context switch.

#![expect(unsafe_code, reason = "aya does not give out an event's descriptor, which jitter needs")]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Result, anyhow};
use aya::programs::ProgramFd;
use perf_event_open_sys::{bindings, ioctls};
use rustix::thread::CapabilitySet;
use zerocopy::IntoBytes;

use super::preflight;
use crate::process::monotonic_nanos;

/// An interrupt can take over 10 µs in a virtual machine, so more would starve the whole host.
const MAX_RATE: u32 = 50_000;
/// Each change of period costs an interrupt on every CPU and half a period of sampling.
const PERIODS_BETWEEN_CHANGES: f64 = 20.0;
/// A long pause at a jittered period is not made up for: that would only skew what follows.
const MAX_TICKS_OWED: f64 = 10.0;

pub fn read_max_rate() -> u32 {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(MAX_RATE).clamp(1, MAX_RATE)
}

pub fn list_online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus()
        .map_err(|(path, error)| anyhow!("cannot read {path}: {error}; mount /sys"))
}

struct Timer {
    cpu: u32,
    event: File,
    /// The nanoseconds that it had counted when it was last looked at.
    count: u64,
}

pub struct Timers {
    program: ProgramFd,
    timers: Vec<Timer>,
    rate: u32,
    schedule: JitterSchedule,
}

impl Timers {
    /// They do not run yet.
    pub fn open(program: &ProgramFd, rate: u32) -> Result<Self> {
        let schedule = JitterSchedule::new(rate, monotonic_nanos(), fastrand::Rng::new());
        let mut timers = Self { program: program.try_clone()?, timers: Vec::new(), rate, schedule };
        timers.open_missing()?;
        Ok(timers)
    }

    fn open_missing(&mut self) -> Result<()> {
        for cpu in list_online_cpus()? {
            if self.timers.iter().any(|timer| timer.cpu == cpu) {
                continue;
            }
            match open_event(self.program.as_fd().as_raw_fd(), cpu, self.schedule.period as u64) {
                Ok(event) => self.timers.push(Timer { cpu, event: event.into(), count: 0 }),
                // It has just gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(explain_error(cpu, &error)),
            }
        }
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        self.open_missing()?;
        self.schedule = JitterSchedule {
            period: self.schedule.period,
            ..JitterSchedule::new(self.rate, monotonic_nanos(), fastrand::Rng::new())
        };
        self.set_enabled(bindings::ENABLE);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.set_enabled(bindings::DISABLE);
    }

    fn set_enabled(&self, request: u32) {
        for timer in &self.timers {
            // SAFETY: both requests take a plain integer. They fail only for a CPU that has gone.
            unsafe { libc::ioctl(timer.event.as_raw_fd(), request.into(), 0) };
        }
    }

    /// Call while they run. A timer stops for good when its CPU goes offline, even if that comes back.
    pub fn follow_hotplug(&mut self) {
        self.timers.retain_mut(|timer| {
            let mut count = 0u64;
            let is_read = timer.event.read_exact(count.as_mut_bytes()).is_ok();
            is_read && std::mem::replace(&mut timer.count, count) != count
        });
        let running = self.timers.len();
        if let Err(error) = self.open_missing() {
            log::debug!("{error}");
        }
        if self.timers.len() > running {
            self.set_enabled(bindings::ENABLE);
        }
    }

    /// Call at random times. Each change also moves the phase, so periodic work cannot hide.
    pub fn apply_jitter(&mut self) {
        let Some(mut period) = self.schedule.choose_next_period(monotonic_nanos()) else { return };
        for Timer { event, .. } in &self.timers {
            let request = bindings::PERIOD.into();
            // SAFETY: the request reads one u64. If it fails, the timer keeps its old period.
            unsafe { libc::ioctl(event.as_raw_fd(), request, &raw mut period) };
        }
    }
}

fn explain_error(cpu: u32, error: &io::Error) -> anyhow::Error {
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    // Debian and Ubuntu have further levels, at which CAP_PERFMON is not enough.
    let fix = match paranoia.ok().and_then(|text| text.trim().parse::<i32>().ok()) {
        Some(3..) if !preflight::has_capability(CapabilitySet::SYS_ADMIN) => {
            "set kernel.perf_event_paranoid to 2, or give vmprof CAP_SYS_ADMIN"
        }
        _ => "run vmprof with sudo, and allow perf_event_open in any seccomp filter",
    };
    anyhow!("cannot start a timer on CPU {cpu}: {error}; {fix}")
}

fn open_event(program: i32, cpu: u32, period: u64) -> io::Result<OwnedFd> {
    let mut attributes = bindings::perf_event_attr::default();
    attributes.size = size_of_val(&attributes) as u32;
    attributes.type_ = bindings::PERF_TYPE_SOFTWARE;
    attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into();
    attributes.__bindgen_anon_1.sample_period = period;
    attributes.set_disabled(1);
    attributes.set_exclude_idle(1);
    let check = |status: i32| if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) };
    // SAFETY: the attributes outlive the call, the new descriptor has no other owner, and the
    // request takes a plain integer.
    unsafe {
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        let event = check(perf_event_open_sys::perf_event_open(
            &raw mut attributes,
            -1,
            cpu as i32,
            -1,
            flags,
        ))?;
        let event = OwnedFd::from_raw_fd(event);
        check(ioctls::SET_BPF(event.as_raw_fd(), program as u32))?;
        Ok(event)
    }
}

/// Chooses periods so that the mean rate stays the one asked for. Times are nanoseconds.
struct JitterSchedule {
    nominal: f64,
    period: f64,
    changed_at: u64,
    /// Ticks that are due but have not fired: a change restarts the timer and drops the part of a
    /// period that had passed.
    owed: f64,
    random: fastrand::Rng,
}

impl JitterSchedule {
    fn new(rate: u32, time: u64, random: fastrand::Rng) -> Self {
        let nominal = 1e9 / f64::from(rate);
        Self { nominal, period: nominal, changed_at: time, owed: 0.0, random }
    }

    fn choose_next_period(&mut self, time: u64) -> Option<u64> {
        let elapsed = (time - self.changed_at) as f64;
        let periods = elapsed / self.nominal;
        if periods < PERIODS_BETWEEN_CHANGES {
            return None;
        }
        let fired = (elapsed / self.period).floor();
        self.owed = (self.owed + periods - fired).clamp(-MAX_TICKS_OWED, MAX_TICKS_OWED);
        // The next span will be about as long. Gaining or losing a whole tick or more in it sweeps
        // every phase of a load that is in step with the nominal period.
        let gain = (1.0 + self.random.f64()).copysign(self.owed);
        self.period = self.nominal / (1.0 + gain / periods);
        self.changed_at = time;
        Some(self.period as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use super::*;

    /// The time between each two changes, with its period, when drains come about every 10 ms.
    fn spans(rate: u32, seed: u64, nanos: u64) -> Vec<(Range<u64>, u64)> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut schedule = JitterSchedule::new(rate, 0, random.fork());
        let (mut time, mut armed, mut spans) = (0, (0, schedule.period as u64), Vec::new());
        while time < nanos {
            time += random.u64(5_000_000..15_000_000);
            if let Some(period) = schedule.choose_next_period(time) {
                spans.push((armed.0..time, armed.1));
                armed = (time, period);
            }
        }
        spans
    }

    fn ticks(spans: &[(Range<u64>, u64)]) -> impl Iterator<Item = u64> {
        spans.iter().flat_map(|(span, period)| span.clone().step_by(*period as usize).skip(1))
    }

    #[test]
    fn the_mean_rate_holds_while_the_period_varies() {
        for rate in [9, 99, 997, 20_000] {
            let spans = spans(rate, 7, 100_000_000_000);
            let periods: BTreeSet<_> = spans.iter().map(|(_, period)| period).collect();
            let seconds = spans.last().unwrap().0.end as f64 / 1e9;
            let achieved = ticks(&spans).count() as f64 / seconds;
            assert!((achieved / f64::from(rate) - 1.0).abs() < 0.003, "{achieved} for {rate}");
            assert!(periods.len() > 20, "{rate} Hz used {} periods", periods.len());
        }
    }

    #[test]
    fn a_load_in_step_with_the_nominal_period_is_sampled_evenly() {
        for seed in 0..200 {
            let spans = spans(1000, seed, 4_000_000_000);
            let early = ticks(&spans).filter(|tick| tick % 1_000_000 < 300_000).count();
            let share = early as f64 / ticks(&spans).count() as f64;
            assert!((share - 0.3).abs() < 0.025, "{share} with seed {seed}");
        }
    }
}
