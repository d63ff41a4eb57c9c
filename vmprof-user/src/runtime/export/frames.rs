//! Naming one frame, and stepping over it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use vmprof_export::layout::ACTIVATION_TAG;
use vmprof_export::{FrameRule, Kind as Exported, Location};

use super::symbolized_code::SymbolizedCode;
use super::symbolizer::INTERPRETER;
use super::zone::{Zone, ZoneEntry};
use crate::arch::{Address, Register, Registers, StackCopy};
use crate::binary::UnwindResult;
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::frames::{CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame};
use crate::runtime::support::UnwindRule;

/// The zone at the position of one sample.
pub struct Unwinder<'a> {
    pub zone: &'a mut Zone,
    pub position: u64,
    pub stack: &'a StackCopy<'a>,
    pub frames: &'a mut FrameQueue,
}

/// The code of a native interpreter whose opcodes have no names.
pub fn get_unnamed_handler() -> Arc<CodeInfo> {
    let function =
        Function::new("(unnamed opcodes)", FunctionKind::Interpreter, CodeCategory::Generated);
    CodeInfo::without_address(FunctionInfo::new(function, None), Some(INTERPRETER))
}

impl Unwinder<'_> {
    pub fn unwind_frame(&mut self, registers: &mut Registers) -> Option<(Id<Frame>, UnwindResult)> {
        let (entry, offset) = self.find_entry(registers.get_lookup_address(), false)?;
        let mut named = SymbolizedCode::get_or_create(&entry, self.zone);
        let rule = named.find_rule(offset);
        let bytecode = rule.and_then(|rule| self.read_bytecode_address(&rule, registers));
        let frame = match bytecode.and_then(|address| self.find_entry(address, true)) {
            Some((method, index)) => {
                self.expand_interpreter_frames(&method, index, (entry.id, &named.code, offset))
            }
            None => match named.frames.get(&(offset, 0, 0)) {
                Some(&frame) => frame,
                None => {
                    let frame = self.add(&named.code, offset, named.find_scopes(offset));
                    *named.frames.entry((offset, 0, 0)).or_insert(frame)
                }
            },
        };
        let SymbolizedCode { copy, steps, .. } = &mut *named;
        let unwind_result = match (rule, copy) {
            (Some(rule), _) => unwind(&rule, registers, self.stack)
                .map_or(UnwindResult::Failed, |()| UnwindResult::Caller),
            (None, Some(copy)) => {
                let pc = offset + u32::from(!registers.interrupted);
                let find = || UnwindRule::find_in(copy, copy.start + pc.into());
                steps.entry(pc).or_insert_with(find).unwind(registers, self.stack)
            }
            (None, None) => unwind(&FrameRule::FRAME_POINTER, registers, self.stack)
                .map_or(UnwindResult::Failed, |()| UnwindResult::GuessedCaller),
        };
        Some((frame, unwind_result))
    }

    /// Appends the methods whose activations lie in a native frame, innermost first.
    pub fn read_activations(
        &mut self,
        frame: Range<Address>,
        unnamed: &Arc<CodeInfo>,
        found: &mut Vec<Id<Frame>>,
    ) {
        let StackCopy { start, bytes, .. } = *self.stack;
        let [from, to] =
            [frame.start, frame.end].map(|address| (address - start).min(bytes.len() as u64));
        let words = bytes.get(from as usize..to as usize).unwrap_or_default().as_chunks().0;
        for (pair, address) in words.windows(2).zip((0..).map(|value| frame.start + 8 * value)) {
            if u64::from_le_bytes(pair[0]) ^ ACTIVATION_TAG == address.0 {
                found.extend(self.read_activation(Address(u64::from_le_bytes(pair[1])), unnamed));
            }
        }
    }

    fn read_activation(&mut self, bytecode: Address, unnamed: &Arc<CodeInfo>) -> Option<Id<Frame>> {
        let (method, index) = self.find_entry(bytecode, true)?;
        let opcode = SymbolizedCode::get_or_create(&method, self.zone)
            .copy
            .as_ref()
            .and_then(|memory| memory.bytes.get(index as usize).copied());
        let (id, code) =
            match opcode.and_then(|opcode| self.zone.replayed.handlers.get(&opcode)).cloned() {
                Some(handler) => {
                    (handler.id, SymbolizedCode::get_or_create(&handler, self.zone).code.clone())
                }
                None => (0, unnamed.clone()),
            };
        Some(self.expand_interpreter_frames(&method, index, (id, &code, 0)))
    }

    fn find_entry(&self, address: Address, is_bytecode: bool) -> Option<(Rc<ZoneEntry>, u32)> {
        let (entry, offset) = self.zone.find_entry(address, self.position)?;
        ((entry.kind == Exported::Bytecode) == is_bytecode).then(|| (entry.clone(), offset))
    }

    fn read_bytecode_address(&self, rule: &FrameRule, registers: &Registers) -> Option<Address> {
        let value = |location: Location| {
            let place =
                || Some(registers.get(Register(location.register))?.offset(location.offset.into()));
            match location.mode {
                Location::REGISTER => place(),
                Location::STACK => self.stack.read_word(place()?),
                _ => Some(Address(0)),
            }
        };
        (value(rule.method)? + value(rule.bytecode)?.0).non_null()
    }

    fn expand_interpreter_frames(
        &mut self,
        method: &ZoneEntry,
        index: u32,
        (handler, code, offset): (u64, &Arc<CodeInfo>, u32),
    ) -> Id<Frame> {
        let (mut named, key) =
            (SymbolizedCode::get_or_create(method, self.zone), (index, handler, offset));
        if let Some(&frame) = named.frames.get(&key) {
            return frame;
        }
        let frame = self.add(code, offset, named.find_scopes(index));
        *named.frames.entry(key).or_insert(frame)
    }

    fn add(
        &mut self,
        code: &Arc<CodeInfo>,
        offset: u32,
        scopes: super::symbolized_code::Scopes,
    ) -> Id<Frame> {
        let place = code.start + offset.into();
        self.frames.add(FrameInfo::Generated(GeneratedFrame {
            code: code.clone(),
            lookup_address: place,
            scopes,
        }))
    }
}

fn unwind(rule: &FrameRule, registers: &mut Registers, stack: &StackCopy) -> Option<()> {
    let sp = registers.get(Register(rule.register.try_into().ok()?))? + rule.frame_bytes.into();
    let fp = match rule.saved_rbp {
        0 => registers.fp(),
        below => stack.read_word(sp.offset(-i64::from(below))),
    };
    registers.return_to(stack.read_word(sp.offset(-8))?, sp, fp);
    Some(())
}
