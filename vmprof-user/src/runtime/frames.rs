//! Frames on their way into the profile.
//!
//! The thread that drains the ring gives each distinct frame an id and describes it once. Another
//! thread turns the descriptions into profile entries, because naming native code can be slow.

use std::sync::Arc;

use foldhash::HashMap;

use crate::arch::{Address, FileAddress};
use crate::binary::Module;
use crate::profile::{Bytecode, Frame, Function, Id, Position};

/// Reads something that only hot code needs. It must check that its source is still the same.
pub type LazyRead<T> = Box<dyn Fn() -> Option<T> + Send + Sync>;

pub struct FunctionInfo {
    pub function: Function,
    pub bytecode: Option<LazyRead<Bytecode>>,
}

impl FunctionInfo {
    pub fn new(function: Function, bytecode: Option<LazyRead<Bytecode>>) -> Arc<Self> {
        Arc::new(Self { function, bytecode })
    }

    /// Returns the function for samples that belong to `base` or to any of the inlined `names`.
    pub fn with_inlines<'a>(
        base: &Arc<Self>,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Arc<Self> {
        let (mut function, base) = (base.function.clone(), base.clone());
        function.add_inlines(names);
        Self::new(function, Some(Box::new(move || base.bytecode.as_ref()?())))
    }
}

pub struct CodeInfo {
    pub function: Arc<FunctionInfo>,
    pub tier: Option<&'static str>,
    pub start: Address,
    pub size: u32,
    pub machine_code: LazyRead<Vec<u8>>,
}

impl CodeInfo {
    /// For code that has no single address.
    pub fn without_address(function: Arc<FunctionInfo>, tier: Option<&'static str>) -> Arc<Self> {
        let (start, machine_code) = (Address(0), Box::new(|| None));
        Arc::new(Self { function, tier, start, size: 0, machine_code })
    }

    pub fn contains(&self, address: Address) -> bool {
        address - self.start < self.size.into()
    }

    pub fn end(&self) -> Address {
        self.start + self.size.into()
    }
}

pub struct GeneratedFrame {
    pub code: Arc<CodeInfo>,
    pub lookup_address: Address,
    /// Outermost first.
    pub scopes: Vec<(Arc<FunctionInfo>, Option<Position>)>,
}

impl GeneratedFrame {
    /// Charged to the code's own function, at no position.
    pub fn without_position(code: &Arc<CodeInfo>, lookup_address: Address) -> Self {
        Self { code: code.clone(), lookup_address, scopes: vec![(code.function.clone(), None)] }
    }
}

pub enum FrameInfo {
    Generated(GeneratedFrame),
    /// `vm` is set in a VM's own binary.
    Native {
        module: Arc<Module>,
        vm: Option<ActivityClassifier>,
        file_address: FileAddress,
    },
    Kernel {
        address: u64,
        /// With the offset into it.
        symbol: Option<(Box<str>, u32)>,
    },
    Unresolved(UnresolvedReason),
    /// No new frame, but a better description of an earlier one.
    Renamed(Id<Frame>, GeneratedFrame),
}

/// Every reason for which a sample can have no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnresolvedReason {
    /// The binary has no symbol there.
    NoSymbol,
    /// The code was replaced or freed before vmprof could prove what it had been.
    CodeMoved,
    /// It is in no binary, and no runtime knows it.
    UnknownCode,
    /// The process exited or called `exec` before vmprof read the code.
    ProcessEnded,
    /// The VM's structures made no sense.
    Unreadable,
    /// vmprof may not read the process, as when a child runs a set-user-id program.
    Forbidden,
    /// A wait began when the budget for stacks was spent.
    StackNotTaken,
}

impl UnresolvedReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSymbol => "no symbol",
            Self::CodeMoved => "code moved",
            Self::UnknownCode => "unknown code",
            Self::ProcessEnded => "process ended",
            Self::Unreadable => "unreadable VM data",
            Self::Forbidden => "no permission",
            Self::StackNotTaken => "stack not taken",
        }
    }
}

#[derive(Default)]
pub struct FrameQueue {
    pending: Vec<FrameInfo>,
    count: usize,
    missed: HashMap<UnresolvedReason, Id<Frame>>,
}

impl FrameQueue {
    pub fn add(&mut self, frame: FrameInfo) -> Id<Frame> {
        self.pending.push(frame);
        self.count += 1;
        Id::at(self.count - 1)
    }

    /// It holds for the samples that already have the frame too.
    pub fn rename(&mut self, id: Id<Frame>, frame: GeneratedFrame) {
        self.pending.push(FrameInfo::Renamed(id, frame));
    }

    pub fn get_unresolved_frame(&mut self, unresolved_reason: UnresolvedReason) -> Id<Frame> {
        if let Some(&frame) = self.missed.get(&unresolved_reason) {
            return frame;
        }
        let frame = self.add(FrameInfo::Unresolved(unresolved_reason));
        self.missed.insert(unresolved_reason, frame);
        frame
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The frames added since the last call, in the order of their ids.
    pub fn take(&mut self) -> Vec<FrameInfo> {
        std::mem::take(&mut self.pending)
    }
}

pub type ActivityClassifier = fn(&str) -> Option<&'static str>;
