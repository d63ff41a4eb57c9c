//! The interpreter: one handler in machine code for each opcode, with `rbx` at the instruction.

use vmprof_export::{FrameRule, Location, register};

use crate::machine::{Code, LOCALS, POP_RAX, POP_RCX, PUSH_RAX, RET, Service, TEST_RAX, Table};
use crate::program::Op;

/// These two rules are all that vmprof needs to find the method and the bytecode.
const RUNNING: FrameRule =
    FrameRule { bytecode: Location::register(register::RBX), ..FrameRule::FRAME_POINTER };
const CALLING: FrameRule =
    FrameRule { bytecode: Location::stack(register::RBP, -8), ..FrameRule::FRAME_POINTER };

const OPERAND_TO_EDX: [u8; 4] = [0x0f, 0xb6, 0x53, 1];
/// movsx rcx, byte [rbx + 1]; lea rbx, [rbx + rcx * 2]
const TAKE_JUMP: [u8; 9] = [0x48, 0x0f, 0xbe, 0x4b, 1, 0x48, 0x8d, 0x1c, 0x4b];

/// What a method that has no machine code is called through.
pub fn entry() -> Code {
    let mut code = Code::default();
    code.method_prologue().count_call();
    code.table(&[0x49, 0x8b, 0x9c, 0xd7], Table::Bytecodes, 0); // mov rbx, [r15 + rdx * 8 + _]
    dispatch(code.frame(RUNNING));
    code
}

pub fn handler(op: Op) -> Code {
    let mut handler = Code::default();
    let code = handler.frame(RUNNING);
    match op {
        Op::Push => next(code.emit(&OPERAND_TO_EDX).emit(&[0x52])), // push rdx
        // push, or pop, [rbp + rdx * 8 + LOCALS]
        Op::Load => next(code.emit(&OPERAND_TO_EDX).emit(&[0xff, 0x74, 0xd5, LOCALS as u8])),
        Op::Store => next(code.emit(&OPERAND_TO_EDX).emit(&[0x8f, 0x44, 0xd5, LOCALS as u8])),
        Op::Add | Op::Sub | Op::Mul | Op::And | Op::Xor => {
            next(code.emit(&[POP_RCX, POP_RAX]).compute(op).emit(&[PUSH_RAX]));
        }
        Op::Object | Op::Field => next(code.emit(&[POP_RAX]).compute(op).emit(&[PUSH_RAX])),
        Op::Jump => dispatch(code.emit(&TAKE_JUMP)),
        Op::JumpIfZero => {
            code.emit(&[POP_RAX]).emit(&TEST_RAX).emit(&[0x74, 0]); // jz
            let branch_end = code.bytes.len();
            next(code);
            code.bytes[branch_end - 1] = (code.bytes.len() - branch_end) as u8;
            dispatch(code.emit(&TAKE_JUMP));
        }
        Op::Call | Op::Send => calling(code, |code| {
            let table = if op == Op::Call { Table::Entries } else { Table::Sites };
            code.emit(&[POP_RAX]).emit(&OPERAND_TO_EDX);
            code.table(&[0x41, 0xff, 0x94, 0xd7], table, 0); // call [r15 + rdx * 8 + _]
        }),
        Op::Tick => calling(code, |code| _ = code.call(Table::Trampolines, Service::Tick as usize)),
        Op::Return => _ = code.emit(&[POP_RAX]).leave().emit(&[RET]),
    }
    handler
}

/// The callee may interpret too, so `rbx` waits in the frame.
fn calling(code: &mut Code, call: impl FnOnce(&mut Code)) {
    call(code.emit(&[0x48, 0x89, 0x5d, 0xf8]).frame(CALLING)); // mov [rbp - 8], rbx
    next(code.emit(&[0x48, 0x8b, 0x5d, 0xf8]).frame(RUNNING).emit(&[PUSH_RAX])); // mov rbx, [rbp - 8]
}

fn next(code: &mut Code) {
    // movzx ecx, byte [rbx + 2]; add rbx, 2
    jump_to_handler(code.emit(&[0x0f, 0xb6, 0x4b, 2, 0x48, 0x83, 0xc3, 2]));
}

fn dispatch(code: &mut Code) {
    jump_to_handler(code.emit(&[0x0f, 0xb6, 0x0b])); // movzx ecx, byte [rbx]
}

fn jump_to_handler(code: &mut Code) {
    code.table(&[0x41, 0xff, 0xa4, 0xcf], Table::Handlers, 0); // jmp [r15 + rcx * 8 + _]
}
