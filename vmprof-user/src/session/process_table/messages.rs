//! Converts the sampler's records of a process into the batch's samples.

use vmprof_common::{CaptureSpec, ImageId, SampleHeader, kind};

use super::ProcessTable;
use crate::arch::Segment;
use crate::bpf::Message;
use crate::process::{RawSample, monotonic_nanos};
use crate::profile::Process as Description;
use crate::runtime::{FrameInfo, UnresolvedReason};
use crate::session::off_cpu::{OffCpuSample, UnwoundStack};
use crate::session::process_metadata::ThreadKey;
use crate::session::process_state::ProcessState;
use crate::symbolize::UnwoundSample;
use crate::unwind::blocked_thread;

impl ProcessTable {
    pub fn handle(&mut self, message: Message) {
        match message {
            Message::Sample(header, stack, segments) => _ = self.add(header, stack, segments),
            Message::Wakeup(wakeup) => {
                let attribution = self.off_cpu.as_mut().map(|waits| waits.end_interval(wakeup));
                attribution
                    .into_iter()
                    .for_each(|attribution| self.add_off_cpu_sample(attribution));
            }
            Message::UntrackedExec(pid) => self.untracked_execs.push(pid),
            Message::Exit { pid, cpu_nanos } => {
                // Two threads can both take themselves for the last.
                let is_repeated = std::mem::replace(&mut self.last_exit, pid) == pid;
                match self.processes.get_mut(&pid) {
                    Some(process_state) => process_state.usage.end(cpu_nanos),
                    None if is_repeated => {}
                    None => self.add_unsampled(cpu_nanos),
                }
            }
        }
    }

    /// Their time counts, or the achieved rate would seem too high.
    fn add_unsampled(&mut self, cpu_nanos: u64) {
        self.add_forked_process(Description::UNSAMPLED, || {
            "(processes too short for a sample)".to_owned()
        });
        self.processes.entry(Description::UNSAMPLED).and_modify(|state| state.usage.add(cpu_nanos));
    }

    fn add(&mut self, header: &SampleHeader, stack: &[u8], segments: &[Segment]) -> Option<()> {
        let (pid, mut sample) = (header.stamp.pid, RawSample::new(header, stack, segments)?);
        self.add_forked_process(pid, || String::from_utf8_lossy(sample.comm).into_owned());
        let process_state = self.processes.get_mut(&pid)?;
        if u32::from(header.stage) == CaptureSpec::STATE_NEW {
            (process_state.needs_capture_spec, self.last_exec_time) =
                (true, Some(monotonic_nanos()));
        }
        if sample.image != ImageId::default() && !process_state.runs_image(sample.image) {
            process_state.follow_exec(&mut self.context);
        }
        process_state.poll_title(&sample, self.context.arguments, &mut self.batch);
        let copied;
        if header.stamp.kind == kind::BLOCKED
            && let Some(program) = &process_state.unwinder
        {
            let (sp, memory) = (sample.registers.sp()?, &*program.space.memory);
            copied = blocked_thread::copy(header, sp, &process_state.get_capture_spec(), memory);
            if !self.off_cpu.as_ref()?.is_ongoing(header.wait) {
                return None;
            }
            (sample.stack.bytes, sample.stack.segments) = (&copied.stack, &copied.segments);
            sample.captured_words = &copied.captured_words;
        }

        let start = self.batch.stacks.len();
        let (thread, whole) = self.walk(&sample)?;
        if header.stamp.kind == kind::RUNNING {
            let thread =
                self.processes.get_mut(&pid)?.metadata.get_thread(&thread, &mut self.batch);
            let depth = self.batch.stacks.len() - start;
            self.cpu_sample_count += 1;
            self.batch.samples.push(UnwoundSample {
                time: sample.time,
                thread,
                depth,
                is_complete: whole,
                blocked: None,
            });
        } else {
            let frames = self.batch.stacks.split_off(start);
            self.off_cpu.as_mut()?.begin_interval(
                pid,
                header.wait,
                UnwoundStack { thread, frames, whole },
            );
        }
        Some(())
    }

    /// Appends at least one frame to the batch, and returns whether they reach the thread's root.
    fn walk(&mut self, sample: &RawSample) -> Option<(ThreadKey, bool)> {
        // A child that has called `exec` or ended since was a copy of a process that may still be there.
        let is_own = sample.image == ImageId::default()
            || self.processes.get(&sample.pid)?.runs_image(sample.image);
        let twin = (!is_own)
            .then(|| self.list_processes().find(|process| process.runs_image(sample.image)))
            .flatten();
        let unwinder = twin.map_or(sample.pid, ProcessState::pid);

        let (stack, frames) = (&mut self.batch.stacks, &mut self.context.frames);
        let start = stack.len();
        for (depth, &address) in sample.kernel.iter().enumerate() {
            let place = address.wrapping_sub((depth > 0).into());
            let describe = || frames.add(FrameInfo::Kernel { address: place, symbol: None });
            stack.push(*self.kernel_frames.entry(place).or_insert_with(describe));
        }
        let whole = self.processes.get_mut(&unwinder)?.walk(sample, &mut self.context, stack);
        if stack.len() == start {
            stack.push(self.context.frames.get_unresolved_frame(UnresolvedReason::UnknownCode));
        }
        Some((self.processes.get_mut(&sample.pid)?.identify(sample, &mut self.batch), whole))
    }

    pub(super) fn add_off_cpu_sample(
        &mut self,
        OffCpuSample { pid, tid, start, nanos, stack }: OffCpuSample,
    ) {
        self.add_forked_process(pid, String::new);
        let Some(process_state) = self.processes.get_mut(&pid) else { return };
        let stack = stack.unwrap_or_else(|| {
            let frames =
                vec![self.context.frames.get_unresolved_frame(UnresolvedReason::StackNotTaken)];
            UnwoundStack { thread: (tid, None), frames, whole: false }.into()
        });
        let thread = process_state.metadata.get_thread(&stack.thread, &mut self.batch);
        self.batch.stacks.extend(&stack.frames);
        let (depth, whole) = (stack.frames.len(), stack.whole);
        self.batch.samples.push(UnwoundSample {
            time: start,
            thread,
            depth,
            is_complete: whole,
            blocked: Some(nanos),
        });
    }
}
