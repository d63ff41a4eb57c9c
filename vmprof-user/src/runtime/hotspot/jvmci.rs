//! Code that Graal installed through JVMCI. Truffle names it after the guest function.

use super::structs::Structs;
use crate::arch::{Address, Memory, read_at};

/// `JVMCINMethodData` begins with whether it has a name, and the name follows it.
const DATA_HEADER_BYTES: u64 = 24;
/// In `nmethod::_compiler_type`.
const JVMCI_COMPILER: u8 = 3;

/// Where an nmethod has that data. No release exports it, so these are found beside fields that are.
pub enum Jvmci {
    /// JDK 21 has it last in the blob, between these two offsets.
    InBlob { bounds: u64 },
    /// JDK 25 has it last in a separate allocation.
    Separate { compiler: u64, pointer: u64, relocation_size: u64, metadata_size: u64 },
}

pub struct InstalledCode {
    pub tier: &'static str,
    pub guest: Option<String>,
}

impl Jvmci {
    pub fn new(structs: &Structs, release: u32, memory: &dyn Memory) -> Option<Self> {
        let offset = |name| structs.get_offset(name).ok();
        match release {
            _ if !structs.read_flag("EnableJVMCI", memory) => None,
            21 => Some(Self::InBlob {
                bounds: offset("nmethod::_nmethod_end_offset")?.checked_sub(4)?,
            }),
            25 => Some(Self::Separate {
                compiler: offset("nmethod::_comp_level")?.checked_add(1)?,
                pointer: offset("CodeBlob::_mutable_data")?,
                relocation_size: offset("CodeBlob::_relocation_size")?,
                metadata_size: offset("nmethod::_nul_chk_table_offset")?.checked_sub(2)?,
            }),
            _ => None,
        }
    }

    /// `None` for the code of the JVM's own compilers.
    pub fn read_installed_code(
        &self,
        memory: &dyn Memory,
        blob: Address,
        header: &[u8],
    ) -> Option<InstalledCode> {
        let data = match *self {
            Self::InBlob { bounds } => {
                let [start, end] = read_at::<[u32; 2]>(header, bounds)?;
                (start < end).then_some(blob + start.into())?
            }
            Self::Separate { compiler, pointer, relocation_size, metadata_size } => {
                if read_at::<u8>(header, compiler)? != JVMCI_COMPILER {
                    return None;
                }
                read_at::<Address>(header, pointer)?
                    + read_at::<u32>(header, relocation_size)?.into()
                    + read_at::<u16>(header, metadata_size)?.into()
            }
        };
        let has_name = memory.read_value::<u8>(data) == Some(1);
        let name = has_name.then(|| memory.read_c_string(data + DATA_HEADER_BYTES)).flatten();
        Some(
            name.as_deref()
                .and_then(parse_guest_name)
                .unwrap_or(InstalledCode { tier: "graal", guest: None }),
        )
    }
}

/// Truffle's names are like `total#2`, with marks such as `<split-1f2e>` that vary from run to run.
pub fn parse_guest_name(installed_name: &str) -> Option<InstalledCode> {
    let (name, tier) = match installed_name.rsplit_once('#')? {
        (name, "1") => (name, "truffle tier 1"),
        (name, "2") => (name, "truffle tier 2"),
        _ => return None,
    };
    let marks = ["<split-", "<OSR"].into_iter().filter_map(|mark| name.find(mark));
    let name = name[..marks.min().unwrap_or(name.len())].trim_end();
    Some(InstalledCode {
        tier,
        guest: Some(if name.is_empty() { "(anonymous)" } else { name }.to_owned()),
    })
}
