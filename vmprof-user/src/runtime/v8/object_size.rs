//! The size and the row label of each type of heap object, after `HeapObject::SizeFromMap` in
//! `objects/objects.cc`.

use super::heap::{self, ARRAY_DATA, FIRST_NON_STRING_TYPE};
use super::layout::Layout;
use crate::arch::read_at;

/// The types of hash tables follow that of `FixedArray`.
const ARRAY_AND_TABLE_TYPES: u16 = 12;
/// `PropertyArray::LengthField`. The other bits hold the owner's hash.
pub const PROPERTY_COUNT_MASK: u64 = 0x3ff;

/// How the size of an object follows from its first bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeRule {
    Fixed(u64),
    /// A header and as many elements as the small integer at offset 8 says.
    Array {
        header_bytes: u64,
        element_bytes: u64,
    },
    String {
        char_bytes: u64,
    },
    PropertyArray,
    DescriptorArray {
        header_bytes: u64,
    },
    /// An array of slots. A native context has further fields after them.
    Context,
    /// The layout is not known, but holds no strong reference to a map.
    Unknown,
}

/// The size of an object in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Exact(u64),
    /// The object ends at the first map word from this offset on.
    AtLeast(u64),
}

impl SizeRule {
    /// Selects the rule for the instance type `kind`, whose map gives `instance_words`.
    pub fn select(layout: &Layout, kind: u16, instance_words: u8) -> Self {
        let array = |header_bytes, element_bytes| Self::Array { header_bytes, element_bytes };
        if instance_words > 0 {
            return Self::Fixed(8 * u64::from(instance_words));
        }
        if kind < FIRST_NON_STRING_TYPE {
            return Self::String { char_bytes: get_char_bytes(kind) };
        }
        if is_array_or_table(layout, kind) {
            return array(ARRAY_DATA, 8);
        }
        if layout.types.fillers.contains(&kind) {
            // `FreeSpace::size` is in words from V8 13 on.
            return array(0, if layout.major >= 13 { 8 } else { 1 });
        }
        if is_context(layout, kind) {
            return Self::Context;
        }
        match layout.types.class_names.get(&kind).map_or("", String::as_str) {
            "ByteArray" | "TrustedByteArray" => array(ARRAY_DATA, 1),
            "BytecodeArray" => array(layout.bytecode_data, 1),
            "FixedDoubleArray"
            | "WeakFixedArray"
            | "TrustedFixedArray"
            | "TrustedWeakFixedArray"
            | "ProtectedFixedArray"
            | "ProtectedWeakFixedArray" => array(ARRAY_DATA, 8),
            "ArrayList" | "WeakArrayList" => array(ARRAY_DATA + 8, 8),
            "PropertyArray" => Self::PropertyArray,
            "DescriptorArray" | "StrongDescriptorArray" => {
                Self::DescriptorArray { header_bytes: layout.descriptors }
            }
            _ => Self::Unknown,
        }
    }

    /// Returns the size of the object that `bytes` begins with, as a positive multiple of 8.
    #[inline]
    pub fn measure(self, bytes: &[u8]) -> Option<Size> {
        let read_length = || u64::try_from(heap::decode_smi(read_at(bytes, 8)?)?).ok();
        let size = match self {
            Self::Fixed(size) => size,
            Self::Array { header_bytes, element_bytes } => {
                header_bytes + element_bytes * read_length()?
            }
            Self::String { char_bytes } => 16 + char_bytes * u64::from(read_at::<u32>(bytes, 12)?),
            Self::PropertyArray => ARRAY_DATA + 8 * (read_length()? & PROPERTY_COUNT_MASK),
            Self::DescriptorArray { header_bytes } => {
                header_bytes + 24 * u64::from(read_at::<u16>(bytes, 8)?)
            }
            Self::Context => return Some(Size::AtLeast(ARRAY_DATA + 8 * read_length()?)),
            Self::Unknown => return Some(Size::AtLeast(16)),
        };
        Some(Size::Exact(size.next_multiple_of(8).max(8)))
    }
}

/// Returns the bytes per character of the string type `kind`.
pub fn get_char_bytes(kind: u16) -> u64 {
    if kind & heap::ONE_BYTE == 0 { 2 } else { 1 }
}

/// Whether `kind` is `FixedArray` or a hash table, which has the same layout.
pub fn is_array_or_table(layout: &Layout, kind: u16) -> bool {
    kind.wrapping_sub(layout.types.fixed_array) < ARRAY_AND_TABLE_TYPES
}

fn is_context(layout: &Layout, kind: u16) -> bool {
    let [first, last] = layout.types.contexts;
    (first..=last).contains(&kind)
}

/// Returns the row label for `kind`, which is not the type of a JavaScript object.
pub fn format_internal_label(layout: &Layout, kind: u16) -> String {
    let name = match layout.types.class_names.get(&kind) {
        _ if kind < FIRST_NON_STRING_TYPE => match kind & 7 {
            heap::CONS => "concatenated string",
            heap::EXTERNAL => "external string",
            heap::SLICED => "sliced string",
            _ => "string",
        },
        _ if kind == FIRST_NON_STRING_TYPE + 1 => "BigInt",
        // `(Map)` would be taken for the collection.
        _ if kind == layout.types.map => "hidden class",
        Some(name) => name,
        None if is_context(layout, kind) => "closure context",
        None if is_array_or_table(layout, kind) => "hash table",
        None => "other V8 object",
    };
    format!("({name})")
}
