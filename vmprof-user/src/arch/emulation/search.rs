//! The search for a way forwards through machine code.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashSet, HashSetExt};

use super::state::EmulatedState;
use crate::arch::address::Address;
use crate::arch::host::HostInstruction;
use crate::arch::instruction::{Effect, Flow, Instruction, RegisterOffset};
use crate::arch::memory::Memory;
use crate::arch::registers::{Register, Registers};
use crate::arch::stack_copy::StackCopy;

const MAX_INSTRUCTIONS: usize = 1024;
const TYPICAL_INSTRUCTIONS: usize = 56;
const WINDOW_BYTES: u64 = 1024;
/// Setting a decoder up costs more than a few instructions that turn out not to be needed.
const MAX_AHEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathEnd {
    /// At a `ret`.
    Return,
    /// At a jump through a register, or through memory.
    Jump(Option<Register>),
    /// At a jump out of bounds, with no other way found.
    Leaves,
    /// Before the instruction that the caller was looking for.
    Stopped,
    Lost,
}

/// An instruction on the way.
pub struct VisitedInstruction {
    pub start: Address,
    pub is_call: bool,
    pub is_branch: bool,
    instruction: HostInstruction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameChange {
    /// The frame pointer is set to the stack pointer.
    Build,
    /// The caller's is restored.
    Drop,
}

impl VisitedInstruction {
    pub fn get_frame_change(&self) -> Option<FrameChange> {
        let mut effects = Vec::new();
        self.instruction.append_effects(&mut effects);
        match effects.into_iter().find(|effect| effect.writes_register(Register::FP))? {
            Effect::Set(_, RegisterOffset(Register::SP, 0)) => Some(FrameChange::Build),
            Effect::Load(..) => Some(FrameChange::Drop),
            _ => None,
        }
    }
}

pub struct ExecutionPath {
    pub end: PathEnd,
    /// In instructions.
    pub len: usize,
    effects: Box<[Effect]>,
}

impl ExecutionPath {
    pub fn run<'a>(&self, registers: &Registers, stack: &StackCopy<'a>) -> EmulatedState<'a> {
        let mut machine = EmulatedState::new(registers, stack);
        self.effects.iter().for_each(|&effect| machine.apply(effect));
        machine
    }

    /// Likewise, but the stack pointer stays where it is if it moves by an unknown amount. What is
    /// pushed after that can still be read, though not at its true address.
    pub fn run_on_any_stack<'a>(
        &self,
        registers: &Registers,
        stack: &StackCopy<'a>,
    ) -> EmulatedState<'a> {
        let mut machine = EmulatedState::new(registers, stack);
        for &effect in &self.effects {
            let sp = machine.registers.sp();
            machine.apply(effect);
            machine.registers.set(Register::SP, machine.registers.sp().or(sp));
        }
        machine
    }

    /// For a path that ends in a return. After its frame, a function may drop a number of arguments
    /// that the path cannot tell, and then the caller's stack pointer is only a lower bound.
    pub fn find_caller(&self, registers: &Registers, stack: &StackCopy) -> Option<Registers> {
        self.run(registers, stack).find_caller().or_else(|| {
            let end = self.pops_frame().then(|| self.run_on_any_stack(registers, stack))?;
            let mut caller = end.find_caller()?;
            caller.sp_may_be_low = true;
            Some(caller)
        })
    }

    /// Whether the stack pointer and the saved return address stay as they are.
    pub fn keeps_frame(&self) -> bool {
        let saves_link = |effect: &Effect| matches!(*effect, Effect::Store(_, from @ Some(_)) if from == Register::LINK);
        !self.writes_register(Register::SP) && !self.effects.iter().any(saves_link)
    }

    pub fn writes_register(&self, register: Register) -> bool {
        self.effects.iter().any(|effect| effect.writes_register(register))
    }

    /// Whether it restores the caller's frame pointer before it sets up any of its own.
    pub fn pops_frame(&self) -> bool {
        let first = self.effects.iter().find(|effect| effect.writes_register(Register::FP));
        matches!(first, Some(Effect::Load(..)))
    }
}

/// A way that has not been tried yet.
#[derive(Clone, Copy)]
struct Branch {
    /// Falling out of a loop is tried before jumping ahead, and near jumps before far ones,
    /// because compilers move rare paths to the end.
    jumps_ahead: bool,
    target: Address,
    /// The instruction that it comes after, as an index into the visited ones.
    after: Option<usize>,
}

/// Follows the likeliest way from `start`, stepping over calls, until it returns, jumps to a
/// computed address, or `stop` says so.
pub fn find_path(
    memory: &dyn Memory,
    start: Address,
    bounds: Range<Address>,
    stop: impl FnMut(&VisitedInstruction) -> bool,
) -> ExecutionPath {
    search(memory, start, bounds, true, stop)
}

/// For code with jump tables: a computed jump ends the path only if no other way is found.
pub fn find_path_past_jumps(
    memory: &dyn Memory,
    start: Address,
    bounds: Range<Address>,
    stop: impl FnMut(&VisitedInstruction) -> bool,
) -> ExecutionPath {
    search(memory, start, bounds, false, stop)
}

fn search(
    memory: &dyn Memory,
    start: Address,
    bounds: Range<Address>,
    ends_at_jump: bool,
    mut stop: impl FnMut(&VisitedInstruction) -> bool,
) -> ExecutionPath {
    let mut code =
        CodeWindow { memory, start, bytes: Vec::new(), ahead: VecDeque::with_capacity(MAX_AHEAD) };
    let mut visited: Vec<(HostInstruction, Option<usize>)> =
        Vec::with_capacity(TYPICAL_INSTRUCTIONS);
    let mut seen = HashSet::with_capacity(TYPICAL_INSTRUCTIONS);
    let mut branches = vec![Branch { jumps_ahead: false, target: start, after: None }];
    let mut fallback = (PathEnd::Lost, None);

    let (end, last) = 'search: loop {
        let next = (0..branches.len())
            .min_by_key(|&value| (branches[value].jumps_ahead, branches[value].target));
        let Some(Branch { target: mut pc, mut after, .. }) =
            next.map(|value| branches.swap_remove(value))
        else {
            break fallback;
        };
        while visited.len() < MAX_INSTRUCTIONS {
            if !bounds.contains(&pc) || !seen.insert(pc) {
                break;
            }
            let Some(instruction) = code.decode(pc) else { break };
            let (next, mut flow) = (instruction.end(), instruction.flow());
            if let Flow::ComputedJump(_) = flow {
                flow = instruction.resolve_far_jump(memory).map_or(flow, Flow::Jump);
            }
            let is_branch = matches!(flow, Flow::Branch(_));
            if stop(&VisitedInstruction {
                start: pc,
                is_call: flow.is_call(),
                is_branch,
                instruction,
            }) {
                break 'search (PathEnd::Stopped, after);
            }
            visited.push((instruction, after));
            after = Some(visited.len() - 1);
            pc = match flow {
                Flow::Return => break 'search (PathEnd::Return, after),
                Flow::ComputedJump(register) => {
                    let jump = (PathEnd::Jump(register), after);
                    if ends_at_jump {
                        break 'search jump;
                    }
                    if fallback.0 == PathEnd::Lost {
                        fallback = jump;
                    }
                    break;
                }
                Flow::Trap | Flow::Undefined => break,
                Flow::Jump(target) if !bounds.contains(&target) => {
                    if fallback.0 != PathEnd::Leaves {
                        fallback = (PathEnd::Leaves, after);
                    }
                    break;
                }
                Flow::Jump(target) => target,
                Flow::Branch(target) => {
                    let is_loop = target <= pc;
                    let (taken, other) = if is_loop { (target, next) } else { (next, target) };
                    branches.push(Branch { jumps_ahead: !is_loop, target: other, after });
                    taken
                }
                Flow::Next | Flow::Call(_) => next,
            };
        }
    };

    let way: Vec<_> = std::iter::successors(last, |&index| visited[index].1).collect();
    let mut effects = Vec::new();
    way.iter().rev().for_each(|&index| visited[index].0.append_effects(&mut effects));
    ExecutionPath { end, len: way.len(), effects: effects.into() }
}

/// The code around the search, so that it takes one read for many instructions.
struct CodeWindow<'a> {
    memory: &'a dyn Memory,
    start: Address,
    bytes: Vec<u8>,
    /// What follows the last instruction, up to the next jump, call or return.
    ahead: VecDeque<HostInstruction>,
}

impl CodeWindow<'_> {
    fn decode(&mut self, pc: Address) -> Option<HostInstruction> {
        if let Some(next) = self.ahead.pop_front().filter(|next| next.start() == pc) {
            return Some(next);
        }
        let left = self.bytes.len().saturating_sub((pc - self.start) as usize);
        if left < HostInstruction::MAX_LENGTH * MAX_AHEAD {
            (self.start, self.bytes) = (pc, self.memory.read_up_to(pc, WINDOW_BYTES)?);
        }
        self.ahead.clear();
        for instruction in
            HostInstruction::decode(self.bytes.get((pc - self.start) as usize..)?, pc)
                .take(MAX_AHEAD)
        {
            self.ahead.push_back(instruction);
            if instruction.flow() != Flow::Next {
                break;
            }
        }
        self.ahead.pop_front()
    }
}
