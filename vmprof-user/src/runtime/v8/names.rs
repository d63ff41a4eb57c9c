//! The names of functions, which must keep different functions apart in every format.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::script::Script;
use crate::profile::{CodeCategory, Function, FunctionKind};
use crate::runtime::literals::LiteralPolicy;

const MAX_NAMES: usize = 1 << 16;

/// The names that have been given out in one isolate.
#[derive(Default)]
pub struct Names {
    /// The hash of the script's name and source, by the hash of a function's name and location.
    scripts: HashMap<u64, u64>,
}

impl Names {
    /// Creates the function `name` at `position`, such as `:2:15`, in `script`.
    ///
    /// An anonymous function has its location in its name, and any other in its signature.
    pub fn create_function(&mut self, name: &str, position: &str, script: &Script) -> Function {
        let hasher = FixedState::default();
        let key = hasher.hash_one((name, &script.label, position));
        let script_hash = hasher.hash_one((&script.name, script.source_hash));
        if self.scripts.len() < MAX_NAMES {
            self.scripts.entry(key).or_insert(script_hash);
        }
        // Two files have one label, or a file was changed and loaded again.
        let location = if self.scripts.get(&key).is_some_and(|&first| first != script_hash) {
            format!(" {}#{:08x}{position}", script.name, script.source_hash)
        } else {
            format!(" {}{position}", script.label)
        };
        // `export default function () {}` and `new Function` give the last two.
        let (name, signature) = if ["", "default", "anonymous"].contains(&name) {
            (format!("(anonymous){location}"), None)
        } else {
            (name.to_owned(), Some(location))
        };
        Function {
            signature,
            file: Some(script.name.clone()),
            ..Function::new(name, FunctionKind::Method, CodeCategory::Generated)
        }
    }
}

/// Whether V8 took the function's `name` from a string literal that `literals` redacts.
pub fn is_redacted(name: &str, literals: LiteralPolicy) -> bool {
    const V8_NAMES: [&str; 3] =
        ["<computed>", "<instance_members_initializer>", "<static_initializer>"];
    let name = name.strip_prefix("get ").or(name.strip_prefix("set ")).unwrap_or(name);
    name.split('.').any(|part| !V8_NAMES.contains(&part) && literals.format_property(part) != part)
}
