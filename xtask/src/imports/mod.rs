//! Checks that imports in `vmprof-user` run one way, as `docs/architecture.md` describes.

mod graph;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use self::graph::{ImportGraph, ItemPath, build_import_graph};
use crate::shell::workspace;

/// Each top-level module, with those directly below it. It may also import what they may.
const LAYERS: [(&str, &[&str]); 14] = [
    ("cli", &["session", "inspect", "sink"]),
    ("session", &["symbolize", "unwind", "bpf"]),
    ("inspect", &["unwind", "bpf"]),
    ("sink", &["format", "process"]),
    ("symbolize", &["runtime"]),
    ("unwind", &["runtime"]),
    ("bpf", &["runtime"]),
    ("runtime", &["binary"]),
    ("binary", &["process"]),
    ("process", &["arch"]),
    ("format", &["analysis", "arch"]),
    ("analysis", &["profile"]),
    ("arch", &["profile"]),
    ("profile", &[]),
];

/// Fails if an import goes against [`LAYERS`], or if files import each other.
pub fn check_imports() -> Result<()> {
    let violations = list_violations(&build_import_graph(&workspace().join("vmprof-user/src"))?);
    ensure!(
        violations.is_empty(),
        "{}\nmove the shared item into a lower module or into a file of its own",
        violations.join("\n")
    );
    Ok(())
}

fn list_violations(graph: &ImportGraph) -> Vec<String> {
    let mut violations = Vec::new();
    for (module, dependencies) in graph {
        for dependency in dependencies {
            let edge = format!("{} imports {}", module.join("::"), dependency.join("::"));
            let layers = module.first().zip(dependency.first());
            if layers.is_some_and(|(importer, imported)| !may_import(importer, imported)) {
                violations.push(format!("{edge}, which is not below it"));
            } else if is_reachable(graph, dependency, module) {
                violations.push(format!("{edge}, which closes a cycle"));
            }
        }
    }
    violations
}

fn may_import(importer: &str, imported: &str) -> bool {
    let layers = LAYERS.iter().filter(|(name, _)| *name == importer);
    importer == imported
        || layers.flat_map(|(_, lower)| *lower).any(|lower| may_import(lower, imported))
}

fn is_reachable(graph: &ImportGraph, start: &ItemPath, goal: &ItemPath) -> bool {
    let (mut pending, mut visited) = (vec![start], BTreeSet::new());
    while let Some(module) = pending.pop() {
        if visited.insert(module) {
            pending.extend(&graph[module]);
        }
    }
    visited.contains(goal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upward_imports_and_cycles_are_found_through_reexports() {
        let directory = tempfile::tempdir().unwrap();
        for (name, source) in [
            ("lib.rs", "mod arch; mod process;"),
            ("arch.rs", "fn run() { crate::process::Root::open(); }"),
            ("process/mod.rs", "mod maps; mod root; mod usage; pub use self::root::Root;"),
            ("process/maps.rs", "use super::Root; pub struct Mapping;"),
            ("process/root.rs", "use anyhow::anyhow; use super::maps::{self}; pub struct Root;"),
            ("process/usage.rs", "use super::Root; #[cfg(test)] use crate::arch;"),
        ] {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, source).unwrap();
        }
        let expected = [
            "arch imports process::root, which is not below it",
            "process::maps imports process::root, which closes a cycle",
            "process::root imports process::maps, which closes a cycle",
        ];
        assert_eq!(list_violations(&build_import_graph(directory.path()).unwrap()), expected);
    }
}
