//! An ELF symbol table.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::{HashMap, HashSet};
use memchr::memmem::Finder;
use object::{LittleEndian as LE, elf};

use super::elf::{Elf, read_string};
use super::section_data::{FilePart, SectionData};
use crate::arch::FileAddress;

const TYPICAL_NAME_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 4096;
/// Small enough to stay in the CPU's cache.
const SEARCHED_BYTES: usize = 64 << 10;
/// Bound what a forged table can make vmprof do.
const MAX_MATCHES: usize = 1 << 16;
const MAX_ALIASES: usize = 256;

#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<u8>,
    /// They stay in the file: they are most of the table, and few are ever needed.
    strings: Option<FilePart>,
    /// Start addresses and indexes of the functions, in order.
    functions: OnceLock<Vec<(u64, u32)>>,
    /// By their prefixes. Each process of a binary asks for the same ones.
    searches: Mutex<HashMap<String, Arc<[Symbol]>>>,
}

#[derive(Clone)]
pub struct Symbol {
    pub name: Vec<u8>,
    pub start: FileAddress,
    /// Zero for hand-written code that does not say.
    pub size: u64,
    kind: elf::SymbolType,
}

type SymbolEntry = elf::Sym64<LE>;

impl SymbolTable {
    pub fn read_full(elf: &Elf) -> Option<Self> {
        Self::read(elf, ".symtab", ".strtab")
    }

    pub fn read_dynamic(elf: &Elf) -> Option<Self> {
        Self::read(elf, ".dynsym", ".dynstr")
    }

    fn read(elf: &Elf, entries: &str, strings: &str) -> Option<Self> {
        let SectionData::Plain(strings) = elf.open_section(strings)? else { return None };
        let mut entries = elf.read_section(entries)?.bytes;
        if elf.is_32_bit {
            let narrow: &[elf::Sym32<LE>] = object::slice_from_all_bytes(&entries).ok()?;
            entries =
                object::bytes_of_slice(&narrow.iter().map(widen).collect::<Vec<_>>()).to_vec();
        }
        Some(Self { entries, strings: Some(strings), ..Self::default() })
    }

    fn list_entries(&self) -> &[SymbolEntry] {
        object::slice_from_all_bytes(&self.entries).unwrap_or_default()
    }

    pub fn get(&self, index: u32) -> Option<Symbol> {
        self.decode_symbol(self.list_entries().get(index as usize)?)
    }

    fn decode_symbol(&self, entry: &SymbolEntry) -> Option<Symbol> {
        let (strings, offset) = (self.strings.as_ref()?, entry.st_name.get(LE) as usize);
        let mut name = strings.read_up_to(offset, TYPICAL_NAME_BYTES)?;
        if !name.contains(&0) {
            name = strings.read_up_to(offset, MAX_NAME_BYTES)?;
        }
        name.truncate(read_string(&name, 0).len());
        let (start, size) = (FileAddress(entry.st_value.get(LE)), entry.st_size.get(LE));
        Some(Symbol { name, start, size, kind: entry.st_type() })
    }

    /// A variable or function by its name as the linker spells it, with any parts such as `name.cold`.
    pub fn find_by_name(&self, name: &str) -> Vec<Symbol> {
        let fits = |symbol: &&Symbol| match symbol.name.get(name.len()) {
            None => matches!(symbol.kind, elf::STT_OBJECT | elf::STT_FUNC),
            Some(next) => *next == b'.' && symbol.kind == elf::STT_FUNC,
        };
        self.find_by_prefix(&[name]).iter().filter(fits).cloned().collect()
    }

    pub fn find_by_prefix(&self, prefixes: &[&str]) -> Arc<[Symbol]> {
        let search = || {
            let offsets = self.find_name_offsets(prefixes).unwrap_or_default();
            let entries = if offsets.is_empty() { &[] } else { self.list_entries() };
            let found = entries
                .iter()
                .filter(|sym64| offsets.contains(&sym64.st_name.get(LE)) && is_defined(sym64));
            found.take(MAX_MATCHES).filter_map(|entry| self.decode_symbol(entry)).collect()
        };
        let mut searches = self.searches.lock().unwrap_or_else(PoisonError::into_inner);
        searches.entry(prefixes.join(" ")).or_insert_with(search).clone()
    }

    /// Anywhere in the strings, because one name may be the end of another.
    fn find_name_offsets(&self, texts: &[&str]) -> Option<HashSet<u32>> {
        let (strings, mut offsets) = (self.strings.as_ref()?, HashSet::default());
        let finders: Vec<_> = texts.iter().map(Finder::new).collect();
        let mut buffer = vec![0; strings.len.min(SEARCHED_BYTES + TYPICAL_NAME_BYTES)];
        for start in (0..strings.len).step_by(SEARCHED_BYTES) {
            buffer.truncate(strings.len - start);
            strings.read_at(start, &mut buffer)?;
            let found = finders.iter().flat_map(|finder| finder.find_iter(&buffer));
            offsets.extend(
                found.map(|found| (start + found) as u32).take(MAX_MATCHES - offsets.len()),
            );
        }
        Some(offsets)
    }

    /// The assembler labels inside a function.
    pub fn list_labels(&self, function: &Range<FileAddress>) -> Vec<Symbol> {
        let labels = self.list_entries().iter().filter(|sym64| {
            sym64.st_type() == elf::STT_NOTYPE
                && function.contains(&FileAddress(sym64.st_value.get(LE)))
                && is_defined(sym64)
        });
        labels.filter_map(|entry| self.decode_symbol(entry)).collect()
    }

    /// The last function that starts at or before `address`. It may end before it.
    pub fn find_function_before(&self, address: FileAddress) -> Option<Symbol> {
        // `read` rather than `__libc_read` or `__GI_read`.
        let rank = |alias: &Symbol| {
            let underscores = alias.name.iter().take_while(|&&byte| byte == b'_').count();
            (alias.size == 0, underscores, alias.name.len())
        };
        let aliases =
            self.find_aliases_before(address).filter_map(|entry| self.decode_symbol(entry));
        aliases.min_by(|one, other| (rank(one), &one.name).cmp(&(rank(other), &other.name)))
    }

    /// That of [`Self::function_before`], if its size is sure to cover `address`. It reads no name.
    pub fn start_of_function(&self, address: FileAddress) -> Option<FileAddress> {
        let sized = self.find_aliases_before(address).filter(|entry| entry.st_size.get(LE) > 0);
        let (size, start) =
            sized.map(|sym64| (sym64.st_size.get(LE), sym64.st_value.get(LE))).min()?;
        (address.0 - start < size).then_some(FileAddress(start))
    }

    fn find_aliases_before(&self, address: FileAddress) -> impl Iterator<Item = &SymbolEntry> {
        let functions = self.functions.get_or_init(|| self.get_sorted_functions());
        let before = &functions[..functions.partition_point(|&(start, _)| start <= address.0)];
        let last_start = before.last().map(|&(start, _)| start);
        let aliases = before.iter().rev().take_while(move |&&(start, _)| Some(start) == last_start);
        aliases.take(MAX_ALIASES).map(|&(_, index)| &self.list_entries()[index as usize])
    }

    fn get_sorted_functions(&self) -> Vec<(u64, u32)> {
        let is_function = |entry: &SymbolEntry| match entry.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assembly functions often have no type, but neither have the labels inside them.
            elf::STT_NOTYPE => entry.st_size.get(LE) > 0 || entry.st_bind() == elf::STB_GLOBAL,
            _ => false,
        };
        let entries = self
            .list_entries()
            .iter()
            .zip(0..)
            .filter(|(sym64, _)| is_defined(sym64) && is_function(sym64));
        let mut functions: Vec<_> =
            entries.map(|(sym64, index)| (sym64.st_value.get(LE), index)).collect();
        functions.sort_unstable_by_key(|&(start, _)| start);
        functions
    }
}

fn is_defined(entry: &SymbolEntry) -> bool {
    entry.st_shndx.get(LE) != elf::SHN_UNDEF
}

fn widen(symbol: &elf::Sym32<LE>) -> elf::Sym64<LE> {
    let elf::Sym32 { st_name, st_value, st_size, st_info, st_other, st_shndx } = *symbol;
    let [st_value, st_size] =
        [st_value, st_size].map(|u32| object::U64::new(LE, u32.get(LE).into()));
    elf::Sym64 { st_name, st_info, st_other, st_shndx, st_value, st_size }
}
