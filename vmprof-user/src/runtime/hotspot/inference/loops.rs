//! Finds the bytecode loop that a machine loop with no safepoint or check was compiled from.

use super::super::inline_tree::{Details, Segment, Site};
use super::super::span::Span;
use super::Inference;

/// With more candidates than this, the loops are not told apart from the rest of their span.
const MAX_LOOPS: usize = 64;

impl Inference<'_, '_> {
    /// Returns the loop whose predicates have the position `site`.
    pub(super) fn find_guarded_loop(&mut self, site: Option<Site>) -> Option<Segment> {
        let Site { node, bci } = site?;
        let Details { method, loops } = self.tree.read_details(self.reader, node)?;
        let mut around = loops.iter().filter(|body| body.contains(&bci));
        let body = around
            .find(|body| body.start == bci || method.body.find_loop_test(body) == Some(bci))?;
        Some(Segment { node, bcis: body.clone() })
    }

    /// Returns the loops that an innermost machine loop within `span` may come from. `segments`
    /// are those of `span`, with the methods inlined in them.
    pub(super) fn find_source_loops(&mut self, span: &Span, segments: &[Segment]) -> Vec<Segment> {
        let previous_loop = self.find_guarded_loop(span.behind);
        let mut loops = Vec::new();
        for Segment { node, bcis } in segments {
            let Some(details) = self.tree.read_details(self.reader, *node) else { continue };
            // The intrinsics of `Unsafe` replace their retry loops with one atomic instruction.
            if details.method.info.function.name.contains(".misc.Unsafe.getAnd")
                && !self.tree.nodes[*node].has_scope
            {
                continue;
            }
            for body in details.loops.iter() {
                let overlaps = body.start < bcis.end && bcis.start < body.end;
                // A marker in the first test or among the predicates comes before the loop.
                let test = details.method.body.find_loop_test(body).unwrap_or(body.start);
                let entry = Segment { node: *node, bcis: body.start..test + 1 };
                let is_next = span.ahead.is_some_and(|site| self.tree.contains(&entry, site));
                let body = Segment { node: *node, bcis: body.clone() };
                let has_started = span.behind.is_some_and(|site| self.tree.contains(&body, site));
                if (has_started || (overlaps && !is_next)) && !loops.contains(&body) {
                    loops.push(body);
                }
                if loops.len() > MAX_LOOPS {
                    return Vec::new();
                }
            }
        }
        let strip_mined_loop = (span.wrapped_loop.clone())
            .filter(|_| span.has_poll && self.reader.vm.has_strip_mining)
            .map(|bcis| Segment { node: span.node, bcis });
        // A loop within a loop's bytecode may be on a path that leaves it, so the outer one stays a
        // candidate if a marker points to it.
        let is_candidate = |outer: &&Segment| {
            let is_nested = |inner: &Segment| {
                let head = Site { node: inner.node, bci: inner.bcis.start };
                inner != *outer && self.tree.contains(outer, head)
            };
            [previous_loop.as_ref(), strip_mined_loop.as_ref()].contains(&Some(outer))
                || !loops.iter().any(is_nested)
        };
        loops.iter().filter(is_candidate).map(|body| self.exclude_intrinsics(body)).collect()
    }
}
