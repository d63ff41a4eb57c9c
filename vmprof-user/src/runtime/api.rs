//! The interface between the stack unwinder and a language VM.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use vmprof_common::CaptureSpec;

use super::counters::{CodeStatsJob, CounterValue};
use super::frames::{ActivityClassifier, FrameQueue, UnresolvedReason};
use super::literals::LiteralPolicy;
use crate::arch::{Address, Memory, Registers};
use crate::binary::{LoadedModule, Module, UnwindResult};
use crate::process::RawSample;
use crate::profile::{Constituent, Frame, Id, RuntimeInfo, Shapes};

/// What a runtime needs to know besides the memory of its process.
#[derive(Clone, Copy, Default)]
pub struct AttachOptions {
    pub literals: LiteralPolicy,
    /// The nanoseconds by which the process's `CLOCK_MONOTONIC` is ahead of the sample clock.
    pub clock_offset: i64,
}

/// Detects one kind of VM and attaches to it. Each VM has one, which the registry lists.
pub struct RuntimeKind {
    /// The name of the VM in messages.
    pub name: &'static str,
    /// Returns whether a binary is this VM, judged by its content and not by its file name.
    pub detect: fn(&Module) -> bool,
    /// Reads the layout of a running VM. After an error it is called again, with a backoff, because
    /// the VM may still be starting. The error completes the sentence "NAME was found, but".
    pub attach: fn(&LoadedModule, Arc<dyn Memory>, AttachOptions) -> Attached,
    /// Maps the name of a native function to the activity of its callees, such as `gc`.
    pub classify_activity: ActivityClassifier,
}

/// The result of [`RuntimeKind::attach`].
pub type Attached = Result<Box<dyn Runtime>>;

/// Progress callback, called with `(bytes_scanned, total_bytes)` about once per MiB.
pub type ProgressCallback<'a> = &'a mut dyn FnMut(u64, u64);

/// One running VM, from its detection until its process exits or calls `exec`.
///
/// For each sample, the unwinder calls [`Self::begin_sample`] once. Then, from the leaf up, it calls
/// [`Self::unwind_frame`] for each frame that the runtime owns or claims, and
/// [`Self::expand_interpreter_frames`] for each native frame.
///
/// A sample is unwound some milliseconds after it was taken, while the VM keeps running. An
/// implementation must therefore:
///
/// - prove that the code at an address is what the sample saw, or else add an unresolved frame;
/// - treat every read as fallible and its result as untrusted, and bound each loop and allocation;
/// - pass string literals through [`AttachOptions::literals`], and keep no stack contents.
pub trait Runtime {
    /// Returns the id and the version of the VM, for reports.
    fn get_info(&self) -> RuntimeInfo;

    /// Returns what the sampler should read with each sample besides its stack, such as a counter
    /// that changes when code moves. The values arrive in [`RawSample::captured_words`].
    fn get_capture_spec(&self) -> CaptureSpec;

    /// Updates any per-sample state before the first frame of `sample` is unwound.
    fn begin_sample(&mut self, _sample: &RawSample) {}

    /// Returns whether `pc` is in code that this runtime unwinds. It is called for every frame.
    fn owns_pc(&self, pc: Address) -> bool;

    /// Returns whether this runtime unwinds `frame` although it does not own its PC. `mapping` is
    /// anonymous or part of the VM's binary. This serves a VM whose code has no fixed bounds.
    fn claims_frame(
        &mut self,
        _sample: &RawSample,
        _frame: &Registers,
        _mapping: &Range<Address>,
    ) -> bool {
        false
    }

    /// Adds the frame at `registers.pc` to `builder`, optionally with some of its callers, and sets
    /// `registers` to the first caller that it did not add.
    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult;

    /// Adds the guest frames that an interpreter runs in the native frame with the stack range
    /// `frame`. If it adds any, they replace the native frame.
    fn expand_interpreter_frames(
        &mut self,
        _sample: &RawSample,
        _frame: Range<Address>,
        _builder: &mut StackBuilder,
    ) {
    }

    /// Returns the reason for a PC in anonymous memory that this runtime cannot resolve in the
    /// current sample.
    fn get_unresolved_reason(&self) -> UnresolvedReason {
        UnresolvedReason::UnknownCode
    }

    /// Returns whether the names of JIT code come from a perf map or a jitdump.
    fn uses_jit_symbol_files(&self) -> bool {
        false
    }

    /// Lists the problems so far. Each completes the sentence "Process PID:".
    fn list_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the VM's name for the sampled thread, which replaces the kernel's.
    fn read_thread_name(&mut self, _sample: &RawSample) -> Option<String> {
        None
    }

    /// Returns the sampled task, for a VM that schedules several tasks on one thread.
    fn read_task(&mut self, _sample: &RawSample) -> Option<Task> {
        None
    }

    /// Returns the time until code is likely to move, if that is predictable. The ring buffer is
    /// drained before then.
    fn predict_nanos_until_code_moves(&self) -> Option<u64> {
        None
    }

    /// Returns the current values of the VM's counters.
    fn read_counters(&mut self) -> Vec<CounterValue> {
        Vec::new()
    }

    /// Returns a job that counts the compiled code. It runs occasionally, on another thread.
    fn create_code_stats_job(&mut self) -> Option<CodeStatsJob> {
        None
    }

    /// Walks the heap once. The caller tries again if a collection overlapped the walk.
    fn walk_heap(&mut self, _progress: ProgressCallback) -> Result<Shapes> {
        bail!("vmprof cannot walk the heap of {}", self.get_info().title)
    }

    /// Lists the current constituents of the code zone, in any order.
    fn list_code_zone(&mut self) -> Result<Vec<Constituent>>;
}

/// The stack of the sample that is being unwound.
pub struct StackBuilder<'a> {
    /// Assigns an id to each new frame.
    pub frames: &'a mut FrameQueue,
    /// The frames so far, leaf first.
    pub stack: &'a mut Vec<Id<Frame>>,
    /// The lookup addresses of the native frames so far.
    pub native_addresses: &'a [Address],
}

/// A task that shares its thread with others, such as a Smalltalk Process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Task {
    pub name: String,
    pub priority: i64,
}

/// The error of [`RuntimeKind::attach`] for a VM that has not initialized its structures yet.
pub const NOT_READY_MESSAGE: &str = "it has not finished starting";
