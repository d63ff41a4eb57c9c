//! Saves system calls where many small reads lie close together.

use std::sync::Mutex;

use crate::arch::{Address, Memory};

/// Reading this much costs no more than reading a word. It divides the size of a page.
const BLOCK_BYTES: usize = 1024;
const BLOCKS: usize = 16;

/// Each block stays as it was first read, so whatever proves a read to be valid must not use it.
pub struct CachedMemory<'a> {
    memory: &'a dyn Memory,
    /// The one used last comes last.
    blocks: Mutex<Vec<(Address, Vec<u8>)>>,
}

impl<'a> CachedMemory<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, blocks: Mutex::default() }
    }
}

impl Memory for CachedMemory<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        let offset = address.0 as usize % BLOCK_BYTES;
        if offset + buffer.len() > BLOCK_BYTES {
            return self.memory.read(address, buffer);
        }
        let (start, mut blocks) = (Address(address.0 - offset as u64), self.blocks.lock().ok()?);
        let block = match blocks.iter().position(|(known, _)| *known == start) {
            Some(index) => blocks.remove(index).1,
            None => match self.memory.read_bytes(start, BLOCK_BYTES as u64) {
                Some(block) => block,
                None => return self.memory.read(address, buffer),
            },
        };
        buffer.copy_from_slice(&block[offset..offset + buffer.len()]);
        if blocks.len() == BLOCKS {
            blocks.remove(0);
        }
        blocks.push((start, block));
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
        fn it_reads_what_the_memory_holds(reads: Vec<(u16, u8)>) {
            let bytes = (0..60_000).map(|value| (value % 251) as u8).collect();
            let memory: &dyn Memory = &FakeMemory { start: Address(8), bytes };
            let remembered: &dyn Memory = &CachedMemory::new(memory);
            for (address, len) in reads {
                let (address, len) = (Address(address.into()), u64::from(len) + 1);
                prop_assert_eq!(remembered.read_bytes(address, len), memory.read_bytes(address, len));
            }
        }
    }
}
