//! The processes of a capture as they come and go.

mod cache_reset;
mod messages;

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::HashMap;
use vmprof_common::CaptureSpec;

use super::diagnostics::Diagnostics;
use super::off_cpu::OffCpuTracker;
use super::process_state::{ProcessState, ThreadSet};
use crate::bpf::Targets;
use crate::process::usage::{CgroupThrottleCache, Usage};
use crate::process::{PidfdPoller, Process, monotonic_nanos, read_command};
use crate::profile::{Frame, Id};
use crate::runtime::{LaunchOptions, list_launch_options};
use crate::symbolize::Batch;
use crate::unwind::UnwindContext;

pub struct ProcessTable {
    pub targets: Targets,
    pub exits: PidfdPoller,
    /// `None` unless waits are timed.
    pub off_cpu: Option<OffCpuTracker>,
    /// Processes that are no targets, and have called `exec`.
    pub untracked_execs: Vec<u32>,
    /// When a program was last seen to start.
    pub last_exec_time: Option<u64>,
    pub has_had_target: bool,
    /// Whether the targets descend from a command that vmprof launched.
    pub is_launched: bool,
    /// In the current interval.
    pub cpu_sample_count: u64,
    pub batch: Batch,
    pub diagnostics: Diagnostics,
    context: UnwindContext,
    /// In the order in which they came.
    order: Vec<u32>,
    processes: HashMap<u32, ProcessState>,
    /// Of the processes that are no longer among those.
    past_cpu_nanos: u64,
    last_exit: u32,
    throttles: CgroupThrottleCache,
    kernel_frames: HashMap<u64, Id<Frame>>,
    renewed_at: u64,
    working_set: Option<usize>,
}

impl ProcessTable {
    pub fn new(
        targets: Targets,
        exits: PidfdPoller,
        waits: Option<OffCpuTracker>,
        context: UnwindContext,
    ) -> Self {
        Self {
            targets,
            exits,
            off_cpu: waits,
            untracked_execs: Vec::new(),
            last_exec_time: None,
            has_had_target: false,
            is_launched: false,
            cpu_sample_count: 0,
            batch: Batch::default(),
            context,
            order: Vec::new(),
            processes: HashMap::default(),
            past_cpu_nanos: 0,
            last_exit: 0,
            throttles: CgroupThrottleCache::default(),
            kernel_frames: HashMap::default(),
            renewed_at: monotonic_nanos(),
            working_set: None,
            diagnostics: Diagnostics::default(),
        }
    }

    fn has(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn list_processes(&self) -> impl Iterator<Item = &ProcessState> {
        self.processes.values()
    }

    /// Makes a target of a process that has been running, and gives its children.
    pub fn add_process(&mut self, process: Process) -> Result<Vec<u32>> {
        let pid = process.pid();
        if self.has(pid) {
            return Ok(Vec::new());
        }
        self.targets.set(pid, CaptureSpec::default())?;
        // From here on, the sampler sees new children for itself.
        let (children, usage) = (process.list_children(), Usage::from_now(&process));
        self.insert(ProcessState::new(pid, Some(process), String::new(), usage));
        self.processes.entry(pid).and_modify(|state| state.follow_exec(&mut self.context));
        self.update_capture_spec(pid);
        Ok(children)
    }

    /// Takes in a process that the sampler has had as a target from its start.
    pub fn add_forked_process(&mut self, pid: u32, command: impl FnOnce() -> String) {
        if !self.has(pid) {
            self.insert(ProcessState::new(
                pid,
                Process::open(pid).ok(),
                command(),
                Usage::default(),
            ));
        }
    }

    fn insert(&mut self, mut process_state: ProcessState) {
        process_state.process.take_if(|process| self.exits.add_process(process).is_err());
        process_state.metadata.get_id(&mut self.batch);
        self.has_had_target = true;
        self.order.push(process_state.pid());
        self.processes.insert(process_state.pid(), process_state);
    }

    /// After its last sample.
    pub fn remove_process(&mut self, pid: u32, micros: u64) {
        let Some(mut process_state) = self.processes.remove(&pid) else { return };
        self.order.retain(|&other| other != pid);
        process_state.measure(ThreadSet::All, &mut self.throttles);
        process_state.poll_code_stats(true);
        process_state.record_counters(micros, &mut self.batch);
        self.past_cpu_nanos += process_state.read_cpu_nanos();
        self.collect_warnings(&mut process_state);
    }

    fn collect_warnings(&mut self, process_state: &mut ProcessState) {
        for warning_text in process_state.collect_warnings(&mut self.context.frames) {
            self.diagnostics.add_process_warning(process_state.pid(), warning_text);
        }
        if let Some(program) = process_state.unwinder.as_ref().filter(|program| program.is_new) {
            process_state.metadata.description.runtimes = program.list_runtimes();
            process_state.metadata.describe(&mut self.batch);
        }
        let runtime = process_state.metadata.description.runtimes.first();
        if let Some(runtime) =
            runtime.filter(|runtime| self.is_launched && runtime.exact_position_hint.is_none())
            && let Some(LaunchOptions { variable, options, .. }) =
                list_launch_options().find(|options| options.runtime_id == runtime.id)
        {
            let warning_text =
                format!("vmprof added {options} to {variable}, so its positions are exact");
            self.diagnostics.add_process_warning(process_state.pid(), warning_text);
        }
    }

    /// With their descendants, if those are requested. Each that is refused gets a note; this gives the last.
    pub fn add_processes(
        &mut self,
        pids: Vec<u32>,
        follows_children: bool,
    ) -> Option<anyhow::Error> {
        let (mut pids, mut refusal) = (VecDeque::from(pids), None);
        while let Some(pid) = pids.pop_front() {
            if pid == std::process::id() || self.has(pid) {
                continue;
            }
            match Process::open_readable(pid).and_then(|process| self.add_process(process)) {
                Ok(children) => pids.extend(children.into_iter().filter(|_| follows_children)),
                // It has ended, or is the kernel's.
                Err(_) if read_command(pid).is_none_or(|command| command.is_empty()) => {}
                Err(error) => {
                    let cause = error.to_string().replace(&format!("process {pid}"), "it");
                    self.diagnostics.add_process_warning(pid, format!("it was left out: {cause}"));
                    refusal = Some(error);
                }
            }
        }
        refusal
    }

    fn for_each(&mut self, mut action: impl FnMut(&mut Self, &mut ProcessState)) {
        let mut processes = std::mem::take(&mut self.processes);
        for pid in self.order.clone() {
            processes.entry(pid).and_modify(|process_state| action(self, process_state));
        }
        self.processes = processes;
    }

    /// Of all processes, since each became a target.
    pub fn read_cpu_nanos(&mut self) -> u64 {
        self.past_cpu_nanos
            + self.processes.values_mut().map(ProcessState::read_cpu_nanos).sum::<u64>()
    }

    pub fn poll_counters(&mut self) {
        self.processes.values_mut().for_each(ProcessState::poll_counters_if_busy);
    }

    pub fn update_plans(&mut self) {
        self.order.clone().into_iter().for_each(|pid| self.update_capture_spec(pid));
    }

    fn update_capture_spec(&mut self, pid: u32) {
        if let Some(capture_spec) = self
            .processes
            .get_mut(&pid)
            .and_then(|state| state.take_changes(self.context.arguments, &mut self.batch))
        {
            // It has its place already, unless it has ended.
            let _ = self.targets.set(pid, capture_spec);
        }
    }

    pub fn measure(&mut self, extent: ThreadSet) {
        self.processes
            .values_mut()
            .for_each(|process| process.measure(extent, &mut self.throttles));
    }

    /// Waits for a new one of each process.
    pub fn read_code_stats(&mut self) {
        self.processes.values_mut().for_each(|process_state| process_state.poll_code_stats(true));
    }

    pub fn checkpoint(&mut self, time: u64, micros: u64) {
        let attributions = self.off_cpu.as_mut().map(|waits| waits.flush_open_intervals(time));
        attributions
            .into_iter()
            .flatten()
            .for_each(|attribution| self.add_off_cpu_sample(attribution));
        self.for_each(|process_table, process_state| {
            process_state.poll_code_stats(false);
            process_state.record_counters(micros, &mut process_table.batch);
        });
        // No exit will be signalled for these.
        let unopened = self
            .list_processes()
            .filter(|process| process.process.is_none())
            .map(ProcessState::pid);
        unopened.collect::<Vec<_>>().into_iter().for_each(|pid| self.remove_process(pid, micros));
    }

    /// The batch must have been taken.
    pub fn begin_interval(&mut self) {
        self.batch = Batch { resets_frame_ids: self.batch.resets_frame_ids, ..Batch::default() };
        self.cpu_sample_count = 0;
        self.throttles.evict_removed();
        self.for_each(|process_table, process_state| {
            process_state.begin_interval();
            process_state.metadata.get_id(&mut process_table.batch);
        });
    }

    pub fn end_interval(&mut self) {
        self.for_each(Self::collect_warnings);
        self.diagnostics.finish_interval();
    }

    pub fn take_batch(&mut self) -> Batch {
        self.batch.records.extend(self.diagnostics.take());
        let next = Batch { numbers: self.batch.numbers, ..Batch::default() };
        Batch { frames: self.context.frames.take(), ..std::mem::replace(&mut self.batch, next) }
    }
}
