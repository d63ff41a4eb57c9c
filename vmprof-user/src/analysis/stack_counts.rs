//! Samples counted by stack: the one pass over them that most views need.

use std::cell::OnceCell;

use super::tree::{Visit, walk_depth_first};
use crate::profile::{Function, Id, Profile, Sample, Stack};

pub struct StackCounts<'a> {
    pub profile: &'a Profile,
    pub samples: &'a [Sample],
    /// By stack: the samples whose leaf it is.
    pub own: Vec<u64>,
    totals: OnceCell<Vec<u64>>,
}

impl<'a> StackCounts<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self::from_samples(profile, &profile.samples)
    }

    pub fn from_samples(profile: &'a Profile, samples: &'a [Sample]) -> Self {
        let mut own = vec![0; profile.stacks.len()];
        samples.iter().for_each(|sample| own[sample.stack.index()] += u64::from(sample.count));
        Self { profile, samples, own, totals: OnceCell::new() }
    }

    pub fn get_total(&self) -> u64 {
        self.own.iter().sum()
    }

    /// By stack: the samples in it and in its callees.
    pub fn compute_totals(&self) -> &[u64] {
        self.totals.get_or_init(|| {
            let mut totals = self.own.clone();
            for (id, stack) in self.profile.stacks.iter().rev() {
                if let Some(caller) = stack.caller.stack() {
                    totals[caller.index()] += totals[id.index()];
                }
            }
            totals
        })
    }

    pub fn list_sampled(&self) -> impl Iterator<Item = (Id<Stack>, &'a Stack, u64)> {
        let stacks = self.profile.stacks.iter().zip(&self.own);
        stacks.filter(|(_, count)| **count > 0).map(|((id, stack), &count)| (id, stack, count))
    }

    pub fn get_function(&self, stack: &Stack) -> &'a Function {
        self.profile.get_function(&self.profile.frames[stack.frame])
    }

    /// Visits the stacks that have samples in or under them.
    pub fn walk_depth_first(&self, visit: impl FnMut(Visit)) {
        let totals = self.compute_totals();
        let links = self.profile.stacks.iter().filter(|(id, _)| totals[id.index()] > 0);
        let links = links.map(|(id, stack)| (id.index(), stack.caller.stack().map(Id::index)));
        walk_depth_first(totals.len(), links, visit);
    }
}
