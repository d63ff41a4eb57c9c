//! The state that every reader of one JVM shares.

use std::sync::Arc;

use super::epoch::EpochCounters;
use super::layout::Layout;
use super::linkage_layout::LinkageLayout;
use super::null_checks::NullCheckLayout;
use super::opcodes::Opcodes;
use crate::arch::Memory;
use crate::profile::{Frame, Id};
use crate::runtime::literals::LiteralPolicy;

/// How often the code cache is walked before it is given up.
pub const ATTEMPTS: usize = 10;

/// What every part needs to read one JVM.
pub struct Vm {
    pub memory: Arc<dyn Memory>,
    pub layout: Layout,
    /// Without either, fewer inlined methods are found in code that has no descriptor.
    pub linkage: Option<LinkageLayout>,
    pub null_checks: Option<NullCheckLayout>,
    pub opcodes: Opcodes,
    pub epoch_counters: EpochCounters,
    /// Whether the compilers describe all their code, not only its safepoints.
    pub describes_all_code: bool,
    /// Whether C2 wraps each counted loop in an outer loop that polls for safepoints.
    pub has_strip_mining: bool,
    pub literals: LiteralPolicy,
}

pub struct StepResult {
    /// `None` if the callee's return address turned out not to be one.
    pub frame: Option<Id<Frame>>,
    pub found_caller: bool,
}
