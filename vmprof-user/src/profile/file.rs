//! The capture file: a header, then chunks of records that can each be checked on their own.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Profile, Record};

const MAGIC: [u8; 8] = *b"\x89vmprof\n";
pub const VERSION: u32 = 3;
/// From this version on, each record has its length before it.
const FIRST_FRAMED_VERSION: u32 = 3;
const HEADER_BYTES: usize = MAGIC.len() + 4;
/// Bounds what a damaged file can make the reader allocate, before and after decompression.
const MAX_CHUNK_BYTES: usize = 64 << 20;
/// Chunks are cut at the first record boundary past this.
const FULL_CHUNK_BYTES: usize = 4 << 20;
/// Past one chunk, a file may not expand more than this. Real ones stay under a tenth of it.
const MAX_EXPANSION: usize = 1000;
const COMPRESSION_LEVEL: i32 = 1;

pub struct Writer<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
    pending: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Call [`Self::write_header`] first.
    pub fn new(output: W) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { output, compressor, pending: Vec::new() })
    }

    /// Writes the magic number and the format version.
    pub fn write_header(&mut self) -> io::Result<()> {
        self.output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let body = postcard::to_stdvec(record).map_err(io::Error::other)?;
        postcard::to_io(&body.len(), &mut self.pending).map_err(io::Error::other)?;
        self.pending.extend(body);
        if self.pending.len() >= FULL_CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Returns the output, which has the records up to the last flush.
    pub fn get_output(&mut self) -> &mut W {
        &mut self.output
    }

    /// Writes a chunk: from here on, the file opens with all records added so far.
    pub fn flush(&mut self) -> io::Result<()> {
        let body = self.compressor.compress(&self.pending)?;
        self.pending.clear();
        // The complement tells a damaged length from a file that was cut short.
        let len = body.len() as u32;
        self.output.write_all(&[&len.to_le_bytes()[..], &(!len).to_le_bytes(), &body].concat())
    }
}

pub fn write(profile: &Profile, output: impl Write) -> io::Result<()> {
    let mut writer = Writer::new(output)?;
    writer.write_header()?;
    profile.to_records().try_for_each(|record| writer.add(&record))?;
    writer.flush()
}

pub fn is_capture(mut input: impl Read) -> bool {
    read_up_to(&mut input, MAGIC.len()).is_ok_and(|start| start == MAGIC)
}

/// The context of an error in a file's content, as opposed to its path or permissions.
#[derive(Debug)]
pub struct InvalidContent(PathBuf);

impl fmt::Display for InvalidContent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cannot read {}", self.0.display())
    }
}

/// Reads the capture at `path`, or from standard input if that is `-`.
pub fn open(path: &Path) -> Result<Profile> {
    if path == Path::new("-") {
        let input = io::stdin().lock();
        ensure!(
            !input.is_terminal(),
            "standard input is a terminal; pipe a capture in, or name a file"
        );
        return read(input).context(InvalidContent("standard input".into()));
    }
    ensure!(
        !path.is_dir(),
        "{0} is a directory; name its captures, as in {0}/*.vmprof",
        path.display()
    );
    let file = File::open(path).map_err(|error| {
        anyhow!("cannot read {}: {error}; check the path and its permissions", path.display())
    })?;
    read(BufReader::new(file)).context(InvalidContent(path.to_owned()))
}

/// A file that ends in the middle of a chunk, as a killed capture's may, gives the chunks before.
pub fn read(mut input: impl Read) -> Result<Profile> {
    let header = read_up_to(&mut input, HEADER_BYTES)?;
    let Some(Ok(version)) = header.strip_prefix(&MAGIC).map(<[u8; 4]>::try_from) else {
        bail!("it is not a vmprof capture; make one with `vmprof record` or `--save`");
    };
    let version = u32::from_le_bytes(version);
    ensure!(
        (1..=VERSION).contains(&version),
        "it has format version {version}, and this vmprof reads up to {VERSION}; upgrade vmprof"
    );

    let mut profile = Profile::default();
    let (mut offset, mut expanded) = (HEADER_BYTES, 0);
    loop {
        let damaged = |cause: anyhow::Error| {
            let fix = match offset {
                HEADER_BYTES => "copy it again".to_owned(),
                _ => format!("copy it again, or keep the good part with `head -c {offset}`"),
            };
            anyhow!("it is damaged ({cause}); {fix}")
        };
        let Some(body) = read_chunk(&mut input).map_err(damaged)? else { break };
        let records = decompress(&body).map_err(damaged)?;
        expanded += records.len();
        if expanded > MAX_CHUNK_BYTES + MAX_EXPANSION * offset {
            return Err(damaged(anyhow!("it expands more than {MAX_EXPANSION} times")));
        }
        let mut rest = &records[..];
        while !rest.is_empty() {
            let record;
            (record, rest) = decode_record(rest, version).map_err(|error| damaged(error.into()))?;
            if let Some(record) = record {
                profile.apply(record).map_err(damaged)?;
            }
        }
        offset += 8 + body.len();
    }
    ensure!(offset > HEADER_BYTES, "it is cut off before its first record; copy it again");
    if version < FIRST_FRAMED_VERSION {
        profile.derive_instances();
    }
    Ok(profile)
}

/// Decodes the record at the start of `bytes`, and returns the bytes after it. The record is `None`
/// if a later release added its variant.
fn decode_record(bytes: &[u8], version: u32) -> postcard::Result<(Option<Record>, &[u8])> {
    if version < FIRST_FRAMED_VERSION {
        return postcard::take_from_bytes(bytes).map(|(record, rest)| (Some(record), rest));
    }
    let (body, rest) = postcard::take_from_bytes::<&[u8]>(bytes)?;
    let is_known = postcard::from_bytes::<u32>(body)? < Record::VARIANT_COUNT;
    Ok((is_known.then(|| postcard::from_bytes(body)).transpose()?, rest))
}

/// `None` at the end of the file.
fn read_chunk(input: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let Ok(lengths) = <[u8; 8]>::try_from(read_up_to(input, 8)?) else { return Ok(None) };
    let lengths = u64::from_le_bytes(lengths);
    let (len, complement) = (lengths as u32, (lengths >> 32) as u32);
    ensure!(len == !complement && len as usize <= MAX_CHUNK_BYTES, "a chunk has a bad length");
    let body = read_up_to(input, len as usize)?;
    Ok((body.len() == len as usize).then_some(body))
}

fn decompress(body: &[u8]) -> Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(body).ok().flatten();
    let size = size.filter(|&size| size <= MAX_CHUNK_BYTES as u64);
    Ok(zstd::bulk::decompress(body, size.context("a chunk has a bad size")? as usize)?)
}

fn read_up_to(input: &mut impl Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    let read = input.take(len as u64).read_to_end(&mut bytes);
    read.map_err(|error| anyhow!("{error}; check the path"))?;
    Ok(bytes)
}
