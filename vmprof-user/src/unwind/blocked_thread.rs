//! Reads from outside what the sampler cannot: the memory of a thread that is already blocked.

use vmprof_common::{CaptureSpec, STACK_PAGE_BYTES, STACK_RECORD_BYTES, SampleHeader};

use crate::arch::{Address, Memory, PAGE_SIZE, Segment};

/// What a sample would have carried. It holds only if the thread has not run in the meantime.
pub struct BlockedThreadSample {
    pub stack: Vec<u8>,
    pub segments: Vec<Segment>,
    pub captured_words: Vec<u64>,
}

pub fn copy(
    header: &SampleHeader,
    sp: Address,
    capture_spec: &CaptureSpec,
    memory: &dyn Memory,
) -> BlockedThreadSample {
    let mut segments = Vec::new();
    if capture_spec.paged_stack.find_top(sp.0, header.stack_len).is_some() {
        let word = |address| memory.read_value(Address(address)).unwrap_or(0);
        capture_spec.paged_stack.follow_link(sp.0, word, |start, is_page| {
            let len = if is_page { STACK_PAGE_BYTES } else { STACK_RECORD_BYTES };
            let start = Address(start);
            segments.push(Segment { start, bytes: with_holes(memory, start, len as u64) });
            true
        });
    }
    let mut captured_words = Vec::new();
    for watch in capture_spec.watch.iter().take(capture_spec.watch_len as usize) {
        let word = memory.read_value(Address(watch.resolve_address(&captured_words)));
        let Some(word) = word.or((watch.base != 0).then_some(0)) else { break };
        captured_words.push(word);
    }
    let stack = with_holes(memory, Address(header.stack_address), header.stack_len);
    BlockedThreadSample { stack, segments, captured_words }
}

/// As in the sampler, a page that cannot be read is left as zeros.
fn with_holes(memory: &dyn Memory, start: Address, len: u64) -> Vec<u8> {
    memory.read_bytes(start, len).unwrap_or_else(|| {
        let (mut bytes, lead) =
            (vec![0; len as usize], (start.0.wrapping_neg() % PAGE_SIZE).min(len));
        let (first, rest) = bytes.split_at_mut(lead as usize);
        memory.read(start, first);
        for (page, index) in rest.chunks_mut(PAGE_SIZE as usize).zip(0..) {
            memory.read(start + lead + index * PAGE_SIZE, page);
        }
        bytes
    })
}
