//! The offsets of the fields that record how calls were linked.

use anyhow::Result;

use super::structs::Structs;
use crate::arch::Memory;

/// The offsets that only the search for inlined methods needs.
pub struct LinkageLayout {
    pub method_data: u64,
    pub access_flags: u64,
    pub intrinsic_id: u64,
    pub vtable_index: u64,
    pub profile_size: u64,
    pub profile_start: u64,
    pub cache_pool: u64,
    /// `None` in JDK 8, where the pool's slots hold the classes.
    pub resolved_classes: Option<u64>,
    pub vtable_start: u64,
    pub vtable_length: u64,
    pub header: HeaderLayout,
}

/// The byte offsets in an object at which compiled code reads its header.
pub struct HeaderLayout {
    pub class_offset: i64,
    /// In an array.
    pub length_offset: i64,
}

impl HeaderLayout {
    pub fn new(structs: &Structs, memory: &dyn Memory) -> Self {
        if structs.read_flag("UseCompactObjectHeaders", memory) {
            return Self { class_offset: 0, length_offset: 8 };
        }
        let is_compressed = structs.read_flag("UseCompressedClassPointers", memory);
        Self { class_offset: 8, length_offset: if is_compressed { 12 } else { 16 } }
    }
}

impl LinkageLayout {
    /// Fails if this release does not export one of the offsets.
    pub fn new(structs: &Structs, memory: &dyn Memory) -> Result<Self> {
        Ok(Self {
            header: HeaderLayout::new(structs, memory),
            method_data: structs.get_offset("Method::_method_data")?,
            access_flags: structs.get_offset("Method::_access_flags")?,
            intrinsic_id: structs.get_offset("Method::_intrinsic_id")?,
            vtable_index: structs.get_offset("Method::_vtable_index")?,
            profile_size: structs.get_offset("MethodData::_data_size")?,
            profile_start: structs.get_offset("MethodData::_data[0]")?,
            cache_pool: structs.get_offset("ConstantPoolCache::_constant_pool")?,
            resolved_classes: structs.get_offset("ConstantPool::_resolved_klasses").ok(),
            vtable_start: structs.get_size("InstanceKlass")?,
            vtable_length: structs.get_offset("Klass::_vtable_len|InstanceKlass::_vtable_len")?,
        })
    }
}
