//! Lines and inlined functions, from DWARF.
//!
//! Built on `gimli` rather than `addr2line`, which starts by reading every section and the head of
//! every unit: 35 MB for the C library alone. This reads only the units that samples fall into.

mod lines;
mod paged;
mod scopes;
mod units;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use gimli::{AttributeValue, DebugInfoOffset, Reader as _, UnitOffset};

use self::paged::Reader;
use self::units::{AddressRanges, Unit, Units};
use super::demangle::Name;
use super::elf::Elf;
use crate::arch::FileAddress;

const MAX_INLINED_FRAMES: usize = 256;
/// From an inlined call to the function, to its declaration, with room for what `dwz` adds.
const MAX_REFERENCES: usize = 16;

pub struct Dwarf {
    units: Units,
    supplement: Option<Units>,
    /// From `.debug_aranges`.
    listed: AddressRanges,
    /// Some compilers leave their units out of that.
    unlisted: OnceCell<AddressRanges>,
    demangled: RefCell<HashMap<Vec<u8>, Name>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct SourceFrame {
    pub name: Option<Name>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Dwarf {
    pub(super) fn read(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let supplement = supplement.and_then(|elf| Units::open(elf, None));
        let units = Units::open(elf, supplement.as_ref())?;
        let (listed, (unlisted, demangled)) = (units.read_indexed_ranges(), Default::default());
        Some(Self { units, supplement, listed, unlisted, demangled })
    }

    /// The function at `address`, then each one inlined into the one before.
    pub fn find_frames(&self, FileAddress(address): FileAddress) -> Vec<SourceFrame> {
        let unlisted =
            || self.unlisted.get_or_init(|| self.units.read_unindexed_ranges(&self.listed));
        let unit = self.listed.find_unit(address).or_else(|| unlisted().find_unit(address));
        let frames = unit
            .and_then(|unit| self.find_frames_in_unit(&self.units.find_by_start(unit)?, address));
        frames.unwrap_or_default()
    }

    fn find_frames_in_unit(&self, unit: &Rc<Unit>, address: u64) -> Option<Vec<SourceFrame>> {
        let (place, scopes) = self.units.locate_entry(unit, address, MAX_INLINED_FRAMES + 1);
        if scopes.len() > MAX_INLINED_FRAMES {
            return None;
        }
        let frame = |name, (file, line): (Option<u64>, Option<u64>)| SourceFrame {
            name,
            file: file.and_then(|index| self.units.read_file_name(unit, index)),
            line: line.and_then(|line| line.try_into().ok()).filter(|&line| line != 0),
        };
        let (mut place, mut frames) = (place.unzip(), Vec::new());
        for &scope in scopes.iter().rev() {
            frames.push(frame(self.read_name(unit, scope), place));
            let entry = unit.parsed.entry(scope).ok()?;
            let number = |name| entry.attr(name)?.raw_value().udata_value();
            place = (number(gimli::DW_AT_call_file), number(gimli::DW_AT_call_line));
        }
        // Assembly has lines, but often no functions.
        frames.extend((scopes.is_empty() && place.0.is_some()).then(|| frame(None, place)));
        frames.reverse();
        Some(frames)
    }

    fn read_name(&self, unit: &Rc<Unit>, mut offset: UnitOffset) -> Option<Name> {
        let (mut units, mut unit) = (&self.units, unit.clone());
        for _ in 0..MAX_REFERENCES {
            let entry = unit.parsed.entry(offset).ok()?;
            let first_of = |names: &[_]| names.iter().find_map(|&name| entry.attr_value(name));
            let names =
                [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
            if let Some(name) = first_of(&names) {
                return self.demangle(&units.sections.attr_string(&unit.parsed, name).ok()?);
            }
            let DebugInfoOffset(elsewhere) =
                match first_of(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])? {
                    AttributeValue::UnitRef(next) => {
                        offset = next;
                        continue;
                    }
                    AttributeValue::DebugInfoRef(next) => next,
                    AttributeValue::DebugInfoRefSup(next) => {
                        units = self.supplement.as_ref()?;
                        next
                    }
                    _ => return None,
                };
            (unit, offset) = units.find_by_offset(elsewhere)?;
        }
        None
    }

    fn demangle(&self, name: &Reader) -> Option<Name> {
        let mut known = self.demangled.borrow_mut();
        let entry = known.entry(name.to_slice().ok()?.into_owned());
        Some(entry.or_insert_with_key(|name| Name::demangle(name)).clone())
    }
}
