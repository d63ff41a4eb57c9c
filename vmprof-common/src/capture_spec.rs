//! What a runtime has read with each sample, as data.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{MAX_CAPTURED_WORDS, MAX_STACK_LINKS, STACK_PAGE_BYTES};

/// What to do for one target process.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct CaptureSpec {
    pub watch_len: u32,
    /// Zero once user space knows the program, else [`Self::STATE_NEW`] or [`Self::BEFORE_EXEC`].
    pub stage: u32,
    pub paged_stack: PagedStack,
    pub watch: [WordRead; MAX_CAPTURED_WORDS],
}

impl CaptureSpec {
    /// Since `fork` or `exec`. A sample wakes user space, which must read it before it is gone.
    pub const STATE_NEW: u32 = 1;
    /// A launched command that is still a copy of vmprof, and is not sampled.
    pub const BEFORE_EXEC: u32 = 2;

    pub fn with_word_reads(words: &[WordRead]) -> Self {
        let mut capture_spec =
            Self { watch_len: words.len().min(MAX_CAPTURED_WORDS) as u32, ..Self::default() };
        capture_spec.watch.iter_mut().zip(words).for_each(|(slot, word)| *slot = *word);
        capture_spec
    }
}

/// A word to read with each sample.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct WordRead {
    /// Zero if `offset` is an address, or 1 + the index of the earlier word that it is counted from.
    pub base: u64,
    pub offset: u64,
}

impl WordRead {
    pub fn at(address: u64) -> Self {
        Self { base: 0, offset: address }
    }

    /// It is zero in a sample in which it cannot be read.
    pub fn indirect(pointer: usize, offset: u64) -> Self {
        Self { base: pointer as u64 + 1, offset }
    }

    #[inline(always)]
    pub fn resolve_address(&self, earlier: &[u64]) -> u64 {
        let base = earlier.get((self.base as usize).wrapping_sub(1));
        base.copied().unwrap_or(0).wrapping_add(self.offset)
    }
}

/// A guest stack that lies in pages, linked through heap records.
///
/// A page's last word points to a record. A record's link points to another record or, if it is
/// odd, into the next page. All zeros for a VM that has no such stack.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct PagedStack {
    pub start: u64,
    pub end: u64,
    /// A power of two, and at least [`STACK_PAGE_BYTES`].
    pub page_bytes: u64,
    /// Where the native frames that the guest calls begin, on the one thread that runs it.
    pub native_top: u64,
    /// The variable that points into the current page while the thread runs native code.
    pub current: u64,
    pub link_offset: u64,
    pub last_link: u64,
}

impl PagedStack {
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    pub fn get_page_end(&self, address: u64) -> u64 {
        self.start
            .wrapping_add(address.wrapping_sub(self.start) | self.page_bytes.wrapping_sub(1))
            .wrapping_add(1)
    }

    /// Where the copy from `sp` ends, if that thread runs the guest. Its stack takes `stack_len` bytes.
    #[inline(always)]
    pub fn find_top(&self, sp: u64, stack_len: u64) -> Option<u64> {
        match self.contains(sp) {
            true => Some(self.get_page_end(sp)),
            false => (self.native_top.wrapping_sub(sp) < stack_len).then_some(self.native_top),
        }
    }

    /// Follows the links past that copy. `copy` gets the start of each page or record, and whether
    /// it is a page, and returns whether to go on.
    #[inline(always)]
    pub fn follow_link(
        &self,
        sp: u64,
        word: impl Fn(u64) -> u64,
        mut copy: impl FnMut(u64, bool) -> bool,
    ) {
        let last_word = |address| self.get_page_end(address).wrapping_sub(8);
        let mut link = if self.contains(sp) { word(last_word(sp)) } else { word(self.current) | 1 };
        for _ in 0..MAX_STACK_LINKS {
            let next = if link & 1 == 1 && self.contains(link) {
                let start = self.get_page_end(link).wrapping_sub(STACK_PAGE_BYTES as u64);
                copy(start, true).then_some(last_word(link))
            } else if link & 7 == 0 && link != 0 && link != self.last_link {
                copy(link, false).then_some(link.wrapping_add(self.link_offset))
            } else {
                None
            };
            let Some(next) = next else { return };
            link = word(next);
        }
    }
}
