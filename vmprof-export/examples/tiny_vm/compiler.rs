//! The two compilers, and the code of PICs and trampolines.

use vmprof_export::FrameRule;

use crate::machine::{Code, LOCALS, POP_RAX, PUSH_RAX, RET, Service, TEST_RAX, Table};
use crate::program::{Method, Op};

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Interpreter,
    /// Keeps every operand on the stack, and counts its calls.
    Baseline,
    /// Keeps the top operand in `rax`, and fuses an operand with the arithmetic that takes it.
    Optimized,
}

impl Tier {
    pub fn name(self) -> &'static str {
        ["interpreter", "baseline", "optimized"][self as usize]
    }

    pub fn next(self) -> Option<Self> {
        [Self::Baseline, Self::Optimized].get(self as usize).copied()
    }
}

struct Compiler {
    code: Code,
    top_is_in_rax: bool,
    /// Where each jump's displacement ends, and the instruction that it goes to.
    jumps: Vec<(usize, usize)>,
}

/// The operand stack must be empty at every label.
pub fn compile(method: &Method, tier: Tier) -> Code {
    let mut compiler = Compiler { code: Code::default(), top_is_in_rax: false, jumps: Vec::new() };
    compiler.code.method_prologue();
    if tier == Tier::Baseline {
        compiler.code.count_call();
    }
    let (mut offsets, mut index) = (vec![0; method.lines.len()], 0);
    while let Some((op, operand)) = method.instruction(index) {
        offsets[index] = compiler.code.bytes.len();
        let fused = method.instruction(index + 1).map(|(next, _)| next).filter(|&next| {
            tier == Tier::Optimized && matches!(op, Op::Push | Op::Load) && is_arithmetic(next)
        });
        match fused {
            Some(arithmetic) => {
                _ = compiler.take_top().operand_to(RCX, op, operand).compute(arithmetic)
            }
            None => compiler.instruction(index, op, operand),
        }
        compiler.top_is_in_rax |= fused.is_some();
        if tier == Tier::Baseline {
            compiler.spill();
        }
        let count = 1 + usize::from(fused.is_some());
        compiler.code.map.push(method.map_entry(offsets[index], index, count));
        index += count;
    }
    for (end, target) in compiler.jumps {
        let displacement = offsets[target].wrapping_sub(end) as u32;
        compiler.code.bytes[end - 4..end].copy_from_slice(&displacement.to_le_bytes());
    }
    compiler.code
}

const RAX: u8 = 0;
const RCX: u8 = 1;

fn is_arithmetic(op: Op) -> bool {
    matches!(op, Op::Add | Op::Sub | Op::Mul | Op::And | Op::Xor)
}

fn local(index: u8) -> u8 {
    (LOCALS + 8 * index as i8) as u8
}

impl Compiler {
    fn instruction(&mut self, index: usize, op: Op, operand: u8) {
        match op {
            Op::Push | Op::Load => _ = self.spill().operand_to(RAX, op, operand),
            // mov [rbp + _], rax
            Op::Store => _ = self.take_top().code.emit(&[0x48, 0x89, 0x45, local(operand)]),
            Op::Add | Op::Sub | Op::Mul | Op::And | Op::Xor => {
                self.take_top().code.emit(&[0x48, 0x89, 0xc1, POP_RAX]).compute(op); // mov rcx, rax
            }
            Op::Object | Op::Field => _ = self.take_top().code.compute(op),
            Op::Jump | Op::JumpIfZero => {
                match op {
                    Op::Jump => self.code.emit(&[0xe9]),
                    _ => self.take_top().code.emit(&TEST_RAX).emit(&[0x0f, 0x84]),
                };
                let target = index.wrapping_add_signed((operand as i8).into());
                self.jumps.push((self.code.emit(&[0; 4]).bytes.len(), target));
            }
            Op::Call => {
                _ = self.take_top().code.set_edx(operand).call(Table::Entries, operand.into())
            }
            Op::Send => {
                _ = self.take_top().code.set_edx(operand).call(Table::Sites, operand.into())
            }
            Op::Tick => _ = self.spill().code.call(Table::Trampolines, Service::Tick as usize),
            Op::Return => {
                _ = self.take_top().code.leave().emit(&[RET]).frame(FrameRule::FRAME_POINTER)
            }
        }
        self.top_is_in_rax = !matches!(op, Op::Store | Op::Jump | Op::JumpIfZero | Op::Return);
    }

    fn operand_to(&mut self, register: u8, op: Op, operand: u8) -> &mut Code {
        match op {
            Op::Push => self.code.emit(&[0xb8 + register, operand, 0, 0, 0]),
            _ => self.code.emit(&[0x48, 0x8b, 0x45 | register << 3, local(operand)]),
        }
    }

    fn take_top(&mut self) -> &mut Self {
        if !std::mem::take(&mut self.top_is_in_rax) {
            self.code.emit(&[POP_RAX]);
        }
        self
    }

    fn spill(&mut self) -> &mut Self {
        if std::mem::take(&mut self.top_is_in_rax) {
            self.code.emit(&[PUSH_RAX]);
        }
        self
    }
}

/// Each case is a class and a method. On a miss, `rdx` still has the site.
pub fn pic(cases: &[(usize, usize)]) -> Code {
    let mut code = Code::default();
    code.frame(FrameRule::FRAMELESS);
    for &(class, method) in cases {
        code.emit(&[0x48, 0x83, 0x38, class as u8, 0x75, 12]); // cmp [rax], class; jne
        code.set_edx(method as u8).jump(Table::Entries, method);
    }
    code.jump(Table::Trampolines, Service::Miss as usize);
    code
}

const ALIGN_STACK: [u8; 4] = [0x48, 0x83, 0xe4, 0xf0];

/// Calls the VM with its own frame pointer.
pub fn tick_trampoline() -> Code {
    let mut code = Code::default();
    code.prologue().emit(&ALIGN_STACK).emit(&[0x48, 0x89, 0xef]); // mov rdi, rbp
    code.call(Table::Functions, Service::Tick as usize).leave().emit(&[RET]);
    code
}

/// Asks the VM for the method of a receiver and a site, and goes there.
pub fn miss_trampoline() -> Code {
    let mut code = Code::default();
    code.prologue().emit(&[PUSH_RAX]).emit(&ALIGN_STACK);
    code.emit(&[0x48, 0x89, 0xc7, 0x89, 0xd6]); // mov rdi, rax; mov esi, edx
    code.call(Table::Functions, Service::Miss as usize);
    code.emit(&[0x89, 0xc2, 0x48, 0x8b, 0x45, 0xf8]).leave(); // mov edx, eax; mov rax, [rbp - 8]
    code.table(&[0x41, 0xff, 0xa4, 0xd7], Table::Entries, 0); // jmp [r15 + rdx * 8 + _]
    code
}

/// Runs the first method, which never returns. Its frame ends the chain of guest frames.
pub fn start_trampoline() -> Code {
    let mut code = Code::default();
    code.prologue().emit(&[0x49, 0x89, 0xff]); // mov r15, rdi
    code.set_edx(0).call(Table::Entries, 0).emit(&[0x0f, 0x0b]); // ud2
    code
}
