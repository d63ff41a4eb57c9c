//! The code zone. Every change to it is one call to the export.

use std::cell::Cell;
use std::ops::Range;

use vmprof_export::{Constituent, Export, Id};

use crate::machine::{Code, Table};

const ZONE_BYTES: usize = 1 << 20;

/// The word through which code is called.
pub type Link = (Table, usize);

pub struct Entry {
    pub range: Range<usize>,
    pub id: Option<Id>,
    /// `None` once it has been replaced. It stays while a frame may still return into it.
    pub link: Option<Link>,
}

pub struct Zone {
    pub export: Export,
    /// In address order. The interpreter and the trampolines lie before them, and never move.
    pub entries: Vec<Entry>,
    movable_start: usize,
    free_start: usize,
    end: usize,
}

impl Zone {
    pub fn new(export: Export) -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: it maps new memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), ZONE_BYTES, access, flags, -1, 0) };
        assert!(start != libc::MAP_FAILED, "cannot map the code zone");
        let start = start.expose_provenance();
        let end = start + ZONE_BYTES;
        Self { export, entries: Vec::new(), movable_start: start, free_start: start, end }
    }

    /// Only before any other code is added.
    pub fn add_fixed(&mut self, code: &Code, description: Constituent) -> usize {
        let (range, _) = self.write(code, description);
        self.movable_start = self.free_start;
        range.start
    }

    /// It replaces what `link` led to.
    pub fn add(&mut self, code: &Code, description: Constituent, link: Link) {
        self.unlink(link);
        let (range, id) = self.write(code, description);
        link.0.set(link.1, range.start);
        self.entries.push(Entry { range, id, link: Some(link) });
    }

    pub fn unlink(&mut self, link: Link) {
        for entry in &mut self.entries {
            entry.link.take_if(|pair| *pair == link);
        }
    }

    fn write(&mut self, code: &Code, description: Constituent) -> (Range<usize>, Option<Id>) {
        let (start, size) = (self.free_start, code.bytes.len());
        self.free_start = (start + size).next_multiple_of(16);
        assert!(self.free_start <= self.end, "the code zone is full");
        // SAFETY: that part of the zone is free.
        unsafe { std::ptr::copy(code.bytes.as_ptr(), start as *mut u8, size) };
        let (map, frames) = (&code.map[..], &code.frames[..]);
        (
            start..start + size,
            self.export.add(&Constituent { start, size, map, frames, ..description }),
        )
    }

    /// Frees what is neither linked nor running, and slides the rest down.
    pub fn compact(&mut self, return_addresses: &[&Cell<usize>]) {
        self.export.begin_moves();
        self.free_start = self.movable_start;
        self.entries.retain_mut(|entry| {
            let (old, new) = (entry.range.clone(), self.free_start);
            let returns = || return_addresses.iter().filter(|cell| old.contains(&cell.get()));
            if entry.link.is_none() && returns().next().is_none() {
                entry.id.into_iter().for_each(|id| self.export.free(id));
                return false;
            }
            if new != old.start {
                // SAFETY: both are in the zone, and the only thread is here.
                unsafe { std::ptr::copy(old.start as *const u8, new as *mut u8, old.len()) };
                returns().for_each(|cell| cell.set(cell.get() - old.start + new));
                entry.link.into_iter().for_each(|(table, index)| table.set(index, new));
                entry.id.into_iter().for_each(|id| self.export.moved(id, new));
                entry.range = new..new + old.len();
            }
            self.free_start = entry.range.end.next_multiple_of(16);
            true
        });
        self.export.end_moves();
    }

    /// The return addresses of the guest frames above the one whose frame pointer is `frame`.
    ///
    /// # Safety
    /// `frame` must be a trampoline's, and stay on the stack while the result is in use.
    pub unsafe fn return_addresses<'a>(&self, mut frame: *const Frame) -> Vec<&'a Cell<usize>> {
        let mut addresses = Vec::new();
        // SAFETY: every frame that returns into the zone has a caller with a frame pointer.
        while let Frame { caller, return_address } = unsafe { &*frame }
            && (self.end - ZONE_BYTES..self.end).contains(&return_address.get())
        {
            addresses.push(return_address);
            frame = *caller;
        }
        addresses
    }
}

/// What a frame pointer points to.
#[repr(C)]
pub struct Frame {
    caller: *const Frame,
    return_address: Cell<usize>,
}
