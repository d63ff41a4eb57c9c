//! The one way in which anything reads a target's memory.

use std::ops::Range;

use zerocopy::{FromBytes, IntoBytes};

use super::address::Address;
use super::mapping::Mapping;

pub const PAGE_SIZE: u64 = 4096;
/// Bounds what a forged size can make vmprof allocate.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_STRING_BYTES: u64 = 1024;
const TYPICAL_STRING_BYTES: u64 = 128;

pub trait Memory: Send + Sync {
    /// Fills all of `buffer`, or fails.
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()>;

    /// In address order. Listing them takes the target's memory lock, so it is not for each sample.
    fn list_mappings(&self) -> Vec<Mapping> {
        Vec::new()
    }
}

impl dyn Memory + '_ {
    pub fn read_value<T: FromBytes + IntoBytes>(&self, address: Address) -> Option<T> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Some(value)
    }

    /// The pointer at `address`, unless it is null.
    pub fn read_pointer(&self, address: Address) -> Option<Address> {
        self.read_value::<Address>(address)?.non_null()
    }

    pub fn read_bytes(&self, address: Address, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (len <= MAX_READ_BYTES).then_some(len)? as usize];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// `len` bytes or, where the mapping ends sooner, those up to the end of the first page.
    pub fn read_up_to(&self, address: Address, len: u64) -> Option<Vec<u8>> {
        let in_page = PAGE_SIZE - address.0 % PAGE_SIZE;
        self.read_bytes(address, len)
            .or_else(|| self.read_bytes(address, (in_page < len).then_some(in_page)?))
    }

    /// `None` if it has no end within a kibibyte.
    pub fn read_c_string(&self, address: Address) -> Option<String> {
        [TYPICAL_STRING_BYTES, MAX_STRING_BYTES].into_iter().find_map(|len| {
            let bytes = self.read_up_to(address, len)?;
            Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
        })
    }
}

/// A value at `offset` in bytes that have already been read.
pub fn read_at<T: FromBytes>(bytes: &[u8], offset: u64) -> Option<T> {
    Some(T::read_from_prefix(bytes.get(offset as usize..)?).ok()?.0)
}

/// A copy of a memory range.
#[derive(Clone)]
pub struct CopiedMemory {
    pub start: Address,
    pub bytes: Vec<u8>,
}

#[cfg(test)]
pub type FakeMemory = CopiedMemory;

impl CopiedMemory {
    pub fn range(&self) -> Range<Address> {
        self.start..self.start + self.bytes.len() as u64
    }
}

impl Memory for CopiedMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        let rest = self.bytes.get((address - self.start) as usize..)?;
        buffer.copy_from_slice(rest.get(..buffer.len())?);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_stop_at_the_end_of_a_mapping_and_at_their_limit() {
        let bytes = [&[b'x'; 4092][..], b"end\0"].concat();
        let memory: &dyn Memory = &FakeMemory { start: Address(0x1000), bytes };
        assert_eq!(memory.read_c_string(Address(0x1ffc)).as_deref(), Some("end"));
        assert_eq!(memory.read_c_string(Address(0x1e00)).map(|text| text.len()), Some(0x1ff));
        assert_eq!(memory.read_c_string(Address(0x1000)), None);
        assert_eq!(memory.read_up_to(Address(0x1ff0), 100).map(|bytes| bytes.len()), Some(16));
        assert_eq!(memory.read_bytes(Address(0x1ff0), 100), None);
        assert_eq!(memory.read_bytes(Address(0x1000), u64::MAX), None);
    }
}
