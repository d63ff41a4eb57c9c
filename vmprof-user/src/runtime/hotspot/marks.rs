//! G1's marks in JDK 17, which leaves dead objects in regions that are nearly full, even in a full
//! collection. Later releases turn them into fillers. Nothing here is exported, so it is found by
//! its content, and the heap is walked without it if that does not fit.

use std::ops::Range;

use crate::arch::{Address, Memory, read_at};

const MAX_HEAP_OBJECT_BYTES: u64 = 4096;
const MAX_REGION_BYTES: u64 = 512 << 20;
/// In `G1ConcurrentMark`: the heap, and which of the two bitmaps before it is complete.
const HEAP: u64 = 8;
const COMPLETE_BITMAP: u64 = 0x90;
/// In a region: its top when that marking began. Objects above it have no marks.
const MARKED_TOP: u64 = 0xe0;

/// One bit for each place at which an object may begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bitmap {
    covered: Address,
    shift: u32,
    bits: Address,
}

impl Bitmap {
    /// `start` is where the Java heap begins.
    pub fn find(memory: &dyn Memory, heap: Address, start: Address) -> Option<Self> {
        let of_marker = |marker: Address| {
            if memory.read_value::<Address>(marker + HEAP)? != heap {
                return None;
            }
            let bitmap = memory
                .read_pointer(marker + COMPLETE_BITMAP)
                .filter(|&pointer| pointer - marker < COMPLETE_BITMAP)?;
            let [_, covered, _, shift, bits] = memory.read_value::<[u64; 5]>(bitmap)?;
            (covered == start.0 && (shift as u32) < 8).then(|| Self {
                covered: start,
                shift: 3 + shift as u32,
                bits: Address(bits),
            })
        };
        let fields = memory.read_up_to(heap, MAX_HEAP_OBJECT_BYTES)?;
        fields
            .chunks(8)
            .filter_map(|bytes| read_at::<Address>(bytes, 0)?.non_null())
            .find_map(of_marker)
    }

    /// The part of an old region that it speaks for.
    pub fn find_marked_range(
        memory: &dyn Memory,
        region: Address,
        used: &Range<Address>,
    ) -> Option<Range<Address>> {
        let top = memory.read_pointer(region + MARKED_TOP)?;
        (used.start < top && top <= used.end).then_some(used.start..top)
    }

    pub fn copy(self, memory: &dyn Memory, part: Range<Address>) -> Option<Marks> {
        let bytes = Some(part.end - part.start).filter(|&value| value <= MAX_REGION_BYTES)?;
        let first = self.bits + ((part.start - self.covered) >> self.shift) / 8;
        let bits = memory.read_bytes(first, (bytes >> self.shift).div_ceil(8))?;
        Some(Marks { part, shift: self.shift, bits })
    }
}

pub struct Marks {
    pub part: Range<Address>,
    pub shift: u32,
    pub bits: Vec<u8>,
}

impl Marks {
    /// The first place from `at` on where an object that is not known to be dead may begin.
    #[inline]
    pub fn find_next_live(&self, at: Address) -> Address {
        if !self.part.contains(&at) {
            return at;
        }
        let is_set = |bit: &u64| {
            self.bits.get(*bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
        };
        let [first, end] =
            [at, self.part.end].map(|address| (address - self.part.start) >> self.shift);
        (first..end)
            .find(is_set)
            .map_or(self.part.end, |bit| (self.part.start + (bit << self.shift)).max(at))
    }
}
