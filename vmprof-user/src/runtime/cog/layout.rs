//! The VM's variables, and the constants that it computes when it starts.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use vmprof_common::{PagedStack, STACK_PAGE_BYTES};

use crate::arch::{Address, Memory};
use crate::binary::LoadedModule;
use crate::runtime::api::NOT_READY_MESSAGE;

/// Calls between entries have 32-bit displacements, and real zones have a few megabytes.
const MAX_ZONE_BYTES: u64 = 64 << 20;
const MAX_STACK_ZONE_BYTES: u64 = 1 << 30;
/// The interpreter may be called from a little above the point where machine code calls C.
const C_STACK_SLACK: u64 = 256;

pub trait Symbols {
    /// The memory of a variable, or of each part of a function.
    fn list_symbol_ranges(&self, name: &str) -> Vec<Range<Address>>;

    fn list_labels(&self, function: &Range<Address>) -> Vec<(Address, String)>;

    fn find_address(&self, name: &str) -> Option<Address> {
        Some(self.list_symbol_ranges(name).first()?.start)
    }
}

impl Symbols for LoadedModule {
    fn list_symbol_ranges(&self, name: &str) -> Vec<Range<Address>> {
        self.list_symbol_ranges(name)
    }

    fn list_labels(&self, function: &Range<Address>) -> Vec<(Address, String)> {
        self.list_labels(function)
    }
}

pub struct Layout {
    /// Trampolines come first, then the entries.
    pub zone: Range<Address>,
    pub first_entry: Address,
    pub pages: PagedStack,
    pub variables: Variables,

    /// The first old object: everything below it is young.
    pub nil: Address,
    pub class_name_slot: u64,
    pub this_class_slot: u64,
    pub metaclass_slots: u64,

    pub checked_entry: u64,
    pub unchecked_entry: u64,
    pub first_case_end: u64,
    pub case_size: u64,
    pub return_to_interpreter: Address,
}

/// The addresses of those that change.
pub struct Variables {
    pub free_start: Address,
    pub compactions: Address,
    pub compacting: Address,
    pub event_checks: Address,
    pub scavenges: Address,
    pub full_collections: Address,
    pub collecting: Address,
    pub class_table: Address,
    pub special_objects: Address,
    pub frame_pointer: Address,
    pub stack_pointer: Address,
    pub instruction_pointer: Address,
    pub method: Address,
    pub new_method: Address,
}

impl Layout {
    pub fn new(symbols: &dyn Symbols, memory: &dyn Memory) -> Result<Self> {
        match ["stackBasePlus1", "mzFreeStart", "hiddenRootsObj"]
            .map(|name| symbols.find_address(name).is_some())
        {
            [false, ..] => bail!(
                "its binary is stripped of the symbols that vmprof needs; use an unstripped VM or install its debug file"
            ),
            [_, false, _] => bail!("it is an interpreter with no JIT"),
            [.., false] => bail!("its object memory is not Spur"),
            _ => {}
        }
        let address =
            |name| symbols.find_address(name).with_context(|| format!("it has no variable {name}"));
        let value = |name| memory.read_value::<u64>(address(name)?).context(NOT_READY_MESSAGE);
        let set = |name| {
            Some(value(name)?).filter(|&value| value != 0).map(Address).context(NOT_READY_MESSAGE)
        };

        set("framePointer")?;
        let (zone, first_entry) = (set("codeBase")?..set("limitAddress")?, set("methodZoneBase")?);
        // A page's last word is where the next one would begin, so they are counted from one word on.
        let (start, end) = (set("stackBasePlus1")? + 7, set("pages")?);
        let (nil, page_bytes) = (set("nilObj")?, value("bytesPerPage")?);
        ensure!(
            zone.end - zone.start <= MAX_ZONE_BYTES
                && zone.contains(&first_entry)
                && end - start <= MAX_STACK_ZONE_BYTES
                && page_bytes.is_power_of_two()
                && (STACK_PAGE_BYTES as u64..=end - start).contains(&page_bytes),
            "its code zone or stack pages have an unknown layout"
        );
        let variables = Variables {
            free_start: address("mzFreeStart")?,
            compactions: address("statCodeCompactionCount")?,
            compacting: address("compactionInProgress")?,
            event_checks: address("statCheckForEvents")?,
            scavenges: address("statScavenges")?,
            full_collections: address("statFullGCs")?,
            collecting: address("gcMode")?,
            class_table: address("hiddenRootsObj")?,
            special_objects: address("specialObjectsOop")?,
            frame_pointer: address("framePointer")?,
            stack_pointer: address("stackPointer")?,
            instruction_pointer: address("instructionPointer")?,
            method: address("method")?,
            new_method: address("newMethod")?,
        };
        let small = |name| value(name).map(|value| value & 0xffff);
        Ok(Self {
            zone,
            first_entry,
            // A context's sender is its first slot.
            pages: PagedStack {
                start: start.0,
                end: end.0,
                page_bytes,
                native_top: (set("CStackPointer")? + C_STACK_SLACK).0,
                current: variables.frame_pointer.0,
                link_offset: 8,
                last_link: nil.0,
            },
            variables,
            nil,
            class_name_slot: small("classNameIndex")?,
            this_class_slot: small("thisClassIndex")?,
            metaclass_slots: small("metaclassNumSlots")?,
            checked_entry: small("cmEntryOffset")?,
            unchecked_entry: small("cmNoCheckEntryOffset")?,
            first_case_end: small("firstCPICCaseOffset")?,
            case_size: small("cPICCaseSize")?,
            return_to_interpreter: set("ceReturnToInterpreterTrampoline")?,
        })
    }
}

pub const METHOD: i64 = -8;
