//! The loop within an interval: wake, drain the ring, and pass the results on.

use anyhow::Result;
use vmprof_common::{DropCounter, MAX_TARGETS, MAX_WAITERS};

use super::process_state::{ProcessState, ThreadSet};
use super::{BatchSender, MILLISECOND, Session};
use crate::process::monotonic_nanos;
use crate::profile::CaptureStatus;

/// Soon enough for code to be still there, and seldom enough for the wake-ups to cost little.
const PERIODS_PER_DRAIN: u64 = 10;
const DRAIN_NANOS: std::ops::RangeInclusive<u64> = 10 * MILLISECOND..=50 * MILLISECOND;
/// When an exit is signalled, another CPU may still be writing a sample of that process.
const LAST_SAMPLE_NANOS: u64 = MILLISECOND;
const CHECKPOINT_NANOS: u64 = 700 * MILLISECOND;
/// A sweep visits every thread of the machine, so it gets one part in this many of the time.
const SCAN_SHARE: u64 = 200;

impl Session {
    /// Gives the time at which it stopped, or `None` if the builder is gone.
    pub(super) fn sample_until(&mut self, end: u64, builder: &BatchSender) -> Result<Option<u64>> {
        let (mut next_batch_time, mut next_checkpoint) = (0, 0);
        loop {
            self.scan_blocked_threads()?;
            let time = monotonic_nanos();
            if time >= end || self.is_over(time) {
                return Ok(Some(time));
            }
            self.drain(time);
            let is_checkpoint = time >= next_checkpoint;
            if is_checkpoint {
                next_checkpoint = time + CHECKPOINT_NANOS;
                self.process_table.measure(ThreadSet::Quick);
                self.checkpoint(time, false)?;
                self.timers.follow_hotplug();
                self.is_busy(time);
            }
            if is_checkpoint || time >= next_batch_time {
                next_batch_time = time + builder.nanos;
                if !builder.send(self.take_batch()) {
                    return Ok(None);
                }
                if is_checkpoint && self.process_table.reset_caches_if_due(time) {
                    self.next_scan_time = 0;
                }
            }
            self.wait(
                self.compute_poll_timeout()
                    .min(end.min(self.get_deadline()).saturating_sub(monotonic_nanos())),
            )?;
            self.timers.apply_jitter();
        }
    }

    pub(super) fn wait(&mut self, nanos: u64) -> Result<()> {
        for pid in self.process_table.exits.wait(nanos)? {
            // Its PID may soon be some other process's.
            self.process_table.targets.remove(pid);
            self.requested_pids.retain(|&named| named != pid);
            self.exited.push((pid, monotonic_nanos()));
        }
        Ok(())
    }

    /// Random, because the timers are jittered at these times.
    fn compute_poll_timeout(&self) -> u64 {
        let period = self.get_period();
        let mut wait = (period * PERIODS_PER_DRAIN).clamp(*DRAIN_NANOS.start(), *DRAIN_NANOS.end());
        if let Some(exec_time) = self.process_table.last_exec_time {
            // A short program must be read before it is gone.
            wait = wait.min(MILLISECOND + (monotonic_nanos() - exec_time) / 16);
        }
        if let Some(nanos_until_code_moves) = self
            .process_table
            .list_processes()
            .filter_map(ProcessState::predict_nanos_until_code_moves)
            .min()
        {
            wait = wait.min((nanos_until_code_moves / 3).max(period.max(MILLISECOND / 2)));
        }
        fastrand::u64(wait / 2..wait * 3 / 2)
    }

    fn scan_blocked_threads(&mut self) -> Result<()> {
        let started = monotonic_nanos();
        if self.options.off_cpu && started >= self.next_scan_time {
            self.sampler.scan_blocked_threads()?;
            self.next_scan_time =
                started + ((monotonic_nanos() - started) * SCAN_SHARE).min(CHECKPOINT_NANOS);
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, time: u64) {
        self.process_table.poll_counters();
        self.sampler.drain(time, |message| self.process_table.handle(message));
        self.remove_exited_processes(time, time.saturating_sub(LAST_SAMPLE_NANOS));
        self.process_table.update_plans();
        self.search();
    }

    pub(super) fn remove_exited_processes(&mut self, time: u64, exited_by: u64) {
        let micros = self.to_elapsed_micros(time);
        for (pid, _) in self.exited.extract_if(.., |&mut (_, noticed)| noticed <= exited_by) {
            self.process_table.remove_process(pid, micros);
        }
    }

    /// Gives the reason for which some process that matches was refused.
    pub(super) fn search(&mut self) -> Option<anyhow::Error> {
        let found =
            self.search.as_mut()?.poll(std::mem::take(&mut self.process_table.untracked_execs));
        self.process_table.add_processes(found, self.options.follows_children)
    }

    fn to_elapsed_micros(&self, time: u64) -> u64 {
        (time / 1000).saturating_sub(self.start / 1000)
    }

    pub(super) fn checkpoint(&mut self, time: u64, finished: bool) -> Result<()> {
        let micros = self.to_elapsed_micros(time);
        self.process_table.checkpoint(time, micros);
        self.lost += self.sampler.take_lost(DropCounter::Samples)?;
        self.process_table.batch.progress =
            Some(CaptureStatus { micros, lost: self.lost, finished });
        if self.sampler.take_lost(DropCounter::Children)? > 0 {
            self.process_table.diagnostics.add(format!(
                "Some child processes were not sampled: there were more than {MAX_TARGETS} targets at once."
            ));
        }
        if self.sampler.take_lost(DropCounter::Waits)? > 0 {
            self.process_table.diagnostics.add(format!(
                "Some waits are missing: vmprof fell behind, or there were more than {MAX_WAITERS} threads."
            ));
        }
        Ok(())
    }
}
