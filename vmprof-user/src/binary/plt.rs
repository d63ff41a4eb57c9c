//! Names for the entries of procedure linkage tables, which no symbol table lists.

use object::{LittleEndian as LE, elf};

use super::elf::{Elf, Section};
use super::symbols::SymbolTable;
use crate::arch::{Address, FileAddress, HostInstruction, Instruction, PltCode};

pub struct Plt {
    tables: Vec<Section>,
    /// The slots that the entries jump through, and how the loader fills them.
    relocations: Vec<elf::Rela64<LE>>,
}

pub struct PltEntry {
    pub start: FileAddress,
    pub size: u64,
    pub target: Target,
}

pub enum Target {
    Import(Vec<u8>),
    /// One of several variants of a function in this binary, chosen by the resolver here.
    ChosenBy(FileAddress),
}

impl Plt {
    pub fn read(elf: &Elf) -> Self {
        let tables =
            [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| elf.read_section(name));
        let mut relocations = Vec::new();
        for section in [".rela.plt", ".rela.dyn"].iter().filter_map(|name| elf.read_section(name)) {
            let all: &[elf::Rela64<LE>] =
                object::slice_from_all_bytes(&section.bytes).unwrap_or_default();
            relocations.extend(all.iter().filter(|rela64| {
                HostInstruction::PLT_RELOCATIONS.contains(&rela64.r_type(LE, false))
            }));
        }
        Self { tables: tables.collect(), relocations }
    }

    pub fn find_entry(&self, address: FileAddress, imports: &SymbolTable) -> Option<PltEntry> {
        let (start, size, Address(slot)) = self.tables.iter().find_map(|table| {
            let (bytes, start) = (&*table.bytes, Address(table.address.0));
            let offset = usize::try_from(Address(address.0) - start)
                .ok()
                .filter(|&value| value < bytes.len())?;
            let code = PltCode { bytes, start, entry_size: table.entry_size };
            let (entry, slot) = HostInstruction::decode_plt_entry(&code, offset)?;
            Some((start + entry.start as u64, entry.len() as u64, slot))
        })?;
        let relocation = self.relocations.iter().find(|rela64| rela64.r_offset.get(LE) == slot)?;
        let target = match relocation.r_sym(LE, false) {
            0 => Target::ChosenBy(FileAddress(relocation.r_addend.get(LE) as u64)),
            index => Target::Import(imports.get(index)?.name),
        };
        Some(PltEntry { start: FileAddress(start.0), size, target })
    }
}
