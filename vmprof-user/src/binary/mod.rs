//! ELF binaries: their symbols, unwind tables and debug information.

mod cache;
mod cfi;
mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod module;
mod plt;
mod section_data;
mod symbols;
#[cfg(test)]
mod tests;
mod unwind;

pub use self::cache::ModuleCache;
pub use self::cfi::{Cfi, CfiRule, Offsets};
pub use self::demangle::Name;
pub use self::dwarf::Dwarf;
pub use self::module::{LoadedModule, Module, NativeFunction};
pub use self::unwind::{NativeUnwindRule, UnwindResult};
