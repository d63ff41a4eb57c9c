//! Reading the kernel's description of a thread, and the memory of the current one.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated as helper;
use vmprof_common::ImageId;

use crate::{opaque, setting};

/// The kernel allows 32, but each takes the verifier some time.
const MAX_NAMESPACE_DEPTH: u64 = 8;
/// A `struct upid` is a number and, after padding, a pointer to its namespace.
const NUMBER_BYTES: u64 = 16;
const TASK_DEAD: u32 = 0x80;

#[derive(Clone, Copy)]
pub struct Task(pub *mut task_struct);

#[derive(PartialEq)]
pub enum State {
    Runnable,
    Blocked,
    Dead,
}

/// The process and thread id as vmprof sees them. `None` outside its PID namespace.
#[inline(always)]
pub fn current_ids() -> Option<(u32, u32)> {
    if setting!(pid_namespace) != 0 {
        return Task::current().ids();
    }
    let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
    Some(((ids >> 32) as u32, ids as u32))
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper only gives an address.
        Self(unsafe { helper::bpf_get_current_task_btf() })
    }

    #[inline(always)]
    pub fn field<T: Copy>(self, offset: u64) -> T {
        kernel(self.0 as u64 + offset)
    }

    /// Its id in the initial namespace, which it keeps to its very end.
    #[inline(always)]
    pub fn key(self) -> u32 {
        self.field(setting!(offsets.task_tid))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.field(setting!(offsets.task_leader)))
    }

    /// As [`current_ids`].
    #[inline(always)]
    pub fn ids(self) -> Option<(u32, u32)> {
        let namespace = setting!(pid_namespace);
        if namespace == 0 {
            return Some((self.field(setting!(offsets.task_pid)), self.key()));
        }
        let ids: u64 = self.field(setting!(offsets.task_ids));
        let deepest = u64::from(kernel::<u32>(ids + setting!(offsets.ids_level)));
        let mut place = setting!(offsets.ids_numbers);
        for depth in 0..MAX_NAMESPACE_DEPTH {
            (depth < opaque(deepest)).then_some(())?;
            place += NUMBER_BYTES;
            let inode = kernel::<u64>(ids + place + 8) + setting!(offsets.namespace_inode);
            if u64::from(kernel::<u32>(inode)) == namespace {
                let leaders: u64 = self.leader().field(setting!(offsets.task_ids));
                let place = opaque(place);
                return Some((kernel(leaders + place), kernel(ids + place)));
            }
        }
        None
    }

    #[inline(always)]
    pub fn state(self) -> State {
        match self.field::<u32>(setting!(offsets.task_state)) {
            0 => State::Runnable,
            state if state & TASK_DEAD != 0 => State::Dead,
            _ => State::Blocked,
        }
    }

    /// The address of its user registers. The verifier must know it for a task.
    #[inline(always)]
    pub fn registers(self) -> u64 {
        // SAFETY: the helper only computes an address.
        unsafe { helper::bpf_task_pt_regs(self.0) as u64 }
    }

    #[inline(always)]
    pub fn image(self) -> ImageId {
        let mm: u64 = self.field(setting!(offsets.task_mm));
        // `exec` sets `end_code` last, just before it replaces the saved registers.
        let end_code = if mm == 0 { 0 } else { kernel(mm + setting!(offsets.mm_end_code)) };
        let start_stack =
            if end_code == 0 { 0 } else { kernel(mm + setting!(offsets.mm_start_stack)) };
        ImageId { start_stack, end_code }
    }
}

/// Zeros if it cannot be read. `T` must be made of integers.
#[inline(always)]
pub fn kernel<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills the value even when it fails.
    unsafe {
        let size = size_of::<T>() as u32;
        helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, address as *const c_void);
        value.assume_init()
    }
}

/// Zero if the word cannot be read.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    let mut word = MaybeUninit::<u64>::uninit();
    // SAFETY: the helper fills the word even when it fails.
    unsafe {
        read_user(word.as_mut_ptr().cast(), 8, address);
        word.assume_init()
    }
}

/// # Safety
/// `destination` must have room for `len` bytes.
#[inline(always)]
pub unsafe fn read_user(destination: *mut u8, len: u32, address: u64) -> bool {
    // SAFETY: the helper checks the source, and the caller vouches for the destination.
    unsafe { helper::bpf_probe_read_user(destination.cast(), len, address as *const c_void) == 0 }
}
