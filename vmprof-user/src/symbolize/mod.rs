//! Turns unwound samples into the records of a profile, on a thread of its own.

mod batch;
pub mod builder;
mod debug_info;
mod hot_code;
mod stack_table;
mod symbolizer;

pub use self::batch::{Batch, UnwoundSample};
