//! Disassembled machine code with its samples, and its call targets by name.

mod blocks;
mod syntax;

use std::cmp::Reverse;

use foldhash::HashMap;

use self::syntax::Printer;
use crate::analysis::{StackCounts, Visit};
use crate::profile::{Code, Frame, Function, FunctionKind, Id, Profile};

const MAX_CALLEES: usize = 3;

pub struct Block<'a> {
    /// Its index among all blocks of the code, from 1.
    pub number: usize,
    pub is_jumped_back_to: bool,
    pub instructions: Vec<Instruction<'a>>,
}

pub struct Instruction<'a> {
    pub offset: u32,
    pub len: u32,
    /// Followed by where it jumps or calls to, if that is known.
    pub text: String,
    pub samples: u64,
    /// In the code that it called.
    pub called: u64,
    /// What it means, if a sample has shown that.
    pub frame: Option<&'a Frame>,
}

/// The samples at one frame.
#[derive(Clone, Default)]
struct CallCounts {
    own: u64,
    called: u64,
    callees: Vec<(Id<Function>, u64)>,
}

pub struct Disassembler<'a> {
    profile: &'a Profile,
    bytes: HashMap<Id<Code>, &'a [u8]>,
    /// By frame.
    traffic: Vec<CallCounts>,
    /// By code: its frames that are on a sampled stack, in the order of their offsets.
    frames: Vec<Vec<Id<Frame>>>,
    /// By module and address. `None` where several functions have been.
    entries: HashMap<(Option<&'a str>, u64), Option<Id<Function>>>,
}

impl<'a> Disassembler<'a> {
    pub fn new(stack_counts: &StackCounts<'a>) -> Self {
        let profile = stack_counts.profile;
        let traffic = count_calls(stack_counts);
        let mut frames = vec![Vec::new(); profile.codes.len()];
        for ((id, frame), traffic) in profile.frames.iter().zip(&traffic) {
            frames[frame.code.index()].extend((traffic.own + traffic.called > 0).then_some(id));
        }
        frames.iter_mut().for_each(|frames| frames.sort_by_key(|&id| profile.frames[id].offset));
        let mut entries = HashMap::default();
        for code in profile.codes.values() {
            let module = profile.functions[code.function].module.as_deref();
            let known = entries.entry((module, code.address)).or_insert(Some(code.function));
            *known = known.filter(|&function| function == code.function);
        }
        let bytes = profile.machine_codes.iter().map(|(code, bytes)| (*code, &**bytes)).collect();
        Self { profile, bytes, traffic, frames, entries }
    }

    /// Those that are on a sampled stack, with their own samples and those in their callees.
    pub fn list_frames(&self, code: Id<Code>) -> impl Iterator<Item = (&'a Frame, u64, u64)> {
        self.frames[code.index()].iter().map(|&id| {
            let CallCounts { own, called, .. } = self.traffic[id.index()];
            (&self.profile.frames[id], own, called)
        })
    }

    pub fn has_bytes(&self, code: Id<Code>) -> bool {
        self.bytes.contains_key(&code)
    }

    /// The number of blocks, and those that `is_requested` says yes to, given their sampled frames.
    pub fn decode_blocks(
        &self,
        id: Id<Code>,
        is_requested: impl Fn(&[Id<Frame>]) -> bool,
    ) -> (usize, Vec<Block<'a>>) {
        let (profile, code) = (self.profile, &self.profile.codes[id]);
        let leaves = self.list_frames(id).filter(|&(_, own, _)| own > 0);
        let starts: Vec<_> = leaves.map(|(frame, ..)| frame.offset).collect();
        let bytes = self.bytes.get(&id).copied().unwrap_or_default();
        let all = blocks::decode(profile.host.architecture, bytes, code.address, &starts);

        let frames_in = |first: &blocks::Instruction, last: &blocks::Instruction| {
            let frames = &self.frames[id.index()];
            let before = |offset| {
                frames.partition_point(|&id| (profile.frames[id].offset as usize) < offset)
            };
            &frames[before(first.offset)..before(last.end())]
        };
        let block_at = |target: u64| {
            let start = |block: &blocks::Block| block.instructions[0].offset as u64;
            let index = all.binary_search_by_key(&target.wrapping_sub(code.address), start).ok()?;
            Some(format!("block {}", index + 1))
        };
        let mut printer = Printer::new();
        let mut describe = |instruction: &blocks::Instruction| {
            let frames = frames_in(instruction, instruction);
            let traffic = || frames.iter().map(|id| &self.traffic[id.index()]);
            let (mut text, flow) =
                (printer.format_instruction(&instruction.decoded), instruction.decoded.flow());
            let direct = flow.target().map(|target| target.0).filter(|&target| target != 0);
            let known = match flow.is_call() {
                true => self.list_callees(frames, instruction.offset as u64),
                false => direct.and_then(block_at),
            };
            let target = known.or_else(|| self.find_function(code, direct?));
            target.iter().for_each(|target| text.extend(["  -> ", target]));
            let busiest = frames.iter().max_by_key(|id| self.traffic[id.index()].own);
            Instruction {
                offset: instruction.offset as u32,
                len: instruction.decoded.len() as u32,
                text,
                samples: traffic().map(|call_counts| call_counts.own).sum(),
                called: traffic().map(|call_counts| call_counts.called).sum(),
                frame: busiest.map(|&id| &profile.frames[id]),
            }
        };
        let requested = all.iter().zip(1..).filter(|(block, _)| {
            is_requested(frames_in(
                &block.instructions[0],
                &block.instructions[block.instructions.len() - 1],
            ))
        });
        let blocks = requested.map(|(block, number)| Block {
            number,
            is_jumped_back_to: block.is_jumped_back_to,
            instructions: block.instructions.iter().map(&mut describe).collect(),
        });
        (all.len(), blocks.collect())
    }

    /// What was sampled under a call. A frame at its first byte had been interrupted before it.
    fn list_callees(&self, frames: &[Id<Frame>], start: u64) -> Option<String> {
        let calls = frames.iter().filter(|&&id| u64::from(self.profile.frames[id].offset) != start);
        let mut callees: Vec<_> = calls.flat_map(|id| &self.traffic[id.index()].callees).collect();
        callees.sort_by_key(|&&(function, samples)| (Reverse(samples), function));
        let mut names = Vec::new();
        for (function, _) in callees {
            let name = &*self.profile.functions[*function].name;
            if names.len() == MAX_CALLEES {
                names.push("…");
                break;
            } else if !names.contains(&name) {
                names.push(name);
            }
        }
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Code that can move is marked, since it may not have been there when the caller was read.
    fn find_function(&self, caller: &Code, address: u64) -> Option<String> {
        let module = self.profile.functions[caller.function].module.as_deref();
        let function = &self.profile.functions[(*self.entries.get(&(module, address))?)?];
        let can_move = matches!(function.kind, FunctionKind::Method | FunctionKind::Pic);
        Some(format!("{}{}", if can_move { "~" } else { "" }, function.name))
    }
}

fn count_calls(stack_counts: &StackCounts) -> Vec<CallCounts> {
    let (profile, totals) = (stack_counts.profile, stack_counts.compute_totals());
    let runs: Vec<_> = profile.frames.values().map(|frame| frame.scopes[0].function).collect();
    // A frame's own samples, those in its callees, and how often it is on the path being walked.
    let mut accounts = vec![(0, 0, 0u32); profile.frames.len()];
    let (mut callees, mut path) = (HashMap::default(), Vec::new());
    stack_counts.walk_depth_first(|visit| match visit {
        Visit::Enter(stack) => {
            let frame = profile.stacks[Id::at(stack)].frame.index();
            let (own, called, open) = &mut accounts[frame];
            *own += stack_counts.own[stack];
            *called += if *open == 0 { totals[stack] - stack_counts.own[stack] } else { 0 };
            *open += 1;
            if let Some(&caller) = path.last() {
                *callees.entry((caller as u32, runs[frame])).or_default() += totals[stack];
            }
            path.push(frame);
        }
        Visit::Leave(_) => path.pop().into_iter().for_each(|frame| accounts[frame].2 -= 1),
    });
    let traffic = |(own, called, _)| CallCounts { own, called, callees: Vec::new() };
    let mut traffic: Vec<_> = accounts.into_iter().map(traffic).collect();
    for ((caller, callee), samples) in callees {
        traffic[caller as usize].callees.push((callee, samples));
    }
    traffic
}
