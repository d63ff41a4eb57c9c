//! Gives each distinct stack one id.
//!
//! A new stack is mostly a run of new entries, each called by the one before. Those are found by
//! their position, so only the first of a run needs a place in the hash table.

use foldhash::HashMap;

use crate::profile::{Caller, EncodedStack, Frame, Id, Stack};

/// Past these, stacks are interned afresh: a file may list one twice, but memory stays bounded.
const MAX_ENTRIES: usize = 4 << 20;
const MAX_RUNS: usize = 400_000;
const BEGINS_RUN: u32 = u32::MAX;

#[derive(Default)]
pub struct StackTable {
    runs: HashMap<Stack, Id<Stack>>,
    /// For each entry after those that are evicted: its frame, unless it begins a run.
    entries: Vec<u32>,
    forgotten: usize,
    pub new: Vec<EncodedStack>,
}

impl StackTable {
    /// `frames` come root first, and there is at least one.
    pub fn intern(&mut self, frames: impl Iterator<Item = Id<Frame>>, whole: bool) -> Id<Stack> {
        if self.entries.len() > MAX_ENTRIES || self.runs.len() > MAX_RUNS {
            self.clear();
        }
        let root = if whole { Caller::Root } else { Caller::Truncated };
        let leaf = frames
            .fold(root, |caller, frame| Caller::Stack(self.intern_frame(Stack { caller, frame })));
        leaf.stack().expect("a sample has a frame")
    }

    pub fn clear(&mut self) {
        self.forgotten += self.entries.len();
        self.entries.clear();
        self.runs.clear();
    }

    fn intern_frame(&mut self, stack: Stack) -> Id<Stack> {
        let (frame, next) =
            (stack.frame.index() as u32, stack.caller.stack().map(|id| id.after(1)));
        let new = Id::at(self.forgotten + self.entries.len());
        let entry = match next {
            Some(next) if next == new => frame,
            Some(next) if self.entries[next.index() - self.forgotten] == frame => return next,
            _ => match *self.runs.entry(stack).or_insert(new) {
                id if id == new => BEGINS_RUN,
                known => return known,
            },
        };
        self.entries.push(entry);
        self.new.push(EncodedStack::new(new, stack));
        new
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        #[test]
        fn ids_are_equal_exactly_when_stacks_are(all in vec((vec(0..3usize, 1..6), any::<bool>()), 1..40)) {
            let mut stacks = StackTable::default();
            let ids = all.iter().map(|(frames, whole)| stacks.intern(frames.iter().copied().map(Id::at), *whole));
            let ids: Vec<_> = ids.zip(&all).collect();
            for (id, stack) in &ids {
                prop_assert!(ids.iter().all(|(other_id, other)| (id == other_id) == (stack == other)));
            }
        }
    }
}
