//! What the sampler writes into its ring, and what it remembers of a thread.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{MAX_CAPTURED_WORDS, MAX_KERNEL_FRAMES, WAIT_SITES};

/// The start of every record in the ring.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RecordHeader {
    /// Nanoseconds on `CLOCK_MONOTONIC` of the initial time namespace.
    pub time: u64,
    pub tid: u32,
    pub pid: u32,
    /// One of [`kind`].
    pub kind: u64,
}

/// What a record is.
pub mod kind {
    /// A [`SampleHeader`](super::SampleHeader) from the timer.
    pub const RUNNING: u64 = 0;
    /// Likewise, of a thread that is about to block.
    pub const BLOCKING: u64 = 1;
    /// Likewise, of one that was found blocked. Nothing of its memory comes with it.
    pub const BLOCKED: u64 = 2;
    /// A [`SegmentHeader`](super::SegmentHeader).
    pub const SEGMENT: u64 = 3;
    /// A [`WakeupRecord`](super::Woken).
    pub const WOKEN: u64 = 4;
    /// An [`Event`](super::Event) whose value is the process's CPU time in nanoseconds.
    pub const EXIT: u64 = 5;
    /// An [`Event`](super::Event): a process that is no target has called `exec`.
    pub const UNTRACKED_EXEC: u64 = 6;
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Event {
    pub stamp: RecordHeader,
    pub value: u64,
}

/// One spell in which a thread is blocked.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct OffCpuInterval {
    /// Zero while the thread is not blocked.
    pub since: u64,
    /// The thread's key in the map of [`OffCpuThreadState`]s.
    pub waiter: u32,
    /// An index into [`OffCpuThreadState::sites`], or past them if no stack is known.
    pub site: u32,
}

/// The end of a wait.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct WakeupRecord {
    pub stamp: RecordHeader,
    pub wait: OffCpuInterval,
    /// The time that it stands for: very short waits are sampled.
    pub nanos: u64,
}

/// What the sampler remembers of a thread that has blocked.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct OffCpuThreadState {
    pub wait: OffCpuInterval,
    /// The start of the last wait whose stack was sent.
    pub announced: u64,
    pub tid: u32,
    pub pid: u32,
    pub budget: u64,
    pub sites: [BlockingSite; WAIT_SITES],
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct BlockingSite {
    /// Made of the user stack pointer and program counter.
    pub place: u64,
    /// When its stack was last sent.
    pub taken: u64,
}

/// A page or record of a [`PagedStack`], whose bytes follow. It comes before its sample, and has
/// the same time and thread.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SegmentHeader {
    pub stamp: RecordHeader,
    pub address: u64,
}

/// Tells the programs that one process runs apart. All zeros while it has no user side: in the
/// middle of `exec`, and late in `exit`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct ImageId {
    pub start_stack: u64,
    pub end_code: u64,
}

/// The kernel's `struct pt_regs`, up to the program counter and the stack pointer.
pub type SavedRegisters = [u64; 34];

/// A sample. `stack_len` bytes of user stack follow it.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SampleHeader {
    pub stamp: RecordHeader,
    pub comm: [u8; 16],
    pub image: ImageId,
    /// `mm_struct::exec_vm`, which changes when the process maps or unmaps read-only code.
    pub executable_pages: u64,
    pub wait: OffCpuInterval,
    /// That of the capture spec.
    pub stage: u16,
    /// How many of `captured_words` were read.
    pub captured_word_count: u16,
    pub kernel_len: u32,
    pub stack_address: u64,
    pub stack_len: u64,
    pub registers: SavedRegisters,
    pub captured_words: [u64; MAX_CAPTURED_WORDS],
    /// Leaf first. Last in the header, so that a sample in user code never touches its cache lines.
    pub kernel: [u64; MAX_KERNEL_FRAMES],
}
