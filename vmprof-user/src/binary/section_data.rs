//! The bytes of a section, before they are read.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::{LittleEndian as LE, elf};

/// A larger section is treated as absent.
const MAX_BYTES: u64 = 2 << 30;

pub enum SectionData {
    Plain(FilePart),
    /// With its length once it is unpacked.
    Compressed(Box<dyn Read>, usize),
}

impl SectionData {
    pub fn from_compressed(mut bytes: FilePart) -> Option<Self> {
        let mut header = [0; size_of::<elf::CompressionHeader64<LE>>()];
        bytes.read_exact(&mut header).ok()?;
        let (header, _) = object::from_bytes::<elf::CompressionHeader64<LE>>(&header).ok()?;
        let stream: Box<dyn Read> = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::read::ZlibDecoder::new(bytes)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::new(bytes).ok()?),
            _ => return None,
        };
        let len = header.ch_size.get(LE);
        (len <= MAX_BYTES).then(|| Self::Compressed(stream, len as usize))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len,
            Self::Compressed(_, len) => *len,
        }
    }

    pub fn read_all(self) -> Option<Vec<u8>> {
        match self {
            Self::Plain(bytes) => bytes.read_up_to(0, bytes.len),
            Self::Compressed(stream, len) => {
                let mut bytes = Vec::new();
                (stream.take(len as u64).read_to_end(&mut bytes).ok()? == len).then_some(bytes)
            }
        }
    }
}

pub struct FilePart {
    file: Arc<File>,
    offset: u64,
    pub len: usize,
}

impl FilePart {
    pub fn new(file: &Arc<File>, offset: u64, len: u64) -> Option<Self> {
        (len <= MAX_BYTES).then(|| Self { file: file.clone(), offset, len: len as usize })
    }

    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Option<()> {
        if offset.checked_add(buffer.len())? > self.len {
            return None;
        }
        self.file.read_exact_at(buffer, self.offset + offset as u64).ok()
    }

    /// Fewer than `len` only at the end.
    pub fn read_up_to(&self, offset: usize, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len.checked_sub(offset)?)];
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }
}

/// What has been read is no longer part of it.
impl Read for FilePart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let requested = buffer.len().min(self.len);
        let len = self.file.read_at(&mut buffer[..requested], self.offset)?;
        (self.offset, self.len) = (self.offset + len as u64, self.len - len);
        Ok(len)
    }
}
