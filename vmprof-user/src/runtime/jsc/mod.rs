//! JavaScriptCore, the engine of WebKit and Bun: its interpreter's opcodes.
//!
//! Its JIT code is symbolized from its jitdump.
//! `docs/runtimes/javascriptcore.md` has the method, the versions and the limits.

mod handlers;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use vmprof_common::CaptureSpec;

use self::handlers::Handler;
use super::api::{AttachOptions, Attached, Runtime, RuntimeKind, StackBuilder};
use super::frames::{CodeInfo, FrameInfo, FunctionInfo, GeneratedFrame};
use super::support::UnwindRule;
use crate::arch::{Address, CopiedMemory, Memory, Registers, require_x86_64};
use crate::binary::{LoadedModule, Module, NativeUnwindRule, UnwindResult};
use crate::process::RawSample;
use crate::profile::{CodeCategory, Constituent, Frame, Function, FunctionKind, Id, RuntimeInfo};

pub static KIND: RuntimeKind =
    RuntimeKind { name: "JavaScriptCore", detect, attach, classify_activity };

/// The table of handlers, by its symbol or, in Bun, by its section.
const MAP_SYMBOL: &str = "g_opcodeMap";
const MAP_SECTION: &str = "__DATA,__jsc_opcodes";
/// Where a call frame has its code block, from the frame pointer. A host function's has none.
const CODE_BLOCK_SLOT: u64 = 16;
const INTERPRETER: Option<&str> = Some("interpreter");

pub fn detect(module: &Module) -> bool {
    module.find_section_range(MAP_SECTION).is_some() || module.exports_symbol(MAP_SYMBOL)
}

fn attach(binary: &LoadedModule, memory: Arc<dyn Memory>, _: AttachOptions) -> Attached {
    require_x86_64()?;
    let section = binary
        .module
        .find_section_range(MAP_SECTION)
        .map(|range| binary.to_process_address(range.start));
    let map =
        section.or_else(|| binary.find_variable(MAP_SYMBOL)).context("it has no opcode map")?;
    let map = handlers::read_map(&*memory, map).context("it has not finished starting")?;
    let copy = |name, read: &dyn Fn(Range<_>) -> Option<Vec<u8>>| {
        let extent = binary.module.find_section_range(name)?;
        Some(CopiedMemory { start: binary.to_process_address(extent.start), bytes: read(extent)? })
    };
    // The constants come from the file, because reading them in the target would page them in.
    let constants = copy(".rodata", &|extent| binary.module.read_machine_code(&extent));
    let relocated = copy(".data.rel.ro", &|extent| {
        memory.read_bytes(
            binary.to_process_address(extent.start),
            extent.end.0.wrapping_sub(extent.start.0),
        )
    });
    let handlers = constants.and_then(|copied_memory| {
        handlers::find(&*memory, &map, &copied_memory, relocated.as_ref())
    });
    let handlers = handlers.context("its table of opcode names has an unknown layout")?;
    let codes = handlers.into_iter().map(create_code).collect();
    Ok(Box::new(JavaScriptCore { memory, codes, pc_cache: HashMap::default(), host_call: None }))
}

fn create_code(Handler { name, is_opcode, code }: Handler) -> (Arc<CodeInfo>, Arc<CopiedMemory>) {
    // As the VM's own code, a helper passes the time under it on to the opcode that called it.
    let function = match is_opcode {
        true => Function::new(name, FunctionKind::Interpreter, CodeCategory::Generated),
        false => Function::new(name, FunctionKind::Stub, CodeCategory::Vm),
    };
    let copy = Arc::new(code);
    let kept = copy.clone();
    let info = CodeInfo {
        function: FunctionInfo::new(function, None),
        tier: INTERPRETER,
        start: copy.start,
        size: copy.bytes.len() as u32,
        machine_code: Box::new(move || Some(kept.bytes.clone())),
    };
    (Arc::new(info), copy)
}

struct JavaScriptCore {
    memory: Arc<dyn Memory>,
    /// The interpreter's, in address order.
    codes: Vec<(Arc<CodeInfo>, Arc<CopiedMemory>)>,
    /// By place, with the step from there if it is interrupted.
    pc_cache: HashMap<(Address, bool), (Id<Frame>, Option<UnwindRule>)>,
    host_call: Option<Id<Frame>>,
}

impl JavaScriptCore {
    fn find_code(&self, address: Address) -> Option<&(Arc<CodeInfo>, Arc<CopiedMemory>)> {
        let after = self.codes.partition_point(|(code, _)| code.start <= address);
        self.codes.get(after.checked_sub(1)?).filter(|(code, _)| code.contains(address))
    }
}

impl Runtime for JavaScriptCore {
    fn get_info(&self) -> RuntimeInfo {
        let (id, title) = ("javascriptcore".to_owned(), KIND.name.to_owned());
        RuntimeInfo { id, title, exact_position_hint: None }
    }

    fn get_capture_spec(&self) -> CaptureSpec {
        CaptureSpec::default()
    }

    fn owns_pc(&self, pc: Address) -> bool {
        self.find_code(pc).is_some()
    }

    fn uses_jit_symbol_files(&self) -> bool {
        true
    }

    /// With the JIT on, even the interpreter calls host functions through a generated thunk.
    fn claims_frame(
        &mut self,
        sample: &RawSample,
        frame: &Registers,
        mapping: &Range<Address>,
    ) -> bool {
        let slot = |offset| sample.stack.read_word(frame.fp()? + offset);
        !frame.interrupted
            && slot(CODE_BLOCK_SLOT) == Some(Address(0))
            && slot(8).is_some_and(|caller| self.owns_pc(caller) && !mapping.contains(&caller))
    }

    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        let mut add = |code: &Arc<CodeInfo>, place| {
            builder.frames.add(FrameInfo::Generated(GeneratedFrame::without_position(code, place)))
        };
        let Some((code, copy)) = self.find_code(registers.pc).cloned() else {
            let frame = *self.host_call.get_or_insert_with(|| {
                let function =
                    Function::new("host call thunk", FunctionKind::Stub, CodeCategory::Vm);
                add(&CodeInfo::without_address(FunctionInfo::new(function, None), None), Address(0))
            });
            builder.stack.push(frame);
            return NativeUnwindRule::FramePointer.unwind(registers, sample);
        };
        let (pc, interrupted) = (registers.pc, registers.interrupted);
        let (frame, step) = self.pc_cache.entry((pc, interrupted)).or_insert_with(|| {
            let place = registers.get_lookup_address().max(code.start);
            (add(&code, place), interrupted.then(|| UnwindRule::find_in(&copy, pc)))
        });
        builder.stack.push(*frame);
        match step {
            // These run between a call and its callee's prologue.
            Some(step) if code.function.function.name.ends_with("_trampoline") => {
                step.unwind_stub(registers, &sample.stack, (&*self.memory, code.start..code.end()))
            }
            Some(step) => step.unwind(registers, &sample.stack),
            None => NativeUnwindRule::FramePointer.unwind(registers, sample),
        }
    }

    fn list_code_zone(&mut self) -> Result<Vec<Constituent>> {
        let constituent = |(code, _): &(Arc<CodeInfo>, _)| {
            Constituent::new(code.function.function.clone(), code.start.0..code.end().0)
        };
        Ok(self.codes.iter().map(constituent).collect())
    }
}

/// Most of these have names only with debug symbols.
fn classify_activity(function: &str) -> Option<&'static str> {
    match function.strip_prefix("JSC::")? {
        "Heap::collectSync" | "Heap::runCurrentPhase" | "SlotVisitor::drain" => Some("gc"),
        "JITPlan::compileInThread" => Some("compiler"),
        _ => None,
    }
}
