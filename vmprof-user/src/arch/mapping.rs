//! One entry of a process's address space.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::address::Address;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub range: Range<Address>,
    pub file_offset: u64,
    /// Zero if no file is behind it.
    pub inode: u64,
    pub is_executable: bool,
    pub is_writable: bool,
    device: String,
    /// As the kernel prints it.
    pub name: Vec<u8>,
}

impl Mapping {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.name.strip_suffix(b" (deleted)").unwrap_or(&self.name)))
    }

    pub fn is_deleted(&self) -> bool {
        self.name.ends_with(b" (deleted)")
    }

    /// Rather than shared memory, which a JIT may use for its code.
    pub fn is_of_binary(&self) -> bool {
        let is_memory =
            ["/memfd:", "/dev/", "/SYSV"].iter().any(|text| self.name.starts_with(text.as_bytes()));
        self.inode != 0 && !self.is_writable && !is_memory
    }

    pub fn is_vdso(&self) -> bool {
        self.name == b"[vdso]"
    }

    /// Whether it is the same code at the same address, though its file may have been renamed.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.range, self.file_offset, self.inode, &self.device)
            == (&other.range, other.file_offset, other.inode, &other.device)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        let permissions = next()?;
        Some(Self {
            range: Address(hex(start)?)..Address(hex(end)?),
            is_executable: permissions.contains('x'),
            is_writable: permissions.contains('w'),
            file_offset: hex(next()?)?,
            device: next()?.to_owned(),
            inode: next()?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        })
    }
}
