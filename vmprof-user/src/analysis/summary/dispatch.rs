//! Second views of the same samples: by the opcode being run, and by the call site that paid.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::stack_counts::StackCounts;
use crate::profile::{BytecodeIndex, CodeCategory, Frame, Function, FunctionKind, FunctionTag, Id};

#[derive(Serialize)]
pub struct Opcode<'a> {
    pub name: &'a str,
    pub samples: u64,
    /// In the VM's own functions that its handler called.
    pub called: u64,
}

#[derive(Serialize)]
pub struct Site<'a> {
    #[serde(skip)]
    pub function: Id<Function>,
    pub method: &'a str,
    pub file: Option<&'a str>,
    pub bytecode: Option<BytecodeIndex>,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    pub state: &'a str,
    pub samples: u64,
}

pub fn summarize_opcodes<'a>(stack_counts: &StackCounts<'a>) -> Vec<Opcode<'a>> {
    let profile = stack_counts.profile;
    // By frame, because there are far fewer of those than of stacks.
    let describe = |frame: &Frame| {
        let code = profile.codes[frame.code].function;
        let handler = (profile.functions[code].kind == FunctionKind::Interpreter).then_some(code);
        (handler, profile.get_function(frame).section)
    };
    let frames: Vec<_> = profile.frames.values().map(describe).collect();
    // Each stack's own handler, and the one that called it.
    let handlers = profile.propagate_from_callers(|stack, caller| {
        let ((own, section), (direct, earlier)) =
            (frames[stack.frame.index()], caller.unwrap_or((None, None)));
        let calling = match section {
            CodeCategory::Generated => None,
            CodeCategory::Vm => direct.or(earlier),
            CodeCategory::Rest => earlier,
        };
        (own, calling)
    });
    let mut counts = BTreeMap::<&str, (u64, u64)>::new();
    for (id, _, count) in stack_counts.list_sampled() {
        match handlers[id.index()] {
            (Some(own), _) => counts.entry(&profile.functions[own].name).or_default().0 += count,
            (_, Some(calling)) => {
                counts.entry(&profile.functions[calling].name).or_default().1 += count
            }
            _ => {}
        }
    }
    let mut opcodes: Vec<_> = counts
        .into_iter()
        .map(|(name, (samples, called))| Opcode { name, samples, called })
        .collect();
    opcodes.sort_by_key(|opcode| Reverse(opcode.samples + opcode.called));
    opcodes
}

pub fn summarize_sites<'a>(stack_counts: &StackCounts<'a>) -> Vec<Site<'a>> {
    let profile = stack_counts.profile;
    // One inline cache may hand over to another, or be called by a stub on the method's behalf.
    let is_payer = |frame: &&Frame| {
        !matches!(profile.get_function(frame).kind, FunctionKind::Pic | FunctionKind::Stub)
    };
    let mut counts = BTreeMap::new();
    for (id, stack, count) in stack_counts.list_sampled() {
        if let Some(FunctionTag::Dispatch(state)) = &stack_counts.get_function(stack).tag
            && let Some(caller) = profile.walk(id).find(is_payer).map(Frame::innermost)
        {
            let place = caller.position.map(|position| {
                (position.bytecodes.map(|bytecode| bytecode.from), position.line, position.column)
            });
            *counts
                .entry((caller.function.index(), place.unwrap_or_default(), &**state))
                .or_default() += count;
        }
    }
    let site = |((function, (bytecode, line, column), state), samples)| {
        let function = Id::at(function);
        let Function { name, file, .. } = &profile.functions[function];
        Site {
            function,
            method: name,
            file: file.as_deref(),
            bytecode,
            line,
            column,
            state,
            samples,
        }
    };
    let mut sites: Vec<_> = counts.into_iter().map(site).collect();
    sites.sort_by_key(|site| Reverse(site.samples));
    sites
}
