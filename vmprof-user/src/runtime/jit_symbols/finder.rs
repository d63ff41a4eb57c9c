//! Finding a process's perf map and jitdump.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::file::JitSymbolFile;
use super::jitdump::{Jitdump, is_jitdump};
use super::perf_map::PerfMap;
use crate::arch::{Mapping, Memory};
use crate::process::{Process, ProcessCredentials, Root, read_parent_pid};
use crate::runtime::api::AttachOptions;

/// The start of a process and the times of files are only this exact.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

const MAX_FORK_ANCESTORS: usize = 4;

#[derive(Default)]
pub struct JitFileFinder {
    options: AttachOptions,
    /// Kept, because a map may be written as the process exits.
    identity: Option<ProcessCredentials>,
    /// The fork ancestors whose perf maps have not been found yet; `None` before the first search.
    ancestors: Option<Vec<(ProcessCredentials, Arc<dyn Memory>)>>,
    /// The inodes of mapped files that are no jitdumps.
    others: HashSet<u64>,
    /// Why a perf map is not used, as a clause about the process.
    pub refusal: Option<String>,
}

impl JitFileFinder {
    pub fn new(options: AttachOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// `None` if `known` is still the one.
    pub fn find_perf_map(
        &mut self,
        known: Option<&JitSymbolFile>,
        process: &Process,
        root: &Root,
    ) -> Option<JitSymbolFile> {
        self.identity = process.read_credentials().or(self.identity);
        self.open_perf_map(self.identity?, known, root)
    }

    /// Returns the perf maps that have appeared for the processes that `process` is a fork of.
    pub fn find_inherited_maps(&mut self, process: &Process, root: &Root) -> Vec<JitSymbolFile> {
        let ancestors = self.ancestors.take().unwrap_or_else(|| list_fork_ancestors(process));
        let (mut listings, mut remaining) = (Vec::new(), Vec::new());
        for (identity, memory) in ancestors {
            if let Some(mut listing) = self.open_perf_map(identity, None, root) {
                listing.ancestor_memory = Some(memory);
                listings.push(listing);
            } else {
                remaining.push((identity, memory));
            }
        }
        self.ancestors = Some(remaining);
        listings
    }

    fn open_perf_map(
        &mut self,
        identity: ProcessCredentials,
        known: Option<&JitSymbolFile>,
        root: &Root,
    ) -> Option<JitSymbolFile> {
        let ProcessCredentials { namespace_pid, users, started } = identity;
        let path = format!("/tmp/perf-{namespace_pid}.map");
        let file = root.open_file(path.as_ref()).ok()?;
        let stat = file.metadata().ok()?;
        // Anyone can put a file there, and the target could make vmprof read a secret for it.
        if !users.contains(&stat.uid()) {
            self.refusal = Some(format!(
                "{path} belongs to another user, so it was not read; remove it, and restart the process"
            ));
            return None;
        }
        if known.is_some_and(|file| {
            file.file.metadata().is_ok_and(|metadata| metadata.ino() == stat.ino())
        }) {
            return None;
        }
        // An earlier process with this id left it behind.
        let is_stale = stat.modified().is_ok_and(|written| written < started - CLOCK_SLACK);
        let position = if is_stale { stat.len() } else { 0 };
        Some(JitSymbolFile::new(file, Box::<PerfMap>::default(), position, self.options.literals))
    }

    /// A writer maps its dump as executable so that `perf` sees it. Its name and place vary.
    pub fn find_jitdump<'a>(
        &mut self,
        mappings: impl Iterator<Item = &'a Mapping>,
        process: &Process,
        root: &Root,
    ) -> Option<JitSymbolFile> {
        for mapping in mappings.filter(|mapping| mapping.inode != 0 && mapping.file_offset == 0) {
            if !self.others.contains(&mapping.inode)
                && let Some(file) = process.open_mapped_file(mapping, root)
            {
                match is_jitdump(&file) {
                    Some(true) => {
                        let format =
                            Box::new(Jitdump::new(self.options.clock_offset, mapping.path()));
                        return Some(JitSymbolFile::new(file, format, 0, self.options.literals));
                    }
                    Some(false) => _ = self.others.insert(mapping.inode),
                    // Its header is yet to be written.
                    None => {}
                }
            }
        }
        None
    }
}

/// Lists the ancestors that run the same program image as `process`, the parent first.
fn list_fork_ancestors(process: &Process) -> Vec<(ProcessCredentials, Arc<dyn Memory>)> {
    let image = process.read_image();
    let ancestors =
        std::iter::successors(read_parent_pid(process.pid()), |&pid| read_parent_pid(pid));
    let open = |pid| {
        let ancestor = Process::open(pid).ok().filter(|ancestor| ancestor.read_image() == image)?;
        ancestor.read_credentials().zip(ancestor.open_memory().ok())
    };
    ancestors.take(MAX_FORK_ANCESTORS).map_while(open).collect()
}
