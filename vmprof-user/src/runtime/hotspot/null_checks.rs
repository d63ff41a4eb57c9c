//! Locates a compiled method's table of implicit null checks.

use std::ops::Range;

use super::structs::Structs;
use crate::arch::{Address, read_at};

/// Where an nmethod's header gives the bounds of its table of implicit null checks.
pub struct NullCheckLayout {
    /// The pointer from which the bounds count, as `u2`, since JDK 23. Before, they are `int`s.
    pub immutable_data: Option<u64>,
    pub bounds: [u64; 2],
}

impl NullCheckLayout {
    /// Returns `None` if this release does not export the offsets.
    pub fn new(structs: &Structs) -> Option<Self> {
        let offset = |name| structs.get_offset(name).ok();
        let immutable_data = offset("nmethod::_immutable_data");
        let end = match immutable_data {
            Some(_) => offset("nmethod::_handler_table_offset")?,
            None => offset("nmethod::_nmethod_end_offset")?,
        };
        Some(Self { immutable_data, bounds: [offset("nmethod::_nul_chk_table_offset")?, end] })
    }

    pub fn find(&self, blob: Address, header: &[u8]) -> Option<Range<Address>> {
        let locate = |bound| match self.immutable_data {
            Some(pointer) => {
                Some(read_at::<Address>(header, pointer)? + read_at::<u16>(header, bound)?.into())
            }
            None => Some(blob + read_at::<u32>(header, bound)?.into()),
        };
        Some(locate(self.bounds[0])?..locate(self.bounds[1])?)
    }
}
