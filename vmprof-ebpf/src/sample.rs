//! One record of a thread's registers and stacks.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use aya_log_ebpf::debug;
use vmprof_common::{
    CaptureSpec, ImageId, MAX_KERNEL_FRAMES, MAX_STACK_BYTES, OffCpuInterval, RecordHeader,
    STACK_PAGE_BYTES, STACK_RECORD_BYTES, SampleHeader, SavedRegisters, SegmentHeader, kind,
};

use crate::task::{Task, kernel, read_user, user_word};
use crate::{SAMPLES, opaque, setting};

const KIB: usize = 1024;
const PAGE: usize = 4 * KIB;
/// Leaf functions keep data below the stack pointer, and epilogues leave saved registers there.
const RED_ZONE: u64 = 128;
/// A stack top further away than this belongs to some other stack.
const MAX_STACK_DISTANCE: u64 = 8 << 20;
/// How much to copy of a stack whose top is unknown, such as a coroutine's.
const UNBOUNDED_STACK_BYTES: u64 = 32 << 10;
/// How much to copy while the ring is nearly full: a truncated stack is better than a lost sample.
const FULL_RING_STACK_BYTES: u64 = 2 << 10;

#[repr(C)]
struct Record<const CAPACITY: usize> {
    header: SampleHeader,
    stack: [u8; CAPACITY],
}

#[repr(C)]
struct Segment<const BYTES: usize> {
    header: SegmentHeader,
    bytes: [u8; BYTES],
}

#[derive(Clone, Copy)]
pub struct Source {
    pub task: Task,
    /// The timer's context, if the sample is from there.
    pub event: *mut c_void,
}

impl Source {
    pub fn of(task: Task) -> Self {
        Self { task, event: core::ptr::null_mut() }
    }
}

/// What is known about a sample before its record is reserved.
struct Pending<'a> {
    source: Source,
    capture_spec: &'a CaptureSpec,
    stamp: RecordHeader,
    wait: OffCpuInterval,
    image: ImageId,
    stack_address: u64,
    stack_len: u64,
    submit_flags: u64,
}

#[derive(PartialEq)]
enum Outcome {
    Written,
    RingFull,
    PageAbsent,
}

/// Returns whether the ring buffer had space.
#[inline(always)]
pub fn write<const KIND: u64>(
    source: Source,
    capture_spec: &CaptureSpec,
    stamp: RecordHeader,
    wait: OffCpuInterval,
) -> bool {
    let (task, image) = (source.task, source.task.image());
    let sp: u64 = kernel(task.registers() + setting!(offsets.registers_sp));
    let mut stack_len = 0;
    if image.end_code != 0 {
        let thread_pointer = task.field(setting!(offsets.task_thread_pointer));
        stack_len = RED_ZONE + used_stack(sp, thread_pointer, image);
    }

    let (backlog, ring_bytes) = (SAMPLES.query(BPF_RB_AVAIL_DATA.into()), setting!(ring_bytes));
    let is_ring_nearly_full = backlog > ring_bytes / 8 * 7;
    if let Some(top) = capture_spec.paged_stack.find_top(sp, stack_len) {
        stack_len = RED_ZONE + top - sp;
        if !is_ring_nearly_full && KIND != kind::BLOCKED {
            let stamp = RecordHeader { kind: kind::SEGMENT, ..stamp };
            capture_spec.paged_stack.follow_link(sp, user_word, |start, is_page| match is_page {
                true => write_segment::<STACK_PAGE_BYTES>(stamp, start),
                false => write_segment::<STACK_RECORD_BYTES>(stamp, start),
            });
        }
    }
    // A wake-up costs the target an interrupt, so user space normally drains on its own timer.
    let wake = backlog > ring_bytes / 4 || capture_spec.stage == CaptureSpec::STATE_NEW;
    let limit = if is_ring_nearly_full { FULL_RING_STACK_BYTES } else { MAX_STACK_BYTES as u64 };
    let mut pending = Pending {
        source,
        capture_spec,
        stamp,
        // Sixteen known zeros would become a call of `memset`.
        wait: OffCpuInterval { since: opaque(wait.since), ..wait },
        image: ImageId { start_stack: opaque(image.start_stack), end_code: opaque(image.end_code) },
        stack_address: opaque(sp.wrapping_sub(RED_ZONE)),
        stack_len: opaque(stack_len.min(limit)),
        submit_flags: opaque(if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()),
    };
    if KIND == kind::BLOCKED {
        return write_record::<KIND, 0>(&pending, |_| true) == Outcome::Written;
    }
    let mut outcome = write_in_bulk::<KIND>(&pending);
    if outcome == Outcome::PageAbsent {
        pending.stack_len = opaque(pending.stack_len);
        debug!(&(), "thread {} has an absent stack page", stamp.tid);
        outcome = write_by_page::<KIND>(&mut pending);
    }
    outcome == Outcome::Written
}

#[inline(always)]
fn write_segment<const BYTES: usize>(stamp: RecordHeader, address: u64) -> bool {
    let Some(mut entry) = SAMPLES.reserve::<Segment<BYTES>>(0) else { return false };
    // SAFETY: every bit pattern is a valid segment, and it has room for the read.
    unsafe {
        let segment = &mut *entry.as_mut_ptr();
        segment.header = SegmentHeader { stamp, address };
        read_user(segment.bytes.as_mut_ptr(), BYTES as u32, address);
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// C libraries put a thread's control block at the top of its stack; the main thread's is elsewhere.
#[inline(always)]
fn used_stack(sp: u64, thread_pointer: u64, image: ImageId) -> u64 {
    let distance = thread_pointer.wrapping_sub(sp).min(image.start_stack.wrapping_sub(sp));
    if distance <= MAX_STACK_DISTANCE { distance } else { UNBOUNDED_STACK_BYTES }
}

/// Linux 5.15 reserves only constant sizes, so each size class gets its own copy of `$write`.
macro_rules! in_size_class {
    ($write:ident($pending:expr), $($kib:literal)*) => {
        $(if $pending.stack_len <= $kib * KIB as u64 {
            $write::<KIND, { $kib * KIB }>($pending)
        } else)* {
            $write::<KIND, MAX_STACK_BYTES>($pending)
        }
    };
}

#[inline(always)]
fn write_in_bulk<const KIND: u64>(pending: &Pending) -> Outcome {
    #[inline(always)]
    fn write<const KIND: u64, const CAPACITY: usize>(pending: &Pending) -> Outcome {
        write_record::<KIND, CAPACITY>(pending, |stack| {
            // The barrier keeps the bound in the register that the verifier sees passed.
            let len = core::hint::black_box(pending.stack_len).min(CAPACITY as u64);
            // SAFETY: `stack` has room for `CAPACITY` bytes.
            unsafe { read_user(stack, len as u32, pending.stack_address) }
        })
    }
    in_size_class!(write(pending), 2 4 6 8 12 16 24 32 48 64 96 128 192)
}

/// One absent page fails a whole read. Here it only leaves a page of zeros, which no unwinder
/// takes for a frame.
#[inline(always)]
fn write_by_page<const KIND: u64>(pending: &mut Pending) -> Outcome {
    #[inline(always)]
    fn write<const KIND: u64, const CAPACITY: usize>(pending: &Pending) -> Outcome {
        write_record::<KIND, CAPACITY>(pending, |stack| {
            for offset in (0..CAPACITY).step_by(PAGE) {
                if offset as u64 >= opaque(pending.stack_len) {
                    break;
                }
                let address = pending.stack_address.wrapping_add(offset as u64);
                // SAFETY: `CAPACITY` is a whole number of pages.
                unsafe { read_user(stack.add(offset), PAGE as u32, address) };
            }
            true
        })
    }
    let lead = pending.stack_address % PAGE as u64;
    pending.stack_address -= lead;
    pending.stack_len = opaque((pending.stack_len + lead).min(MAX_STACK_BYTES as u64));
    in_size_class!(write(pending), 8 32 96)
}

#[inline(always)]
fn write_record<const KIND: u64, const CAPACITY: usize>(
    pending: &Pending,
    copy_stack: impl FnOnce(*mut u8) -> bool,
) -> Outcome {
    let Some(mut entry) = SAMPLES.reserve::<Record<CAPACITY>>(0) else {
        return Outcome::RingFull;
    };
    // SAFETY: every bit pattern is a valid record.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    if !copy_stack(record.stack.as_mut_ptr()) {
        entry.discard(BPF_RB_NO_WAKEUP.into());
        return Outcome::PageAbsent;
    }
    fill_header::<KIND>(&mut record.header, pending);
    entry.submit(pending.submit_flags);
    Outcome::Written
}

#[inline(always)]
fn fill_header<const KIND: u64>(header: &mut SampleHeader, pending: &Pending) {
    let Source { task, event } = pending.source;
    header.stamp = pending.stamp;
    header.wait = pending.wait;
    header.stage = pending.capture_spec.stage as u16;
    header.image = pending.image;
    let mm: u64 = task.field(setting!(offsets.task_mm));
    header.executable_pages = kernel(mm + setting!(offsets.mm_executable_pages));
    header.stack_address = pending.stack_address;
    header.stack_len = pending.stack_len;
    header.kernel_len = 0;
    header.captured_word_count = 0;
    if KIND != kind::BLOCKED {
        capture_words(header, pending.capture_spec);
    }
    let (pc, sp) = (setting!(offsets.registers_pc), setting!(offsets.registers_sp));
    let saved = (pc.max(sp) + 8).min(size_of::<SavedRegisters>() as u64);
    let comm = task.0 as u64 + setting!(offsets.task_comm);
    let (frames, size) = (header.kernel.as_mut_ptr().cast(), MAX_KERNEL_FRAMES as u32 * 8);
    // SAFETY: each helper is given no more than the size of the field that it fills.
    unsafe {
        helper::bpf_probe_read_kernel(header.comm.as_mut_ptr().cast(), 16, comm as *const c_void);
        let (to, from) = (header.registers.as_mut_ptr().cast(), task.registers() as *const c_void);
        helper::bpf_probe_read_kernel(to, saved as u32, from);
        if KIND != kind::RUNNING {
            header.kernel_len =
                helper::bpf_get_task_stack(task.0, frames, size, 0).max(0) as u32 / 8;
        }
    }
    if KIND != kind::RUNNING {
        return;
    }
    let interrupted: u64 = kernel(event as u64 + setting!(offsets.event_registers));
    let pc: i64 = kernel(interrupted + pc);
    // The kernel has the upper half of the addresses.
    if pc < 0 {
        // SAFETY: it is given the size of the field.
        let bytes = unsafe { helper::bpf_get_stack(event, frames, size, 0) };
        header.kernel_len = bytes as u32 / 8;
        if bytes <= 0 {
            (header.kernel[0], header.kernel_len) = (pc as u64, 1);
        }
    }
}

#[inline(always)]
fn capture_words(header: &mut SampleHeader, capture_spec: &CaptureSpec) {
    for (index, watch) in capture_spec.watch.iter().enumerate() {
        if index as u32 >= capture_spec.watch_len {
            return;
        }
        let address = watch.resolve_address(&header.captured_words);
        // SAFETY: the slot is one word.
        let read = unsafe { read_user((&raw mut header.captured_words[index]).cast(), 8, address) };
        if !read && watch.base == 0 {
            return;
        }
        header.captured_word_count = index as u16 + 1;
    }
}
