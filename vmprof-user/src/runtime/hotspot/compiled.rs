//! Places in compiled methods: which inlined methods and bytecodes they stand for.
//!
//! A descriptor (`PcDesc`) marks the end of the code that it describes. By default only safepoints
//! and calls have one, and the position of any other instruction is inferred.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use super::arch::EPILOGUE_INSTRUCTIONS;
use super::code_stats;
use super::inference::Inference;
use super::inline_tree::InlineTree;
use super::position_index::{CodeTables, MarkerKind, PositionIndex, ScopeOffset};
use super::scope_reader::{PositionedScope, ScopeReader};
use crate::arch::emulation::{self, ExecutionPath, PathEnd};
use crate::arch::{Address, HostInstruction, Registers, read_at};
use crate::runtime::frames::{CodeInfo, FunctionInfo, GeneratedFrame};

pub struct CompiledMethod {
    code: Arc<CodeInfo>,
    /// By code offset, in order.
    descriptors: Box<[(u32, ScopeOffset)]>,
    /// Whether `descriptors` cover all the code, and not only its safepoints.
    describes_all_code: bool,
    /// Only a leaf, or a call with no descriptor, needs it.
    analysis: OnceCell<Box<Analysis>>,
}

struct Analysis {
    position_index: PositionIndex,
    tree: RefCell<InlineTree>,
}

impl CompiledMethod {
    pub fn read(reader: &mut ScopeReader) -> Option<Self> {
        let ScopeReader { vm, blob, nmethod, .. } = *reader;
        let layout = &vm.layout.nmethod;
        let table = vm.memory.read_bytes(
            nmethod.descriptors.start,
            nmethod.descriptors.end - nmethod.descriptors.start,
        )?;
        // The first and last entries are sentinels, with no scope.
        let decode = |entry| {
            Some((
                read_at(entry, layout.descriptor_pc)?,
                ScopeOffset::new(read_at(entry, layout.descriptor_scope)?)?,
            ))
        };
        let descriptors =
            table.chunks(layout.descriptor_size as usize).filter_map(decode).collect();
        let method = reader.methods.find(nmethod.method, reader.sample_epoch)?.method;
        let guest =
            nmethod.create_guest_function().map(|function| FunctionInfo::new(function, None));
        let code = blob.create_code_info(
            vm,
            blob.code.clone(),
            guest.unwrap_or_else(|| method.info.clone()),
        );
        let describes_all_code = vm.describes_all_code;
        Some(Self { code, descriptors, describes_all_code, analysis: OnceCell::new() })
    }

    /// Returns the scopes that the compiler recorded for `pc`, even if they are contradicted.
    #[cfg(test)]
    pub fn read_recorded_scopes(
        &self,
        reader: &mut ScopeReader,
        pc: Address,
    ) -> Option<Vec<PositionedScope>> {
        reader.read_exact_scopes(self.find_next_descriptor(pc)?.1)
    }

    /// Drops the descriptors that a JVM without `DebugNonSafepoints` would not have recorded.
    #[cfg(test)]
    pub fn retain_safepoints(&mut self, safepoint_offsets: &[u32]) {
        let descriptors = self.descriptors.iter().copied();
        self.descriptors =
            descriptors.filter(|(offset, _)| safepoint_offsets.contains(offset)).collect();
        self.describes_all_code = false;
    }

    fn get_offset(&self, pc: Address) -> u32 {
        (pc - self.code.start) as u32
    }

    fn find_next_descriptor(&self, pc: Address) -> Option<(u32, ScopeOffset)> {
        self.descriptors
            .get(self.descriptors.partition_point(|&(offset, _)| offset < self.get_offset(pc)))
            .copied()
    }

    /// The scope of the descriptor that is exactly at `pc`.
    pub fn find_scope(&self, pc: Address) -> Option<ScopeOffset> {
        self.find_next_descriptor(pc)
            .filter(|&(offset, _)| offset == self.get_offset(pc))
            .map(|(_, scope)| scope)
    }

    /// The frame at `registers`, and the way to where it is complete, if it may not be now.
    pub fn describe(
        &self,
        reader: &mut ScopeReader,
        registers: &Registers,
    ) -> Option<(GeneratedFrame, Option<ExecutionPath>)> {
        let pc = registers.pc;
        let mut frame =
            GeneratedFrame::without_position(&self.code, registers.get_lookup_address());
        // A guest function's scopes are those of the interpreter that it was specialised from.
        let is_java = reader.nmethod.guest.is_none();
        if let Some(call) = self.find_scope(pc).filter(|_| !registers.interrupted) {
            if is_java {
                frame.scopes = reader.read_exact_scopes(call)?;
            }
            return Some((frame, None));
        }

        let analysis = self.get_analysis(reader)?;
        let path =
            emulation::find_path(&*reader.vm.memory, pc, reader.blob.code.clone(), |visit| {
                // At a safepoint the frame is complete.
                let marker = analysis.position_index.find_scope(self.get_offset(visit.start));
                marker.is_some_and(|marker| marker.kind != MarkerKind::Check)
            });
        let in_epilogue = matches!(path.end, PathEnd::Return | PathEnd::Leaves)
            && path.len <= EPILOGUE_INSTRUCTIONS;
        if is_java && reader.nmethod.prologue_end < pc && pc < reader.nmethod.stubs && !in_epilogue
        {
            frame.scopes = self.find_scopes(reader, analysis, registers)?;
        }
        let is_complete =
            path.keeps_frame() && matches!(path.end, PathEnd::Stopped | PathEnd::Lost);
        Some((frame, (!is_complete).then_some(path)))
    }

    /// Returns the scopes at a PC that is not the return address of a described call.
    fn find_scopes(
        &self,
        reader: &mut ScopeReader,
        Analysis { position_index, tree }: &Analysis,
        registers: &Registers,
    ) -> Option<Vec<PositionedScope>> {
        let offset = self.get_offset(registers.pc);
        let mut inference = Inference { tree: &mut tree.borrow_mut(), reader, position_index };
        // The descriptor that ends at the target of a jump belongs to the unrelated code before it.
        let instruction = registers.pc + position_index.follows_jump(offset).into();
        if let Some((_, scope)) =
            self.find_next_descriptor(instruction).filter(|_| self.describes_all_code)
        {
            let site = inference.tree.add_scope(inference.reader, scope)?;
            let is_ruled_out = if registers.interrupted {
                let copies = self.descriptors.iter().filter(|(_, other)| *other == scope);
                inference.rules_out(offset, site, copies.count())?
            } else {
                inference.rules_out_call(offset, site)?
            };
            if !is_ruled_out {
                return inference.reader.read_exact_scopes(scope);
            }
        }
        if registers.interrupted {
            inference.infer_leaf(offset)
        } else {
            inference.infer_caller(offset)
        }
    }

    fn get_analysis(&self, reader: &ScopeReader) -> Option<&Analysis> {
        if let Some(analysis) = self.analysis.get() {
            return Some(analysis);
        }
        let ScopeReader { vm, nmethod, .. } = *reader;
        let code_size = self.get_offset(nmethod.stubs).min(self.code.size);
        let code = vm.memory.read_bytes(self.code.start, code_size.into())?;
        let calls = code_stats::list_calls(vm, nmethod, &*vm.memory)?;
        let call_offsets: Vec<_> = calls.iter().map(|&(_, call)| self.get_offset(call)).collect();
        let tables = CodeTables {
            descriptors: &self.descriptors,
            describes_all_code: self.describes_all_code,
            null_checks: &reader.read_null_checks()?,
            java_calls: &call_offsets,
        };
        let position_index = PositionIndex::find::<HostInstruction>(&code, &tables);
        let calls = call_offsets
            .iter()
            .filter_map(|&call| Some((position_index.find_scope(call)?.scope, true)));
        let mut scopes: Vec<_> =
            self.descriptors.iter().map(|&(_, scope)| (scope, false)).collect();
        scopes.extend(calls);
        // In this order, each block of the scope data is read once.
        scopes.sort_unstable();
        scopes.dedup();
        let tree = RefCell::new(InlineTree::new(nmethod.method, scopes));
        Some(self.analysis.get_or_init(|| Box::new(Analysis { position_index, tree })))
    }
}
