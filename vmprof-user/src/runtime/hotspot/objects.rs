//! How the Java heap stores headers, references and arrays.

use anyhow::{Context, Result};

use super::structs::Structs;
use crate::arch::{Address, Memory, read_at};

/// A compact header has its class in the top 22 bits.
const COMPACT_CLASS_SHIFT: u32 = 42;

/// Of 32-bit pointers.
#[derive(Clone, Copy)]
struct Compression {
    base: Address,
    shift: u8,
}

impl Compression {
    /// `owners` are what releases have called the holder of `_base` and `_shift`.
    fn read(structs: &Structs, memory: &dyn Memory, owners: [&str; 3]) -> Result<Self> {
        let address =
            |part| structs.get_address(&owners.map(|owner| format!("{owner}{part}")).join("|"));
        let (base, shift) =
            (memory.read_value(address("_base")?), memory.read_value(address("_shift")?));
        let (base, shift) = base
            .zip(shift.filter(|&shift| shift < 32))
            .context(crate::runtime::api::NOT_READY_MESSAGE)?;
        Ok(Self { base, shift })
    }

    fn decompress(self, narrow: u32) -> Address {
        self.base + (u64::from(narrow) << self.shift)
    }
}

#[derive(Clone, Copy)]
pub struct Objects {
    references: Option<Compression>,
    classes: Option<Compression>,
    is_compact: bool,
    /// Generational ZGC keeps colour bits below the address.
    coloured: bool,
    /// An array's length follows.
    pub header_bytes: u64,
    /// Of an array of bytes or characters.
    pub first_element: u64,
    /// A power of two.
    pub alignment: u64,
}

impl Objects {
    pub fn new(structs: &Structs, release: u32, memory: &dyn Memory) -> Result<Self> {
        let flag = |name| structs.read_flag(name, memory);
        let compression = |is_on: bool, owners| {
            is_on.then(|| Compression::read(structs, memory, owners)).transpose()
        };
        let references = compression(
            flag("UseCompressedOops"),
            ["CompressedOops::", "CompressedOops::_narrow_oop.", "Universe::_narrow_oop."],
        )?;
        let classes = compression(
            // JDK 27 has no such flag, and always compresses them.
            structs.read_flag_value::<u8>("UseCompressedClassPointers", memory) != Some(0),
            [
                "CompressedKlassPointers::",
                "CompressedKlassPointers::_narrow_klass.",
                "Universe::_narrow_klass.",
            ],
        )?;
        let is_compact = flag("UseCompactObjectHeaders");
        let (header_bytes, first_element) = match (is_compact, classes) {
            (true, _) => (8, 12),
            (_, Some(_)) => (12, 16),
            _ => (16, if release >= 23 { 20 } else { 24 }),
        };
        let coloured = release >= 21 && flag("UseZGC") && (release >= 24 || flag("ZGenerational"));
        let alignment = structs.read_flag_value::<u16>("ObjectAlignmentInBytes", memory);
        let alignment = alignment
            .filter(|&alignment| alignment > 8 && alignment.is_power_of_two())
            .unwrap_or(8)
            .into();
        Ok(Self {
            references,
            classes,
            is_compact,
            coloured,
            header_bytes,
            first_element,
            alignment,
        })
    }

    #[inline]
    pub fn align_size(&self, bytes: u64) -> u64 {
        (bytes + self.alignment - 1) & !(self.alignment - 1)
    }

    pub fn reference_bytes(&self) -> u64 {
        if self.references.is_some() { 4 } else { 8 }
    }

    #[inline]
    pub fn decode_class(&self, header: &[u8]) -> Option<Address> {
        let Some(classes) = self.classes else { return read_at(header, 8) };
        Some(classes.decompress(match self.is_compact {
            true => (read_at::<u64>(header, 0)? >> COMPACT_CLASS_SHIFT) as u32,
            false => read_at(header, 8)?,
        }))
    }

    pub fn read_class(&self, memory: &dyn Memory, object: Address) -> Option<Address> {
        let mut header = [0; 16];
        let header = header.get_mut(..self.header_bytes as usize)?;
        memory.read(object, header)?;
        self.decode_class(header)
    }

    pub fn read_array_len(&self, memory: &dyn Memory, array: Address) -> Option<u64> {
        memory.read_value::<i32>(array + self.header_bytes)?.try_into().ok()
    }

    /// A reference in a field or element, unless it is null.
    pub fn read_reference(&self, memory: &dyn Memory, slot: Address) -> Option<Address> {
        let Some(references) = self.references else {
            return self.read_full_reference(memory, slot);
        };
        memory
            .read_value::<u32>(slot)
            .filter(|&narrow| narrow != 0)
            .map(|value| references.decompress(value))
    }

    pub fn read_full_reference(&self, memory: &dyn Memory, slot: Address) -> Option<Address> {
        let pointer = memory.read_pointer(slot)?;
        // The address lies just above whichever of the four "remapped" bits is set.
        let shift = if self.coloured { 13 + (pointer.0 >> 12 & 0xf).trailing_zeros() } else { 0 };
        pointer.0.checked_shr(shift).map(Address)
    }

    /// The start of a `String`, from its array and its coder. JDK 8 has no coder, and only UTF-16.
    pub fn read_string(
        &self,
        memory: &dyn Memory,
        array: Address,
        coder: Option<u8>,
    ) -> Option<String> {
        let len = self.read_array_len(memory, array)?;
        let (len, stride) = coder.map_or((2 * len, 1), |coder| (len, coder));
        read_characters(memory, array + self.first_element, len, stride)
    }
}

/// The start of a text whose code units have `1 << stride` bytes.
pub fn read_characters(
    memory: &dyn Memory,
    start: Address,
    bytes: u64,
    stride: u8,
) -> Option<String> {
    const MAX_BYTES: u64 = 1024;
    let bytes = memory.read_bytes(start, bytes.min(MAX_BYTES))?;
    match stride {
        0 => Some(bytes.into_iter().map(char::from).collect()),
        1 => {
            let units: Vec<_> =
                bytes.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes)).collect();
            Some(String::from_utf16_lossy(&units))
        }
        2 => bytes
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| char::from_u32(u32::from_le_bytes(bytes)))
            .collect(),
        _ => None,
    }
}
