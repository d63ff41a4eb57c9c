//! Where this release keeps things. Differences between releases end here.

use std::ops::Range;

use anyhow::{Context, Result};

use super::arch;
use super::jvmci::Jvmci;
use super::structs::Structs;
use crate::arch::{Address, Memory, read_at};

pub struct Layout {
    /// The JDK's feature number, such as 8 or 21.
    pub release: u32,
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub nmethod: NmethodLayout,
    pub method: MethodLayout,
    pub pool: PoolLayout,
    pub codelet: CodeletLayout,
    /// `None` unless Graal may install code.
    pub jvmci: Option<Jvmci>,
    pub stub_list: Option<Address>,
    pub vtable_stub_table: Option<Address>,
    /// Where the next such stub will go.
    pub vtable_stub_top: Option<Address>,
}

pub enum HeapList {
    One(Address),
    Array { array: Address, len: u64, data: u64 },
}

pub struct HeapLayout {
    pub list: HeapList,
    pub start: u64,
    pub committed_end: u64,
    pub reserved_end: u64,
    pub segment_map: u64,
    pub segment_shift: u64,
    pub block_used: u64,
    pub block_header_size: u64,
}

/// Where a blob's header says that one of its parts begins.
#[derive(Clone, Copy)]
pub enum Locator {
    Pointer(u64),
    /// An `int` counted from the blob.
    Offset(u64),
    /// An `int` counted from a separate allocation, to which the header points.
    Within {
        pointer: u64,
        offset: u64,
    },
    /// A `u2` counted from another offset.
    Nested {
        outer: u64,
        inner: u64,
    },
}

impl Locator {
    pub fn find(self, blob: Address, header: &[u8]) -> Option<Address> {
        let int = |offset| read_at::<i32>(header, offset).map(i64::from);
        Some(match self {
            Self::Pointer(pointer) => read_at(header, pointer)?,
            Self::Offset(offset) => blob.offset(int(offset)?),
            Self::Within { pointer, offset } => {
                read_at::<Address>(header, pointer)?.offset(int(offset)?)
            }
            Self::Nested { outer, inner } => {
                blob.offset(int(outer)?) + read_at::<u16>(header, inner)?.into()
            }
        })
    }
}

/// Where a blob's relocations are.
pub enum Relocations {
    /// The header has their start and end.
    Bounds(u64),
    /// They follow the header, which has their size.
    AfterHeader {
        header_size: u64,
        size: u64,
    },
    Separate {
        pointer: u64,
        size: u64,
    },
}

impl Relocations {
    fn new(structs: &Structs) -> Result<Self> {
        let Ok(size) = structs.get_offset("CodeBlob::_relocation_size") else {
            // JDK 9 to 22 do not export these two, which follow that field.
            return Ok(Self::Bounds(structs.get_offset("CodeBlob::_data_end")?.wrapping_add(8)));
        };
        Ok(match structs.get_offset("CodeBlob::_mutable_data") {
            Ok(pointer) => Self::Separate { pointer, size },
            Err(_) => Self::AfterHeader { header_size: structs.get_size("nmethod")?, size },
        })
    }

    pub fn find(&self, blob: Address, header: &[u8]) -> Option<Range<Address>> {
        let (start, size) = match *self {
            Self::Bounds(offset) => {
                return read_at(header, offset).map(|[start, end]: [_; 2]| start..end);
            }
            Self::AfterHeader { header_size, size } => (blob + header_size, size),
            Self::Separate { pointer, size } => (read_at(header, pointer)?, size),
        };
        Some(start..start + read_at::<u32>(header, size)?.into())
    }
}

pub struct BlobLayout {
    pub name: u64,
    pub frame_words: u64,
    pub frame_complete: u64,
    pub code_start: Locator,
    pub code_end: Locator,
}

pub struct NmethodLayout {
    pub header_size: u64,
    pub method: u64,
    pub compile_id: u64,
    pub level: u64,
    pub state: u64,
    pub original_pc_slot: u64,
    pub stubs: Locator,
    pub metadata: Locator,
    pub scopes: Locator,
    pub descriptors: Locator,
    pub descriptors_end: Locator,
    pub relocations: Relocations,
    pub content: Locator,
    pub descriptor_size: u64,
    pub descriptor_pc: u64,
    pub descriptor_scope: u64,
}

pub struct MethodLayout {
    pub const_method: u64,
    pub header_size: u64,
    pub total_words: u64,
    pub flags: u64,
    pub pool: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub signature_index: u64,
    /// Of an interpreter frame, from its frame pointer. JDK 25 no longer exports these.
    pub frame_bcp: i64,
    pub frame_cache: i64,
}

pub struct PoolLayout {
    pub header_size: u64,
    pub holder: u64,
    pub cache: u64,
    pub tags: u64,
    pub class_name: u64,
    pub source_file: SourceFile,
    pub symbol_len: u64,
    pub symbol_body: u64,
    /// Only listings need these.
    pub method_entries: Option<CacheEntries>,
    pub field_entries: Option<CacheEntries>,
}

pub enum SourceFile {
    InPool(u64),
    InClass(u64),
}

/// The entries by which rewritten bytecodes refer to the constant pool.
pub struct CacheEntries {
    /// The cache's pointer to their array, or `None` if they follow the cache itself.
    pub array: Option<u64>,
    pub first: u64,
    pub size: u64,
    pub pool_index: u64,
}

pub struct CodeletLayout {
    pub queue: Address,
    pub queue_buffer: u64,
    pub queue_end: u64,
    pub header_size: u64,
    pub size: u64,
    pub description: u64,
    pub opcode: u64,
}

impl Layout {
    pub fn new(structs: &Structs, memory: &dyn Memory) -> Result<Self> {
        let major = memory
            .read_value::<u32>(structs.get_address("Abstract_VM_Version::_vm_major_version")?);
        let major =
            major.filter(|&major| major != 0).context(crate::runtime::api::NOT_READY_MESSAGE)?;
        // JDK 8 gives HotSpot's own version, 25.
        let release = if structs.get_address("CodeCache::_heap").is_ok() { 8 } else { major };
        Ok(Self {
            release,
            heap: HeapLayout::new(structs)?,
            blob: BlobLayout::new(structs)?,
            nmethod: NmethodLayout::new(structs)?,
            method: MethodLayout::new(structs, release)?,
            pool: PoolLayout::new(structs)?,
            codelet: CodeletLayout::new(structs)?,
            jvmci: Jvmci::new(structs, release, memory),
            stub_list: structs.find_symbol("StubCodeDesc", "_list"),
            vtable_stub_table: structs.find_symbol("VtableStubs", "_table"),
            vtable_stub_top: structs.find_symbol("VtableStub", "_chunk"),
        })
    }
}

impl HeapLayout {
    fn new(structs: &Structs) -> Result<Self> {
        let within = |space, bound| -> Result<u64> {
            Ok(structs.get_offset(space)?.wrapping_add(structs.get_offset(bound)?))
        };
        Ok(Self {
            list: match structs.get_address("CodeCache::_heap") {
                Ok(heap) => HeapList::One(heap),
                Err(_) => HeapList::Array {
                    array: structs.get_address("CodeCache::_heaps")?,
                    len: structs
                        .get_offset("GrowableArrayBase::_len|GenericGrowableArray::_len")?,
                    data: structs.get_offset("GrowableArray<int>::_data")?,
                },
            },
            start: within("CodeHeap::_memory", "VirtualSpace::_low")?,
            committed_end: within("CodeHeap::_memory", "VirtualSpace::_high")?,
            reserved_end: within("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            segment_map: within("CodeHeap::_segmap", "VirtualSpace::_low")?,
            segment_shift: structs.get_offset("CodeHeap::_log2_segment_size")?,
            block_used: structs.get_offset("HeapBlock::Header::_used")?,
            block_header_size: structs.get_size("HeapBlock")?,
        })
    }
}

fn create_locator(structs: &Structs, pointer: &str, offset: &str) -> Result<Locator> {
    structs
        .get_offset(pointer)
        .map(Locator::Pointer)
        .or_else(|_| structs.get_offset(offset).map(Locator::Offset))
}

impl BlobLayout {
    fn new(structs: &Structs) -> Result<Self> {
        Ok(Self {
            name: structs.get_offset("CodeBlob::_name")?,
            frame_words: structs.get_offset("CodeBlob::_frame_size")?,
            frame_complete: structs.get_offset("CodeBlob::_frame_complete_offset")?,
            code_start: create_locator(structs, "CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
            code_end: create_locator(structs, "CodeBlob::_code_end", "CodeBlob::_data_offset")?,
        })
    }
}

impl NmethodLayout {
    fn new(structs: &Structs) -> Result<Self> {
        let offset = |name| structs.get_offset(name);
        let descriptors = offset("nmethod::_scopes_pcs_offset")?;
        // JDK 23 moved the debug data out of the code cache, and JDK 25 the metadata.
        let (descriptors, descriptors_end, scopes) = match offset("nmethod::_immutable_data") {
            Ok(pointer) => {
                let scopes =
                    Locator::Within { pointer, offset: offset("nmethod::_scopes_data_offset")? };
                (Locator::Within { pointer, offset: descriptors }, scopes, scopes)
            }
            Err(_) => (
                Locator::Offset(descriptors),
                Locator::Offset(offset("nmethod::_dependencies_offset")?),
                create_locator(
                    structs,
                    "CompiledMethod::_scopes_data_begin",
                    "nmethod::_scopes_data_offset",
                )?,
            ),
        };
        let metadata = match (offset("CodeBlob::_mutable_data"), scopes) {
            (Ok(pointer), _) => {
                Locator::Within { pointer, offset: offset("CodeBlob::_relocation_size")? }
            }
            (_, Locator::Within { .. }) => Locator::Nested {
                outer: offset("CodeBlob::_data_offset")?,
                inner: offset("nmethod::_metadata_offset")?,
            },
            _ => Locator::Offset(offset("nmethod::_metadata_offset")?),
        };
        Ok(Self {
            header_size: structs.get_size("nmethod")?,
            method: offset("nmethod::_method|CompiledMethod::_method")?,
            compile_id: offset("nmethod::_compile_id")?,
            level: offset("nmethod::_comp_level")?,
            state: offset("nmethod::_state")?,
            original_pc_slot: offset("nmethod::_orig_pc_offset")?,
            stubs: Locator::Offset(offset("nmethod::_stub_offset")?),
            metadata,
            scopes,
            descriptors,
            descriptors_end,
            relocations: Relocations::new(structs)?,
            content: create_locator(
                structs,
                "CodeBlob::_content_begin",
                "CodeBlob::_content_offset",
            )?,
            descriptor_size: structs.get_size("PcDesc")?.max(1),
            descriptor_pc: offset("PcDesc::_pc_offset")?,
            descriptor_scope: offset("PcDesc::_scope_decode_offset")?,
        })
    }
}

impl MethodLayout {
    fn new(structs: &Structs, release: u32) -> Result<Self> {
        // JDK 9 added a slot for the class mirror.
        let frame_cache = -8 * if release == 8 { 5 } else { 6 + arch::EXTRA_FRAME_SLOTS };
        Ok(Self {
            const_method: structs.get_offset("Method::_constMethod")?,
            header_size: structs.get_size("ConstMethod")?,
            total_words: structs.get_offset("ConstMethod::_constMethod_size")?,
            flags: structs.get_offset("ConstMethod::_flags._flags|ConstMethod::_flags")?,
            pool: structs.get_offset("ConstMethod::_constants")?,
            code_size: structs.get_offset("ConstMethod::_code_size")?,
            name_index: structs.get_offset("ConstMethod::_name_index")?,
            signature_index: structs.get_offset("ConstMethod::_signature_index")?,
            frame_bcp: frame_cache - 2 * 8,
            frame_cache,
        })
    }
}

impl PoolLayout {
    fn new(structs: &Structs) -> Result<Self> {
        Ok(Self {
            header_size: structs.get_size("ConstantPool")?,
            holder: structs.get_offset("ConstantPool::_pool_holder")?,
            cache: structs.get_offset("ConstantPool::_cache")?,
            tags: structs.get_offset("ConstantPool::_tags")?,
            class_name: structs.get_offset("Klass::_name")?,
            source_file: match structs.get_offset("ConstantPool::_source_file_name_index") {
                Ok(offset) => SourceFile::InPool(offset),
                Err(_) => SourceFile::InClass(
                    structs.get_offset("InstanceKlass::_source_file_name_index")?,
                ),
            },
            symbol_len: structs.get_offset("Symbol::_length")?,
            symbol_body: structs.get_offset("Symbol::_body")?,
            method_entries: CacheEntries::new(structs, "ResolvedMethodEntry", "method").ok(),
            field_entries: CacheEntries::new(structs, "ResolvedFieldEntry", "field").ok(),
        })
    }
}

impl CacheEntries {
    fn new(structs: &Structs, entry: &str, member: &str) -> Result<Self> {
        Ok(match structs.get_offset(&format!("ConstantPoolCache::_resolved_{member}_entries")) {
            Ok(array) => Self {
                array: Some(array),
                first: structs.get_offset(&format!("Array<{entry}>::_data"))?,
                size: structs.get_size(entry)?,
                pool_index: structs.get_offset(&format!("{entry}::_cpool_index"))?,
            },
            Err(_) => Self {
                array: None,
                first: structs.get_size("ConstantPoolCache")?,
                size: structs.get_size("ConstantPoolCacheEntry")?,
                pool_index: structs.get_offset("ConstantPoolCacheEntry::_indices")?,
            },
        })
    }
}

impl CodeletLayout {
    fn new(structs: &Structs) -> Result<Self> {
        Ok(Self {
            queue: structs.get_address("AbstractInterpreter::_code")?,
            queue_buffer: structs.get_offset("StubQueue::_stub_buffer")?,
            queue_end: structs.get_offset("StubQueue::_queue_end")?,
            header_size: structs.get_size("InterpreterCodelet")?,
            size: structs.get_offset("InterpreterCodelet::_size")?,
            description: structs.get_offset("InterpreterCodelet::_description")?,
            opcode: structs.get_offset("InterpreterCodelet::_bytecode")?,
        })
    }
}
