//! Separate debug files, found where gdb looks and accepted only if they match the binary.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::{Elf, read_string};
use crate::arch::read_at;
use crate::process::Root;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
const MAX_CHECKSUMMED_BYTES: u64 = 4 << 30;

pub struct DebugFile {
    pub elf: Elf,
    pub path: PathBuf,
}

pub fn find(binary: &Elf, path: &Path, root: &Root) -> Option<DebugFile> {
    binary
        .build_id()
        .and_then(|id| find_by_build_id(&id, root))
        .or_else(|| find_by_link(binary, path, root))
}

/// The file to which `dwz` moved the DWARF that several debug files share.
pub fn find_supplement(elf: &Elf, path: &Path, root: &Root) -> Option<Elf> {
    let link = elf.read_section(".gnu_debugaltlink")?.bytes;
    let name = read_string(&link, 0);
    let id = link.get(name.len() + 1..)?;
    let linked = open(root, path.parent()?.join(OsStr::from_bytes(name)));
    linked
        .filter(|file| has_build_id(file, id))
        .or_else(|| find_by_build_id(id, root))
        .map(|debug_file| debug_file.elf)
}

/// Also on vmprof's side, because a container rarely holds its own debug files.
fn find_by_build_id(id: &[u8], root: &Root) -> Option<DebugFile> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = hex.split_at_checked(2)?;
    let path = PathBuf::from(format!("{DEBUG_DIRECTORY}/.build-id/{first}/{rest}.debug"));
    let within = |root: &Root| open(root, path.clone()).filter(|file| has_build_id(file, id));
    within(root).or_else(|| within(&Root::open(Path::new("/")).ok()?))
}

fn find_by_link(binary: &Elf, path: &Path, root: &Root) -> Option<DebugFile> {
    let link = binary.read_section(".gnu_debuglink")?.bytes;
    let name = read_string(&link, 0);
    let expected: u32 = read_at(&link, (name.len() as u64 + 1).next_multiple_of(4))?;
    let directory = path.parent()?;
    let mirrored = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?);
    let id = binary.build_id();
    [directory.to_owned(), directory.join(".debug"), mirrored]
        .into_iter()
        .map(|directory| directory.join(OsStr::from_bytes(name)))
        .filter(|candidate| candidate != path)
        .filter_map(|candidate| open(root, candidate))
        .find(|file| match &id {
            Some(id) => has_build_id(file, id),
            None => compute_checksum(&file.elf).is_ok_and(|actual| actual == expected),
        })
}

fn open(root: &Root, path: PathBuf) -> Option<DebugFile> {
    Some(DebugFile { elf: Elf::parse(root.open_file(&path).ok()?)?, path })
}

fn has_build_id(file: &DebugFile, id: &[u8]) -> bool {
    file.elf.build_id().is_some_and(|actual| actual == id)
}

fn compute_checksum(elf: &Elf) -> io::Result<u32> {
    let mut file = elf.file();
    io::Seek::rewind(&mut file)?;
    let mut file = file.take(MAX_CHECKSUMMED_BYTES);
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize()),
            len => hasher.update(&buffer[..len]),
        }
    }
}
