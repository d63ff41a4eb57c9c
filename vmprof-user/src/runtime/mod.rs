//! Language VMs: one directory for each, behind the interface in `api` and listed in `registry`.

mod api;
mod cog;
mod command_line;
mod counters;
mod export;
mod frames;
mod hotspot;
pub mod jit_symbols;
mod jsc;
mod literals;
mod registry;
mod support;
mod v8;

pub use self::api::{AttachOptions, Attached, Runtime, RuntimeKind, StackBuilder, Task};
pub use self::command_line::ArgumentPolicy;
pub use self::counters::{CounterKey, CounterValue};
pub use self::frames::{
    ActivityClassifier, CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame,
    UnresolvedReason,
};
pub use self::literals::LiteralPolicy;
pub use self::registry::{
    RUNTIMES, attach_by_marker, detect_runtime, is_marker_mapping, list_launch_options,
};
pub use self::support::LaunchOptions;
