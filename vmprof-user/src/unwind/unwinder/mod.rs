//! Unwinds the user stacks of one program, through native code and its VM's frames.

mod detection;

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::address_space::{AddressSpace, Region};
use crate::arch::{Address, Registers, emulation};
use crate::binary::{ModuleCache, NativeUnwindRule, UnwindResult};
use crate::process::{Process, RawSample, monotonic_nanos};
use crate::profile::{Frame, Id};
use crate::runtime::jit_symbols::JitSymbolSource;
use crate::runtime::{
    ArgumentPolicy, AttachOptions, FrameInfo, FrameQueue, LiteralPolicy, Runtime, StackBuilder,
    UnresolvedReason,
};

/// More than the smallest frames can fit into the largest stack copy.
const MAX_FRAMES: usize = vmprof_common::MAX_STACK_BYTES / 16;

/// A VM may start with no sample in generated code, so it is looked for: often in a young program,
/// then once in this long, and never for more than one part in so many of the time.
const SEARCH_NANOS: u64 = 1_000_000_000;
const SEARCH_SHARE: u64 = 50;
/// Likewise for a list of code that has no name. Code that is new to vmprof does not wait.
const JIT_FILE_SEARCH_NANOS: u64 = 50_000_000;
/// A leaf function may keep its variables this far below the stack pointer.
const RED_ZONE: i64 = 128;

/// What all processes of a capture share.
#[derive(Default)]
pub struct UnwindContext {
    pub modules: ModuleCache,
    pub frames: FrameQueue,
    pub literals: LiteralPolicy,
    pub arguments: ArgumentPolicy,
}

struct NativePcInfo {
    region: Rc<Region>,
    frame: Id<Frame>,
    rule: NativeUnwindRule,
}

enum NativeStep {
    Native(Id<Frame>, UnwindResult),
    /// By the runtime.
    Claimed,
    /// It is in this mapping, which is no binary.
    Anonymous(Range<Address>),
}

/// A process from one `exec` to the next.
pub struct ProcessUnwinder {
    pub space: AddressSpace,
    pub runtime: Option<Box<dyn Runtime>>,
    /// Why a VM that was recognised is not being read.
    pub runtime_failure: Option<String>,
    /// Set when the program or its runtime is first seen.
    pub is_new: bool,
    options: AttachOptions,
    jit_symbols: JitSymbolSource,
    samples: u64,
    opened_at: u64,
    jit_file_search_time: u64,
    /// That of the last sample for which a changed mapping caused a search.
    searched_executable_pages: u64,
    next_search: u64,
    first_attempt: Option<u64>,
    next_attempt: u64,
    /// By pc: return addresses, then interrupted ones.
    pc_cache: [HashMap<Address, NativePcInfo>; 2],
    /// Of the sample being unwound.
    native_addresses: Vec<Address>,
}

impl ProcessUnwinder {
    pub fn open(process: &Process, context: &mut UnwindContext) -> Option<Self> {
        let space = AddressSpace::open(process, &mut context.modules)?;
        let options =
            AttachOptions { literals: context.literals, clock_offset: process.read_clock_offset() };
        let mut program = Self {
            options,
            jit_symbols: JitSymbolSource::new(space.memory.clone(), options),
            samples: 0,
            jit_file_search_time: 0,
            searched_executable_pages: 0,
            space,
            runtime: None,
            runtime_failure: None,
            is_new: true,
            opened_at: monotonic_nanos(),
            next_search: 0,
            first_attempt: None,
            next_attempt: 0,
            pc_cache: Default::default(),
            native_addresses: Vec::new(),
        };
        program.attach_runtime(monotonic_nanos());
        // A long list is best read before there are samples to fall behind.
        if program.uses_jit_symbol_files() {
            program.find_jit_symbol_files(process);
            program.jit_symbols.read_new_entries(monotonic_nanos(), &mut context.frames);
        }
        Some(program)
    }

    /// Appends the frames to `stack`, leaf first, and returns whether they reach the thread's root.
    pub fn unwind_stack(
        &mut self,
        sample: &RawSample,
        process: &Process,
        context: &mut UnwindContext,
        stack: &mut Vec<Id<Frame>>,
    ) -> bool {
        let mut registers = sample.registers.clone();
        self.native_addresses.clear();
        self.samples += 1;
        self.detect_runtime(sample.time, process, &mut context.modules);
        self.runtime.iter_mut().for_each(|runtime| runtime.begin_sample(sample));
        let mut is_claimed = false;
        for depth in 0..MAX_FRAMES {
            let (pc, sp, interrupted) = (registers.pc, registers.sp(), registers.interrupted);
            let was_claimed = std::mem::take(&mut is_claimed);
            let runtime = self
                .runtime
                .as_mut()
                .filter(|runtime| was_claimed || runtime.owns_pc(registers.pc));
            let callee = runtime.is_none().then(|| registers.clone());
            let unwind_result = match runtime {
                Some(runtime) => runtime.unwind_frame(
                    sample,
                    &mut registers,
                    &mut StackBuilder {
                        frames: &mut context.frames,
                        stack,
                        native_addresses: &self.native_addresses,
                    },
                ),
                None => match self.unwind_native_frame(sample, &mut registers, process, context) {
                    Ok(NativeStep::Native(frame, unwind_result)) => {
                        let len = stack.len();
                        if let (Some(runtime), Some(sp), Some(end)) =
                            (&mut self.runtime, sp, registers.sp())
                        {
                            let start = sp.offset(if interrupted { -RED_ZONE } else { 0 });
                            let (frames, native_addresses) =
                                (&mut context.frames, &self.native_addresses);
                            runtime.expand_interpreter_frames(
                                sample,
                                start..end,
                                &mut StackBuilder { frames, stack, native_addresses },
                            );
                        }
                        stack.extend((stack.len() == len).then_some(frame));
                        unwind_result
                    }
                    Ok(NativeStep::Claimed) => {
                        is_claimed = true;
                        continue;
                    }
                    Ok(NativeStep::Anonymous(_)) if self.attach_runtime(sample.time) => {
                        self.runtime.iter_mut().for_each(|runtime| runtime.begin_sample(sample));
                        continue;
                    }
                    Ok(NativeStep::Anonymous(mapping))
                        if self.get_unresolved_reason() == UnresolvedReason::UnknownCode =>
                    {
                        self.unwind_jit_frame(
                            sample,
                            &mut registers,
                            mapping,
                            process,
                            context,
                            stack,
                        )
                    }
                    Ok(NativeStep::Anonymous(_)) => {
                        stack.push(
                            context.frames.get_unresolved_frame(self.get_unresolved_reason()),
                        );
                        NativeUnwindRule::FramePointer.unwind(&mut registers, sample)
                    }
                    Err(unresolved_reason) => {
                        // A caller that is nowhere is a failure of the unwinder, not a frame.
                        if depth == 0 || unresolved_reason != UnresolvedReason::UnknownCode {
                            stack.push(context.frames.get_unresolved_frame(unresolved_reason));
                        }
                        UnwindResult::Failed
                    }
                },
            };
            // Frames at the leaf may be half built, and signal handlers may have their own stack.
            // A thunk that keeps its return address in its caller's frame takes no stack at all.
            let is_thunk =
                registers.sp() == sp && registers.pc != pc && self.jit_symbols.contains_address(pc);
            // Nor does a leaf function that keeps it in a link register.
            let progressed = registers.sp() > sp
                || depth < 2
                || interrupted
                || registers.interrupted
                || is_thunk;
            match unwind_result {
                UnwindResult::Root => return true,
                UnwindResult::Caller if progressed => {}
                UnwindResult::GuessedCaller
                    if progressed && self.is_return_address(registers.pc) => {}
                // Following code can go astray, as it does past a call that never returns.
                UnwindResult::GuessedCaller => {
                    let caller = callee.and_then(|registers| {
                        emulation::find_caller_by_frame_pointer(&registers, &sample.stack)
                    });
                    match caller.filter(|registers| self.is_return_address(registers.pc)) {
                        Some(caller) => registers = caller,
                        None => break,
                    }
                }
                _ => break,
            }
        }
        false
    }

    fn unwind_jit_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        mapping: Range<Address>,
        process: &Process,
        UnwindContext { modules, frames, .. }: &mut UnwindContext,
        stack: &mut Vec<Id<Frame>>,
    ) -> UnwindResult {
        let builder = &mut StackBuilder { frames, stack, native_addresses: &[] };
        if let Some(unwind_result) = self.jit_symbols.unwind_frame(sample, registers, builder) {
            return unwind_result;
        }
        let wait = match self.uses_jit_symbol_files() {
            true if !self.jit_symbols.contains_address(registers.get_lookup_address()) => 0,
            true => JIT_FILE_SEARCH_NANOS,
            false => SEARCH_NANOS,
        };
        // A jitdump is announced by a new executable mapping, and its unwind tables are needed now.
        if self.uses_jit_symbol_files()
            && sample.executable_pages != self.searched_executable_pages
            && self.space.refresh_after_change(sample.time, SEARCH_SHARE, process, modules)
        {
            self.searched_executable_pages = sample.executable_pages;
            self.jit_file_search_time = monotonic_nanos();
            self.find_jit_symbol_files(process);
        } else if sample.time >= self.jit_file_search_time + wait {
            self.jit_file_search_time = monotonic_nanos();
            self.space.refresh(self.jit_file_search_time, SEARCH_SHARE, process, modules);
            self.find_jit_symbol_files(process);
        }
        (self.jit_symbols.unwind_frame(sample, registers, builder)).unwrap_or_else(|| {
            self.jit_symbols.unwind_unsymbolized_frame(sample, registers, mapping, builder)
        })
    }

    fn get_unresolved_reason(&self) -> UnresolvedReason {
        self.runtime
            .as_ref()
            .map_or(UnresolvedReason::UnknownCode, |runtime| runtime.get_unresolved_reason())
    }

    fn is_return_address(&self, pc: Address) -> bool {
        self.runtime.as_ref().is_some_and(|runtime| runtime.owns_pc(pc))
            // This saves a read, and still works once the process is gone.
            || self.pc_cache[0].contains_key(&pc)
            || self.jit_symbols.contains_address(pc.offset(-1))
            // The call that was there is gone.
            || self.get_unresolved_reason() != UnresolvedReason::UnknownCode && self.space.is_generated(pc)
            || emulation::follows_call(&*self.space.memory, pc)
    }

    fn unwind_native_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        process: &Process,
        context: &mut UnwindContext,
    ) -> Result<NativeStep, UnresolvedReason> {
        self.native_addresses.push(registers.get_lookup_address());
        let (key, pc_cache) =
            (registers.pc, &mut self.pc_cache[usize::from(registers.interrupted)]);
        if let Some(pc_info) =
            pc_cache.get(&key).filter(|info| info.region.is_confirmed_for(sample.time))
        {
            return Ok(NativeStep::Native(pc_info.frame, pc_info.rule.unwind(registers, sample)));
        }
        let pc = (registers.get_lookup_address(), registers.interrupted);
        let region = self.space.find_region(pc, sample.time, process, &mut context.modules)?;
        if let Some(runtime) = &mut self.runtime
            && (region.module.is_none() || region.get_runtime_kind().is_some())
            && runtime.claims_frame(sample, registers, &region.mapping.range)
        {
            return Ok(NativeStep::Claimed);
        }
        let Some(loaded) = &region.module else {
            return Ok(NativeStep::Anonymous(region.mapping.range.clone()));
        };
        if pc_cache.get(&key).is_none_or(|pc_info| !Rc::ptr_eq(&pc_info.region, &region)) {
            let file_address = loaded.to_file_address(registers.get_lookup_address());
            let frame = context.frames.add(FrameInfo::Native {
                module: loaded.module.clone(),
                vm: region.get_activity_classifier(),
                file_address,
            });
            let rule = NativeUnwindRule::find(loaded, &*self.space.memory, registers);
            pc_cache.insert(key, NativePcInfo { region, frame, rule });
        }
        let pc_info = &pc_cache[&key];
        Ok(NativeStep::Native(pc_info.frame, pc_info.rule.unwind(registers, sample)))
    }
}
