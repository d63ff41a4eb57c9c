//! Builds the graph of imports between the source files of a crate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use syn::visit::Visit;
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

/// The segments of a path. That of a module starts at the crate's root.
pub type ItemPath = Vec<String>;

/// For each module, the modules that define what it uses.
pub type ImportGraph = BTreeMap<ItemPath, BTreeSet<ItemPath>>;

/// What one source file declares and refers to, outside its tests.
#[derive(Default)]
struct SourceFile {
    children: Vec<String>,
    /// By the name that each one binds. Re-exports are included.
    imports: BTreeMap<String, ItemPath>,
    /// Re-exports are not included, or each `mod.rs` would depend on its whole directory.
    references: Vec<ItemPath>,
}

impl SourceFile {
    fn add_use_tree(&mut self, tree: &UseTree, mut path: ItemPath, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.add_use_tree(&inner.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use_tree(item, path.clone(), is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => (None, None),
            UseTree::Name(name) => (Some(&name.ident), None),
            UseTree::Rename(rename) => (Some(&rename.ident), Some(rename.rename.to_string())),
        };
        path.extend(name.filter(|name| *name != "self").map(ToString::to_string));
        if let Some(bound_name) = alias.or_else(|| name.and(path.last().cloned())) {
            self.imports.insert(bound_name, path.clone());
        }
        if !is_reexport {
            self.references.push(path);
        }
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.content.is_none() && !module.attrs.iter().any(is_test_attribute) {
            self.children.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !item.attrs.iter().any(is_test_attribute) {
            self.add_use_tree(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.references
                .push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn is_test_attribute(attribute: &Attribute) -> bool {
    attribute.meta.require_list().is_ok_and(|list| list.tokens.to_string() == "test")
}

struct Crate(BTreeMap<ItemPath, SourceFile>);

impl Crate {
    /// Parses the file of `module` and those of its descendants.
    fn load_module(&mut self, source_directory: &Path, module: ItemPath) -> Result<()> {
        let stem = source_directory.join(module.join("/"));
        let candidates = [stem.with_extension("rs"), stem.join("mod.rs"), stem.join("lib.rs")];
        let path = candidates.iter().find(|path| path.is_file());
        let path = path.with_context(|| format!("module {} has no file", module.join("::")))?;
        let mut file = SourceFile::default();
        let syntax = syn::parse_file(&std::fs::read_to_string(path)?);
        file.visit_file(&syntax.with_context(|| format!("cannot parse {}", path.display()))?);
        for child in &file.children {
            self.load_module(
                source_directory,
                [&module[..], std::slice::from_ref(child)].concat(),
            )?;
        }
        self.0.insert(module, file);
        Ok(())
    }

    /// Returns the module that defines what `path` names in `module`, or `None` for another crate.
    fn resolve_path(&self, module: &[String], path: &[String]) -> Option<ItemPath> {
        let mut current = module.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let file = &self.0[&current];
            match segment.as_str() {
                "crate" => current.clear(),
                "self" => {}
                "super" => current.truncate(current.len().checked_sub(1)?),
                _ if file.children.contains(segment) => current.push(segment.clone()),
                _ => {
                    let Some(import) = file.imports.get(segment) else {
                        return (index > 0).then_some(current);
                    };
                    // As in `use anyhow::anyhow`, where the crate has the name of its item.
                    if import[0] == *segment {
                        return None;
                    }
                    return self.resolve_path(&current, &[import, &path[index + 1..]].concat());
                }
            }
        }
        Some(current)
    }
}

/// Builds the graph of the library in `source_directory`.
pub fn build_import_graph(source_directory: &Path) -> Result<ImportGraph> {
    let mut library = Crate(BTreeMap::new());
    library.load_module(source_directory, Vec::new())?;
    let list_dependencies = |(module, file): (&ItemPath, &SourceFile)| {
        let definers = file.references.iter().filter_map(|path| library.resolve_path(module, path));
        (module.clone(), definers.filter(|definer| definer != module).collect())
    };
    Ok(library.0.iter().map(list_dependencies).collect())
}
