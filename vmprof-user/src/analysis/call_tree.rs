//! The sampled stacks as trees with a node for each call, inlined ones too.

use super::interner::Interner;
use super::stack_counts::StackCounts;
use super::tree::{Visit, walk_depth_first};
use crate::profile::{Caller, Frame, Id, Profile, Scope};

/// Stands at the root of a stack that does not reach its thread's.
pub const TRUNCATED: &str = "[truncated]";

/// One of a frame's scopes.
#[derive(Clone, Copy)]
pub struct InlineFrame<'a> {
    pub frame: &'a Frame,
    /// How deep it is inlined.
    pub depth: usize,
}

impl<'a> InlineFrame<'a> {
    pub fn get_scope(self) -> &'a Scope {
        &self.frame.scopes[self.depth]
    }
}

/// What the labels of [`CallTree::new`] stand for. The first, `None`, is [`TRUNCATED`].
pub fn list_inline_frames(profile: &Profile) -> impl Iterator<Item = Option<InlineFrame<'_>>> {
    let frames = profile.frames.values();
    let inline_frames = frames
        .flat_map(|frame| (0..frame.scopes.len()).map(move |depth| InlineFrame { frame, depth }));
    [None].into_iter().chain(inline_frames.map(Some))
}

/// Nodes are in depth-first order.
pub struct CallTree {
    pub depths: Vec<u32>,
    /// Indexes into [`inline_frames`].
    pub labels: Vec<u32>,
    /// By stack: its innermost node, if it has samples in or under it.
    pub leaves: Vec<u32>,
}

impl CallTree {
    pub fn new(stack_counts: &StackCounts) -> Self {
        let profile = stack_counts.profile;
        let mut next = 1;
        let mut labels_of = |frame: &Frame| {
            let first = next;
            next += frame.scopes.len() as u32;
            first..next
        };
        let frames: Vec<_> = profile.frames.values().map(&mut labels_of).collect();
        let (mut depths, mut labels) = (Vec::new(), Vec::new());
        let (mut leaves, mut depth) = (vec![0; profile.stacks.len()], 0);
        stack_counts.walk_depth_first(|visit| {
            let (Visit::Enter(index) | Visit::Leave(index)) = visit;
            let stack = profile.stacks[Id::at(index)];
            let mark = (stack.caller == Caller::Truncated).then_some(0);
            let own = mark.into_iter().chain(frames[stack.frame.index()].clone());
            if let Visit::Leave(_) = visit {
                depth -= own.count() as u32;
                return;
            }
            for label in own {
                depths.push(depth);
                labels.push(label);
                depth += 1;
            }
            leaves[index] = labels.len() as u32 - 1;
        });
        Self { depths, labels, leaves }
    }
}

/// Calls by some coarser label, so that offsets and tiers fall together. Parents come first.
#[derive(Default)]
pub struct MergedTree(Interner<(Option<u32>, u32)>);

impl MergedTree {
    /// `labels` has one for each of the [`inline_frames`]. Gives the innermost node of each stack that has
    /// samples in or under it.
    pub fn add(&mut self, stack_counts: &StackCounts, labels: &[u32]) -> Vec<u32> {
        let calls = CallTree::new(stack_counts);
        let mut path = Vec::new();
        let merge = |(&depth, &inline_frame): (&u32, &u32)| {
            path.truncate(depth as usize);
            let node = self.0.intern((path.last().copied(), labels[inline_frame as usize]));
            path.push(node);
            node
        };
        let nodes: Vec<_> = calls.depths.iter().zip(&calls.labels).map(merge).collect();
        calls.leaves.iter().map(|&leaf| nodes.get(leaf as usize).copied().unwrap_or(0)).collect()
    }

    /// Each one's parent and label.
    pub fn list_nodes(&self) -> &[(Option<u32>, u32)] {
        &self.0.values
    }

    /// By node, given what [`Self::add`] gave.
    pub fn count_self_samples(&self, stack_counts: &StackCounts, leaves: &[u32]) -> Vec<u64> {
        let mut own = vec![0; self.list_nodes().len()];
        stack_counts
            .list_sampled()
            .for_each(|(id, _, count)| own[leaves[id.index()] as usize] += count);
        own
    }

    pub fn walk_depth_first(&self, visit: impl FnMut(Visit)) {
        let links =
            self.list_nodes().iter().map(|(parent, _)| parent.map(|parent| parent as usize));
        walk_depth_first(self.list_nodes().len(), links.enumerate(), visit);
    }
}
