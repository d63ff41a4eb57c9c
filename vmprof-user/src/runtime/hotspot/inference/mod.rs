//! Infers the inlined method and the bytecodes of an instruction that has no usable descriptor.
//!
//! The markers around the instruction give the candidate bytecodes. A loop in the machine code and
//! the instruction's memory operand narrow them down. The sample goes to the innermost method that
//! contains all that remain, and the other methods among them become its inlines.

mod accesses;
mod loops;

use std::cmp::Reverse;

use super::inline_tree::{InlineTree, NodeId, Segment, Site};
use super::position_index::{MarkerKind, PositionIndex, PositionMarker};
use super::scope_reader::{PositionedScope, ScopeReader};
use super::span::Span;
use crate::arch::{Address, HostInstruction, Instruction, Memory};
use crate::runtime::frames::FunctionInfo;

/// How far back from a PC the code is decoded to find the instruction before it.
const MAX_STRAIGHT_BYTES: u32 = 4096;
/// A position that C2 has spread by mistake is on at least this many descriptors.
const MIN_STALE_DESCRIPTORS: usize = 4;

/// The inference for one nmethod. All offsets count from the start of its code.
pub struct Inference<'a, 'b> {
    pub tree: &'a mut InlineTree,
    pub reader: &'a mut ScopeReader<'b>,
    pub position_index: &'a PositionIndex,
}

impl Inference<'_, '_> {
    /// Whether the markers contradict `site`, which the compiler recorded for the code at `offset`
    /// and in `descriptor_count` descriptors in all.
    pub fn rules_out(&mut self, offset: u32, site: Site, descriptor_count: usize) -> Option<bool> {
        let span = self.find_spans(offset)?.into_iter().next()?;
        // Code that C2 shares between loops keeps the position of the first one.
        if let Some(bcis) = span.wrapped_loop.clone().filter(|_| span.has_poll)
            && !self.tree.contains(&Segment { node: span.node, bcis }, site)
        {
            return Some(true);
        }
        // After inlining a call late, as it does for boxing, C2 gives that call's position to the
        // nodes that its optimizations create (`CallGenerator::do_late_inline_helper`).
        let operation = self.tree.read_operation(self.reader, site);
        let is_invoke = operation.is_some_and(|operation| operation.is_invoke());
        if descriptor_count < MIN_STALE_DESCRIPTORS || !is_invoke {
            return Some(false);
        }
        let segments = span.get_segments(self.tree);
        Some(!segments.iter().any(|segment| self.tree.contains(segment, site)))
    }

    /// Whether the call that returns to `offset` lies on no path through `site`. A call with no
    /// descriptor of its own gets that of the next instruction that has one, wherever that is.
    pub fn rules_out_call(&mut self, offset: u32, site: Site) -> Option<bool> {
        let segments = self.find_all_segments(offset)?;
        Some(!segments.iter().any(|segment| self.tree.contains(segment, site)))
    }

    /// Returns the scopes of a call that has no descriptor and returns to `offset`. They end in the
    /// innermost method that contains every path through the call, which has no inlines.
    pub fn infer_caller(&mut self, offset: u32) -> Option<Vec<PositionedScope>> {
        let segments = self.find_all_segments(offset)?;
        self.create_scopes(self.find_owner(&segments)?, &segments)
    }

    /// Returns the scopes of a sample that was interrupted at `offset`.
    pub fn infer_leaf(&mut self, offset: u32) -> Option<Vec<PositionedScope>> {
        let segments = self.find_candidates(offset)?;
        let owner = self.find_owner(&segments)?;
        let mut scopes = self.create_scopes(owner, &segments)?;
        let (function, position) = scopes.last()?.clone();
        let mut inlines: Vec<_> = (segments.iter())
            .filter_map(|segment| Some(self.tree.read_details(self.reader, segment.node)?.method))
            .filter(|method| method.info.function.name != function.function.name)
            .collect();
        if !inlines.is_empty() {
            // The name has room for a few, and the longest are likeliest to own the sample.
            inlines.sort_by_key(|method| Reverse(method.body.len()));
            let names = inlines.iter().map(|method| method.info.function.name.as_str());
            scopes.push((FunctionInfo::with_inlines(&function, names), position));
        }
        Some(scopes)
    }

    /// Returns the bytecodes that a sample at `offset` may belong to.
    fn find_candidates(&mut self, offset: u32) -> Option<Vec<Segment>> {
        // A timer interrupt is taken once the instruction that was running has completed.
        let instruction = self.read_previous_instruction(offset);
        let start = instruction.map_or(offset, |instruction| instruction.start().0 as u32);
        let spans = match instruction.and(self.position_index.find_scope(start)) {
            Some(PositionMarker { scope, kind: MarkerKind::Call, .. }) => {
                return Some(vec![self.tree.add_scope(self.reader, scope)?.into()]);
            }
            // The access that doubles as a null check comes from a bytecode at or after the check.
            Some(PositionMarker { kind: MarkerKind::NullCheck, .. }) => self.find_spans(offset)?,
            _ => self.find_spans(start)?,
        };
        let span = spans.first()?;
        let mut segments = span.get_segments(self.tree);
        if self.position_index.is_in_plain_loop(start) {
            // Between predicates and a later poll, the loops before the predicates have ended.
            let is_guarded = self.find_guarded_loop(span.behind).is_some();
            let mut remaining = if is_guarded && span.behind_bci < span.ahead_bci {
                Span { wrapped_loop: None, ..span.clone() }.get_segments(self.tree)
            } else {
                segments.clone()
            };
            self.tree.expand(self.reader, &mut remaining);
            let loops = self.find_source_loops(span, &remaining);
            if !loops.is_empty() {
                segments = loops;
            }
        } else {
            // What is hoisted out of a loop lies next to the loop's predicates.
            for end in [span.behind, span.ahead] {
                segments.extend(self.find_guarded_loop(end));
            }
        }
        self.tree.expand(self.reader, &mut segments);
        let access = instruction.and_then(|instruction| instruction.get_memory_access());
        let matches = access.map(|access| self.match_access(access, &segments));
        Some(matches.filter(|matches| !matches.is_empty()).unwrap_or(segments))
    }

    fn read_previous_instruction(&self, offset: u32) -> Option<HostInstruction> {
        let boundary = self.position_index.get_previous_boundary(offset);
        if self.position_index.follows_jump(offset) || offset - boundary > MAX_STRAIGHT_BYTES {
            return None;
        }
        let memory: &dyn Memory = self.reader.memory;
        let start = self.reader.blob.code.start + boundary.into();
        let code = memory.read_bytes(start, (offset - boundary).into())?;
        HostInstruction::decode(&code, Address(boundary.into())).last()
    }

    fn find_spans(&mut self, offset: u32) -> Option<Vec<Span>> {
        let position_index = self.position_index;
        let is_usable = &mut |marker: &PositionMarker| !self.leads_to_merge(marker);
        let behind = position_index.list_preceding(offset, is_usable);
        let ahead = position_index.ahead(offset, is_usable);
        Span::find_all(self.tree, self.reader, &behind, &ahead)
    }

    fn find_all_segments(&mut self, offset: u32) -> Option<Vec<Segment>> {
        let spans = self.find_spans(offset)?;
        Some(spans.iter().flat_map(|span| span.get_segments(self.tree)).collect())
    }

    /// Whether the slow path of `check` belongs to a later bytecode branch at which several paths
    /// meet, as the `return null`s of an inlined method do at its caller's test for null.
    fn leads_to_merge(&mut self, check: &PositionMarker) -> bool {
        if !check.is_shared {
            return false;
        }
        let site = self.tree.add_scope(self.reader, check.scope);
        let operation = site.and_then(|site| self.tree.read_operation(self.reader, site));
        operation.is_some_and(|operation| operation.is_branch())
            && self.find_guarded_loop(site).is_none()
    }

    /// Returns the invoke of the outermost intrinsic around `segment`, or else `segment`. The
    /// compiler may have used code of its own for such a method, which counts as its caller's.
    fn exclude_intrinsics(&self, segment: &Segment) -> Segment {
        let Some(linkage) = self.reader.get_linkage() else { return segment.clone() };
        let sites = self.tree.walk_up(Site { node: segment.node, bci: 0 });
        let nodes = sites.map(|site| &self.tree.nodes[site.node]);
        let inferred = nodes.take_while(|node| !node.has_scope);
        let intrinsic = inferred.filter(|node| linkage.is_intrinsic(node.address)).last();
        intrinsic.and_then(|node| node.caller).map_or_else(|| segment.clone(), Segment::from)
    }

    /// Returns the innermost method that contains all `segments`.
    fn find_owner(&self, segments: &[Segment]) -> Option<NodeId> {
        let nodes = segments.iter().map(|segment| segment.node);
        nodes.reduce(|one, other| self.tree.find_common_ancestor(one, other))
    }

    /// Returns the inexact scopes down to `owner`, outermost first. The position in `owner` covers
    /// every bytecode that is in `segments` or leads to one.
    fn create_scopes(
        &mut self,
        owner: NodeId,
        segments: &[Segment],
    ) -> Option<Vec<PositionedScope>> {
        let ranges = segments.iter().filter_map(|segment| {
            if segment.node == owner {
                return Some(segment.bcis.clone()).filter(|bcis| !bcis.is_empty());
            }
            let invoke = self.tree.project(Site { node: segment.node, bci: 0 }, owner)?;
            Some(invoke..invoke + 1)
        });
        let bounds = ranges.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
        let method = self.tree.read_details(self.reader, owner)?.method;
        let position = bounds.and_then(|bcis| method.body.within(bcis));
        let position = position.or_else(|| method.body.within(0..u32::MAX));
        let mut scopes = vec![(method.info.clone(), position)];
        let callers: Vec<_> = self.tree.walk_up(Site { node: owner, bci: 0 }).skip(1).collect();
        for Site { node, bci } in callers {
            let method = self.tree.read_details(self.reader, node)?.method;
            scopes.push((method.info.clone(), method.body.get_position(bci, false)));
        }
        scopes.reverse();
        Some(scopes)
    }
}
