//! Reads the scope descriptors of one compiled method.

use std::sync::Arc;

use zerocopy::FromBytes;

use super::blob::{Blob, Nmethod};
use super::epoch::SampleEpoch;
use super::linkage::Linkage;
use super::method::Methods;
use super::position_index::ScopeOffset;
use super::stream::Stream;
use super::vm::Vm;
use crate::arch::{Address, Memory, read_at};
use crate::process::CachedMemory;
use crate::profile::Position;
use crate::runtime::frames::FunctionInfo;

/// The most scopes that one frame can have.
pub const MAX_INLINED_FRAMES: usize = 256;

/// Three numbers of at most five bytes.
const SCOPE_HEAD_BYTES: u64 = 15;

const MAX_NULL_CHECK_TABLE_BYTES: u64 = 1 << 20;

/// The start of a scope's record.
pub struct ScopeHead {
    pub caller: Option<ScopeOffset>,
    pub method: Address,
    /// `None` in the method's entry code.
    pub bci: Option<u32>,
}

/// One scope of a frame.
pub type PositionedScope = (Arc<FunctionInfo>, Option<Position>);

pub struct ScopeReader<'a> {
    pub vm: &'a Arc<Vm>,
    pub memory: &'a CachedMemory<'a>,
    pub methods: &'a mut Methods,
    pub blob: &'a Blob,
    pub nmethod: &'a Nmethod,
    pub sample_epoch: SampleEpoch,
}

impl<'a> ScopeReader<'a> {
    /// Returns `None` if this release does not export the offsets.
    pub fn get_linkage(&self) -> Option<Linkage<'a>> {
        let offsets = self.vm.linkage.as_ref()?;
        Some(Linkage { layout: &self.vm.layout, offsets, memory: self.memory })
    }

    /// Reads the nmethod's `ImplicitExceptionTable`, which is a count and then pairs of offsets.
    pub fn read_null_checks(&self) -> Option<Vec<[u32; 2]>> {
        let table = &self.nmethod.null_checks;
        let size = (table.end - table.start).min(MAX_NULL_CHECK_TABLE_BYTES);
        if size == 0 {
            return Some(Vec::new());
        }
        let bytes = self.vm.memory.read_bytes(table.start, size)?;
        let (count, pairs) = u32::read_from_prefix(&bytes).ok()?;
        let pairs = pairs.chunks(8).take(count as usize).filter_map(|pair| read_at(pair, 0));
        let mut null_checks: Vec<_> = pairs.collect();
        null_checks.sort_unstable();
        Some(null_checks)
    }

    /// Reads the method, bytecode index and caller of the scope at `offset`.
    pub fn read_scope_head(&self, offset: ScopeOffset) -> Option<ScopeHead> {
        let memory: &dyn Memory = self.memory;
        let head =
            memory.read_up_to(self.nmethod.scopes + offset.get().into(), SCOPE_HEAD_BYTES)?;
        let mut stream = Stream::new(&head, self.vm.layout.release);
        let caller = ScopeOffset::new(stream.read_unsigned()?);
        // Both are stored plus one.
        let (index, bci) =
            (stream.read_unsigned()?.checked_sub(1)?, stream.read_unsigned()?.checked_sub(1));
        let method = memory.read_pointer(self.nmethod.metadata + u64::from(index) * 8)?;
        Some(ScopeHead { caller, method, bci })
    }

    /// The chain of inlined methods that ends in the scope at `offset`, outermost first.
    pub fn read_exact_scopes(&mut self, offset: ScopeOffset) -> Option<Vec<PositionedScope>> {
        let (mut scopes, mut next) = (Vec::new(), Some(offset));
        while let Some(offset) = next {
            if scopes.len() == MAX_INLINED_FRAMES {
                return None;
            }
            let ScopeHead { caller, method, bci } = self.read_scope_head(offset)?;
            let method = self.methods.find(method, self.sample_epoch)?.method;
            scopes.push((
                method.info.clone(),
                bci.and_then(|bci| method.body.get_position(bci, true)),
            ));
            next = caller;
        }
        scopes.reverse();
        Some(scopes)
    }
}
