//! Points in compiled code whose bytecode position is known, where the VM describes only safepoints.
//!
//! Safepoints are sparse, but every check that can fail branches to a slow path that calls the VM,
//! and that call's position is about the check's own. The markers on both sides of a pc bound it.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use crate::arch::{Address, Flow, Instruction};

/// A slow path only sets up arguments before its call.
const SLOW_PATH_INSTRUCTIONS: usize = 24;
const MAX_SEARCH_STEPS: usize = 32;
const MAX_MARKERS_PER_SIDE: usize = 6;

/// An offset into an nmethod's scope data.
pub type ScopeOffset = NonZeroU32;

/// The kind of instruction that a [`PositionMarker`] is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MarkerKind {
    Call,
    /// A branch to a slow path.
    Check,
    /// A memory access whose fault stands for a null check.
    NullCheck,
    Poll,
}

/// An instruction whose scope is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PositionMarker {
    pub scope: ScopeOffset,
    pub kind: MarkerKind,
    /// Whether other checks lead to the same slow path.
    pub is_shared: bool,
}

impl PositionMarker {
    fn new(scope: ScopeOffset, kind: MarkerKind) -> Self {
        Self { scope, kind, is_shared: false }
    }
}

/// Decides whether a search stops at a marker.
pub type MarkerFilter<'a> = &'a mut dyn FnMut(&PositionMarker) -> bool;

/// What an nmethod records about its code. Each list is sorted by code offset.
#[derive(Default)]
pub struct CodeTables<'a> {
    pub descriptors: &'a [(u32, ScopeOffset)],
    /// If set, only the descriptors of calls and polls count.
    pub describes_all_code: bool,
    /// Each instruction that may fault, with the offset of its slow path.
    pub null_checks: &'a [[u32; 2]],
    /// The start of each call of a Java method, which is never a slow path.
    pub java_calls: &'a [u32],
}

/// The control flow of an nmethod between its markers.
pub struct PositionIndex {
    /// The instructions that jump, return or are markers, in order.
    steps: Box<[IndexedInstruction]>,
    /// The target and step of each jump, in order.
    jumps: Box<[(u32, u32)]>,
}

struct IndexedInstruction {
    start: u32,
    end: u32,
    target: Option<u32>,
    falls_through: bool,
    marker: Option<PositionMarker>,
}

impl IndexedInstruction {
    fn get_backward_target(&self) -> Option<u32> {
        self.target.filter(|&target| target <= self.start)
    }
}

impl PositionIndex {
    /// Decodes all of `code`.
    pub fn find<I: Instruction>(code: &[u8], tables: &CodeTables) -> Self {
        // Offsets only rise, so each table is consumed from its start.
        let (mut descriptors, mut null_checks) = (tables.descriptors, tables.null_checks);
        let mut find_scope = |offset| {
            while let [first, rest @ ..] = descriptors
                && first.0 < offset
            {
                descriptors = rest;
            }
            descriptors.first().filter(|first| first.0 == offset).map(|first| first.1)
        };
        let (mut steps, mut jumps, mut checks) = (Vec::new(), Vec::new(), Vec::new());
        // The code that runs straight on into each call of the VM that has a descriptor.
        let mut slow_paths: Vec<(RangeInclusive<u32>, ScopeOffset)> = Vec::new();
        let (mut starts, mut straight, mut call_end) = ([0; SLOW_PATH_INSTRUCTIONS], 0, None);
        for instruction in I::decode(code, Address(0)) {
            let (start, end) = (instruction.start().0 as u32, instruction.end().0 as u32);
            let flow = instruction.flow();
            let mut marker = find_scope(start).and_then(|scope| {
                if instruction.is_safepoint_poll() {
                    return Some(PositionMarker::new(scope, MarkerKind::Poll));
                }
                let is_null_check = !tables.describes_all_code && call_end != Some(start);
                is_null_check.then_some(PositionMarker::new(scope, MarkerKind::NullCheck))
            });
            let mut check = None;
            while let [[offset, slow_path], rest @ ..] = null_checks
                && *offset <= start
            {
                check = (*offset == start).then_some((*slow_path, MarkerKind::NullCheck));
                null_checks = rest;
            }
            starts[straight % SLOW_PATH_INSTRUCTIONS] = start;
            straight += 1;
            if flow == Flow::Next && marker.is_none() && check.is_none() {
                continue;
            }
            if flow.is_call() {
                call_end = Some(end);
                marker = find_scope(end).map(|scope| PositionMarker::new(scope, MarkerKind::Call));
                if let Some(call) = marker
                    && tables.java_calls.binary_search(&start).is_err()
                {
                    let first = straight.saturating_sub(SLOW_PATH_INSTRUCTIONS);
                    slow_paths.push((starts[first % SLOW_PATH_INSTRUCTIONS]..=start, call.scope));
                }
            }
            if flow != Flow::Next {
                straight = 0;
            }
            let target = flow.target().filter(|_| !flow.is_call()).map(|target| target.0 as u32);
            if let Some(target) = target {
                jumps.push((target, steps.len() as u32));
                if matches!(flow, Flow::Branch(_)) && target > start {
                    check = Some((target, MarkerKind::Check));
                }
            }
            checks.extend(check.map(|(slow_path, kind)| (steps.len(), slow_path, kind)));
            let falls_through = matches!(flow, Flow::Next | Flow::Call(_) | Flow::Branch(_));
            steps.push(IndexedInstruction { start, end, target, falls_through, marker });
        }
        let find_slow_path = |target| {
            let index = slow_paths.partition_point(|(code, _)| *code.end() < target);
            slow_paths.get(index)?.0.contains(&target).then_some(index)
        };
        let mut entry_counts = vec![0u32; slow_paths.len()];
        let targets = jumps.iter().map(|&(target, _)| target);
        for target in targets.chain(tables.null_checks.iter().map(|&[_, target]| target)) {
            if let Some(index) = find_slow_path(target) {
                entry_counts[index] += 1;
            }
        }
        for (step, target, kind) in checks {
            if let Some(index) = find_slow_path(target) {
                let (scope, is_shared) = (slow_paths[index].1, entry_counts[index] > 1);
                steps[step].marker.get_or_insert(PositionMarker { scope, kind, is_shared });
            }
        }
        jumps.sort_unstable();
        Self { steps: steps.into(), jumps: jumps.into() }
    }

    /// Splits the steps into those that start before `offset` and the rest.
    fn split_steps(&self, offset: u32) -> (&[IndexedInstruction], &[IndexedInstruction]) {
        self.steps.split_at(self.steps.partition_point(|step| step.start < offset))
    }

    /// Returns the marker that starts at `offset`.
    pub fn find_scope(&self, offset: u32) -> Option<PositionMarker> {
        self.split_steps(offset).1.first().filter(|step| step.start == offset)?.marker
    }

    /// Returns the start of the last step before `offset`, which is a known instruction boundary.
    pub fn get_previous_boundary(&self, offset: u32) -> u32 {
        self.split_steps(offset).0.last().map_or(0, |step| step.start)
    }

    /// Whether the code at `offset` can be reached only by a jump.
    pub fn follows_jump(&self, offset: u32) -> bool {
        let previous = self.split_steps(offset).0.last();
        previous.is_some_and(|step| step.end == offset && !step.falls_through)
    }

    /// Whether `offset` is in a loop that contains neither a marker nor another loop.
    pub fn is_in_plain_loop(&self, offset: u32) -> bool {
        let (before, after) = self.split_steps(offset);
        let ends_search = |step: &&IndexedInstruction| {
            step.marker.is_some() || step.get_backward_target().is_some()
        };
        let closing_jump = after.iter().take(MAX_SEARCH_STEPS).find(ends_search);
        let Some(head) = closing_jump.and_then(IndexedInstruction::get_backward_target) else {
            return false;
        };
        let previous = before.iter().rev().take_while(|step| step.start >= head).find(ends_search);
        head <= offset && previous.is_none()
    }

    /// Returns those that the code may have passed last on its way to `offset`, nearest first.
    /// `None` stands for the method's entry.
    pub fn list_preceding(
        &self,
        offset: u32,
        is_usable: MarkerFilter,
    ) -> Vec<Option<PositionMarker>> {
        search(offset, |offset, visit| {
            let previous = self.split_steps(offset).0.last();
            let first_jump = previous
                .map_or(0, |step| self.jumps.partition_point(|&(target, _)| target <= step.start));
            let jumps = self.jumps[first_jump..].iter().take(MAX_SEARCH_STEPS);
            let sources = jumps
                .take_while(|&&(target, _)| target <= offset)
                .map(|&(_, step)| &self.steps[step as usize]);
            if previous.is_none() {
                visit(Found::End(None));
            }
            for step in previous.filter(|step| step.falls_through).into_iter().chain(sources) {
                let marker = step.marker.filter(&mut *is_usable);
                visit(marker.map_or(Found::Offset(step.start), |end| Found::End(Some(end))));
            }
        })
    }

    /// Returns those that the code may reach first from `offset`, nearest first. `None` stands for
    /// the method's exit, or a computed jump.
    pub fn ahead(&self, offset: u32, is_usable: MarkerFilter) -> Vec<Option<PositionMarker>> {
        search(offset, |offset, visit| {
            let Some(step) = self.split_steps(offset).1.first() else { return };
            let marker = step.marker.filter(&mut *is_usable);
            if marker.is_some() || (step.target.is_none() && !step.falls_through) {
                return visit(Found::End(marker));
            }
            let next = step.falls_through.then_some(step.end);
            next.into_iter().chain(step.target).for_each(|offset| visit(Found::Offset(offset)));
        })
    }
}

enum Found {
    End(Option<PositionMarker>),
    Offset(u32),
}

/// A bounded breadth-first search from `start`. `expand` reports the neighbours of an offset.
fn search(
    start: u32,
    mut expand: impl FnMut(u32, &mut dyn FnMut(Found)),
) -> Vec<Option<PositionMarker>> {
    let (mut ends, mut offsets) = (Vec::new(), vec![start]);
    for index in 0..MAX_SEARCH_STEPS {
        let Some(&offset) = offsets.get(index) else { break };
        expand(offset, &mut |found| match found {
            Found::End(end) if !ends.contains(&end) => ends.push(end),
            Found::Offset(offset) if !offsets.contains(&offset) => offsets.push(offset),
            _ => {}
        });
    }
    ends.truncate(MAX_MARKERS_PER_SIDE);
    ends
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::MarkerKind::*;
    use super::*;
    use crate::arch::{Arm64, X86_64};
    use crate::testing::create_seeded_config;

    const SCOPE: ScopeOffset = ScopeOffset::new(40).unwrap();

    fn create_marker(kind: MarkerKind) -> Option<PositionMarker> {
        Some(PositionMarker::new(SCOPE, kind))
    }

    #[test]
    fn a_check_takes_the_position_of_its_slow_path() {
        // 0 nop, 1 je 5, 3 nop, 4 ret, 5 nop, 6 call, 11 jmp 3, 13 nop
        let code = [0x90, 0x74, 2, 0x90, 0xc3, 0x90, 0xe8, 0, 1, 0, 0, 0xeb, 0xf6, 0x90];
        let tables = CodeTables { descriptors: &[(11, SCOPE)], ..Default::default() };
        let position_index = PositionIndex::find::<X86_64>(&code, &tables);
        let [check, call] = [Check, Call].map(create_marker);
        assert_eq!([0, 1, 6].map(|offset| position_index.find_scope(offset)), [None, check, call]);
        assert_eq!(
            [1, 3, 5, 13].map(|offset| position_index.list_preceding(offset, &mut |_| true)),
            [vec![None], vec![check, call], vec![check], vec![]]
        );
        assert_eq!(
            [0, 3, 5].map(|offset| position_index.ahead(offset, &mut |_| true)),
            [[check], [None], [call]]
        );

        let with_null_check = CodeTables { null_checks: &[[3, 5]], ..tables };
        let position_index = PositionIndex::find::<X86_64>(&code, &with_null_check);
        let shared = |kind| Some(PositionMarker { scope: SCOPE, kind, is_shared: true });
        assert_eq!(
            [1, 3].map(|offset| position_index.find_scope(offset)),
            [Check, NullCheck].map(shared)
        );

        let with_java_call = CodeTables { java_calls: &[6], ..tables };
        assert_eq!(PositionIndex::find::<X86_64>(&code, &with_java_call).find_scope(1), None);
    }

    #[test]
    fn arm64_checks_and_polls_are_markers() {
        // 0 cbz 16, 4 poll, 8 nop, 12 ret, 16 nop, 20 bl
        let code = [0xb400_0080, 0xb940_011f, 0xd503_201f, 0xd65f_03c0, 0xd503_201f, 0x9400_0100];
        let other = ScopeOffset::new(50).unwrap();
        let descriptors = &[(0, other), (4, other), (8, other), (24, SCOPE)];
        let tables = CodeTables { descriptors, describes_all_code: true, ..Default::default() };
        let position_index =
            PositionIndex::find::<Arm64>(&code.map(u32::to_le_bytes).concat(), &tables);
        let poll = Some(PositionMarker::new(other, Poll));
        assert_eq!(
            [0, 4, 8, 20].map(|offset| position_index.find_scope(offset)),
            [create_marker(Check), poll, None, create_marker(Call)]
        );
    }

    #[test]
    fn an_inner_loop_comes_after_the_poll_of_the_loop_around_it() {
        // 0 nop, 1 nop, 2 jl 1, 4 poll, 7 jl 0, 9 ret
        let code = [0x90, 0x90, 0x7c, 0xfd, 0x41, 0x85, 0x00, 0x7c, 0xf7, 0xc3];
        let descriptors = &[(1, SCOPE), (4, SCOPE)];
        let tables = CodeTables { descriptors, describes_all_code: true, ..Default::default() };
        let position_index = PositionIndex::find::<X86_64>(&code, &tables);
        assert_eq!(position_index.list_preceding(2, &mut |_| true), [None, create_marker(Poll)]);
        let in_plain_loop = (0..10).filter(|&offset| position_index.is_in_plain_loop(offset));
        assert_eq!(in_plain_loop.collect::<Vec<_>>(), [1, 2]);
    }

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        #[test]
        fn searches_in_arbitrary_code_are_bounded(
            code in vec(prop_oneof![any::<u8>(), 0x70..0x80u8, Just(0xe8)], 0..200),
            offsets in vec(0..200u32, 0..40),
            null_checks in vec([0..200u32, 0..200u32], 0..10),
        ) {
            let to_descriptor = |&offset| (offset, SCOPE.saturating_add(offset));
            let descriptors: &Vec<_> = &offsets.iter().map(to_descriptor).collect();
            let tables = CodeTables { descriptors, null_checks: &null_checks, ..Default::default() };
            let position_index = PositionIndex::find::<X86_64>(&code, &tables);
            for offset in 0..210 {
                prop_assert!(position_index.get_previous_boundary(offset) <= offset);
                prop_assert!(!position_index.is_in_plain_loop(offset) || (offset as usize) < code.len());
                for side in [position_index.list_preceding(offset, &mut |_| true), position_index.ahead(offset, &mut |_| true)] {
                    prop_assert!(side.len() <= MAX_MARKERS_PER_SIDE);
                    for marker in side.into_iter().flatten() {
                        prop_assert!(offsets.contains(&(marker.scope.get() - SCOPE.get())));
                    }
                }
            }
        }
    }
}
