//! Records and settings shared by the sampler in the kernel and vmprof in user space.
#![no_std]

mod capture_spec;
mod records;

pub use capture_spec::*;
pub use records::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's default for `perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The most bytes of one user stack that a sample carries.
pub const MAX_STACK_BYTES: usize = 256 * 1024;
/// How many words a runtime may have read with each sample.
pub const MAX_CAPTURED_WORDS: usize = 24;
/// How much of each page of a [`PagedStack`] is copied, counted from its end.
pub const STACK_PAGE_BYTES: usize = 4096;
/// How much of each of its heap records is copied.
pub const STACK_RECORD_BYTES: usize = 64;
/// How many pages and records are followed.
pub const MAX_STACK_LINKS: usize = 64;

/// How many processes can be targets at once.
pub const MAX_TARGETS: u32 = 4096;
/// How many threads' waits can be timed at once.
pub const MAX_WAITERS: u32 = 16_384;
/// How many of a thread's blocking sites are remembered.
pub const WAIT_SITES: usize = 8;

/// A kernel address as `name+0x1f/0x80`, ended by a zero.
pub type SymbolText = [u8; 640];

/// Fixed when the program is loaded.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Settings {
    /// The inode of vmprof's PID namespace, or zero in the initial one.
    pub pid_namespace: u64,
    pub ring_bytes: u64,
    pub follows_children: u64,
    /// Whether to say when a process that is no target calls `exec`.
    pub reports_untracked_exec: u64,
    pub offsets: KernelOffsets,
}

/// Offsets of kernel fields, read from BTF because Rust BPF code has no CO-RE relocations. With
/// them, one object serves every kind of CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct KernelOffsets {
    pub task_state: u64,
    pub task_on_cpu: u64,
    pub task_mm: u64,
    pub task_tid: u64,
    pub task_pid: u64,
    pub task_leader: u64,
    pub task_ids: u64,
    pub task_comm: u64,
    pub task_run_time: u64,
    pub task_signal: u64,
    pub task_thread_pointer: u64,
    pub signal_living_threads: u64,
    pub signal_run_time: u64,
    pub ids_level: u64,
    pub ids_numbers: u64,
    pub namespace_inode: u64,
    pub mm_start_stack: u64,
    pub mm_end_code: u64,
    pub mm_executable_pages: u64,
    pub event_registers: u64,
    pub registers_pc: u64,
    pub registers_sp: u64,
}

/// What the sampler counts when a map or the ring buffer is full.
#[derive(Clone, Copy)]
pub enum DropCounter {
    Samples,
    Children,
    Waits,
}

impl DropCounter {
    pub const KINDS: u32 = 3;
}
