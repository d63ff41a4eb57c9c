//! Finds the bytecodes that a load or store may have been compiled from.

use super::super::arch;
use super::super::bytecode::Operation;
use super::super::inline_tree::{Segment, Site};
use super::super::linkage::Linkage;
use super::Inference;
use crate::arch::{Address, MemoryAccess};

const IALOAD: u8 = 46;
const SALOAD: u8 = 53;
const IASTORE: u8 = 79;
const AASTORE: u8 = 83;
const SASTORE: u8 = 86;
const GETSTATIC: u8 = 178;
const PUTSTATIC: u8 = 179;
const GETFIELD: u8 = 180;
const PUTFIELD: u8 = 181;
const INVOKEVIRTUAL: u8 = 182;
const INVOKEINTERFACE: u8 = 185;
const NEW: u8 = 187;
const ANEWARRAY: u8 = 189;
const ARRAYLENGTH: u8 = 190;
const CHECKCAST: u8 = 192;
const INSTANCEOF: u8 = 193;

/// The smallest element of the arrays of `iaload` to `saload`, in bytes.
const ELEMENT_SIZES: [u8; 8] = [4, 8, 4, 8, 4, 1, 2, 2];

impl Inference<'_, '_> {
    /// Returns the bytecodes in `segments` that may compile to `access`.
    pub(super) fn match_access(
        &mut self,
        access: MemoryAccess,
        segments: &[Segment],
    ) -> Vec<Segment> {
        let linkage = self.reader.get_linkage().filter(|_| access.base != Some(arch::THREAD));
        let Some(linkage) = linkage else { return Vec::new() };
        let mut matches = Vec::new();
        for Segment { node, bcis } in segments {
            let Some(details) = self.tree.read_details(self.reader, *node) else { continue };
            for operation in details.method.body.get_operations(bcis.clone()) {
                let site = Site { node: *node, bci: operation.bci };
                // An inlined native method, such as one of `Unsafe`, may access anything.
                let is_native = operation.is_invoke() && self.tree.inlines_native_method(site);
                let cache = details.method.pointers.pool_cache;
                if is_native || compiles_to(operation, access, &linkage, cache) {
                    matches.push(self.exclude_intrinsics(&site.into()));
                }
            }
        }
        matches
    }
}

/// Whether `operation`, of a method with the constant pool cache `cache`, may perform `access`.
fn compiles_to(
    operation: Operation,
    access: MemoryAccess,
    linkage: &Linkage,
    cache: Address,
) -> bool {
    let header = &linkage.offsets.header;
    let first_opcode = if access.is_store { IASTORE } else { IALOAD };
    let element_size = ELEMENT_SIZES.get(usize::from(operation.opcode.wrapping_sub(first_opcode)));
    if access.has_index && access.base.is_some_and(|base| base != arch::HEAP_BASE) {
        // A vector holds elements of any size.
        return element_size.is_some_and(|&size| size == access.size || access.size >= 8);
    }
    // An element looks like a field if its index is constant, or its address was computed before.
    let is_past_header = access.displacement > header.length_offset || access.displacement == 0;
    if is_past_header && element_size == Some(&access.size) {
        return true;
    }
    let reads_length = access.displacement == header.length_offset && access.size == 4;
    let reads_class = access.displacement == header.class_offset && access.size >= 4;
    match (operation.opcode, access.is_store) {
        (GETSTATIC | GETFIELD, false) | (PUTSTATIC | PUTFIELD, true) => {
            linkage.read_field_offset(cache, operation).map(i64::from) == Some(access.displacement)
        }
        (AASTORE, false) => reads_length || reads_class,
        (IALOAD..=SALOAD | IASTORE..=SASTORE | ARRAYLENGTH, false) => reads_length,
        (INVOKEVIRTUAL | INVOKEINTERFACE | CHECKCAST | INSTANCEOF, false) => reads_class,
        (NEW..=ANEWARRAY, true) => access.displacement <= header.length_offset && access.size >= 4,
        _ => false,
    }
}
