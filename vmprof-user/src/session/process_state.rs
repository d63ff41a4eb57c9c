//! One process during a capture: its current program and its accounts.

use foldhash::HashSet;
use vmprof_common::{CaptureSpec, ImageId};

use super::counter_tracker::CounterTracker;
use super::process_metadata::{ProcessMetadata, ThreadKey};
use crate::process::usage::{CgroupThrottleCache, Usage};
use crate::process::{Process, RawSample, monotonic_nanos, service_identity};
use crate::profile::{Counter, Frame, Id};
use crate::runtime::{ArgumentPolicy, FrameQueue, UnresolvedReason};
use crate::symbolize::Batch;
use crate::unwind::{CodeStatsScheduler, ProcessUnwinder, UnwindContext};

/// How often the title of a process that is being sampled is read again.
const TITLE_POLL_NANOS: u64 = 20_000_000;

pub struct ProcessState {
    /// `None` if it was gone before it could be opened.
    pub process: Option<Process>,
    pub usage: Usage,
    pub metadata: ProcessMetadata,
    /// Whether the sampler is waiting for a capture spec.
    pub needs_capture_spec: bool,
    pub unwinder: Option<ProcessUnwinder>,
    /// The start of `argv` when the command line was last read.
    title_prefix: Option<Vec<String>>,
    next_title_poll: u64,
    counters: CounterTracker,
    sampled_since_reading: HashSet<u32>,
    is_sampled_since_poll: bool,
    code_stats: CodeStatsScheduler,
}

impl ProcessState {
    /// `command` stands until the process's own command line has been read.
    pub fn new(pid: u32, process: Option<Process>, command: String, usage: Usage) -> Self {
        let instance = process.as_ref().and_then(Process::read_instance);
        Self {
            process,
            usage,
            metadata: ProcessMetadata::new(
                pid,
                instance.unwrap_or_else(|| fastrand::u64(..)),
                command,
            ),
            title_prefix: None,
            next_title_poll: 0,
            needs_capture_spec: true,
            unwinder: None,
            counters: CounterTracker::default(),
            sampled_since_reading: HashSet::default(),
            is_sampled_since_poll: true,
            code_stats: CodeStatsScheduler::start(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.metadata.description.pid
    }

    pub fn runs_image(&self, image: ImageId) -> bool {
        self.unwinder.as_ref().is_some_and(|program| program.space.image == image)
    }

    pub fn follow_exec(&mut self, context: &mut UnwindContext) {
        let image = self.process.as_ref().and_then(Process::read_image);
        if image.is_some_and(|image| !self.runs_image(image)) && self.open_program(context) {
            self.metadata.begin_program();
        }
    }

    /// Whether it could. All that was learned about the program before is dropped.
    pub fn open_program(&mut self, context: &mut UnwindContext) -> bool {
        let program =
            self.process.as_ref().and_then(|process| ProcessUnwinder::open(process, context));
        let Some(program) = program else { return false };
        self.unwinder = Some(program);
        self.counters.change_runtime();
        self.poll_counters();
        true
    }

    /// Describes the process again if its program or VM is new, and returns any new capture spec.
    pub fn take_changes(
        &mut self,
        policy: ArgumentPolicy,
        batch: &mut Batch,
    ) -> Option<CaptureSpec> {
        let process = self.process.as_ref()?;
        let changed = self.unwinder.as_mut().filter(|program| program.is_new);
        if changed.is_none() && !self.needs_capture_spec {
            return None;
        }
        self.needs_capture_spec = false;
        if let Some(command) = read_command(process, policy) {
            self.title_prefix = None;
            self.metadata.description.command = command;
            self.metadata.origin = service_identity::read(process);
        }
        if let Some(program) = changed {
            program.is_new = false;
            self.metadata.description.runtimes = program.list_runtimes();
        }
        self.metadata.describe(batch);
        Some(self.get_capture_spec())
    }

    pub fn get_capture_spec(&self) -> CaptureSpec {
        let runtime = self.unwinder.as_ref().and_then(|program| program.runtime.as_ref());
        runtime.map(|runtime| runtime.get_capture_spec()).unwrap_or_default()
    }

    /// Appends the user frames to `stack`, and returns whether they are all there.
    pub fn walk(
        &mut self,
        sample: &RawSample,
        context: &mut UnwindContext,
        stack: &mut Vec<Id<Frame>>,
    ) -> bool {
        if sample.image == ImageId::default() {
            // In `exec` or `exit`, the kernel stack is all that there is.
            return true;
        }
        match (self.runs_image(sample.image), &mut self.unwinder, &self.process) {
            (true, Some(program), Some(process)) => {
                program.unwind_stack(sample, process, context, stack)
            }
            _ => {
                let is_denied = self.process.as_ref().is_some_and(Process::is_forbidden);
                let unresolved_reason = if is_denied {
                    UnresolvedReason::Forbidden
                } else {
                    UnresolvedReason::ProcessEnded
                };
                stack.push(context.frames.get_unresolved_frame(unresolved_reason));
                false
            }
        }
    }

    /// Follows a title that the process has written over its `argv`, if a poll is due at `sample`.
    pub fn poll_title(&mut self, sample: &RawSample, policy: ArgumentPolicy, batch: &mut Batch) {
        let is_described = !self.needs_capture_spec
            && self.unwinder.as_ref().is_some_and(|program| !program.is_new);
        let Some(process) = self.process.as_ref().filter(|_| is_described) else { return };
        if sample.time < self.next_title_poll {
            return;
        }
        self.next_title_poll = monotonic_nanos() + TITLE_POLL_NANOS;
        let prefix = process.read_title_prefix();
        if prefix != self.title_prefix
            && let Some(command) = read_command(process, policy)
            // After an `exec`, the command line is another program's.
            && process.read_image() == Some(sample.image)
        {
            self.title_prefix = prefix;
            self.metadata.set_title(command, batch);
        }
    }

    pub fn identify(&mut self, sample: &RawSample, batch: &mut Batch) -> ThreadKey {
        self.sampled_since_reading.insert(sample.tid);
        self.is_sampled_since_poll = true;
        let program =
            self.unwinder.as_mut().filter(|unwinder| unwinder.space.image == sample.image);
        let runtime = program.and_then(|program| program.runtime.as_mut());
        self.metadata.identify(sample, runtime, self.process.as_ref(), batch)
    }

    pub fn predict_nanos_until_code_moves(&self) -> Option<u64> {
        self.unwinder.as_ref()?.runtime.as_ref()?.predict_nanos_until_code_moves()
    }

    /// Call often: nothing can be read once the process is gone.
    pub fn poll_counters_if_busy(&mut self) {
        if std::mem::take(&mut self.is_sampled_since_poll) {
            self.poll_counters();
        }
    }

    fn poll_counters(&mut self) {
        let runtime = self.unwinder.as_mut().and_then(|program| program.runtime.as_mut());
        let measurements = runtime.map(|runtime| runtime.read_counters()).unwrap_or_default();
        measurements.into_iter().for_each(|measurement| self.counters.measure(measurement));
    }

    /// Since it became a target.
    pub fn read_cpu_nanos(&mut self) -> u64 {
        self.usage.read_cpu_time(self.process.as_ref())
    }

    pub fn measure(&mut self, extent: ThreadSet, throttles: &mut CgroupThrottleCache) {
        self.poll_counters();
        let ran = self.read_cpu_nanos();
        self.counters.record_usage(Counter::CPU_TIME, ran);
        let Some(process) = &self.process else { return };
        let waited = match extent {
            ThreadSet::Quick => {
                self.usage.run_queue_wait(process, self.sampled_since_reading.drain())
            }
            ThreadSet::All => self.usage.read_total_run_queue_wait(process),
        };
        self.counters.record_usage(Counter::RUN_QUEUE_WAIT, waited);
        self.counters
            .record_usage(Counter::THROTTLED, self.usage.read_throttled_time(process, throttles));
    }

    pub fn poll_code_stats(&mut self, is_last: bool) {
        let runtime = self.unwinder.as_mut().and_then(|program| program.runtime.as_deref_mut());
        let stack_counts = runtime.map(|runtime| self.code_stats.poll(runtime, is_last));
        stack_counts
            .into_iter()
            .flatten()
            .for_each(|stack_counts| self.counters.measure_all(stack_counts));
    }

    pub fn record_counters(&mut self, micros: u64, batch: &mut Batch) {
        self.counters.record_values(self.metadata.get_id(batch), micros, batch);
    }

    pub fn begin_interval(&mut self) {
        self.metadata.begin_interval();
        self.counters.begin_interval();
    }

    /// After the last sample of an interval. It gives the warnings, each as a clause.
    pub fn collect_warnings(&mut self, frames: &mut FrameQueue) -> Vec<String> {
        let living = self.unwinder.as_mut().zip(self.process.as_ref());
        living
            .map(|(program, process)| program.collect_warnings(process, frames))
            .unwrap_or_default()
    }
}

fn read_command(process: &Process, policy: ArgumentPolicy) -> Option<String> {
    Some(policy.format_command(&process.read_arguments()?, process.read_executable().as_deref()))
}

/// How much a measurement takes in.
#[derive(Clone, Copy, PartialEq)]
pub enum ThreadSet {
    /// Leaves out the threads that were not sampled, which can only have waited.
    Quick,
    All,
}
