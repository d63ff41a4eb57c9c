//! Which function of one capture is which of the other.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use crate::analysis::names::ANONYMOUS;
use crate::profile::{Function, FunctionKind, Profile};

/// What is the same in two runs of a program, though it was edited, built or installed elsewhere.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionKey<'a> {
    pub name: &'a str,
    /// Only for functions with the same name: it may be a position, which any edit above it changes.
    pub signature: Option<&'a str>,
    pub file: Option<&'a str>,
    kind: FunctionKind,
}

impl<'a> FunctionKey<'a> {
    pub fn without_signature(function: &'a Function) -> Self {
        let file = function.file.as_deref().and_then(|file| Path::new(file).file_name()?.to_str());
        Self { name: split_name(function).0, signature: None, file, kind: function.kind }
    }
}

/// Returns the name and the signature. An anonymous function's name may end in its position.
fn split_name(function: &Function) -> (&str, Option<&str>) {
    match function.name.strip_prefix(ANONYMOUS) {
        Some(position) if !position.is_empty() => (ANONYMOUS, Some(position)),
        _ => (function.base_name(), function.signature.as_deref()),
    }
}

/// For each capture, by function.
pub fn compute_function_keys<'a>(profiles: [&'a Profile; 2]) -> [Vec<FunctionKey<'a>>; 2] {
    let mut shared = HashSet::default();
    for profile in profiles {
        let mut signatures = HashMap::default();
        for function in profile.functions.values() {
            let identity = FunctionKey::without_signature(function);
            let (_, signature) = split_name(function);
            if *signatures.entry(identity).or_insert(signature) != signature {
                shared.insert(identity);
            }
        }
    }
    let identify_base = |function: &'a Function| {
        let identity = FunctionKey::without_signature(function);
        let signature = split_name(function).1.filter(|_| shared.contains(&identity));
        FunctionKey { signature, ..identity }
    };
    // A method that has inlines in either capture has the same suffix in both.
    let functions = profiles.into_iter().flat_map(|profile| profile.functions.values());
    let suffixed_names: HashMap<_, _> = (functions
        .filter(|function| !function.inlines().is_empty()))
    .map(|function| (identify_base(function), function.name.as_str()))
    .collect();
    let identify = |function: &'a Function| {
        let identity = identify_base(function);
        FunctionKey { name: suffixed_names.get(&identity).unwrap_or(&identity.name), ..identity }
    };
    profiles.map(|profile| profile.functions.values().map(identify).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::CodeCategory;

    #[test]
    fn a_function_that_moved_is_the_same_but_overloads_stay_apart() {
        let profile = |functions: &[(&str, &str)]| {
            let mut profile = Profile::default();
            profile.functions.extend(functions.iter().map(|&(name, signature)| Function {
                signature: Some(signature.to_owned()),
                ..Function::new(name, FunctionKind::Method, CodeCategory::Generated)
            }));
            profile
        };
        let before = profile(&[("total", " cart.js:20:1"), ("add", "(I)V"), ("add", "(J)V")]);
        let after = profile(&[("total", " cart.js:21:1"), ("add", "(J)V")]);
        let [before, after] = compute_function_keys([&before, &after]);
        assert!(before[0] == after[0] && before[1] != after[1] && before[2] == after[1]);
    }

    #[test]
    fn method_is_same_with_and_without_inlines() {
        let [before, after] = [&[][..], &["Cart.price"]].map(|inlines| {
            let mut function =
                Function::new("Cart.total", FunctionKind::Method, CodeCategory::Generated);
            function.add_inlines(inlines.iter().copied());
            let mut profile = Profile::default();
            profile.functions.push(function);
            profile
        });
        let [before, after] = compute_function_keys([&before, &after]);
        assert!(before == after && before[0].name == "Cart.total (+ inlined price)");
    }
}
