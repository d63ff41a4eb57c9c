//! An ELF file's headers, and its sections on demand.
//!
//! Sections are read, not mapped: the file's owner could truncate a mapping and kill vmprof.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use object::read::ReadCache;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use super::section_data::{FilePart, SectionData};
use crate::arch::{FileAddress, HostInstruction, Instruction};

/// Real binaries have a few dozen; a forged count would make the parser read the whole file.
const MAX_SECTIONS: usize = 4096;

type Header = elf::FileHeader64<LE>;

pub struct Elf {
    file: Arc<File>,
    len: u64,
    /// If so, it gives only names, and its frames are found by their frame pointers.
    pub is_32_bit: bool,
    segments: Vec<Segment>,
    sections: Vec<SectionLocation>,
}

/// One that is loaded.
struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    is_executable: bool,
}

/// Of a section that has bytes in the file.
struct SectionLocation {
    name: Vec<u8>,
    address: u64,
    offset: u64,
    size: u64,
    entry_size: u64,
    is_compressed: bool,
}

pub struct Section {
    pub address: FileAddress,
    pub entry_size: u64,
    pub bytes: Vec<u8>,
}

impl Elf {
    pub fn parse(file: File) -> Option<Self> {
        let len = file.metadata().ok()?.len();
        let cache = ReadCache::new(file);
        let is_32_bit = object::FileKind::parse(&cache).ok()? == object::FileKind::Elf32;
        let (segments, sections) = match is_32_bit {
            true => read_headers::<elf::FileHeader32<LE>>(&cache)?,
            false => read_headers::<Header>(&cache)?,
        };
        Some(Self { file: cache.into_inner().into(), len, is_32_bit, segments, sections })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    fn get_file_part(&self, offset: u64, size: u64) -> Option<FilePart> {
        (offset.checked_add(size)? <= self.len).then(|| FilePart::new(&self.file, offset, size))?
    }

    fn find_section_location(&self, name: &str) -> Option<&SectionLocation> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.find_section_location(name).is_some()
    }

    pub fn find_section_range(&self, name: &str) -> Option<Range<FileAddress>> {
        let place = self.find_section_location(name)?;
        Some(FileAddress(place.address)..FileAddress(place.address.checked_add(place.size)?))
    }

    pub fn read_section(&self, name: &str) -> Option<Section> {
        let (place, bytes) =
            (self.find_section_location(name)?, self.open_section(name)?.read_all()?);
        Some(Section { address: FileAddress(place.address), entry_size: place.entry_size, bytes })
    }

    pub fn open_section(&self, name: &str) -> Option<SectionData> {
        let &SectionLocation { offset, size, is_compressed, .. } =
            self.find_section_location(name)?;
        let bytes = self.get_file_part(offset, size)?;
        if is_compressed {
            SectionData::from_compressed(bytes)
        } else {
            Some(SectionData::Plain(bytes))
        }
    }

    /// The address of the first byte of an executable mapping that starts at `offset` in the file.
    pub fn find_mapping_address(&self, offset: u64) -> Option<FileAddress> {
        let page = procfs::page_size();
        let holds = |segment: &&Segment| {
            segment.is_executable
                && (segment.offset / page * page..segment.offset.saturating_add(segment.size))
                    .contains(&offset)
        };
        let segment = self.segments.iter().find(holds)?;
        Some(FileAddress(offset.wrapping_sub(segment.offset).wrapping_add(segment.address)))
    }

    /// The bytes that are loaded at `address`: `size` of them, or those up to the segment's end.
    pub fn read_loaded_bytes(&self, address: FileAddress, size: u64) -> Option<Vec<u8>> {
        self.segments.iter().find_map(|segment| {
            let within = address.0.checked_sub(segment.address)?;
            let left = segment.size.checked_sub(within).filter(|&left| left > 0)?;
            self.get_file_part(segment.offset.checked_add(within)?, size.min(left))?
                .read_up_to(0, usize::MAX)
        })
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        let section = self.read_section(".note.gnu.build-id")?;
        let note = NoteIterator::<Header>::new(LE, 4, &section.bytes).ok()?.next().ok()??;
        Some(note.desc().to_vec())
    }
}

fn read_headers<H: FileHeader<Endian = LE>>(
    file: &ReadCache<File>,
) -> Option<(Vec<Segment>, Vec<SectionLocation>)> {
    let header = H::parse(file).ok()?;
    if !HostInstruction::ELF_MACHINES.contains(&header.e_machine(LE)) {
        return None;
    }
    let counts = [header.phnum(LE, file), header.shnum(LE, file)];
    if !counts.iter().all(|count| count.is_ok_and(|value| value as usize <= MAX_SECTIONS)) {
        return None;
    }
    let loaded = header
        .program_headers(LE, file)
        .ok()?
        .iter()
        .filter(|program_header| program_header.p_type(LE) == elf::PT_LOAD);
    let segments = loaded.map(|value| {
        let (offset, size) = value.file_range(LE);
        Segment {
            address: value.p_vaddr(LE).into(),
            offset,
            size,
            is_executable: value.p_flags(LE).contains(elf::PF_X),
        }
    });
    let table = header.sections(LE, file).unwrap_or_default();
    let sections = table.iter().filter_map(|value| {
        let (offset, size) = value.file_range(LE)?;
        Some(SectionLocation {
            name: table.section_name(LE, value).ok()?.to_vec(),
            address: value.sh_addr(LE).into(),
            offset,
            size,
            entry_size: value.sh_entsize(LE).into(),
            is_compressed: value.sh_flags(LE).contains(elf::SHF_COMPRESSED),
        })
    });
    Some((segments.collect(), sections.collect()))
}

/// The string that starts at `offset` in a string table.
pub fn read_string(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes)
}
