//! The frames from a PC in V8's code up to the C++ that called it.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::builtins::BuiltinKind;
use super::code::{PAGE_BYTES, Tier};
use super::function::Unoptimised;
use super::heap;
use super::isolate::FrameClosures;
use super::pc_cache::PcInfo;
use super::threads::Thread;
use super::unwind::{CallSemantics, UnwindRule};
use super::vm::Vm;
use crate::arch::{Address, Register, Registers, StackCopy, emulation};
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::api::StackBuilder;
use crate::runtime::frames::{CodeInfo, FrameInfo, FunctionInfo, GeneratedFrame, UnresolvedReason};

/// Slots of a frame, from its frame pointer. One that is not JavaScript's has a type for a context.
const CONTEXT: i64 = -8;
const FUNCTION: i64 = -16;
const BYTECODE_ARRAY: i64 = -32;
const BYTECODE_OFFSET: i64 = -40;

const ENTERED_FUNCTION: Register = Register(5);
const BYTECODE_OFFSET_REGISTER: Register = Register(9);

const MAX_FRAMES: usize = vmprof_common::MAX_STACK_BYTES / 16;

/// What is known of the builtins in all their copies, which never change.
#[derive(Default)]
pub struct BuiltinPcCache {
    /// With the start of the copy: a later worker's may lie elsewhere, over the same addresses.
    pc_cache: HashMap<(Address, bool), (Address, Rc<PcInfo>)>,
    codes: HashMap<(Address, u32), Arc<CodeInfo>>,
    wasm_pages: HashMap<Address, Arc<CodeInfo>>,
}

/// One sample being unwound.
pub struct StackWalk<'a, 'b> {
    pub vm: &'a Arc<Vm>,
    pub builtins: &'a mut BuiltinPcCache,
    /// `None` while a new isolate has not shown where it is.
    pub thread: Option<&'a mut Thread>,
    pub time: u64,
    pub stack: StackCopy<'a>,
    pub builder: &'a mut StackBuilder<'b>,
}

impl StackWalk<'_, '_> {
    pub fn unwind_all(&mut self, registers: &mut Registers) -> Option<()> {
        for depth in 0..MAX_FRAMES {
            let (pc_info, stack) = (self.get_pc_info(registers), self.stack);
            let unwind_rule = match &pc_info {
                Ok(pc_info) => self.add(pc_info, registers)?,
                // It may be C++, which calls regular expressions directly.
                Err(UnresolvedReason::UnknownCode) if depth > 0 => return Some(()),
                Err(unresolved_reason) => {
                    let frame = self.builder.frames.get_unresolved_frame(*unresolved_reason);
                    self.builder.stack.push(frame);
                    &UnwindRule::Framed
                }
            };
            unwind_rule.unwind(registers, &stack, |pc| self.is_return_address(pc))?;
            if pc_info.is_ok_and(|pc_info| pc_info.job == BuiltinKind::Entry) {
                return Some(());
            }
        }
        None
    }

    fn is_return_address(&self, pc: Address) -> bool {
        let key = (pc, false);
        self.thread.as_ref().is_some_and(|thread| thread.pc_cache.entries.contains_key(&key))
            || self.builtins.pc_cache.contains_key(&key)
            || emulation::follows_call(&*self.vm.memory, pc)
    }

    fn read_frame_closures(&self, registers: &Registers) -> FrameClosures {
        let own = registers.fp().and_then(|fp| self.stack.read_word(fp.offset(FUNCTION)));
        FrameClosures { time: self.time, closures: [own, registers.get(ENTERED_FUNCTION)] }
    }

    /// Adds its frame, and says how to leave that.
    fn add<'p>(
        &mut self,
        pc_info: &'p PcInfo,
        registers: &mut Registers,
    ) -> Option<&'p UnwindRule> {
        let (sp, mut fp) = (registers.sp()?, registers.fp()?);
        let is_javascript = |fp: Address| {
            fp > sp && self.stack.read_word(fp.offset(CONTEXT)).and_then(heap::untag).is_some()
        };
        let is_interpreted = match pc_info.job {
            // A handler runs on its function's frame, or on one of its own just above that.
            BuiltinKind::Handler(_) if !is_javascript(fp) => {
                fp = self.stack.read_word(fp)?;
                registers.set(Register::FP, Some(fp));
                true
            }
            BuiltinKind::Handler(_) => true,
            BuiltinKind::InterpreterEntry => {
                matches!(pc_info.unwind_rule, UnwindRule::Framed)
                    && sp <= fp.offset(BYTECODE_OFFSET)
                    && is_javascript(fp)
            }
            // It says nothing that its caller and callee do not.
            BuiltinKind::Exit if !registers.interrupted => return Some(&pc_info.unwind_rule),
            _ => false,
        };
        let interpreted =
            is_interpreted.then(|| self.unwind_interpreted_frame(pc_info, registers)).flatten();
        let frames = &mut *self.builder.frames;
        self.builder.stack.push(match interpreted {
            Some(frame) => frame,
            None if is_interpreted && !registers.interrupted => {
                frames.get_unresolved_frame(UnresolvedReason::CodeMoved)
            }
            None => *pc_info.frame.get_or_init(|| {
                frames.add(FrameInfo::Generated(GeneratedFrame::without_position(
                    &pc_info.code,
                    registers.get_lookup_address(),
                )))
            }),
        });
        Some(if is_interpreted { &UnwindRule::Framed } else { &pc_info.unwind_rule })
    }

    fn unwind_interpreted_frame(
        &mut self,
        pc_info: &PcInfo,
        registers: &Registers,
    ) -> Option<Id<Frame>> {
        let (fp, frame_closures) = (registers.fp()?, self.read_frame_closures(registers));
        let function = self
            .thread
            .as_mut()?
            .isolate
            .get_bytecode(self.stack.read_word(fp.offset(BYTECODE_ARRAY))?, frame_closures)?;
        let step = self.get_unwind_rule(&function, pc_info.job, registers);
        let mut known = function.frames.borrow_mut();
        Some(*known.entry((registers.get_lookup_address(), step)).or_insert_with(|| {
            let position = step.and_then(|step| function.body.get_position(step, &function.script));
            let scopes = vec![(function.info.clone(), position)];
            self.builder.frames.add(FrameInfo::Generated(GeneratedFrame {
                code: pc_info.code.clone(),
                lookup_address: registers.get_lookup_address(),
                scopes,
            }))
        }))
    }

    /// The frame has the offset only as of its last call. A handler has it in a register, unless it
    /// has already moved that on to the next bytecode, or is using the register for something else.
    fn get_unwind_rule(
        &self,
        function: &Unoptimised,
        job: BuiltinKind,
        registers: &Registers,
    ) -> Option<usize> {
        let step_at = |offset: u64| {
            function.body.decode_instruction(offset.wrapping_sub(self.vm.layout.bytecode_data - 1))
        };
        let saved =
            heap::decode_smi(self.stack.read_word(registers.fp()?.offset(BYTECODE_OFFSET))?);
        let saved = saved.and_then(|offset| step_at(offset as u64));
        let BuiltinKind::Handler(handler) = job else {
            return saved.filter(|_| !registers.interrupted);
        };
        let held = registers.get(BYTECODE_OFFSET_REGISTER).and_then(|offset| step_at(offset.0));
        // A handler also runs a `Star` that follows its own bytecode.
        let near = held.into_iter().flat_map(|step| (step.saturating_sub(2)..=step).rev());
        let opcodes = &self.vm.builtins.opcodes;
        near.chain(saved).find(|&step| opcodes.is_run_by(function.body.steps[step].opcode, handler))
    }

    fn get_pc_info(&mut self, registers: &Registers) -> Result<Rc<PcInfo>, UnresolvedReason> {
        let (key, pc_info) =
            ((registers.pc, registers.interrupted), registers.get_lookup_address());
        let copy = self.thread.as_ref().map(|thread| thread.isolate.builtins);
        let mut copies = copy.into_iter().chain([self.vm.builtins.code.start]);
        if let Some(copy) = copies.find(|&copy| pc_info - copy < self.vm.builtins.len()) {
            return self
                .builtins
                .get_pc_info(self.vm, copy, registers)
                .ok_or(UnresolvedReason::UnknownCode);
        }
        let frame_closures = self.read_frame_closures(registers);
        let thread = self.thread.as_mut().ok_or(UnresolvedReason::UnknownCode)?;
        if std::mem::replace(&mut thread.pc_cache.epoch, thread.isolate.gc_epoch.epoch)
            != thread.pc_cache.epoch
        {
            thread.pc_cache.entries.clear();
            thread.pc_cache.wasm_pages.clear();
        }
        if let Some(pc_info) = thread
            .pc_cache
            .entries
            .get(&key)
            .filter(|_| thread.isolate.gc_epoch.is_stable(self.time))
        {
            return Ok(pc_info.clone());
        }

        let page = pc_info.0 / PAGE_BYTES;
        let frame_type = registers.fp().and_then(|fp| self.stack.read_word(fp.offset(CONTEXT)));
        let may_be_wasm =
            frame_type.is_some_and(|frame_type| self.vm.layout.wasm_frames.contains(&frame_type.0));
        let code = (!thread.pc_cache.wasm_pages.contains(&page))
            .then(|| thread.isolate.get_code(pc_info, frame_closures, !may_be_wasm));
        let (code, job, frame, calls) = match code {
            Some(Ok(code)) => {
                let (job, calls) = match code.tier {
                    Tier::InterpreterEntry => {
                        (BuiltinKind::InterpreterEntry, CallSemantics::NeedFrame)
                    }
                    Tier::Sparkplug => (BuiltinKind::Other, CallSemantics::BuildFrame),
                    _ => (BuiltinKind::Other, CallSemantics::NeedFrame),
                };
                (code.info.clone(), job, code.get_frame(pc_info, self.builder.frames).into(), calls)
            }
            Some(Err(unresolved_reason)) if !may_be_wasm => return Err(unresolved_reason),
            _ => {
                thread
                    .pc_cache
                    .wasm_pages
                    .extend(thread.isolate.gc_epoch.is_stable(self.time).then_some(page));
                (
                    self.builtins.get_wasm_page(Address(page * PAGE_BYTES)),
                    BuiltinKind::Other,
                    OnceLock::new(),
                    CallSemantics::NeedFrame,
                )
            }
        };
        let unwind_rule = match registers.interrupted {
            true => UnwindRule::find(&*self.vm.memory, registers.pc, code.start..code.end(), calls),
            false => UnwindRule::Framed,
        };
        let pc_info = Rc::new(PcInfo { code, job, frame, unwind_rule });
        if thread.isolate.gc_epoch.is_stable(self.time) {
            thread.pc_cache.entries.insert(key, pc_info.clone());
        }
        Ok(pc_info)
    }
}

impl BuiltinPcCache {
    fn get_pc_info(
        &mut self,
        vm: &Arc<Vm>,
        copy: Address,
        registers: &Registers,
    ) -> Option<Rc<PcInfo>> {
        let key = (registers.pc, registers.interrupted);
        if let Some((_, pc_info)) = self.pc_cache.get(&key).filter(|(start, _)| *start == copy) {
            return Some(pc_info.clone());
        }
        let builtin =
            &vm.builtins.all[vm.builtins.find_index(registers.get_lookup_address() - copy)?];
        let (start, size) = (copy + builtin.offset.into(), builtin.size);
        let code = self.codes.entry((copy, builtin.offset)).or_insert_with(|| {
            let ((function, tier), memory) = (vm.builtins.describe(builtin), vm.memory.clone());
            let original = vm.builtins.code.start + builtin.offset.into();
            let machine_code = Box::new(move || memory.read_bytes(original, size.into()));
            Arc::new(CodeInfo {
                function: FunctionInfo::new(function, None),
                tier,
                start,
                size,
                machine_code,
            })
        });
        let unwind_rule = match builtin.job {
            BuiltinKind::Handler(_) => UnwindRule::Framed,
            _ => UnwindRule::find(
                &*vm.memory,
                registers.pc,
                start..code.end(),
                CallSemantics::Unknown,
            ),
        };
        let pc_info = Rc::new(PcInfo {
            code: code.clone(),
            job: builtin.job,
            frame: OnceLock::new(),
            unwind_rule,
        });
        self.pc_cache.insert(key, (copy, pc_info.clone()));
        Some(pc_info)
    }

    /// Its functions are not told apart.
    fn get_wasm_page(&mut self, start: Address) -> Arc<CodeInfo> {
        let code = self.wasm_pages.entry(start).or_insert_with(|| {
            let function = FunctionInfo::new(
                Function::new("(WebAssembly)", FunctionKind::Method, CodeCategory::Generated),
                None,
            );
            let (tier, size) = (Some("wasm"), PAGE_BYTES as u32);
            Arc::new(CodeInfo { function, tier, start, size, machine_code: Box::new(|| None) })
        });
        code.clone()
    }
}
