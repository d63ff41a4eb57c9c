//! The state that every reader of one process's V8 shares.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;

use super::builtins::Builtins;
use super::layout::Layout;
use crate::arch::{Address, Memory};
use crate::runtime::literals::LiteralPolicy;

/// What every part needs to read one process.
pub struct Vm {
    pub memory: Arc<dyn Memory>,
    pub layout: Layout,
    pub builtins: Builtins,
    pub map_types: MapTypes,
    pub literals: LiteralPolicy,
    /// Set once Maglev code is met that has no table of positions.
    pub lacks_positions: AtomicBool,
}

#[derive(Default)]
pub struct MapTypes {
    pub cache: Mutex<HashMap<Address, u16>>,
    /// It is read-only, so all isolates share it.
    pub stream_map: OnceLock<Address>,
}
