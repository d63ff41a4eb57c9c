//! The licences of vmprof and of the crates that are linked into it, which ask to go with a binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use vmprof_tests::output_of;

use crate::shell::{cargo, workspace};

/// A crate's own are at its top, and those of the C code that it bundles further down.
const FIND_NOTICES: &str = "find . -maxdepth 3 -type f ( -iname licen[cs]e* -o -iname notice* \
                            -o -iname copyright* ) ! -name *.rs";

pub fn notices() -> Result<String> {
    let tree = "tree --locked --package vmprof --edges normal,no-proc-macro --prefix none";
    let tree = output_of(cargo(tree).args(["--format", "{p}|{l}|"]))?;
    let metadata = output_of(&mut cargo("metadata --locked --format-version 1"))?;
    let manifests =
        metadata.split("\"manifest_path\":\"").filter_map(|text| text.split('"').next());
    let directories: Vec<_> =
        manifests.filter_map(|manifest| Path::new(manifest).parent()).collect();

    let (mut list, mut texts) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for line in tree.lines().filter(|line| !line.starts_with("vmprof")) {
        let mut parts = line.split('|');
        let name = parts.next().unwrap_or_default().replace(" v", "-");
        let licence = parts.next().filter(|part| !part.is_empty());
        list.insert(format!(
            "{name}: {}\n",
            licence.with_context(|| format!("{name} has no licence"))?
        ));
        let directory = directories.iter().find(|path| path.ends_with(&name));
        let directory = directory.with_context(|| format!("cannot find the source of {name}"))?;
        for file in output_of(crate::shell::command(FIND_NOTICES).current_dir(directory))?.lines() {
            let text = String::from_utf8_lossy(&fs::read(directory.join(file))?).trim().to_owned();
            texts.entry(text).or_default().insert(name.clone());
        }
    }
    let own = fs::read_to_string(workspace().join("LICENSE"))?;
    let list = String::from_iter(list);
    let mut notices = format!(
        "{own}\nThe sampler may also be used under GPL-2.0-only.\n\n\
         vmprof includes Rust's standard library (MIT OR Apache-2.0), and these crates:\n\n{list}"
    );
    for (text, names) in texts {
        notices += &format!("\n---- {}\n\n{text}\n", Vec::from_iter(names).join(", "));
    }
    Ok(notices)
}
