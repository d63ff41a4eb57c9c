//! The conventions of generated code, and a buffer to write it in.
//!
//! `r15` points to [`TABLES`], through which every call goes, so code can be moved as it is. A
//! callee gets its argument in `rax` and its own number in `rdx`, and answers in `rax`. Every frame
//! has a frame pointer, with the locals below it and the operand stack below them.

use std::sync::atomic::{AtomicU64, Ordering};

use vmprof_export::{FrameRule, MapEntry};

use crate::program::Op;

const TABLE_WORDS: usize = 16;
/// Local 0, from the frame pointer.
pub const LOCALS: i8 = -48;

static TABLES: [AtomicU64; 8 * TABLE_WORDS] = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// By method.
    Entries,
    Bytecodes,
    Calls,
    /// By opcode.
    Handlers,
    /// By site: its PIC, or the miss trampoline.
    Sites,
    Scene,
    /// By [`Service`].
    Trampolines,
    Functions,
}

/// What generated code asks of the VM.
#[derive(Clone, Copy)]
pub enum Service {
    Tick,
    Miss,
}

impl Table {
    pub fn base() -> *const AtomicU64 {
        TABLES.as_ptr()
    }

    pub fn word(self, index: usize) -> &'static AtomicU64 {
        &TABLES[self as usize * TABLE_WORDS..][..TABLE_WORDS][index]
    }

    pub fn set(self, index: usize, value: usize) {
        self.word(index).store(value as u64, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub frames: Vec<FrameRule>,
    pub map: Vec<MapEntry>,
}

impl Code {
    pub fn emit(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    /// An instruction that ends with the displacement of a table's word from `r15`.
    pub fn table(&mut self, opcode: &[u8], table: Table, index: usize) -> &mut Self {
        let displacement = 8 * (table as usize * TABLE_WORDS + index) as u32;
        self.emit(opcode).emit(&displacement.to_le_bytes())
    }

    /// The shape of the frame from here on.
    pub fn frame(&mut self, rule: FrameRule) -> &mut Self {
        self.frames.push(rule.at(self.bytes.len()));
        self
    }

    pub fn prologue(&mut self) -> &mut Self {
        self.frame(FrameRule::FRAMELESS).emit(&[0x55]); // push rbp
        self.frame(FrameRule::PUSHED_RBP).emit(&[0x48, 0x89, 0xe5]); // mov rbp, rsp
        self.frame(FrameRule::FRAME_POINTER)
    }

    pub fn method_prologue(&mut self) -> &mut Self {
        self.prologue().emit(&[0x48, 0x83, 0xc4, LOCALS as u8]); // add rsp, LOCALS
        self.emit(&[0x48, 0x89, 0x45, LOCALS as u8]) // mov [rbp + LOCALS], rax
    }

    pub fn count_call(&mut self) -> &mut Self {
        self.table(&[0x49, 0xff, 0x84, 0xd7], Table::Calls, 0) // inc [r15 + rdx * 8 + _]
    }

    pub fn leave(&mut self) -> &mut Self {
        self.emit(&[0xc9]).frame(FrameRule::FRAMELESS)
    }

    pub fn call(&mut self, table: Table, index: usize) -> &mut Self {
        self.table(&[0x41, 0xff, 0x97], table, index) // call [r15 + _]
    }

    pub fn jump(&mut self, table: Table, index: usize) -> &mut Self {
        self.table(&[0x41, 0xff, 0xa7], table, index) // jmp [r15 + _]
    }

    pub fn set_edx(&mut self, value: u8) -> &mut Self {
        self.emit(&[0xba, value, 0, 0, 0])
    }

    /// Computes an instruction that has no operand from `rax`, and perhaps `rcx`, into `rax`.
    pub fn compute(&mut self, op: Op) -> &mut Self {
        match op {
            Op::Add => self.emit(&[0x48, 0x01, 0xc8]),
            Op::Sub => self.emit(&[0x48, 0x29, 0xc8]),
            Op::Mul => self.emit(&[0x48, 0x0f, 0xaf, 0xc1]),
            Op::And => self.emit(&[0x48, 0x21, 0xc8]),
            Op::Xor => self.emit(&[0x48, 0x31, 0xc8]),
            // and eax, 7; mov rax, [r15 + rax * 8 + _]
            Op::Object => self.table(&[0x83, 0xe0, 7, 0x49, 0x8b, 0x84, 0xc7], Table::Scene, 0),
            Op::Field => self.emit(&[0x48, 0x8b, 0x40, 8]), // mov rax, [rax + 8]
            _ => unreachable!("it computes nothing"),
        }
    }
}

pub const PUSH_RAX: u8 = 0x50;
pub const POP_RAX: u8 = 0x58;
pub const POP_RCX: u8 = 0x59;
pub const RET: u8 = 0xc3;
pub const TEST_RAX: [u8; 3] = [0x48, 0x85, 0xc0];
