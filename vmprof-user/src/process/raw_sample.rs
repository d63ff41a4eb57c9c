//! One sample, read in place from the ring.

use vmprof_common::{ImageId, SampleHeader};

use crate::arch::{Address, Registers, Segment, StackCopy};

pub struct RawSample<'a> {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// The kernel's name for the thread.
    pub comm: &'a [u8],
    pub image: ImageId,
    /// Changes when the process maps or unmaps read-only code.
    pub executable_pages: u64,
    pub registers: Registers,
    pub stack: StackCopy<'a>,
    /// The words that the runtime's capture spec requested.
    pub captured_words: &'a [u64],
    /// Leaf first.
    pub kernel: &'a [u64],
}

impl<'a> RawSample<'a> {
    pub fn new(header: &'a SampleHeader, stack: &'a [u8], segments: &'a [Segment]) -> Option<Self> {
        Some(Self {
            time: header.stamp.time,
            pid: header.stamp.pid,
            tid: header.stamp.tid,
            comm: header.comm.split(|&byte| byte == 0).next()?,
            image: header.image,
            executable_pages: header.executable_pages,
            registers: Registers::from_saved(&header.registers),
            stack: StackCopy {
                start: Address(header.stack_address),
                bytes: stack.get(..header.stack_len as usize).unwrap_or_default(),
                segments,
            },
            captured_words: header.captured_words.get(..header.captured_word_count as usize)?,
            kernel: header.kernel.get(..header.kernel_len as usize)?,
        })
    }
}
