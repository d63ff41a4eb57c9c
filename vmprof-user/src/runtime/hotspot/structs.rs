//! VMStructs: the tables in which HotSpot lists its own fields, types and flags.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use foldhash::HashMap;
use zerocopy::{FromBytes, IntoBytes};

use crate::arch::{Address, Memory, read_at};

const MAX_ENTRIES: u64 = 8192;
const MAX_ENTRY_BYTES: u64 = 256;

/// Finds a variable of libjvm by its linker name.
pub type Symbols<'a> = &'a dyn Fn(&str) -> Option<Address>;

pub struct Structs<'a> {
    symbols: Symbols<'a>,
    /// By `Type::field`: an offset, or the address of a static field.
    fields: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
    constants: HashMap<String, u64>,
    flags: OnceCell<Option<HashMap<String, Address>>>,
}

impl<'a> Structs<'a> {
    pub fn read(symbols: Symbols<'a>, memory: &dyn Memory) -> Result<Self> {
        let tables = || {
            let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
            let fields = read_table(
                symbols,
                memory,
                "Struct",
                columns,
                |[owner, name, is_static, offset, address]| {
                    let name = format!(
                        "{}::{}",
                        memory.read_c_string(Address(owner))?,
                        memory.read_c_string(Address(name))?
                    );
                    Some((name, if is_static as u32 != 0 { address } else { offset }))
                },
            )?;
            let named =
                |[name, value]: [u64; 2]| Some((memory.read_c_string(Address(name))?, value));
            let sizes = read_table(symbols, memory, "Type", ["TypeName", "Size"], named)?;
            let constants = read_table(symbols, memory, "IntConstant", ["Name", "Value"], named)?;
            Some(Self { symbols, fields, sizes, constants, flags: OnceCell::new() })
        };
        tables().context("its layout tables cannot be read")
    }

    /// `names` lists what releases have called the field, separated by `|`.
    pub fn get_offset(&self, names: &str) -> Result<u64> {
        lookup(&self.fields, names)
    }

    pub fn get_address(&self, names: &str) -> Result<Address> {
        self.get_offset(names).map(Address)
    }

    pub fn get_size(&self, names: &str) -> Result<u64> {
        lookup(&self.sizes, names)
    }

    /// A static member that the tables leave out, so that only an unstripped VM reveals it.
    pub fn find_symbol(&self, class: &str, member: &str) -> Option<Address> {
        (self.symbols)(&format!("_ZN{}{class}{}{member}E", class.len(), member.len()))
    }

    pub fn get_constant(&self, names: &str) -> Result<u32> {
        lookup(&self.constants, names).map(|lookup| lookup as u32)
    }

    /// Whether a boolean `-XX` flag is on. One that this release lacks is off.
    pub fn read_flag(&self, name: &str, memory: &dyn Memory) -> bool {
        self.read_flag_value::<u8>(name, memory).is_some_and(|value| value != 0)
    }

    pub fn read_flag_value<T: FromBytes + IntoBytes>(
        &self,
        name: &str,
        memory: &dyn Memory,
    ) -> Option<T> {
        memory.read_value(*self.flags.get_or_init(|| self.read_flags(memory)).as_ref()?.get(name)?)
    }

    fn read_flags(&self, memory: &dyn Memory) -> Option<HashMap<String, Address>> {
        let offset = |field| self.get_offset(&format!("JVMFlag::{field}|Flag::{field}")).ok();
        let (name_at, value_at) = (offset("_name")?, offset("_addr")?);
        let size = self
            .get_size("JVMFlag|Flag")
            .ok()
            .filter(|size| (8..=MAX_ENTRY_BYTES).contains(size))?;
        let count = memory.read_value::<u64>(Address(offset("numFlags")?))?.min(MAX_ENTRIES);
        let flags =
            memory.read_bytes(memory.read_pointer(Address(offset("flags")?))?, count * size)?;
        let decode =
            |flag| Some((memory.read_c_string(read_at(flag, name_at)?)?, read_at(flag, value_at)?));
        Some(flags.chunks(size as usize).filter_map(decode).collect())
    }
}

fn lookup(table: &HashMap<String, u64>, names: &str) -> Result<u64> {
    let found = names.split('|').find_map(|name| table.get(name).copied());
    found.with_context(|| format!("this release does not export {}", names.replace('|', " or ")))
}

/// A table ends at an entry whose first column is null.
fn read_table<const N: usize>(
    symbols: Symbols,
    memory: &dyn Memory,
    kind: &str,
    columns: [&str; N],
    decode: impl Fn([u64; N]) -> Option<(String, u64)>,
) -> Option<HashMap<String, u64>> {
    let constant =
        |suffix: &str| memory.read_value::<u64>(symbols(&format!("gHotSpotVM{kind}{suffix}"))?);
    let start = Address(constant("s")?);
    let stride =
        constant("EntryArrayStride").filter(|stride| (8..=MAX_ENTRY_BYTES).contains(stride))?;
    let offsets = columns.map(|column| constant(&format!("Entry{column}Offset")));
    let mut entries = HashMap::default();
    for index in 0..MAX_ENTRIES {
        let entry = memory.read_bytes(start + index * stride, stride)?;
        let values = offsets
            .map(|offset| offset.and_then(|offset| read_at(&entry, offset)).unwrap_or_default());
        if values.first() == Some(&0) {
            break;
        }
        entries.extend(decode(values));
    }
    Some(entries)
}
