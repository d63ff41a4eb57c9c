//! The entries of a profile. Their field order is the file format: see `docs/capture-format.md`.

use serde::{Deserialize, Serialize};

use super::Id;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureHeader {
    pub unix_micros: u64,
    /// The samples per CPU-second that were asked for.
    pub rate: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureStatus {
    pub micros: u64,
    /// Samples that the kernel dropped because the ring buffer was full.
    pub lost: u64,
    /// False in the file of a capture that is still running, or was killed.
    pub finished: bool,
}

/// The machine that a capture was taken on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub architecture: Architecture,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Architecture {
    #[default]
    X86_64,
    Arm64,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };
}

/// Where a process belongs in a fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceIdentity {
    /// In its own PID namespace.
    pub namespace_pid: u32,
    pub executable: Option<String>,
    /// The container's id, as the name of its cgroup gives it.
    pub container: Option<String>,
    /// From `OTEL_SERVICE_NAME` in its environment, or else its systemd unit.
    pub service: Option<String>,
}

/// A process under one command line. A process that changes its title has an entry for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub command: String,
    /// Where its names come from, besides native symbols. The first is the VM that it runs.
    pub runtimes: Vec<RuntimeInfo>,
}

impl Process {
    /// In place of a PID, for the accounts of all processes that ended before their first sample.
    pub const UNSAMPLED: u32 = 0;

    /// The file name in the command's first word.
    pub fn program(&self) -> &str {
        self.command.split(' ').next().and_then(|text| text.rsplit('/').next()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeInfo {
    /// The name for scripts, in lower case.
    pub id: String,
    /// The name and version for people.
    pub title: String,
    /// What would make approximate positions exact.
    pub exact_position_hint: Option<String>,
}

/// A thread under one name. A thread that is renamed has an entry for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: Id<Process>,
    pub tid: u32,
    pub name: String,
    /// Present if this is one of several tasks that the language runs on the thread.
    pub priority: Option<i64>,
}

impl Thread {
    /// The name, with what tells the tasks of one thread apart.
    pub fn format_title(&self) -> String {
        let priority = self.priority.map(|priority| format!(" (priority {priority})"));
        format!("{}{}", self.name, priority.unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FunctionKind {
    Method,
    Pic,
    Stub,
    Interpreter,
    Native,
    Kernel,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeCategory {
    Generated,
    Vm,
    Rest,
}

/// Anything that time can be attributed to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// Keeps functions of one name apart.
    pub signature: Option<String>,
    pub file: Option<String>,
    /// The file name of the binary that holds it.
    pub module: Option<String>,
    pub kind: FunctionKind,
    pub section: CodeCategory,
    pub tag: Option<FunctionTag>,
}

impl Function {
    /// The module of all kernel code.
    pub const KERNEL: &str = "[kernel]";

    pub fn new(name: impl Into<String>, kind: FunctionKind, section: CodeCategory) -> Self {
        let name = name.into();
        Self { name, signature: None, file: None, module: None, kind, section, tag: None }
    }

    /// What tells it from its overloads.
    pub fn full_name(&self) -> String {
        let (name, suffix) = self.name.split_at(self.base_name().len());
        format!("{name}{}{suffix}", self.signature.as_deref().unwrap_or_default())
    }

    pub fn with_role(self, role: FunctionTag) -> Self {
        Self { tag: Some(role), ..self }
    }
}

/// What samples in or under a function say beyond its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FunctionTag {
    /// Native code that it calls is doing this, such as `gc`.
    Activity(String),
    /// A call site that comes here is in this state, such as `megamorphic`.
    Dispatch(String),
    /// It stands for code that has no name, for this reason.
    Unresolved(String),
    /// Its samples belong to the base method or to any of these methods, which are inlined into it.
    /// Such a function is always a leaf, directly below its base method.
    Inlines(Vec<String>),
}

/// One version of machine code: a compiled method, stub, opcode handler or native function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub function: Id<Function>,
    pub tier: Option<String>,
    /// In the process for generated code, in the binary for native code, and zero for the kernel.
    pub address: u64,
    pub size: u32,
}

/// An offset in machine code, with its functions and positions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub code: Id<Code>,
    /// Of the next instruction in a leaf, and of the call's last byte in a caller.
    pub offset: u32,
    /// The function that runs here, then each one inlined into the one before. Never empty.
    /// In an interpreter this is the guest method, and `code` is the opcode's handler.
    pub scopes: Vec<Scope>,
}

impl Frame {
    pub fn innermost(&self) -> &Scope {
        &self.scopes[self.scopes.len() - 1]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub function: Id<Function>,
    pub position: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub bytecodes: Option<BytecodeRange>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BytecodeRange {
    pub from: BytecodeIndex,
    /// Exclusive.
    pub to: BytecodeIndex,
}

/// An offset in a method's bytecode, numbered as the VM's own tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BytecodeIndex(pub u32);

/// A frame and all its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub caller: Caller,
    pub frame: Id<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    Root,
    Truncated,
    Stack(Id<Stack>),
}

impl Caller {
    pub fn stack(self) -> Option<Id<Stack>> {
        match self {
            Self::Stack(stack) => Some(stack),
            Self::Root | Self::Truncated => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Since the start of the capture.
    pub micros: u64,
    pub thread: Id<Thread>,
    pub stack: Id<Stack>,
    /// The time that one sample stands for.
    pub weight_nanos: u32,
    /// How many samples it is, one period after the other. More than one only in a wait.
    pub count: u32,
}

impl Sample {
    pub fn nanos(&self) -> u64 {
        u64::from(self.weight_nanos) * u64::from(self.count)
    }

    /// Those of its periods that begin within `span`.
    pub fn clip_to_range(self, span: &std::ops::Range<u64>) -> Option<Self> {
        let period = u64::from(self.weight_nanos.max(1));
        let before = |micros: u64| {
            let nanos = micros.saturating_sub(self.micros).saturating_mul(1000);
            nanos.div_ceil(period).min(self.count.into())
        };
        let (skipped, end) = (before(span.start), before(span.end));
        let micros = self.micros.saturating_add(skipped * period / 1000);
        (skipped < end).then(|| Self { micros, count: (end - skipped) as u32, ..self })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub process: Id<Process>,
    pub group: String,
    pub name: String,
    pub unit: String,
    pub kind: CounterKind,
    /// The guest method that it was counted in.
    pub method: Option<String>,
}

impl Counter {
    /// The group of the operating system's accounts of a process, in nanoseconds.
    pub const PROCESS: &str = "process";
    pub const CPU_TIME: &str = "cpu time";
    pub const RUN_QUEUE_WAIT: &str = "run-queue wait";
    pub const THROTTLED: &str = "cgroup throttling";

    pub const NANOS: &str = "ns";
    pub const BYTES: &str = "bytes";
    pub const COUNT: &str = "count";
    /// Added to the name of a count to name the time that those events took.
    pub const TIME_SUFFIX: &str = " time";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterKind {
    /// Counts events from the start of the capture.
    Dynamic,
    /// Counts what is in the compiled code.
    Static,
    /// Measures something that does not add up with others, such as a heap's size.
    Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterSample {
    pub counter: Id<Counter>,
    pub micros: u64,
    pub value: i64,
}

/// A method's bytecode, decoded during the capture because views know no VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bytecode {
    pub bytes: Vec<u8>,
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    pub index: BytecodeIndex,
    pub line: Option<u32>,
    pub text: String,
}
