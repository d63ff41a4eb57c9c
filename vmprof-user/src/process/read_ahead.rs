//! Reads ahead, for walks that go through much memory in address order.

use zerocopy::FromBytes;

use crate::arch::{Address, Memory, read_at};

/// Large enough for the system call to cost little, and small enough to stay in the CPU's cache.
const WINDOW_BYTES: u64 = 128 << 10;

pub struct ReadAheadBuffer<'a> {
    memory: &'a dyn Memory,
    start: Address,
    bytes: Vec<u8>,
    /// Where the memory that is being walked ends. It reads past that only what it is asked for.
    limit: Address,
}

impl<'a> ReadAheadBuffer<'a> {
    pub fn new(memory: &'a dyn Memory, limit: Address) -> Self {
        Self { memory, start: Address(0), bytes: Vec::new(), limit }
    }

    /// At least `len` bytes from `address` on, as they were when the window last moved.
    #[inline]
    pub fn from(&mut self, address: Address, len: u64) -> Option<&[u8]> {
        if self.get_buffered(address, len).is_none() {
            self.move_to(address, len)?;
        }
        self.get_buffered(address, len)
    }

    #[inline]
    pub fn get<T: FromBytes>(&mut self, address: Address) -> Option<T> {
        read_at(self.from(address, size_of::<T>() as u64)?, 0)
    }

    /// How many of the `count` values at `start` differ from `empty`.
    pub fn count_unlike<const N: usize>(
        &mut self,
        start: Address,
        count: u64,
        empty: [u8; N],
    ) -> Option<u64> {
        let (mut done, mut unlike) = (0, 0);
        while done < count {
            let (values, _) = self.from(start + done * N as u64, N as u64)?.as_chunks::<N>();
            let values = &values[..values.len().min((count - done) as usize)];
            unlike += values.iter().filter(|&&value| value != empty).count() as u64;
            done += values.len() as u64;
        }
        Some(unlike)
    }

    #[inline]
    fn get_buffered(&self, address: Address, len: u64) -> Option<&[u8]> {
        self.bytes.get((address - self.start) as usize..).filter(|rest| rest.len() as u64 >= len)
    }

    #[cold]
    fn move_to(&mut self, address: Address, len: u64) -> Option<()> {
        let ahead = self.limit.0.saturating_sub(address.0).max(len);
        self.start = address;
        self.bytes.resize(ahead.min(WINDOW_BYTES) as usize, 0);
        let read = self.memory.read(address, &mut self.bytes);
        read.or_else(|| {
            self.bytes.clear();
            None
        })
    }
}

/// Reads that do not move it: what it does not hold comes from the target.
impl Memory for ReadAheadBuffer<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        let Some(held) = self.get_buffered(address, buffer.len() as u64) else {
            return self.memory.read(address, buffer);
        };
        buffer.copy_from_slice(&held[..buffer.len()]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arch::FakeMemory;
    use crate::testing::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(32))]

        #[test]
        fn it_reads_what_the_memory_holds(reads: Vec<(u32, u16)>) {
            const SIZE: u64 = 3 * WINDOW_BYTES;
            let bytes = (0..SIZE).map(|value| (value % 251 / 100) as u8).collect();
            let memory: &dyn Memory = &FakeMemory { start: Address(8), bytes };
            let mut window = ReadAheadBuffer::new(memory, Address(8 + SIZE));
            for (address, count) in reads {
                let address = Address(u64::from(address) % (SIZE + 99));
                prop_assert_eq!(window.get::<u64>(address), memory.read_value(address));
                let count = u64::from(count) + 1;
                let unlike = |bytes: Vec<u8>| bytes.chunks(4).filter(|bytes| *bytes != [0; 4]).count() as u64;
                prop_assert_eq!(window.count_unlike(address, count, [0; 4]), memory.read_bytes(address, 4 * count).map(unlike));
            }
        }
    }
}
