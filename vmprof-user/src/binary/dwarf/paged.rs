//! A section as `gimli` reads it, of which only the pages in use take memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use gimli::{Error, LittleEndian, ReaderOffsetId};
use zerocopy::FromZeros;

use crate::binary::elf::Elf;
use crate::binary::section_data::SectionData;

const PAGE_BYTES: usize = 4096;
/// Inflating in smaller steps is slower.
const INFLATED_PAGES: usize = 64;
/// Of a name or a path.
const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Pages {
    /// `None` once it has failed.
    source: Option<SectionData>,
    bytes: Box<[u8]>,
    is_loaded: Vec<bool>,
}

impl Pages {
    fn new(source: SectionData) -> Option<Self> {
        let bytes = <[u8]>::new_box_zeroed_with_elems(source.len()).ok()?;
        let is_loaded = vec![false; bytes.len().div_ceil(PAGE_BYTES)];
        Some(Self { source: Some(source), bytes, is_loaded })
    }

    #[inline(always)]
    fn get(&mut self, range: Range<usize>) -> Option<&[u8]> {
        for page in range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES) {
            if !*self.is_loaded.get(page)? {
                self.load(page)?;
            }
        }
        self.bytes.get(range)
    }

    #[cold]
    fn load(&mut self, page: usize) -> Option<()> {
        let mut source = self.source.take()?;
        let pages = match source {
            SectionData::Plain(_) => page..page + 1,
            // A stream cannot be entered in the middle.
            SectionData::Compressed(..) => {
                let first = self.is_loaded.partition_point(|&is_loaded| is_loaded);
                first..(page + INFLATED_PAGES).min(self.is_loaded.len())
            }
        };
        let (start, end) = (pages.start * PAGE_BYTES, self.bytes.len().min(pages.end * PAGE_BYTES));
        match &mut source {
            SectionData::Plain(bytes) => bytes.read_at(start, &mut self.bytes[start..end])?,
            SectionData::Compressed(stream, _) => {
                stream.read_exact(&mut self.bytes[start..end]).ok()?
            }
        }
        self.is_loaded[pages].fill(true);
        self.source = Some(source);
        Some(())
    }
}

#[derive(Clone)]
pub struct Reader {
    pages: Rc<RefCell<Pages>>,
    start: usize,
    end: usize,
}

impl Reader {
    /// Empty if there is none.
    pub fn from_section(elf: &Elf, name: &str) -> Self {
        let pages = elf.open_section(name).and_then(Pages::new).unwrap_or_default();
        Self { start: 0, end: pages.bytes.len(), pages: Rc::new(pages.into()) }
    }

    fn split_front(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }

    /// The offset that lies `len` bytes on.
    #[inline]
    fn skip_bytes(&self, len: usize) -> gimli::Result<usize> {
        if len <= self.end - self.start { Ok(self.start + len) } else { Err(self.split_front()) }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (self.start..self.end).fmt(formatter)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, len: usize) -> gimli::Result<()> {
        self.skip_bytes(len).map(|end| self.end = end)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    /// It serves only error messages, which nobody sees.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let (mut pages, end) = (self.pages.borrow_mut(), self.end.min(self.start + MAX_TEXT_BYTES));
        let mut start = self.start;
        while start < end
            && let Some(part) = pages.get(start..(start + 1).next_multiple_of(PAGE_BYTES).min(end))
        {
            match memchr::memchr(byte, part) {
                Some(index) => return Ok(start + index - self.start),
                None => start += part.len(),
            }
        }
        Err(self.split_front())
    }

    #[inline]
    fn skip(&mut self, len: usize) -> gimli::Result<()> {
        self.skip_bytes(len).map(|start| self.start = start)
    }

    fn split(&mut self, len: usize) -> gimli::Result<Self> {
        let head = Self { end: self.skip_bytes(len)?, ..self.clone() };
        self.start = head.end;
        Ok(head)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(MAX_TEXT_BYTES)];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::from).or(Err(Error::BadUtf8))
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        let (end, mut pages) = (self.skip_bytes(buffer.len())?, self.pages.borrow_mut());
        buffer.copy_from_slice(pages.get(self.start..end).ok_or_else(|| self.split_front())?);
        self.start = end;
        Ok(())
    }
}
