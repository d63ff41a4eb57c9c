//! The sampler: on each timer event in a target, one record of registers and stack bytes.
//!
//! It knows no VM and unwinds nothing, because one bulk copy stalls the target less than a helper
//! call for each frame. It uses nothing newer than Linux 5.15 offers.
#![no_std]
#![no_main]

mod family;
mod sample;
mod symbol;
mod task;
mod waits;

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray, RingBuf};
use aya_ebpf::programs::PerfEventContext;
use vmprof_common::{
    CaptureSpec, DropCounter, MAX_TARGETS, OffCpuInterval, RecordHeader, Settings, kind,
};

use crate::task::Task;

#[unsafe(no_mangle)]
// SAFETY: it is all integers.
static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });

#[map]
static TARGETS: HashMap<u32, CaptureSpec> = HashMap::with_max_entries(MAX_TARGETS, 0);
/// Resized by the loader.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(DropCounter::KINDS, 0);

/// One setting. Loading them all at once would take half of the program's stack.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = (&raw const crate::SETTINGS).cast::<vmprof_common::Settings>();
        // SAFETY: a `Global` is its value, which only the loader changes.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    if let Some((pid, tid)) = task::current_ids()
        && let Some(capture_spec) = find_capture_spec(pid)
    {
        let stamp = RecordHeader { time: now(), tid, pid, kind: kind::RUNNING };
        let source = sample::Source { task: Task::current(), event: context.ctx.cast() };
        if !sample::write::<{ kind::RUNNING }>(
            source,
            capture_spec,
            stamp,
            OffCpuInterval::default(),
        ) {
            count(DropCounter::Samples);
        }
    }
    0
}

#[inline(always)]
fn find_capture_spec(pid: u32) -> Option<&'static CaptureSpec> {
    // SAFETY: map values stay allocated while the program runs; a torn capture spec only misreads a word.
    unsafe { TARGETS.get(pid) }
        .filter(|capture_spec| capture_spec.stage != CaptureSpec::BEFORE_EXEC)
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: it only reads a clock.
    unsafe { helper::bpf_ktime_get_ns() }
}

/// The same value, but the verifier knows nothing of it. That of Linux 6.1 checks the rest of a
/// program again for each set of bounds that it has learned, and gives up after a million steps.
#[inline(always)]
fn opaque(value: u64) -> u64 {
    static mut ZERO: u64 = 0;
    // SAFETY: nothing writes to it.
    value.wrapping_add(unsafe { (&raw const ZERO).read_volatile() })
}

/// Returns whether the ring buffer had space.
#[inline(always)]
fn send<T: 'static>(record: T) -> bool {
    let Some(mut entry) = SAMPLES.reserve::<T>(0) else { return false };
    entry.write(record);
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

#[inline(always)]
fn count(drop_counter: DropCounter) {
    if let Some(lost) = LOST.get_ptr_mut(drop_counter as u32) {
        // SAFETY: the slot is this CPU's own, and the programs that share one do not nest.
        unsafe { *lost += 1 };
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

/// The kernel lends the helpers that read memory only to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
