//! Counts samples by how well they are resolved.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::stack_counts::StackCounts;
use crate::profile::{Caller, Filtered, FunctionKind, FunctionTag};

#[derive(Default, Serialize)]
pub struct Samples<'a> {
    pub total: u64,
    pub named: u64,
    pub lost: u64,
    pub truncated: u64,
    /// Those with an unresolved frame anywhere in the stack.
    pub partly_unresolved: u64,
    /// Those whose innermost method has an inexact position, even below a stub or native code.
    pub approximate: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filtered_out: Option<u64>,
    pub missed: BTreeMap<&'a str, u64>,
}

/// What is true of a stack because of its frame or of one of its callers.
#[derive(Clone, Copy, Default)]
struct StackFlags {
    is_truncated: bool,
    has_unresolved_frame: bool,
    is_approximate: bool,
}

pub fn count_samples<'a>(stack_counts: &StackCounts<'a>) -> Samples<'a> {
    let profile = stack_counts.profile;
    let describe_frame = |frame| {
        let function = profile.get_function(frame);
        let is_inexact = frame.innermost().position.is_some_and(|position| !position.exact);
        let is_approximate =
            (is_inexact || function.kind == FunctionKind::Method).then_some(is_inexact);
        (matches!(function.tag, Some(FunctionTag::Unresolved(_))), is_approximate)
    };
    let frames: Vec<_> = profile.frames.values().map(describe_frame).collect();
    let stack_flags = profile.propagate_from_callers(|stack, caller: Option<StackFlags>| {
        let (caller, (is_unresolved, is_approximate)) =
            (caller.unwrap_or_default(), frames[stack.frame.index()]);
        StackFlags {
            is_truncated: caller.is_truncated || stack.caller == Caller::Truncated,
            has_unresolved_frame: caller.has_unresolved_frame || is_unresolved,
            is_approximate: is_approximate.unwrap_or(caller.is_approximate),
        }
    });
    let mut samples = Samples {
        total: stack_counts.get_total(),
        lost: profile.progress.lost,
        filtered_out: profile.filtered.as_ref().map(Filtered::count_excluded),
        ..Samples::default()
    };
    for (id, stack, count) in stack_counts.list_sampled() {
        match &stack_counts.get_function(stack).tag {
            Some(FunctionTag::Unresolved(reason)) => {
                *samples.missed.entry(reason).or_default() += count
            }
            _ => samples.named += count,
        }
        let flags = stack_flags[id.index()];
        samples.truncated += count * u64::from(flags.is_truncated);
        samples.partly_unresolved += count * u64::from(flags.has_unresolved_frame);
        samples.approximate += count * u64::from(flags.is_approximate);
    }
    samples
}
