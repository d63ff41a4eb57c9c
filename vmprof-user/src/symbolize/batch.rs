//! What the thread that unwinds samples passes to the builder thread.

use crate::profile::{CaptureHeader, CaptureStatus, Counter, Frame, Id, Process, Record, Thread};
use crate::runtime::FrameInfo;

#[derive(Default)]
pub struct Batch {
    /// The time at which a new interval begins.
    pub begins: Option<(u64, CaptureHeader)>,
    /// Whether the ids of frames start from zero again.
    pub resets_frame_ids: bool,
    pub numbers: IdAllocator,
    pub records: Vec<Record>,
    /// Those that are new, in the order of their ids.
    pub frames: Vec<FrameInfo>,
    pub samples: Vec<UnwoundSample>,
    /// The frames of all samples, each sample's leaf first.
    pub stacks: Vec<Id<Frame>>,
    /// Present at a checkpoint.
    pub progress: Option<CaptureStatus>,
}

/// How many of each the interval has so far.
#[derive(Clone, Copy, Default)]
pub struct IdAllocator {
    processes: usize,
    threads: usize,
    counters: usize,
}

impl IdAllocator {
    pub fn allocate_process(&mut self) -> Id<Process> {
        next_id(&mut self.processes)
    }

    pub fn allocate_thread(&mut self) -> Id<Thread> {
        next_id(&mut self.threads)
    }

    pub fn allocate_counter(&mut self) -> Id<Counter> {
        next_id(&mut self.counters)
    }
}

pub fn next_id<T>(count: &mut usize) -> Id<T> {
    *count += 1;
    Id::at(*count - 1)
}

pub struct UnwoundSample {
    pub time: u64,
    pub thread: Id<Thread>,
    /// At least one.
    pub depth: usize,
    pub is_complete: bool,
    /// For how many nanoseconds, if it is a wait.
    pub blocked: Option<u64>,
}
