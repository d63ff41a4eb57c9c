//! Aggregates a profile. It needs neither the target nor its binaries.

pub mod activity;
pub mod call_tree;
pub mod diff;
mod hot_methods;
mod interner;
mod names;
mod shares;
mod stack_counts;
pub mod summary;
mod tree;

pub use self::hot_methods::HotMethodDetector;
pub use self::interner::Interner;
pub use self::names::get_distinct_names;
pub use self::shares::{format_share, sort_by_count};
pub use self::stack_counts::StackCounts;
pub use self::tree::Visit;
