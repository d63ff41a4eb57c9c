//! The compilation units of one file, each read when it is first needed.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gimli::{DebugInfoOffset, Reader as _, SectionId, UnitOffset};

use super::lines::Lines;
use super::paged::Reader;
use super::scopes::{ScopeFilter, Scopes, is_linked};
use crate::binary::elf::Elf;

/// Bounds what a forged list can make vmprof allocate.
const MAX_EXTENTS: usize = 4 << 20;

pub struct Units {
    pub sections: Arc<gimli::Dwarf<Reader>>,
    /// Where they begin, as far as that has been needed.
    starts: RefCell<Vec<usize>>,
    known: RefCell<HashMap<usize, Option<Rc<Unit>>>>,
}

pub struct Unit {
    pub parsed: gimli::Unit<Reader>,
    lines: OnceCell<Lines>,
    scopes: RefCell<HashMap<ScopeFilter, Scopes>>,
}

/// Address ranges in order, each with the start of its unit.
pub struct AddressRanges(Vec<(gimli::Range, usize)>);

impl AddressRanges {
    fn new(extents: impl Iterator<Item = (gimli::Range, usize)>) -> Self {
        let mut extents: Vec<_> =
            extents.take(MAX_EXTENTS).filter(|extent| is_linked(extent.0)).collect();
        // The linker keeps the first copy of an inline function, and may point later units at it.
        extents.sort_by_key(|(range, _)| range.begin);
        extents.dedup_by_key(|(range, _)| range.begin);
        Self(extents)
    }

    pub fn find_unit(&self, address: u64) -> Option<usize> {
        let after = self.0.partition_point(|(range, _)| range.begin <= address);
        let &(range, unit) = self.0.get(after.checked_sub(1)?)?;
        (address < range.end).then_some(unit)
    }
}

impl Units {
    #[expect(clippy::arc_with_non_send_sync, reason = "gimli takes a supplement that way")]
    pub fn open(elf: &Elf, supplement: Option<&Self>) -> Option<Self> {
        let section = |id: SectionId| Ok::<_, ()>(Reader::from_section(elf, id.name()));
        let mut sections = gimli::Dwarf::load(section).ok()?;
        sections.sup = supplement.map(|units| units.sections.clone());
        Some(Self {
            sections: Arc::new(sections),
            starts: vec![0].into(),
            known: RefCell::default(),
        })
    }

    pub fn read_indexed_ranges(&self) -> AddressRanges {
        let lists = self.sections.debug_aranges.headers().map_while(Result::ok);
        AddressRanges::new(lists.flat_map(|list| {
            let unit = list.debug_info_offset().0;
            list.entries().take(MAX_EXTENTS).flatten().map(move |entry| (entry.range(), unit))
        }))
    }

    pub fn read_unindexed_ranges(&self, listed: &AddressRanges) -> AddressRanges {
        let listed: HashSet<_> = listed.0.iter().map(|&(_, unit)| unit).collect();
        let headers = self.sections.units().map_while(Result::ok);
        let others = headers.filter_map(|header| {
            let start = header.debug_info_offset().filter(|offset| !listed.contains(&offset.0))?.0;
            let mut ranges = self.sections.unit_ranges(&self.sections.unit(header).ok()?).ok()?;
            Some(std::iter::from_fn(move || Some((ranges.next().ok()??, start))))
        });
        AddressRanges::new(others.flatten())
    }

    pub fn find_by_start(&self, start: usize) -> Option<Rc<Unit>> {
        let read = || {
            let header =
                self.sections.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?;
            Some(Rc::new(Unit {
                parsed: self.sections.unit(header).ok()?,
                lines: OnceCell::new(),
                scopes: RefCell::default(),
            }))
        };
        self.known.borrow_mut().entry(start).or_insert_with(read).clone()
    }

    /// With the position of `offset` in it.
    pub fn find_by_offset(&self, offset: usize) -> Option<(Rc<Unit>, UnitOffset)> {
        let mut starts = self.starts.borrow_mut();
        while let Some(&last) = starts.last().filter(|&&last| last <= offset) {
            let header = self.sections.debug_info.header_from_offset(DebugInfoOffset(last)).ok()?;
            starts.push(last.checked_add(header.length_including_self())?);
        }
        let start = starts[starts.partition_point(|&start| start <= offset) - 1];
        Some((self.find_by_start(start)?, UnitOffset(offset - start)))
    }

    /// The file's index and the line, and at most `most` scopes from the function inwards.
    pub fn locate_entry(
        &self,
        unit: &Unit,
        address: u64,
        most: usize,
    ) -> (Option<(u64, u64)>, Vec<UnitOffset>) {
        let parsed = unit.parsed.unit_ref(&self.sections);
        let around = |requested| -> Vec<_> {
            let mut known = unit.scopes.borrow_mut();
            let scopes = known.entry(requested).or_insert_with(|| Scopes::read(parsed, requested));
            scopes.find_enclosing(address).take(most).collect()
        };
        let function = around(ScopeFilter::OuterFunctions)
            .pop()
            .or_else(|| around(ScopeFilter::AllFunctions).pop());
        let scopes = function.map(|function| around(ScopeFilter::InlinedInto(function)));
        (
            unit.lines.get_or_init(|| Lines::read(&parsed)).find_line(address),
            scopes.unwrap_or_default(),
        )
    }

    pub fn read_file_name(&self, Unit { parsed: unit, .. }: &Unit, index: u64) -> Option<String> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let directory = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts = directory.into_iter().chain([file.path_name()]);
        let parts = parts.map(|part| self.sections.attr_string(unit, part).ok());
        let path = unit.comp_dir.clone().map(Some).into_iter().chain(parts);
        let path: Option<PathBuf> =
            path.map(|part| Some(part?.to_string_lossy().ok()?.into_owned())).collect();
        path?.into_os_string().into_string().ok()
    }
}
