//! Heap objects. A reference may be stale, so each object's type is checked as it is read.

use std::ops::Range;

use zerocopy::FromBytes;

use super::vm::Vm;
use crate::arch::{Address, read_at};

/// Enough for the fixed fields of all that is read here.
const HEAD_BYTES: u64 = 96;
pub const ARRAY_DATA: u64 = 16;
const MAP_TYPE: u64 = 12;
/// The maps of the types below this never move or die.
pub const FIRST_JS_TYPE: u16 = 1024;
const MAX_KNOWN_MAPS: usize = 4096;
const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_NAME_CHARS: u64 = 1024;
const MAX_STRING_CHUNKS: usize = 1 << 18;
const CHUNK_CHARS: u64 = 1 << 16;

/// A string's type: how it is stored, and whether it has one byte for each character.
pub const FIRST_NON_STRING_TYPE: u16 = 128;
pub const SEQUENTIAL: u16 = 0;
pub const CONS: u16 = 1;
pub const EXTERNAL: u16 = 2;
pub const SLICED: u16 = 3;
pub const THIN: u16 = 5;
pub const ONE_BYTE: u16 = 8;
const UNCACHED: u16 = 16;

/// The object that a strong or weak reference leads to.
pub fn untag(reference: Address) -> Option<Address> {
    (reference.0 & 1 == 1).then_some(Address(reference.0 & !3))
}

pub fn decode_smi(word: Address) -> Option<i32> {
    (word.0 as u32 == 0).then_some((word.0 >> 32) as i32)
}

pub struct Object {
    pub address: Address,
    pub kind: u16,
    head: Vec<u8>,
}

impl Object {
    pub fn get<T: FromBytes>(&self, offset: u64) -> Option<T> {
        read_at(&self.head, offset)
    }

    pub fn decode_smi(&self, offset: u64) -> Option<i32> {
        decode_smi(self.get(offset)?)
    }

    /// Of an array.
    pub fn len(&self) -> Option<u64> {
        self.decode_smi(8)?.try_into().ok()
    }

    pub fn get_string_len(&self) -> Option<u64> {
        self.get::<u32>(12).filter(|_| self.kind < FIRST_NON_STRING_TYPE).map(u64::from)
    }
}

/// Part of a string.
pub enum StringChunk<'a> {
    Latin1(&'a [u8]),
    Utf16(&'a [u16]),
}

impl Vm {
    /// The type of the objects that have this first word.
    pub fn read_type_by_map(&self, map: Address) -> Option<u16> {
        let mut known = self.map_types.cache.lock().ok()?;
        if let Some(&kind) = known.get(&map) {
            return Some(kind);
        }
        let read = |map| {
            let head = self.memory.read_value::<[u8; 16]>(untag(map)?)?;
            read_at::<Address>(&head, 0).zip(read_at::<u16>(&head, MAP_TYPE))
        };
        let (meta_map, kind) = read(map)?;
        if read(meta_map)?.1 != self.layout.types.map {
            return None;
        }
        if kind < FIRST_JS_TYPE && known.len() < MAX_KNOWN_MAPS {
            known.insert(map, kind);
        }
        Some(kind)
    }

    pub fn is_stream_map(&self, word: Address) -> bool {
        let known = &self.map_types.stream_map;
        known.get().map_or_else(
            || {
                self.read_type_by_map(word) == Some(self.layout.types.instruction_stream)
                    && known.set(word).is_ok()
            },
            |&map| map == word,
        )
    }

    pub fn read_any_object(&self, reference: Address) -> Option<Object> {
        let address = untag(reference)?;
        let head = self.memory.read_up_to(address, HEAD_BYTES)?;
        Some(Object { address, kind: self.read_type_by_map(read_at(&head, 0)?)?, head })
    }

    pub fn read_object(&self, reference: Address, kind: u16) -> Option<Object> {
        self.read_any_object(reference).filter(|object| object.kind == kind)
    }

    /// A field that may lie past the object's head.
    pub fn read_word(&self, object: &Object, offset: u64) -> Option<Address> {
        object.get(offset).or_else(|| self.memory.read_value(object.address + offset))
    }

    pub fn read_element(&self, array: &Object, index: u64) -> Option<Address> {
        self.read_word(array, ARRAY_DATA + 8 * (index < array.len()?).then_some(index)?)
    }

    /// The `len` bytes from `offset` on.
    pub fn read_body(&self, object: &Object, offset: u64, len: u64) -> Option<Vec<u8>> {
        if len > MAX_TABLE_BYTES {
            return None;
        }
        let in_head = object.head.get(offset as usize..(offset + len) as usize);
        in_head.map(<[u8]>::to_vec).or_else(|| self.memory.read_bytes(object.address + offset, len))
    }

    pub fn read_byte_array(&self, reference: Address) -> Option<Vec<u8>> {
        let array = self.read_any_object(reference)?;
        if !self.layout.types.byte_arrays.contains(&array.kind) {
            return None;
        }
        self.read_body(&array, ARRAY_DATA, array.len()?)
    }

    /// A name, cut to a bounded length.
    pub fn read_text(&self, reference: Address) -> Option<String> {
        self.read_substring(reference, 0..MAX_NAME_CHARS)
    }

    /// Reads the characters at `offsets` of a string, cut to the length of a name.
    pub fn read_substring(&self, reference: Address, offsets: Range<u64>) -> Option<String> {
        let offsets = offsets.start..offsets.end.min(offsets.start + MAX_NAME_CHARS);
        let mut units = Vec::new();
        self.read_string(reference, offsets, |chunk| match chunk {
            StringChunk::Latin1(bytes) => units.extend(bytes.iter().copied().map(u16::from)),
            StringChunk::Utf16(more) => units.extend(more),
        })?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Reads a property name, and redacts it unless it is an identifier or literals are kept.
    pub fn read_property_name(&self, reference: Address) -> Option<String> {
        Some(self.literals.format_property(&self.read_text(reference)?).into_owned())
    }

    /// Gives the characters at `offsets` to `take`, in order.
    pub fn read_string(
        &self,
        reference: Address,
        offsets: Range<u64>,
        mut take: impl FnMut(StringChunk),
    ) -> Option<()> {
        let mut pending: Vec<(Address, Range<u64>)> = vec![(reference, offsets)];
        for _ in 0..MAX_STRING_CHUNKS {
            let Some((reference, Range { start, end })) = pending.pop() else { return Some(()) };
            let string = self.read_any_object(reference)?;
            let end = end.min(string.get_string_len()?);
            let width = if string.kind & ONE_BYTE != 0 { 1 } else { 2 };
            let part_end = end.min(start + CHUNK_CHARS);
            let (offset, len) = (start * width, part_end.saturating_sub(start) * width);
            let bytes = match string.kind & 7 {
                _ if start >= end => continue,
                SEQUENTIAL => self.read_body(&string, 16 + offset, len)?,
                EXTERNAL => {
                    // Otherwise its resource has the pointer, after that to its virtual functions.
                    let data = match string.kind & UNCACHED {
                        0 => string.get(24)?,
                        _ => self.memory.read_pointer(string.get::<Address>(16)? + 8)?,
                    };
                    self.memory.read_bytes(data + offset, len)?
                }
                CONS => {
                    let (first, second) = (string.get(16)?, string.get(24)?);
                    let split = self.read_any_object(first)?.get_string_len()?;
                    pending.push((second, start.saturating_sub(split)..end.saturating_sub(split)));
                    pending.push((first, start..end));
                    continue;
                }
                SLICED | THIN => {
                    let skipped = if string.kind & 7 == THIN {
                        0
                    } else {
                        u64::try_from(string.decode_smi(24)?).ok()?
                    };
                    pending.push((string.get(16)?, start + skipped..end + skipped));
                    continue;
                }
                _ => return None,
            };
            pending.extend((part_end < end).then_some((reference, part_end..end)));
            match width {
                1 => take(StringChunk::Latin1(&bytes)),
                _ => {
                    let units = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
                    take(StringChunk::Utf16(&units.collect::<Vec<_>>()));
                }
            }
        }
        None
    }
}
