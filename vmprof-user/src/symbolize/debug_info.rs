//! The debug information of binaries, which takes long to read.

use std::sync::Arc;

use foldhash::HashMap;

use crate::binary::{Dwarf, Module, Name};

/// They outlast an interval. Modules are known by their address, which this keeps from being reused.
#[derive(Default)]
pub struct DebugInfoCache(HashMap<usize, DebugInfo>);

pub struct DebugInfo {
    pub module: Arc<Module>,
    pub dwarf: Option<Dwarf>,
    /// The source file that each function was first seen in.
    pub files: HashMap<Name, Option<String>>,
}

impl DebugInfoCache {
    pub fn evict_unused(&mut self) {
        self.0.retain(|_, binary| Arc::strong_count(&binary.module) > 1);
    }

    pub fn get_or_load(&mut self, module: &Arc<Module>) -> &mut DebugInfo {
        self.0.entry(Arc::as_ptr(module).addr()).or_insert_with(|| DebugInfo {
            module: module.clone(),
            dwarf: module.read_dwarf(),
            files: HashMap::default(),
        })
    }
}
