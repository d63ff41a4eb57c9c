//! `vmprof counters`: a VM's counters over an interval. It samples nothing, so it needs no BPF.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::arguments::InspectOptions;
use super::inspect::Inspection;
use crate::analysis::summary::CounterTotal;
use crate::format::counters::Counters;
use crate::profile::CounterKind;
use crate::runtime::{CounterKey, CounterValue, Runtime};

/// Nothing can be read once the process is gone, so this much of its end may be missing.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Each counter's first value and latest reading.
#[derive(Default)]
struct CounterSamples {
    spans: Vec<(i64, CounterValue)>,
    indexes: HashMap<CounterKey, usize>,
}

pub fn run(options: InspectOptions, duration: Option<Duration>) -> Result<()> {
    let mut vm = Inspection::start(options)?;
    let mut readings = CounterSamples::default();
    readings.add(read_code_stats(&mut *vm.runtime));
    let started = Instant::now();
    readings.add(vm.runtime.read_counters());

    let stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stopped.clone())?;
    }
    if duration.is_none() && std::io::stderr().is_terminal() {
        log::info!("Counting; Ctrl-C stops.");
    }
    let mut notes = Vec::new();
    loop {
        let left = duration.unwrap_or(Duration::MAX).saturating_sub(started.elapsed());
        let mut exit = [PollFd::from_borrowed_fd(vm.process.get_exit_signal(), PollFlags::IN)];
        let timeout = Timespec::try_from(left.min(POLL_INTERVAL))?;
        if rustix::event::poll(&mut exit, Some(&timeout)) == Ok(1) {
            notes.push(
                "The process ended, so its compiled code is as it was at the start.".to_owned(),
            );
            break;
        }
        let is_last = left <= POLL_INTERVAL || stopped.load(Ordering::Relaxed);
        readings.add(vm.runtime.read_counters());
        if is_last {
            break;
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    readings.add(read_code_stats(&mut *vm.runtime));

    let (pid, info) = (vm.process.pid(), vm.runtime.get_info());
    ensure!(
        !readings.spans.is_empty(),
        "process {pid} has no counters: {} publishes none",
        info.title
    );
    notes.extend(vm.list_notes());
    let total = |(first, latest)| compute_total(first, latest, seconds);
    let counters = readings.spans.into_iter().map(total).collect();
    let counters = Counters { pid, runtime: info.id, vm: info.title, seconds, counters, notes };
    vm.write(&counters, Counters::write_text)
}

fn read_code_stats(runtime: &mut dyn Runtime) -> Vec<CounterValue> {
    runtime.create_code_stats_job().map(|code_stats| code_stats()).unwrap_or_default()
}

impl CounterSamples {
    fn add(&mut self, measurements: Vec<CounterValue>) {
        for latest in measurements {
            let index = *self.indexes.entry(latest.get_key()).or_insert(self.spans.len());
            match self.spans.get_mut(index) {
                Some(span) => span.1 = latest,
                None => self.spans.push((latest.value, latest)),
            }
        }
    }
}

fn compute_total(first: i64, latest: CounterValue, seconds: f64) -> CounterTotal<'static> {
    let CounterValue { group, name, unit, kind, method, value } = latest;
    let (value, before, per_second) = match kind {
        CounterKind::Dynamic => {
            let events = value.wrapping_sub(first);
            (events, None, Some(events as f64 / seconds))
        }
        CounterKind::Static | CounterKind::Level => (value, Some(first), None),
    };
    CounterTotal { group, name, method, kind, unit, value, before, per_second }
}
