//! The single stubs inside blobs that hold many.

use std::ops::Range;

use super::blob::Blob;
use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::profile::{CodeCategory, Function, FunctionKind, FunctionTag};

const MAX_STUBS: usize = 16_384;
pub const VTABLE_CHUNK: &str = "vtable chunks";
pub const INLINE_CACHE_BUFFER: &str = "InlineCacheBuffer";

/// `VtableStub` is a link, an index, two offsets and a type, and its code follows.
const VTABLE_STUB_HEADER_BYTES: u64 = 16;
const VTABLE_STUB_BUCKETS: u64 = 256;

pub struct Stub {
    pub function: Function,
    pub code: Range<Address>,
}

/// The stubs that the VM has listed so far. Empty for a stripped VM, whose blobs stay whole.
pub struct StubLists {
    named: Vec<(String, Range<Address>)>,
    /// In address order.
    dispatch: Vec<(String, Address)>,
    /// Where the newest of those ends.
    top: Option<Address>,
}

impl StubLists {
    pub fn read(vm: &Vm) -> Self {
        let mut lists = Self {
            named: read_named_stubs(vm).unwrap_or_default(),
            dispatch: Vec::new(),
            top: None,
        };
        lists.read_dispatch(vm);
        lists
    }

    fn read_dispatch(&mut self, vm: &Vm) {
        self.dispatch = read_dispatch_stubs(vm).unwrap_or_default();
        self.top = vm
            .layout
            .vtable_stub_top
            .and_then(|vtable_stub_top| vm.memory.read_pointer(vtable_stub_top));
    }

    fn find_end_of_stubs(&self, blob: &Blob) -> Address {
        self.top.filter(|top| blob.code.contains(top)).unwrap_or(blob.code.end)
    }

    /// The stub at `address`, or the whole blob. The lists are read again if the VM may have added to them.
    pub fn find(&mut self, vm: &Vm, blob: &Blob, address: Address) -> Stub {
        let listed = |lists: &Self| {
            lists
                .find_in_blob(blob)
                .into_iter()
                .filter(|stub| stub.code.contains(&address))
                .max_by_key(|stub| stub.code.start)
        };
        match listed(self) {
            // A chunk's last stub may seem to reach over one that was not listed yet.
            Some(stub)
                if blob.name != VTABLE_CHUNK || stub.code.end < self.find_end_of_stubs(blob) =>
            {
                return stub;
            }
            _ if blob.name == VTABLE_CHUNK => self.read_dispatch(vm),
            _ if blob.name.starts_with("StubRoutines") => {
                self.named = read_named_stubs(vm).unwrap_or_default()
            }
            _ => {}
        }
        listed(self).unwrap_or_else(|| from_blob(blob))
    }

    pub fn find_in_blob(&self, blob: &Blob) -> Vec<Stub> {
        let named = self
            .named
            .iter()
            .filter(|(_, code)| blob.code.contains(&code.start) && !code.is_empty());
        let mut stubs: Vec<_> = named
            .map(|(name, code)| Stub {
                function: create_stub(name),
                code: code.start..code.end.min(blob.code.end),
            })
            .collect();
        let mut end = self.find_end_of_stubs(blob);
        for (name, header) in
            self.dispatch.iter().rev().filter(|(_, address)| blob.code.contains(address))
        {
            let code =
                (*header + VTABLE_STUB_HEADER_BYTES).min(end)..std::mem::replace(&mut end, *header);
            stubs.push(Stub { function: create_pic(name, "megamorphic"), code });
        }
        stubs
    }
}

pub fn from_blob(blob: &Blob) -> Stub {
    let function = match &*blob.name {
        VTABLE_CHUNK => create_pic(VTABLE_CHUNK, "megamorphic"),
        INLINE_CACHE_BUFFER => create_pic("inline cache buffer", "changing"),
        name => create_stub(name),
    };
    Stub { function, code: blob.code.clone() }
}

fn create_stub(name: &str) -> Function {
    Function::new(name, FunctionKind::Stub, CodeCategory::Generated)
}

fn create_pic(name: &str, state: &str) -> Function {
    Function::new(name, FunctionKind::Pic, CodeCategory::Generated)
        .with_role(FunctionTag::Dispatch(state.to_owned()))
}

/// Each node of a list whose first word is the link, with its first `size` bytes.
fn read_nodes(vm: &Vm, first: Address, size: u64) -> impl Iterator<Item = (Address, Vec<u8>)> {
    let read = move |node: Address| Some((node, vm.memory.read_bytes(node.non_null()?, size)?));
    std::iter::successors(read(first), move |(_, bytes)| read(read_at(bytes, 0)?))
}

/// `StubCodeDesc` is a link, a group, a name, in JDK 8 an index, and then the code's bounds.
fn read_named_stubs(vm: &Vm) -> Option<Vec<(String, Range<Address>)>> {
    let bounds = if vm.layout.release == 8 { 32 } else { 24 };
    let descriptors =
        read_nodes(vm, vm.memory.read_pointer(vm.layout.stub_list?)?, bounds + 16).take(MAX_STUBS);
    let decode = |(_, bytes): (_, Vec<u8>)| {
        Some((
            vm.memory.read_c_string(read_at(&bytes, 16)?)?,
            read_at(&bytes, bounds)?..read_at(&bytes, bounds + 8)?,
        ))
    };
    Some(descriptors.filter_map(decode).collect())
}

fn read_dispatch_stubs(vm: &Vm) -> Option<Vec<(String, Address)>> {
    let table = vm.memory.read_bytes(vm.layout.vtable_stub_table?, VTABLE_STUB_BUCKETS * 8)?;
    let buckets = table.chunks(8).filter_map(|bucket| read_at(bucket, 0));
    let stubs =
        buckets.flat_map(|first| read_nodes(vm, first, VTABLE_STUB_HEADER_BYTES)).take(MAX_STUBS);
    let decode = |(header, bytes): (_, Vec<u8>)| {
        let table = if read_at::<u8>(&bytes, 14)? == 0 { "itable" } else { "vtable" };
        Some((format!("{table} stub #{}", read_at::<u16>(&bytes, 8)?), header))
    };
    let mut stubs: Vec<_> = stubs.filter_map(decode).collect();
    stubs.sort_by_key(|&(_, header)| header);
    Some(stubs)
}
