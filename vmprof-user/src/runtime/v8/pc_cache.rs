//! The cached frame and unwind rule of each PC in an isolate.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::builtins::BuiltinKind;
use super::unwind::UnwindRule;
use crate::arch::Address;
use crate::profile::{Frame, Id};
use crate::runtime::frames::CodeInfo;

/// One address in code.
pub struct PcInfo {
    pub code: Arc<CodeInfo>,
    pub job: BuiltinKind,
    /// `None` for code that runs other functions, until it has to stand for itself.
    pub frame: OnceLock<Id<Frame>>,
    pub unwind_rule: UnwindRule,
}

/// In one isolate's own code. They hold for the settled samples of one epoch.
#[derive(Default)]
pub struct PcCache {
    pub epoch: u64,
    /// By pc and whether it is interrupted.
    pub entries: HashMap<(Address, bool), Rc<PcInfo>>,
    pub wasm_pages: HashSet<u64>,
}
