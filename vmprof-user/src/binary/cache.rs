//! The binaries that the processes of a capture map.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use foldhash::HashMap;
use rustix::fs::MemfdFlags;

use super::module::{LoadedModule, Module};
use crate::arch::{Mapping, Memory};
use crate::process::{Process, Root};

#[derive(PartialEq, Eq, Hash)]
enum FileId {
    /// Device, inode and time of change.
    File(u64, u64, i64, i64),
    /// The vDSO, which has no file.
    Image(Vec<u8>),
}

/// Opens each binary once, however many processes map it.
#[derive(Default)]
pub struct ModuleCache {
    /// Each with whether it has been loaded since [`Self::mark_unused`].
    modules: HashMap<FileId, (Option<Arc<Module>>, bool)>,
}

impl ModuleCache {
    pub fn load(
        &mut self,
        mapping: &Mapping,
        process: &Process,
        memory: &dyn Memory,
        root: &Arc<Root>,
    ) -> Option<LoadedModule> {
        let (identity, file) = if mapping.is_vdso() {
            let Range { start, end } = mapping.range;
            (FileId::Image(memory.read_bytes(start, end - start)?), None)
        } else {
            let file = process.open_mapped_file((mapping.inode != 0).then_some(mapping)?, root)?;
            let stat = file.metadata().ok()?;
            (FileId::File(stat.dev(), stat.ino(), stat.mtime(), stat.mtime_nsec()), Some(file))
        };
        let (module, is_used) = self.modules.entry(identity).or_insert_with_key(|identity| {
            let file = if let FileId::Image(bytes) = identity { open_file(bytes) } else { file };
            let module =
                file.and_then(|file| Module::open(file, mapping.path().to_owned(), root.clone()));
            (module.map(Arc::new), true)
        });
        *is_used = true;
        LoadedModule::new(module.clone()?, mapping)
    }

    pub fn mark_unused(&mut self) {
        self.modules.values_mut().for_each(|(_, is_used)| *is_used = false);
    }

    pub fn evict_unused(&mut self) {
        self.modules.retain(|_, (_, is_used)| *is_used);
    }
}

fn open_file(bytes: &[u8]) -> Option<File> {
    let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).ok().map(|()| file)
}
