//! What a sample was doing: running in a tier, collecting garbage, in the kernel, and so on.

use super::interner::Interner;
use crate::profile::{
    CodeCategory, Frame, Function, FunctionKind, FunctionTag, Id, Profile, Stack,
};

const INTERPRETER: &str = "interpreter";

pub struct Activities<'a> {
    pub names: Vec<&'a str>,
    by_stack: Vec<u32>,
}

impl<'a> Activities<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut names = Interner::default();
        let describe = |frame: &'a Frame| {
            let mut functions =
                frame.scopes.iter().rev().map(|scope| &profile.functions[scope.function]);
            // Generated code ends what its callers declared.
            let declares = functions.find_map(|function| match &function.tag {
                Some(FunctionTag::Activity(activity)) => Some(Some(names.intern(&**activity))),
                _ => (function.section == CodeCategory::Generated).then_some(None),
            });
            let (name, can_inherit) = classify_frame(profile, frame);
            (declares, names.intern(name), can_inherit)
        };
        let frames: Vec<_> = profile.frames.values().map(describe).collect();
        let mut by_stack = Vec::with_capacity(profile.stacks.len());
        profile.propagate_from_callers(|stack, caller: Option<Option<u32>>| {
            let (declares, own, can_inherit) = frames[stack.frame.index()];
            let declared = declares.or(caller).flatten();
            by_stack.push(declared.filter(|_| can_inherit).unwrap_or(own));
            declared
        });
        Self { names: names.values, by_stack }
    }

    /// An index into `names`.
    pub fn classify_stack(&self, stack: Id<Stack>) -> usize {
        self.by_stack[stack.index()] as usize
    }
}

/// A frame's tier or kind, and whether an activity that a caller declares takes its place.
pub fn classify_frame<'a>(profile: &'a Profile, frame: &Frame) -> (&'a str, bool) {
    classify_code(profile.get_function(frame), profile.codes[frame.code].tier.as_deref())
}

pub fn classify_code<'a>(function: &Function, tier: Option<&'a str>) -> (&'a str, bool) {
    match (function.module.as_deref(), function.kind, tier, function.section) {
        (Some(Function::KERNEL), ..) => ("kernel", false),
        (_, FunctionKind::Pic, ..) => ("pic", false),
        (None, FunctionKind::Unknown, ..) => ("unknown", false),
        (.., Some(tier), _) => (tier, false),
        (.., CodeCategory::Generated) => ("stub", true),
        (.., CodeCategory::Vm) => ("vm", true),
        (.., CodeCategory::Rest) => ("native", true),
    }
}

/// A colour for each activity, by the names that the HTML report's themes define.
/// Tiers have no fixed names, so they take theirs in turn, from the last in the alphabet.
pub fn assign_colors(profile: &Profile, names: &[&str]) -> Vec<&'static str> {
    const TIERS: [&str; 4] = ["teal", "green", "lime", "olive"];
    let mut tiers: Vec<_> =
        profile.codes.values().filter_map(|code| code.tier.as_deref()).collect();
    tiers.sort_unstable();
    tiers.dedup();
    tiers.retain(|&tier| tier != INTERPRETER);
    let colour = |&name: &&str| match name {
        INTERPRETER => "magenta",
        "pic" => "purple",
        "stub" => "blue",
        "vm" => "yellow",
        "native" => "brown",
        "kernel" => "orange",
        "gc" => "red",
        "unknown" => "grey",
        _ => {
            let rank = tiers.iter().rev().position(|&tier| tier == name);
            rank.map_or("slate", |rank| TIERS[rank % TIERS.len()])
        }
    };
    names.iter().map(colour).collect()
}
