//! Loads the BPF sampler, starts its timers and drains its ring buffer.

pub mod btf;
pub mod kernel_check;
mod maps;
pub mod preflight;
mod sampler;
pub mod timers;

pub use self::maps::{OffCpuThreadMap, Targets};
pub use self::sampler::{Features, Message, Sampler};
