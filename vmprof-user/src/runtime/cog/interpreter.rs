//! Frames that the interpreter runs. It is one C function, which keeps its state in local variables.

use std::ops::Range;
use std::sync::Arc;

use super::layout::{METHOD, Symbols};
use super::method::Method;
use super::state::SampledState;
use super::symbolized_code::create_code_info;
use super::vm::Vm;
use crate::arch::{Address, Register, Registers, StackCopy};
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::frames::{CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame};

const FUNCTION: &str = "interpret";
/// How far up its own C frame the interpreter may have spilled its variables.
const SPILL_WORDS: u64 = 32;

pub struct Interpreter {
    /// The stretches between its labels, or its parts if it has none; in address order.
    handlers: Vec<Arc<CodeInfo>>,
    /// Stands for the interpreter in a frame that is waiting for a send to return.
    waiting: Arc<CodeInfo>,
}

/// A method's bytecode that an instruction pointer is at.
#[derive(Clone, Copy)]
pub struct BytecodePosition {
    pub pc: u32,
    pub exact: bool,
}

impl BytecodePosition {
    /// The instruction pointer rests on the last byte that was fetched.
    pub fn pointer(ip: Address, method: Address, exact: bool) -> Option<Self> {
        Some(Self { pc: u16::try_from(ip - (method + 8)).ok()?.into(), exact })
    }
}

impl Interpreter {
    pub fn new(vm: &Vm, symbols: &dyn Symbols) -> Self {
        let handler = |name: &str, code: Range<Address>| {
            let function = FunctionInfo::new(
                Function::new(name, FunctionKind::Interpreter, CodeCategory::Generated),
                None,
            );
            create_code_info(
                function,
                Some("interpreter"),
                code.start,
                &vm.memory.read_bytes(code.start, code.end - code.start).unwrap_or_default(),
            )
        };
        let mut handlers = Vec::new();
        for part in symbols.list_symbol_ranges(FUNCTION) {
            let (mut labels, mut end) = (symbols.list_labels(&part), part.end);
            labels.push((part.start, FUNCTION.to_owned()));
            labels.sort();
            for (start, label) in labels.into_iter().rev() {
                // The VM's macro puts an L before each name.
                handlers.push(handler(
                    label.strip_prefix('L').unwrap_or(&label),
                    start..std::mem::replace(&mut end, start),
                ));
            }
        }
        handlers.retain(|handler| handler.size > 0);
        handlers.sort_by_key(|handler| handler.start);
        Self { handlers, waiting: handler("(send)", Range::default()) }
    }

    pub fn find_handler(&self, pc: Address) -> Option<&Arc<CodeInfo>> {
        let after = self.handlers.partition_point(|handler| handler.start <= pc);
        self.handlers.get(after.checked_sub(1)?).filter(|handler| handler.contains(pc))
    }

    /// `place` is the interpreter's own, if it is running this frame now.
    pub fn get_frame(
        &self,
        method: &Method,
        at: Option<BytecodePosition>,
        place: Option<Address>,
        frames: &mut FrameQueue,
    ) -> Id<Frame> {
        let key = (place.unwrap_or_default(), at.map(|at| (at.pc, at.exact)));
        *method.frames.borrow_mut().entry(key).or_insert_with(|| {
            let code = self.find_handler(key.0).unwrap_or(&self.waiting);
            let mut frame = GeneratedFrame::without_position(code, key.0);
            let located = at.and_then(|at| {
                method
                    .locate(at.pc)
                    .map(|(part, step)| (part, part.find_span(step..step + 1, at.exact)))
            });
            if let Some((part, position)) =
                located.or(method.parts.first().map(|part| (part, None)))
            {
                frame.scopes = vec![(part.info.clone(), position)];
            }
            frames.add(FrameInfo::Generated(frame))
        })
    }
}

/// The values that the interpreter's variables may have: its registers, then its spill slots.
pub fn read_locals(
    registers: &Registers,
    stack: &StackCopy,
) -> impl Iterator<Item = Address> + Clone {
    // It keeps what matters across calls, so the registers that survive them come first.
    let order = Register::CALLEE_SAVED.into_iter().chain((0..Register::COUNT).map(Register));
    let spilled = (0..SPILL_WORDS).filter_map(|word| stack.read_word(registers.sp()? + 8 * word));
    order.filter_map(|register| registers.get(register)).chain(spilled)
}

/// Its frame pointer is the one whose frame runs the method that it says it is interpreting.
pub fn read_current_frame(
    vm: &Vm,
    registers: &Registers,
    stack: &StackCopy,
    state: &SampledState,
) -> Option<Address> {
    let is_current = |fp: &Address| {
        vm.layout.pages.contains(fp.0) && stack.read_word(fp.offset(METHOD)) == Some(state.method)
    };
    read_locals(registers, stack).chain([state.fp]).find(is_current)
}
