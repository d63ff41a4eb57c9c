//! Joins a method with its `(+ inlined …)` function, for views that show each method once.

use foldhash::HashMap;

use super::{Id, Profile};

impl Profile {
    /// Attributes the samples of each function with inlines to its base method, which takes over the
    /// suffix and the list.
    pub fn fold_inlines(&mut self) {
        let mut bases = HashMap::<Id<_>, Id<_>>::default();
        for id in (0..self.frames.len()).map(Id::at) {
            let scopes = &mut self.frames[id].scopes;
            if let [.., base, leaf] = scopes[..]
                && !self.functions[leaf.function].inlines().is_empty()
            {
                bases.insert(leaf.function, base.function);
                scopes.pop();
            }
        }
        for (function, _) in &mut self.bytecodes {
            *function = bases.get(function).copied().unwrap_or(*function);
        }
        for (inlining, base) in bases {
            let inlines = self.functions[inlining].inlines().to_vec();
            self.functions[base].add_inlines(inlines.iter().map(String::as_str));
        }
    }
}
