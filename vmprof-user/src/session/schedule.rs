//! When a capture samples, and where its intervals begin and end.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use super::launch::ChildProcess;
use super::options::Schedule;
use super::process_state::ThreadSet;
use super::rate_check::check_rate;
use super::{BatchSender, MILLISECOND, Session};
use crate::bpf::timers;
use crate::process::monotonic_nanos;
use crate::profile::{Architecture, CaptureHeader, Host, Record};

const LOAD_POLL_NANOS: u64 = 100 * MILLISECOND;
/// The wall clock is followed only when it has been set.
const CLOCK_STEP_MICROS: u64 = 100_000;

impl Session {
    pub(super) fn follow_schedule(&mut self, builder: &BatchSender) -> Result<()> {
        let Schedule { every, count, when_cpu, .. } = self.options.schedule;
        let (mut is_paused, mut intervals, mut end) = (when_cpu.is_some(), 0, self.start);
        loop {
            if let Some(percent) = when_cpu.filter(|_| is_paused) {
                match self.wait_for_cpu_usage()? {
                    true => self.resume()?,
                    false if intervals > 0 => return Ok(()),
                    false => bail!(
                        "the target never used {percent}% of a core, so nothing was captured; \
                         lower --when-cpu, or leave it out"
                    ),
                }
                end = self.start;
            }
            intervals += 1;
            // Intervals keep to the clock, however late one of them ends.
            while end <= self.start {
                end = end.saturating_add(to_nanos(every));
            }
            let Some(time) = self.sample_until(end, builder)? else { return Ok(()) };
            let is_last = self.is_over(time) || count == Some(intervals);
            is_paused = self.is_busy(time) == Some(false);
            self.end_interval(time, is_last, is_paused)?;
            if !builder.send(self.take_batch()) || is_last {
                return Ok(());
            }
            if !is_paused {
                self.begin_interval(time);
            }
        }
    }

    pub(super) fn is_over(&self, time: u64) -> bool {
        let have_ended = self.search.is_none() && self.requested_pids.is_empty();
        have_ended || time >= self.get_deadline() || self.interrupted.load(Ordering::Relaxed)
    }

    pub(super) fn get_deadline(&self) -> u64 {
        self.first_start.map_or(u64::MAX, |value| {
            value.saturating_add(to_nanos(self.options.schedule.duration))
        })
    }

    /// `None` if it does not matter, or is not known yet. Each call takes a reading.
    pub(super) fn is_busy(&mut self, time: u64) -> Option<bool> {
        let requested = self.options.schedule.when_cpu?;
        Some(self.load.add(time, self.process_table.read_cpu_nanos())? >= requested)
    }

    /// Whether the targets got busy before the capture was over. Nothing is sampled meanwhile.
    fn wait_for_cpu_usage(&mut self) -> Result<bool> {
        loop {
            let time = monotonic_nanos();
            self.drain(time);
            self.process_table
                .targets
                .list_pids()
                .into_iter()
                .for_each(|pid| self.process_table.add_forked_process(pid, String::new));
            self.process_table.begin_interval();
            if self.is_over(time) {
                return Ok(false);
            }
            if self.is_busy(time) == Some(true) {
                return Ok(true);
            }
            self.wait(LOAD_POLL_NANOS)?;
        }
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        if let Some(waits) = &mut self.process_table.off_cpu {
            waits.restart();
            self.sampler.enable_off_cpu(true)?;
        }
        self.process_table.measure(ThreadSet::All);
        self.timers.start()?;
        self.begin_interval(monotonic_nanos());
        Ok(())
    }

    fn begin_interval(&mut self, time: u64) {
        (self.start, self.lost) = (time, 0);
        self.start_cpu_nanos = self.process_table.read_cpu_nanos();
        self.first_start.get_or_insert(time);
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let epoch_micros = wall.wrapping_sub(monotonic_nanos() / 1000);
        if epoch_micros.abs_diff(self.epoch_micros) > CLOCK_STEP_MICROS {
            self.epoch_micros = epoch_micros;
        }
        let (unix_micros, asked) = (self.epoch_micros.wrapping_add(time / 1000), self.options.rate);
        self.process_table.begin_interval();
        let batch = &mut self.process_table.batch;
        batch.begins = Some((time, CaptureHeader { unix_micros, rate: asked }));
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        batch.records.push(Record::Host(Host { name, architecture: Architecture::HOST }));
        batch.records.extend(self.options.off_cpu.then(|| Record::Waits(Vec::new())));
        if self.rate < asked {
            let rate = self.rate;
            self.process_table.diagnostics.add(format!(
                "{asked} Hz is above the limit here, so samples were taken at {rate} Hz."
            ));
        }
    }

    fn end_interval(&mut self, time: u64, is_last: bool, is_paused: bool) -> Result<()> {
        if is_last || is_paused {
            self.timers.stop();
        }
        // The accounts are read first, so that they cover the same time as the samples.
        let cpu_nanos = self.process_table.read_cpu_nanos().saturating_sub(self.start_cpu_nanos);
        self.process_table.measure(ThreadSet::All);
        self.drain(time);
        self.remove_exited_processes(time, u64::MAX);
        if self.options.off_cpu && (is_last || is_paused) {
            self.sampler.enable_off_cpu(false)?;
        }
        if is_last {
            self.process_table.read_code_stats();
        }
        self.checkpoint(time, true)?;
        self.process_table.end_interval();
        let sample_count = self.process_table.cpu_sample_count + self.lost;
        if let Some(warning) =
            check_rate(sample_count, cpu_nanos, self.rate, timers::read_max_rate())
        {
            self.process_table.diagnostics.add(warning);
        }
        if let Some(status) = self.launched.as_mut().and_then(ChildProcess::poll_exit_status)
            && !status.success()
        {
            self.process_table.diagnostics.add(format!("The command ended with {status}."));
        }
        match &self.search {
            Some(search) if is_last && !self.process_table.has_had_target => {
                bail!(
                    "{}, so nothing was captured; check it with ps or systemd-cgls",
                    search.describe_absence()
                )
            }
            _ => Ok(()),
        }
    }
}

/// Forever, if there is none.
fn to_nanos(duration: Option<Duration>) -> u64 {
    duration.and_then(|duration| duration.as_nanos().try_into().ok()).unwrap_or(u64::MAX)
}
