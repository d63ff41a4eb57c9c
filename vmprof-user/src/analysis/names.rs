//! One name for each function, which tells it from every other in formats that have only names.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use crate::profile::{Function, FunctionKind, Profile};

/// The name of a function that has none in its source.
pub const ANONYMOUS: &str = "(anonymous)";

/// Returns a name for each function of `profile`. Methods that share a name get their position or
/// their file added. Overloads keep their common name, which is true of each.
pub fn get_distinct_names(profile: &Profile) -> Vec<Cow<'_, str>> {
    let methods =
        || profile.functions.values().filter(|function| function.kind == FunctionKind::Method);
    let mut variants = HashMap::<&str, HashSet<_>>::default();
    for method in methods() {
        variants
            .entry(&method.name)
            .or_default()
            .insert((get_locator(method), method.file.as_deref()));
    }
    let mut file_counts = HashMap::<_, usize>::default();
    for (name, variants) in variants.iter().filter(|(_, variants)| variants.len() > 1) {
        variants
            .iter()
            .for_each(|(locator, _)| *file_counts.entry((*name, *locator)).or_default() += 1);
    }
    let format_name = |function: &Function| {
        let (name, locator) = (&*function.name, get_locator(function));
        let file_count =
            file_counts.get(&(name, locator)).filter(|_| function.kind == FunctionKind::Method);
        match (file_count, &function.file) {
            (Some(2..), Some(file)) => Some(format!("{name}{locator} in {file}")),
            (None, _) if name != ANONYMOUS => None,
            _ => Some(format!("{name}{locator}")),
        }
    };
    let functions = profile.functions.values();
    functions
        .map(|function| format_name(function).map_or(Cow::from(&function.name), Cow::from))
        .collect()
}

/// Returns the signature, unless that is a parameter list.
fn get_locator(function: &Function) -> &str {
    function
        .signature
        .as_deref()
        .filter(|signature| !signature.starts_with('('))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::CodeCategory;

    #[test]
    fn methods_that_share_name_are_distinct_but_overloads_are_not() {
        let cases = [
            ("total", Some(" cart.js:1:1"), "/app/cart.js", "total"),
            ("handle", Some(" a.js:2:1"), "/app/a.js", "handle a.js:2:1"),
            ("handle", Some(" index.js:1:1"), "/x/index.js", "handle index.js:1:1 in /x/index.js"),
            ("handle", Some(" index.js:1:1"), "/y/index.js", "handle index.js:1:1 in /y/index.js"),
            ("<module>", None, "a.py", "<module> in a.py"),
            ("<module>", None, "b.py", "<module> in b.py"),
            (ANONYMOUS, Some("#BAnwMZ"), "", "(anonymous)#BAnwMZ"),
            ("Cart.add", Some("(I)V"), "Cart.java", "Cart.add"),
            ("Cart.add", Some("(J)V"), "Cart.java", "Cart.add"),
        ];
        let mut profile = Profile::default();
        profile.functions.extend(cases.map(|(name, signature, file, _)| Function {
            signature: signature.map(str::to_owned),
            file: Some(file.to_owned()),
            ..Function::new(name, FunctionKind::Method, CodeCategory::Generated)
        }));
        assert_eq!(get_distinct_names(&profile), cases.map(|(.., expected)| expected));
    }
}
