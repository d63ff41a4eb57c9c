//! One binary, with everything that can be learned about an address in it.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::cfi::Cfi;
use super::debug_file::{self, DebugFile};
use super::demangle::Name;
use super::dwarf::Dwarf;
use super::elf::Elf;
use super::plt::{Plt, Target};
use super::symbols::{Symbol, SymbolTable};
use crate::arch::{Address, FileAddress, Flow, HostInstruction, Instruction, Mapping};
use crate::process::Root;

/// Each part is read when it is first needed: most binaries are never sampled.
pub struct Module {
    path: PathBuf,
    root: Arc<Root>,
    elf: Elf,
    debug_file: OnceLock<Option<DebugFile>>,
    dynamic_symbols: OnceLock<SymbolTable>,
    full_symbols: OnceLock<Option<SymbolTable>>,
    cfi: OnceLock<Option<Cfi>>,
    plt: OnceLock<Plt>,
}

pub struct NativeFunction {
    /// `None` if only the unwind tables know of it.
    pub name: Option<Name>,
    pub range: Range<FileAddress>,
}

impl Module {
    pub fn open(file: File, path: PathBuf, root: Arc<Root>) -> Option<Self> {
        Some(Self {
            path,
            root,
            elf: Elf::parse(file)?,
            debug_file: OnceLock::new(),
            dynamic_symbols: OnceLock::new(),
            full_symbols: OnceLock::new(),
            cfi: OnceLock::new(),
            plt: OnceLock::new(),
        })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn get_debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| debug_file::find(&self.elf, &self.path, &self.root)).as_ref()
    }

    fn get_dynamic_symbols(&self) -> &SymbolTable {
        self.dynamic_symbols
            .get_or_init(|| SymbolTable::read_dynamic(&self.elf).unwrap_or_default())
    }

    fn get_full_symbols(&self) -> Option<&SymbolTable> {
        let read = || {
            SymbolTable::read_full(&self.elf)
                .or_else(|| SymbolTable::read_full(&self.get_debug_file()?.elf))
        };
        self.full_symbols.get_or_init(read).as_ref()
    }

    pub(super) fn get_cfi(&self) -> Option<&Cfi> {
        self.cfi.get_or_init(|| Cfi::read(&self.elf).filter(|_| !self.is_32_bit())).as_ref()
    }

    /// Using it can take seconds, so the thread that drains the ring must not.
    pub fn read_dwarf(&self) -> Option<Dwarf> {
        let (elf, path) = match self.elf.has_section(".debug_info") {
            true => (&self.elf, &self.path),
            false => self.get_debug_file().map(|file| (&file.elf, &file.path))?,
        };
        Dwarf::read(elf, debug_file::find_supplement(elf, path, &self.root).as_ref())
    }

    pub fn exports_symbol(&self, name: &str) -> bool {
        !self.get_dynamic_symbols().find_by_name(name).is_empty()
    }

    /// Like `exports`, but also for what only its own symbol table lists.
    pub fn defines_symbol(&self, name: &str) -> bool {
        let is_listed = || {
            self.get_full_symbols()
                .is_some_and(|symbol_table| !symbol_table.find_by_name(name).is_empty())
        };
        self.exports_symbol(name) || self.elf.has_section(".symtab") && is_listed()
    }

    /// Rather than only those that it exports.
    pub fn has_all_symbols(&self) -> bool {
        self.get_full_symbols().is_some()
    }

    pub fn find_section_range(&self, name: &str) -> Option<Range<FileAddress>> {
        self.elf.find_section_range(name)
    }

    pub fn is_32_bit(&self) -> bool {
        self.elf.is_32_bit
    }

    pub fn read_machine_code(&self, range: &Range<FileAddress>) -> Option<Vec<u8>> {
        self.elf.read_loaded_bytes(range.start, range.end.0.checked_sub(range.start.0)?)
    }

    fn get_best_symbols(&self) -> &SymbolTable {
        self.get_full_symbols().unwrap_or_else(|| self.get_dynamic_symbols())
    }

    /// Where [`Self::function_at`] starts, if a symbol's size covers `address`. It is far cheaper.
    pub fn start_of_symbol(&self, address: FileAddress) -> Option<FileAddress> {
        self.get_best_symbols().start_of_function(address)
    }

    /// Never a neighbour: a symbol counts only if its size, unwind entry or code covers `address`.
    pub fn find_function(&self, address: FileAddress) -> Option<NativeFunction> {
        let symbols = self.get_best_symbols();
        let symbol = symbols.find_function_before(address);
        let named =
            |name: &[u8], range| Some(NativeFunction { name: Some(Name::demangle(name)), range });
        if let Some(symbol) =
            symbol.as_ref().filter(|symbol| address.0 - symbol.start.0 < symbol.size)
        {
            return named(
                &symbol.name,
                symbol.start..FileAddress(symbol.start.0.saturating_add(symbol.size)),
            );
        }
        if let Some(entry) = self.find_plt_entry(address, symbols) {
            return Some(entry);
        }
        let Some(range) = self.get_cfi().and_then(|cfi| cfi.find_function_range(address)) else {
            let symbol = symbol.filter(|symbol| symbol.size == 0)?;
            let range = symbol.start
                ..self.find_control_flow_end(symbol.start).filter(|&end| address < end)?;
            return named(&symbol.name, range);
        };
        match symbol.filter(|symbol| symbol.size == 0 && symbol.start == range.start) {
            Some(symbol) => named(&symbol.name, range),
            None => Some(NativeFunction { name: self.find_vdso_entry(range.start), range }),
        }
    }

    /// Where hand-written code ends: at the first return or jump that no earlier branch passes.
    fn find_control_flow_end(&self, start: FileAddress) -> Option<FileAddress> {
        const LONGEST: u64 = 1024;
        let (code, mut furthest) = (self.elf.read_loaded_bytes(start, LONGEST)?, Address(start.0));
        let last =
            HostInstruction::decode(&code, furthest).find(|instruction| {
                match instruction.flow() {
                    Flow::Branch(target) => {
                        furthest = furthest.max(target);
                        false
                    }
                    Flow::Return | Flow::Jump(_) | Flow::ComputedJump(_) | Flow::Undefined => {
                        instruction.end() > furthest
                    }
                    Flow::Next | Flow::Call(_) | Flow::Trap => false,
                }
            })?;
        Some(FileAddress(last.end().0))
    }

    pub fn is_in_plt(&self, address: FileAddress) -> bool {
        [".plt", ".iplt", ".plt.sec", ".plt.got"]
            .iter()
            .any(|name| self.find_section_range(name).is_some_and(|range| range.contains(&address)))
    }

    fn find_plt_entry(
        &self,
        address: FileAddress,
        symbols: &SymbolTable,
    ) -> Option<NativeFunction> {
        if self.is_32_bit() {
            return None;
        }
        let plt = self.plt.get_or_init(|| Plt::read(&self.elf));
        let entry = plt.find_entry(address, self.get_dynamic_symbols())?;
        let mut name = match entry.target {
            Target::Import(name) => Name::demangle(&name),
            Target::ChosenBy(resolver) => Name::demangle(
                &symbols
                    .find_function_before(resolver)
                    .filter(|symbol| symbol.start == resolver)?
                    .name,
            ),
        };
        name.name.push_str("@plt");
        let range = entry.start..FileAddress(entry.start.0.saturating_add(entry.size));
        Some(NativeFunction { name: Some(name), range })
    }

    /// The vDSO is stripped, and its exported functions are often one jump to their real body.
    fn find_vdso_entry(&self, body: FileAddress) -> Option<Name> {
        const LONGEST_THUNK: u64 = 16;
        if self.name() != "[vdso]" {
            return None;
        }
        let symbols = self.get_dynamic_symbols();
        let thunk = (0..).map_while(|index| symbols.get(index)).find(|symbol| {
            let code = self.elf.read_loaded_bytes(symbol.start, symbol.size.min(LONGEST_THUNK));
            HostInstruction::decode(&code.unwrap_or_default(), Address(symbol.start.0))
                .any(|instruction| instruction.flow() == Flow::Jump(Address(body.0)))
        })?;
        Some(Name::demangle(&symbols.find_function_before(thunk.start)?.name))
    }
}

/// A module and its load address in one process.
#[derive(Clone)]
pub struct LoadedModule {
    pub module: Arc<Module>,
    /// Where the file's address zero is.
    base: Address,
}

impl LoadedModule {
    pub(super) fn new(module: Arc<Module>, mapping: &Mapping) -> Option<Self> {
        let first = module.elf.find_mapping_address(mapping.file_offset)?;
        Some(Self { module, base: Address(mapping.range.start - Address(first.0)) })
    }

    pub fn to_file_address(&self, address: Address) -> FileAddress {
        FileAddress(address - self.base)
    }

    pub fn to_process_address(&self, address: FileAddress) -> Address {
        self.base + address.0
    }

    /// Where a variable is, by its name as the linker spells it.
    pub fn find_variable(&self, name: &str) -> Option<Address> {
        let exported = self.module.get_dynamic_symbols().find_by_name(name).into_iter().next();
        exported
            .map(|symbol| self.to_process_address(symbol.start))
            .or_else(|| Some(self.list_symbol_ranges(name).first()?.start))
    }

    /// The memory of a variable, or of each part of a function. Empty in a stripped binary.
    pub fn list_symbol_ranges(&self, name: &str) -> Vec<Range<Address>> {
        let symbols = self
            .module
            .get_full_symbols()
            .into_iter()
            .flat_map(|symbol_table| symbol_table.find_by_name(name));
        symbols
            .map(|symbol| {
                self.to_process_address(symbol.start)
                    ..self.to_process_address(symbol.start) + symbol.size
            })
            .collect()
    }

    /// Each with its name as the linker spells it.
    pub fn find_symbols_starting_with(&self, prefixes: &[&str]) -> Vec<(String, Range<Address>)> {
        let symbols = self
            .module
            .get_full_symbols()
            .map(|symbol_table| symbol_table.find_by_prefix(prefixes));
        let place = |symbol: &Symbol| {
            let start = self.to_process_address(symbol.start);
            (String::from_utf8_lossy(&symbol.name).into_owned(), start..start + symbol.size)
        };
        symbols.unwrap_or_default().iter().map(place).collect()
    }

    /// The assembler labels inside a function, in any order.
    pub fn list_labels(&self, function: &Range<Address>) -> Vec<(Address, String)> {
        let function = self.to_file_address(function.start)..self.to_file_address(function.end);
        let labels = self
            .module
            .get_full_symbols()
            .into_iter()
            .flat_map(|symbol_table| symbol_table.list_labels(&function));
        labels
            .map(|symbol| {
                (self.to_process_address(symbol.start), Name::demangle(&symbol.name).name)
            })
            .collect()
    }
}
