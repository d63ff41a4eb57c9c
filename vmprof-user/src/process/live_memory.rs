//! Reads the memory and the mappings of a running process.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;

use super::maps;
use crate::arch::{Address, Mapping, Memory};

pub struct LiveMemory {
    pub bytes: Bytes,
    pub maps: File,
}

pub enum Bytes {
    /// `/proc/PID/mem` stays with the program that it was opened for: after `exec`, or once the PID
    /// is some other process's, reads fail rather than mislead.
    File(File),
    /// By a thread's id. That file is its owner's alone, but CAP_SYS_PTRACE is enough for this.
    Remote(u32),
}

#[expect(unsafe_code, reason = "rustix does not read another process's memory")]
fn read_remote(tid: u32, address: Address, buffer: &mut [u8]) -> Option<()> {
    let part = |start| libc::iovec { iov_base: start, iov_len: buffer.len() };
    let (remote, mut local) = (part(address.0 as *mut _), part(std::ptr::null_mut()));
    local.iov_base = buffer.as_mut_ptr().cast();
    // SAFETY: it writes only to `buffer`, and the kernel checks the other address.
    let len =
        unsafe { libc::process_vm_readv(tid as i32, &raw const local, 1, &raw const remote, 1, 0) };
    (len == buffer.len() as isize).then_some(())
}

impl Memory for LiveMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(buffer, address.0).ok(),
            Bytes::Remote(tid) => read_remote(*tid, address, buffer),
        }
    }

    fn list_mappings(&self) -> Vec<Mapping> {
        let (mut file, mut listing) = (&self.maps, Vec::new());
        let _ = file.rewind().and_then(|()| file.read_to_end(&mut listing));
        maps::parse(&listing).collect()
    }
}
