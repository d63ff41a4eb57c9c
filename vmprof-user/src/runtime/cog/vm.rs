//! The state that every reader of one Cog VM shares.

use std::sync::Arc;

use super::bytecode::Descriptors;
use super::layout::Layout;
use crate::arch::Memory;
use crate::runtime::literals::LiteralPolicy;

/// What every part needs to read one VM.
pub struct Vm {
    pub memory: Arc<dyn Memory>,
    pub layout: Layout,
    pub descriptors: Descriptors,
    pub literals: LiteralPolicy,
}
