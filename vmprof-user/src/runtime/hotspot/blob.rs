//! Code blobs: the blocks of the code cache, each a compiled method (nmethod) or a set of stubs.

use std::ops::Range;
use std::sync::Arc;

use super::vm::Vm;
use crate::arch::{Address, Memory, read_at};
use crate::profile::{CodeCategory, Function, FunctionKind};
use crate::runtime::frames::{CodeInfo, FunctionInfo};

/// The code cache itself is limited to 2 GiB; no blob comes near this.
const MAX_CODE_BYTES: u64 = 64 << 20;

pub const NATIVE_WRAPPER: &str = "native wrapper";
/// The state of code that has been replaced, and waits for its last frame to return.
pub const NOT_ENTRANT: &str = "not entrant";

#[derive(Clone)]
pub struct Blob {
    pub address: Address,
    pub name: String,
    pub code: Range<Address>,
    /// With the return address. Zero if the blob does not say.
    pub frame_bytes: u64,
    pub nmethod: Option<Nmethod>,
    identity: BlobKey,
}

#[derive(Clone)]
pub struct Nmethod {
    pub method: Address,
    pub compile_id: u32,
    pub tier: &'static str,
    /// The function of a Truffle language that it was compiled from.
    pub guest: Option<String>,
    pub state: &'static str,
    pub prologue_end: Address,
    /// After the code proper come call stubs and the exception and deoptimisation handlers.
    pub stubs: Address,
    /// Where a deoptimised frame keeps its real return address, from its stack pointer.
    pub original_pc_slot: i64,
    pub metadata: Address,
    pub scopes: Address,
    pub descriptors: Range<Address>,
    pub relocations: Range<Address>,
    /// Empty if this release does not export the table's bounds.
    pub null_checks: Range<Address>,
    /// Relocations count from here: the constants, which the code follows.
    pub content: Address,
}

/// Compile ids are never reused, and the method is cleared when its class is unloaded.
#[derive(Clone, Copy, PartialEq)]
struct BlobKey {
    name: Address,
    code_end: Address,
    compiled: Option<(u32, Address)>,
}

/// A blob's header, read together with its heap block's.
struct Header(Vec<u8>);

impl Header {
    /// `None` if the block is free.
    fn read(vm: &Vm, memory: &dyn Memory, blob: Address) -> Option<Self> {
        let (before, size) = (vm.layout.heap.block_header_size, vm.layout.nmethod.header_size);
        let mut bytes =
            memory.read_up_to(Address(blob.0.wrapping_sub(before)), before.wrapping_add(size))?;
        if read_at::<u8>(&bytes, vm.layout.heap.block_used)? != 1 || before > bytes.len() as u64 {
            return None;
        }
        bytes.drain(..before as usize);
        Some(Self(bytes))
    }

    fn get_key(&self, vm: &Vm, blob: Address, is_nmethod: bool) -> Option<BlobKey> {
        let nmethod = &vm.layout.nmethod;
        Some(BlobKey {
            name: read_at(&self.0, vm.layout.blob.name)?,
            code_end: vm.layout.blob.code_end.find(blob, &self.0)?,
            compiled: read_at(&self.0, nmethod.compile_id)
                .zip(read_at(&self.0, nmethod.method))
                .filter(|_| is_nmethod),
        })
    }
}

impl Blob {
    /// The one in a block of the code cache.
    pub fn read(
        vm: &Vm,
        memory: &dyn Memory,
        block: Address,
        text_at: impl FnOnce(Address) -> Option<String>,
    ) -> Option<Self> {
        let address = block + vm.layout.heap.block_header_size;
        let (header, layout) = (Header::read(vm, memory, address)?, &vm.layout.blob);
        let name = text_at(read_at(&header.0, layout.name)?)?;
        let is_nmethod = matches!(&*name, "nmethod" | "native nmethod");
        let identity = header.get_key(vm, address, is_nmethod)?;
        let code = layout.code_start.find(address, &header.0)?..identity.code_end;
        if address >= code.start || code.start > code.end || code.end - address > MAX_CODE_BYTES {
            return None;
        }
        let nmethod = match is_nmethod {
            true => Some(Nmethod::decode(vm, address, &header.0, code.start)?),
            false => None,
        };
        let frame_words =
            u64::try_from(read_at::<i32>(&header.0, layout.frame_words)?).unwrap_or(0);
        Some(Self { address, name, code, frame_bytes: frame_words * 8, nmethod, identity })
    }

    pub fn is_still_there(&self, vm: &Vm) -> bool {
        self.identity.is_at(vm, self.address)
    }

    /// Describes `range`, which is all of this blob's code or one stub in it.
    pub fn create_code_info(
        &self,
        vm: &Arc<Vm>,
        range: Range<Address>,
        function: Arc<FunctionInfo>,
    ) -> Arc<CodeInfo> {
        let (vm, identity, address) = (vm.clone(), self.identity, self.address);
        let (start, size) = (range.start, range.end - range.start);
        Arc::new(CodeInfo {
            function,
            tier: self.nmethod.as_ref().map(|nmethod| nmethod.tier),
            start,
            size: size as u32,
            machine_code: Box::new(move || {
                vm.memory.read_bytes(start, size).filter(|_| identity.is_at(&vm, address))
            }),
        })
    }
}

impl BlobKey {
    fn is_at(self, vm: &Vm, blob: Address) -> bool {
        Header::read(vm, &*vm.memory, blob)
            .and_then(|header| header.get_key(vm, blob, self.compiled.is_some()))
            == Some(self)
    }
}

impl Nmethod {
    pub fn create_guest_function(&self) -> Option<Function> {
        Some(Function::new(self.guest.as_deref()?, FunctionKind::Method, CodeCategory::Generated))
    }

    fn decode(vm: &Vm, blob: Address, header: &[u8], code_start: Address) -> Option<Self> {
        let layout = &vm.layout.nmethod;
        // These fields have shrunk over the releases, so only their low bytes are read.
        let frame_complete = read_at::<i16>(header, vm.layout.blob.frame_complete)?;
        let installed = vm
            .layout
            .jvmci
            .as_ref()
            .and_then(|jvmci| jvmci.read_installed_code(&*vm.memory, blob, header));
        Some(Self {
            method: read_at::<Address>(header, layout.method)?.non_null()?,
            compile_id: read_at(header, layout.compile_id)?,
            tier: match read_at::<u8>(header, layout.level)? {
                0 => NATIVE_WRAPPER,
                1..=3 => "c1",
                4 => installed.as_ref().map_or("c2", |code| code.tier),
                _ => return None,
            },
            guest: installed.and_then(|code| code.guest),
            state: match (vm.layout.release, read_at::<i8>(header, layout.state)?) {
                (_, ..0) => "not installed",
                (_, 0) => "in use",
                (8 | 22.., 1) | (9..=21, 1 | 2) => NOT_ENTRANT,
                _ => "dead",
            },
            prologue_end: code_start.offset(frame_complete.into()),
            stubs: layout.stubs.find(blob, header)?,
            original_pc_slot: read_at::<i32>(header, layout.original_pc_slot)?.into(),
            metadata: layout.metadata.find(blob, header)?,
            scopes: layout.scopes.find(blob, header)?,
            descriptors: layout.descriptors.find(blob, header)?
                ..layout.descriptors_end.find(blob, header)?,
            relocations: layout.relocations.find(blob, header)?,
            null_checks: (vm.null_checks.as_ref().and_then(|table| table.find(blob, header)))
                .unwrap_or(blob..blob),
            content: layout.content.find(blob, header)?,
        })
    }
}
