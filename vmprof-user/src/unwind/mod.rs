//! Unwinds the stacks of one process, through native code and the frames of its VM.

mod address_space;
pub mod blocked_thread;
mod code_stats;
mod unwinder;

pub use self::address_space::AddressSpace;
pub use self::code_stats::CodeStatsScheduler;
pub use self::unwinder::{ProcessUnwinder, UnwindContext};
