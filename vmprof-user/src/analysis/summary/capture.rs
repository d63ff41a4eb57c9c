//! The head of a report: when the capture ran, of which processes, and how busy they were.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::OFF_CPU;
use super::counters::{CounterTotal, get_duration_seconds};
use crate::profile::{Counter, Filtered, Profile};

#[derive(Serialize)]
pub struct Capture<'a> {
    pub started: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    host: &'a str,
    /// What its samples count.
    pub time: &'static str,
    #[serde(skip)]
    pub has_waits: bool,
    pub seconds: f64,
    pub rate: u32,
    pub achieved_rate: f64,
    pub finished: bool,
    pub cpu_seconds: f64,
    pub run_queue_seconds: f64,
    pub throttled_seconds: f64,
    pub processes: Vec<Process<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Process<'a> {
    pub pid: u32,
    runtime: &'a str,
    pub vm: Option<&'a str>,
    pub command: &'a str,
    pub sharpened_by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<&'a str>,
    pub samples: u64,
}

impl<'a> Capture<'a> {
    /// The busiest few, and how many others there are.
    pub fn list_main_processes(&self, most: usize) -> (Vec<&Process<'a>>, u64) {
        let mut processes: Vec<_> = self.processes.iter().collect();
        processes.sort_by_key(|process| Reverse(process.samples));
        let others = processes.split_off(processes.len().min(most));
        (processes, others.len() as u64)
    }
}

pub fn summarize_capture<'a>(profile: &'a Profile, counters: &[CounterTotal]) -> Capture<'a> {
    let account = |name| {
        let counter = counters
            .iter()
            .find(|counter| (counter.group, counter.name) == (Counter::PROCESS, name));
        counter.map_or(0.0, |total| total.value as f64 / 1e9)
    };
    let cpu_seconds = account(Counter::CPU_TIME);
    let left_out = profile.filtered.as_ref().map_or(0, Filtered::count_excluded);
    // The formatter takes only years of four digits.
    let started =
        std::time::Duration::from_micros(profile.start.unix_micros.min(253_402_300_799_000_000));
    Capture {
        started: humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + started).to_string(),
        host: &profile.host.name,
        time: if profile.is_off_cpu { OFF_CPU } else { "cpu" },
        has_waits: profile.waits.is_some(),
        seconds: get_duration_seconds(profile),
        rate: profile.start.rate,
        achieved_rate: if profile.is_off_cpu {
            profile
                .samples
                .first()
                .map_or(0.0, |sample| 1e9 / f64::from(sample.weight_nanos.max(1)))
        } else if cpu_seconds > 0.0 {
            (profile.samples.len() as u64 + left_out) as f64 / cpu_seconds
        } else {
            0.0
        },
        finished: profile.progress.finished,
        cpu_seconds,
        run_queue_seconds: account(Counter::RUN_QUEUE_WAIT),
        throttled_seconds: account(Counter::THROTTLED),
        processes: summarize_processes(profile),
        filter: profile.filtered.as_ref().map(|filtered| &*filtered.options),
    }
}

/// Lists a process once for each title under which it has samples, also in merged captures.
fn summarize_processes(profile: &Profile) -> Vec<Process<'_>> {
    let mut counts = vec![0; profile.processes.len()];
    let owners: Vec<_> = profile.threads.values().map(|thread| thread.process.index()).collect();
    profile
        .samples
        .iter()
        .for_each(|sample| counts[owners[sample.thread.index()]] += u64::from(sample.count));
    let sampled_entries = profile.processes.iter().filter(|(id, _)| counts[id.index()] > 0);
    let sampled_keys: HashSet<_> =
        sampled_entries.map(|(id, _)| profile.get_process_key(id)).collect();
    let (mut processes, mut indexes) = (Vec::new(), HashMap::default());
    for (id, process) in profile.processes.iter().filter(|&(id, _)| profile.includes_process(id)) {
        let key = profile.get_process_key(id);
        let is_unused_title = counts[id.index()] == 0 && sampled_keys.contains(&key);
        if process.pid == crate::profile::Process::UNSAMPLED || is_unused_title {
            continue;
        }
        let (runtime, origin) = (process.runtimes.first(), profile.origins.get(&id.index()));
        let vm = runtime.map(|runtime| &*runtime.title);
        let index = *indexes.entry((key, &process.command, vm)).or_insert_with(|| {
            processes.push(Process {
                pid: process.pid,
                runtime: runtime.map_or("native", |runtime_info| &runtime_info.id),
                vm,
                command: &process.command,
                sharpened_by: runtime.and_then(|runtime| runtime.exact_position_hint.as_deref()),
                container: origin.and_then(|identity| identity.container.as_deref()),
                service: origin.and_then(|identity| identity.service.as_deref()),
                samples: 0,
            });
            processes.len() - 1
        });
        processes[index].samples += counts[id.index()];
    }
    processes
}
