//! The template interpreter: its handlers (codelets), and the frames that they run.

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::arch::BCP;
use super::epoch::SampleEpoch;
use super::layout::Layout;
use super::method::{MethodLookup, Methods};
use super::vm::{StepResult, Vm};
use crate::arch::emulation::{self, EmulatedState, ExecutionPath, PathEnd};
use crate::arch::{Address, Memory, Register, Registers, StackCopy, read_at};
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::frames::{
    CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame, UnresolvedReason,
};

const MAX_CODELETS: usize = 1024;
const LAST_CODELET: &str = "deoptimization entry points";

/// Slots of a frame, from its frame pointer.
const RETURN_ADDRESS: i64 = 8;
const SENDER_SP: i64 = -8;
const METHOD: i64 = -24;

pub struct Codelet {
    pub description: String,
    pub opcode: Option<u8>,
    code: Range<Address>,
}

/// `None` until the VM has generated them all.
pub fn read_codelets(memory: &dyn Memory, layout: &Layout) -> Option<Vec<Codelet>> {
    let layout = &layout.codelet;
    let queue = memory.read_pointer(layout.queue)?;
    let mut next = memory.read_pointer(queue + layout.queue_buffer)?;
    let end = next + memory.read_value::<u32>(queue + layout.queue_end)?.into();
    let mut codelets = Vec::new();
    while next < end && codelets.len() < MAX_CODELETS {
        let header = memory.read_bytes(next, layout.header_size)?;
        let code = next + layout.header_size..next + read_at::<u32>(&header, layout.size)?.into();
        if code.is_empty() || code.end > end {
            return None;
        }
        next = code.end;
        let description = memory.read_c_string(read_at(&header, layout.description)?)?;
        codelets.push(Codelet {
            description,
            opcode: read_at::<i32>(&header, layout.opcode)?.try_into().ok(),
            code,
        });
    }
    codelets.iter().any(|codelet| codelet.description == LAST_CODELET).then_some(codelets)
}

pub struct Handler {
    pub code: Arc<CodeInfo>,
    /// The standard opcode that it runs; `None` for the code around calls and returns.
    opcode: Option<u8>,
}

/// One address in a handler.
struct PcInfo {
    handler: usize,
    /// The way to the next dispatch, if the frame is being built or has been removed.
    path: Option<ExecutionPath>,
    /// For samples whose method cannot be found.
    anonymous: OnceLock<Id<Frame>>,
}

pub struct Interpreter {
    vm: Arc<Vm>,
    /// In address order.
    pub handlers: Vec<Handler>,
    bounds: Range<Address>,
    pc_cache: HashMap<Address, Rc<PcInfo>>,
}

impl Interpreter {
    pub fn new(vm: &Arc<Vm>, codelets: Vec<Codelet>) -> Self {
        let handler = |Codelet { description, opcode, code }| {
            let name = if opcode.is_some() {
                description
            } else {
                format!("({})", shorten_description(&description))
            };
            let (memory, size) = (vm.memory.clone(), code.end - code.start);
            let code = CodeInfo {
                function: FunctionInfo::new(
                    Function::new(name, FunctionKind::Interpreter, CodeCategory::Generated),
                    None,
                ),
                tier: Some("interpreter"),
                start: code.start,
                size: size as u32,
                machine_code: Box::new(move || memory.read_bytes(code.start, size)),
            };
            Handler {
                code: Arc::new(code),
                opcode: opcode.map(|opcode: u8| vm.opcodes.to_standard(opcode)),
            }
        };
        let handlers: Vec<_> = codelets.into_iter().map(handler).collect();
        let bounds = handlers
            .first()
            .zip(handlers.last())
            .map(|(first, last)| first.code.start..last.code.end());
        Self {
            vm: vm.clone(),
            handlers,
            bounds: bounds.unwrap_or_default(),
            pc_cache: HashMap::default(),
        }
    }

    pub fn contains(&self, pc: Address) -> bool {
        self.bounds.contains(&pc)
    }

    fn get_pc_info(&mut self, registers: &Registers) -> Option<Rc<PcInfo>> {
        let key = registers.get_lookup_address();
        if let Some(pc_info) = self.pc_cache.get(&key) {
            return Some(pc_info.clone());
        }
        // Compiled callees return to the very start of an entry, with no call before it.
        let handler = self
            .handlers
            .partition_point(|handler| handler.code.start <= registers.pc)
            .checked_sub(1)?;
        let path = registers
            .interrupted
            .then(|| {
                emulation::find_path(&*self.vm.memory, registers.pc, self.bounds.clone(), |visit| {
                    visit.is_call
                })
            })
            .filter(|path| !path.pops_frame());
        let pc_info = Rc::new(PcInfo { handler, path, anonymous: OnceLock::new() });
        self.pc_cache.insert(key, pc_info.clone());
        Some(pc_info)
    }

    pub fn unwind_frame(
        &mut self,
        registers: &mut Registers,
        stack: &StackCopy,
        (methods, sample_epoch): (&mut Methods, SampleEpoch),
        frames: &mut FrameQueue,
    ) -> Result<StepResult, UnresolvedReason> {
        let pc_info = self.get_pc_info(registers).ok_or(UnresolvedReason::Unreadable)?;
        let handler = self.handlers.get(pc_info.handler).ok_or(UnresolvedReason::Unreadable)?;
        let path = pc_info.path.as_ref().filter(|_| registers.interrupted);
        let ahead = path.map(|path| path.run(registers, stack));
        let pc = registers.get_lookup_address();
        let anonymous = |frames: &mut FrameQueue, found_caller| {
            let describe = || {
                frames
                    .add(FrameInfo::Generated(GeneratedFrame::without_position(&handler.code, pc)))
            };
            Ok(StepResult { frame: Some(*pc_info.anonymous.get_or_init(describe)), found_caller })
        };
        if let Some(caller) = path
            .zip(ahead.as_ref())
            .and_then(|(path, state)| find_frameless_caller(path, state, handler))
        {
            *registers = caller;
            return anonymous(frames, true);
        }

        let state = match path {
            Some(path) if is_method_entry(handler) => path.run_on_any_stack(registers, stack),
            _ => EmulatedState::new(registers, stack),
        };
        let fp = state.registers.fp();
        let slot = |offset| state.read_word(fp?.offset(offset));
        let layout = &self.vm.layout.method;
        let Some((address, MethodLookup { method, is_proven: proven })) =
            slot(METHOD).and_then(|slot| Some((slot, methods.find(slot, sample_epoch)?)))
        else {
            return if registers.interrupted {
                anonymous(frames, false)
            } else {
                Ok(StepResult { frame: None, found_caller: false })
            };
        };
        if !proven {
            return Err(UnresolvedReason::CodeMoved);
        }
        if slot(layout.frame_cache).is_some_and(|cache| cache != method.pointers.pool_cache) {
            methods.evict(address);
            return anonymous(frames, false);
        }

        let index = |bcp: Option<Address>| {
            Some(bcp? - method.pointers.bytecodes)
                .filter(|&value| value < method.body.len())
                .map(|value| value as u32)
        };
        // The register is ahead of the slot, unless it is in use for something else.
        let bci = index(registers.get(BCP)).or_else(|| index(slot(layout.frame_bcp)));
        let frame = *method.frames.borrow_mut().entry((pc, bci)).or_insert_with(|| {
            let position = match (handler.opcode, bci) {
                (Some(opcode), Some(bci)) => method.body.find_running_instruction(opcode, bci),
                // In a Java callee, or in the VM on behalf of no one opcode.
                (None, Some(bci)) if !registers.interrupted && !is_method_entry(handler) => {
                    method.body.get_position(bci, true)
                }
                _ => None,
            };
            let scopes = vec![(method.info.clone(), position)];
            frames.add(FrameInfo::Generated(GeneratedFrame {
                code: handler.code.clone(),
                lookup_address: pc,
                scopes,
            }))
        });
        let caller = slot(RETURN_ADDRESS).zip(slot(SENDER_SP));
        if let Some((pc, sp)) = caller {
            // On arm64 a frame lies in the unused part of an interpreted caller's expression stack.
            let above = fp.map_or(sp, |fp| fp.offset(RETURN_ADDRESS + 8));
            let sp = if Register::LINK.is_some() { sp.max(above) } else { sp };
            registers.return_to(pc, sp, slot(0));
        }
        Ok(StepResult { frame: Some(frame), found_caller: caller.is_some() })
    }
}

/// The caller, if the handler has no frame any more, or never builds one, and is about to return.
fn find_frameless_caller(
    path: &ExecutionPath,
    ahead: &EmulatedState,
    handler: &Handler,
) -> Option<Registers> {
    let caller = match path.end {
        PathEnd::Return => ahead.find_caller()?,
        PathEnd::Jump(Some(register)) => {
            let mut caller = ahead.registers.clone();
            caller.return_to(
                ahead.registers.get(register)?,
                ahead.registers.sp()?,
                ahead.registers.fp(),
            );
            caller
        }
        _ => return None,
    };
    // Handlers also call and return within themselves, and jump to other handlers.
    let returns = is_method_entry(handler) || matches!(handler.opcode, Some(172..=177));
    (returns && !handler.code.contains(caller.pc)).then_some(caller)
}

/// A native method's is called `native method entry`.
fn is_method_entry(handler: &Handler) -> bool {
    handler.code.function.function.name.contains("method entry")
}

/// `method entry point (kind = native)` is `method entry: native`.
fn shorten_description(description: &str) -> String {
    description.replace(" point (kind = ", ": ").replace(" entry points", " entry").replace(')', "")
}
