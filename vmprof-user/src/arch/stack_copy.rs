//! The stack memory that the sampler copied for one sample.

use super::address::Address;
use super::memory::read_at;

/// More of a stack that is not contiguous.
pub struct Segment {
    pub start: Address,
    pub bytes: Vec<u8>,
}

/// It holds the target's secrets, so it can be neither printed nor serialised.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: Address,
    pub bytes: &'a [u8],
    pub segments: &'a [Segment],
}

impl StackCopy<'_> {
    pub fn read_word(&self, address: Address) -> Option<Address> {
        read_at(self.bytes, address - self.start).or_else(|| {
            self.segments
                .iter()
                .find_map(|segment| read_at(&segment.bytes, address - segment.start))
        })
    }
}
