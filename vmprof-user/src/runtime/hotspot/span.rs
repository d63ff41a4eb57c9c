//! The bytecode that runs between two markers, across the inlined methods.

use std::cmp::Reverse;
use std::ops::Range;

use super::inline_tree::{InlineTree, NodeId, ROOT, Segment, Site};
use super::position_index::{MarkerKind, PositionMarker};
use super::scope_reader::ScopeReader;

/// The bytecode index of the method's exit.
const EXIT_BCI: u32 = u32::MAX;

/// A path from the site of one marker to that of the next.
#[derive(Clone, Debug)]
pub struct Span {
    /// `None` for the method's entry.
    pub behind: Option<Site>,
    /// `None` for the method's exit.
    pub ahead: Option<Site>,
    /// The innermost method that the path does not leave.
    pub node: NodeId,
    /// The bytecode indexes in `node` that are or lead to `behind` and `ahead`.
    pub behind_bci: u32,
    pub ahead_bci: u32,
    /// The loop of `node` whose backward jump the path takes.
    pub wrapped_loop: Option<Range<u32>>,
    /// Whether an end is a poll in `node`. It has the position of its loop's backward jump, but
    /// may be anywhere in the loop.
    pub has_poll: bool,
}

impl Span {
    /// Returns the path for each pair of a marker in `behind` and one in `ahead`. The code that
    /// they enclose lies on all of them, so the most specific one comes first.
    pub fn find_all(
        tree: &mut InlineTree,
        reader: &mut ScopeReader,
        behind: &[Option<PositionMarker>],
        ahead: &[Option<PositionMarker>],
    ) -> Option<Vec<Self>> {
        let mut spans = Vec::new();
        for &behind in if behind.is_empty() { &[None] } else { behind } {
            for &ahead in if ahead.is_empty() { &[None] } else { ahead } {
                let span = Self::new(tree, reader, behind, ahead)?;
                // A path around a loop is taken in each iteration, and one into the loop only once.
                let is_polled_loop = span.has_poll && span.wrapped_loop.is_some();
                let is_cycle = is_polled_loop || (behind.is_some() && behind == ahead);
                let length = match &span.wrapped_loop {
                    Some(body) => body.len() as u32,
                    None => span.behind_bci.abs_diff(span.ahead_bci),
                };
                spans.push(((Reverse(tree.nodes[span.node].depth), !is_cycle, length), span));
            }
        }
        spans.sort_by_key(|(rank, _)| *rank);
        Some(spans.into_iter().map(|(_, span)| span).collect())
    }

    fn new(
        tree: &mut InlineTree,
        reader: &mut ScopeReader,
        behind: Option<PositionMarker>,
        ahead: Option<PositionMarker>,
    ) -> Option<Self> {
        let mut add_marker = |marker: Option<PositionMarker>| match marker {
            Some(marker) => tree.add_scope(reader, marker.scope).map(Some),
            None => Some(None),
        };
        let (behind_site, ahead_site) = (add_marker(behind)?, add_marker(ahead)?);
        let from = behind_site.unwrap_or(Site { node: ROOT, bci: 0 });
        let to = ahead_site.unwrap_or(Site { node: ROOT, bci: EXIT_BCI });
        let node = tree.find_common_ancestor(from.node, to.node);
        let (behind_bci, ahead_bci) = (tree.project(from, node)?, tree.project(to, node)?);
        let (behind_kind, ahead_kind) =
            (behind.map(|marker| marker.kind), ahead.map(|marker| marker.kind));
        let is_poll = |kind, site: Site| kind == Some(MarkerKind::Poll) && site.node == node;
        let span = Self {
            has_poll: is_poll(behind_kind, from) || is_poll(ahead_kind, to),
            behind: behind_site,
            ahead: ahead_site,
            node,
            behind_bci,
            ahead_bci,
            wrapped_loop: None,
        };
        // One bytecode may have several checks and then a call, or an inlined method, in that order.
        let repeats = from.node != node || (to.node == node && behind_kind == ahead_kind);
        let goes_back = behind_bci > ahead_bci || (behind_bci == ahead_bci && repeats);
        if !goes_back && !span.has_poll {
            return Some(span);
        }
        if !goes_back {
            let body = tree.read_details(reader, node)?.method.body.clone();
            return Some(Self {
                wrapped_loop: body.find_enclosing_loop(behind_bci, ahead_bci),
                ..span
            });
        }
        let callers: Vec<_> = tree.walk_up(Site { node, bci: behind_bci }).collect();
        for Site { node, bci: behind_bci } in callers {
            let (ahead_bci, loops) =
                (tree.project(to, node)?, tree.read_details(reader, node)?.loops);
            let contains_both =
                |body: &&Range<u32>| body.contains(&behind_bci) && body.contains(&ahead_bci);
            if let Some(body) = loops.iter().find(contains_both) {
                let wrapped_loop = Some(body.clone());
                return Some(Self { node, behind_bci, ahead_bci, wrapped_loop, ..span });
            }
        }
        // The compiler has reordered the two.
        Some(span)
    }

    /// Returns the bytecode that the path may run, without the methods inlined within it.
    pub fn get_segments(&self, tree: &InlineTree) -> Vec<Segment> {
        let (node, mut segments) = (self.node, Vec::new());
        // An invoke that leads to an end of the path is covered by the segments of its callee.
        let leads_to = |end: Option<Site>| u32::from(end.is_some_and(|end| end.node != node));
        let first = self.behind_bci + leads_to(self.behind);
        let end = self.ahead_bci.saturating_add(1 - leads_to(self.ahead));
        let bcis = match &self.wrapped_loop {
            Some(body) if self.behind_bci >= self.ahead_bci && !self.has_poll => {
                segments.push(Segment { node, bcis: first..body.end });
                body.start..end
            }
            Some(body) => body.clone(),
            None if self.behind_bci <= self.ahead_bci => first..end,
            None => self.ahead_bci..self.behind_bci + 1,
        };
        segments.push(Segment { node, bcis });
        let walk_below = |end: Option<Site>| {
            let sites = end.into_iter().flat_map(|end| tree.walk_up(end));
            sites.take_while(|site| site.node != node).enumerate()
        };
        for (index, Site { node, bci }) in walk_below(self.behind) {
            segments.push(Segment { node, bcis: bci + u32::from(index > 0)..u32::MAX });
        }
        for (index, Site { node, bci }) in walk_below(self.ahead) {
            segments.push(Segment { node, bcis: 0..bci + u32::from(index == 0) });
        }
        segments
    }
}
