//! The two places in which vmprof looks for the header's address.
#![expect(unsafe_code, reason = "a fixed symbol name and a named mapping")]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::layout::MAPPING;

#[unsafe(export_name = "vmprof_export")]
static SYMBOL: AtomicU64 = AtomicU64::new(0);
/// `None` where a sandbox forbids it, which leaves the symbol.
static MAPPED: LazyLock<Option<&AtomicU64>> = LazyLock::new(map_word);

fn anchors() -> impl Iterator<Item = &'static AtomicU64> {
    // Nothing in the program reads the symbol, so the optimiser would drop it.
    [std::hint::black_box(&SYMBOL)].into_iter().chain(*MAPPED)
}

pub fn set(header: u64) {
    anchors().for_each(|anchor| anchor.store(header, Ordering::Release));
}

/// Leaves a newer header in place.
pub fn clear(header: u64) {
    for anchor in anchors() {
        let _ = anchor.compare_exchange(header, 0, Ordering::Release, Ordering::Relaxed);
    }
}

/// Private, so that a forked child has its own.
fn map_word() -> Option<&'static AtomicU64> {
    let name = CString::new(MAPPING).ok()?;
    // SAFETY: the descriptor is new, and the mapping is aligned, zeroed and never unmapped.
    unsafe {
        let descriptor = libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC);
        let file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?;
        file.set_len(8).ok()?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let word =
            libc::mmap(std::ptr::null_mut(), 8, access, libc::MAP_PRIVATE, file.as_raw_fd(), 0);
        (word != libc::MAP_FAILED).then(|| AtomicU64::from_ptr(word.cast()))
    }
}
