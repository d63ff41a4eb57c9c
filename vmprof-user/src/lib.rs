//! vmprof says where the time of a running language VM goes, down to the bytecode.
//!
//! `docs/architecture.md` describes the modules and the order of their imports.

pub mod analysis;
pub mod arch;
pub mod binary;
pub mod bpf;
pub mod cli;
pub mod format;
pub mod inspect;
pub mod process;
pub mod profile;
pub mod runtime;
pub mod session;
pub mod sink;
pub mod symbolize;
#[cfg(test)]
mod testing;
pub mod unwind;
