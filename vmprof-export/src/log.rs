//! The circular log. Before it overwrites the description of something that is alive, it writes
//! that again at its head, so it is both the history of changes and the list of what there is.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use zerocopy::{FromZeros, IntoBytes};

use crate::layout::{Event, Header, MAGIC, MAX_LOG_BYTES, MIN_LOG_BYTES, VERSION};

const EVENT_BYTES: u64 = size_of::<Event>() as u64;

/// Names something that was added. One that has been freed names nothing, and is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub(crate) NonZeroU64);

impl Id {
    /// As `vmprof zone` shows it.
    pub fn number(self) -> u64 {
        self.0.get()
    }
}

/// An id is a slot's index, below a count of the slot's uses.
#[derive(Clone, Copy, Default)]
struct Slot {
    id: u64,
    address: u64,
    /// Of its description. Zero while the slot is free.
    bytes: u32,
}

pub struct Log {
    pub header: Box<Header>,
    pub flags: u16,
    bytes: Box<[u8]>,
    head: u64,
    tail: u64,
    slots: Vec<Slot>,
    free_slots: Vec<u32>,
    living_bytes: u64,
}

impl Log {
    pub fn new(title: &str, log_bytes: usize) -> Self {
        let log_bytes = (log_bytes as u64).clamp(MIN_LOG_BYTES, MAX_LOG_BYTES).next_power_of_two();
        let mut bytes = vec![0; log_bytes as usize].into_boxed_slice();
        let log = bytes.as_mut_ptr().expose_provenance() as u64;
        let mut header =
            Header { magic: MAGIC, version: VERSION, log, log_bytes, ..Header::new_zeroed() };
        let title = &title.as_bytes()[..title.floor_char_boundary(header.title.len())];
        header.title[..title.len()].copy_from_slice(title);
        Self {
            header: Box::new(header),
            flags: 0,
            bytes,
            head: 0,
            tail: 0,
            slots: Vec::new(),
            free_slots: Vec::new(),
            living_bytes: 0,
        }
    }

    fn capacity(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// This much is always free, so that any description can be copied before it is dropped.
    fn largest_record(&self) -> u64 {
        self.capacity() / 8
    }

    /// `write` must put exactly `body_bytes`.
    pub fn add(
        &mut self,
        address: u64,
        body_bytes: usize,
        write: impl FnOnce(&mut Cursor),
    ) -> Option<Id> {
        let bytes = (EVENT_BYTES + body_bytes as u64).next_multiple_of(8);
        // With half of the log dead, a lap copies no more than it frees.
        if bytes > self.largest_record() || self.living_bytes + bytes > self.capacity() / 2 {
            return self.refuse();
        }
        let time = now();
        self.evict_if_full(bytes, time);
        let index = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot { id: self.slots.len() as u64, ..Slot::default() });
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        let id = slot.id.checked_add(1 << 32).unwrap_or(1 << 32 | u64::from(index));
        *slot = Slot { id, address, bytes: bytes as u32 };
        self.living_bytes += bytes;
        let event = Event { action: Event::ADD, bytes: bytes as u32, time, id, address, flags: 0 };
        self.append(event, write);
        NonZeroU64::new(id).map(Id)
    }

    pub fn refuse(&mut self) -> Option<Id> {
        self.header.refused.fetch_add(1, Ordering::Relaxed);
        None
    }

    pub fn moved(&mut self, Id(id): Id, address: u64) {
        if let Some(index) = self.living(id.get()) {
            // Making room may repeat its description, which must still have the old address.
            self.note(Event::MOVE, id.get(), address);
            self.slots[index].address = address;
        }
    }

    pub fn free(&mut self, Id(id): Id) {
        if let Some(index) = self.living(id.get()) {
            self.note(Event::FREE, id.get(), self.slots[index].address);
            self.living_bytes -= u64::from(std::mem::take(&mut self.slots[index].bytes));
            self.free_slots.push(index as u32);
        }
    }

    pub fn note(&mut self, action: u16, id: u64, address: u64) {
        let time = now();
        self.evict_if_full(EVENT_BYTES, time);
        self.append(
            Event { action, bytes: EVENT_BYTES as u32, time, id, address, flags: 0 },
            |_| {},
        );
    }

    fn living(&self, id: u64) -> Option<usize> {
        let index = id as u32 as usize;
        self.slots.get(index).filter(|slot| slot.id == id && slot.bytes != 0).map(|_| index)
    }

    fn append(&mut self, event: Event, write: impl FnOnce(&mut Cursor)) {
        let mut cursor = Cursor { bytes: &mut self.bytes, position: self.head };
        cursor.put(Event { flags: self.flags, ..event }.as_bytes());
        write(&mut cursor);
        self.head += u64::from(event.bytes);
        publish(&self.header.head, self.head);
    }

    fn evict_if_full(&mut self, bytes: u64, time: u64) {
        while self.head - self.tail + bytes + self.largest_record() > self.capacity() {
            let mut oldest = Event::default();
            for (word, offset) in oldest.as_mut_bytes().chunks_exact_mut(8).zip((0..).step_by(8)) {
                word.copy_from_slice(&self.bytes[index(&self.bytes, self.tail + offset)..][..8]);
            }
            let end = self.tail + u64::from(oldest.bytes);
            if oldest.action == Event::ADD
                && let Some(index) = self.living(oldest.id)
            {
                let body = self.tail + EVENT_BYTES..end;
                let event = Event { time, address: self.slots[index].address, ..oldest };
                self.append(event, |cursor| cursor.repeat(body));
            }
            self.tail = end;
            publish(&self.header.tail, end);
        }
    }
}

/// No write on either side of it may pass it.
fn publish(word: &AtomicU64, value: u64) {
    word.store(value, Ordering::Release);
    fence(Ordering::Release);
}

fn index(log: &[u8], position: u64) -> usize {
    position as usize & (log.len() - 1)
}

/// Writes on from a position, around the end of the log.
pub struct Cursor<'a> {
    bytes: &'a mut [u8],
    position: u64,
}

impl Cursor<'_> {
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        let start = index(self.bytes, self.position);
        match self.bytes.get_mut(start..start + bytes.len()) {
            Some(place) => place.copy_from_slice(bytes),
            None => {
                let (first, second) = bytes.split_at(self.bytes.len() - start);
                self.bytes[start..].copy_from_slice(first);
                self.bytes[..second.len()].copy_from_slice(second);
            }
        }
        self.position += bytes.len() as u64;
    }

    /// A zero byte inside it would shift every later string, so it becomes a space.
    #[inline]
    pub fn put_string(&mut self, string: &[u8]) {
        if string.iter().fold(false, |found, &byte| found | (byte == 0)) {
            string.iter().for_each(|&byte| self.put(&[if byte == 0 { b' ' } else { byte }]));
        } else if !string.is_empty() {
            self.put(string);
        }
        self.put(&[0]);
    }

    fn repeat(&mut self, mut source: std::ops::Range<u64>) {
        while !source.is_empty() {
            let (from, to) = (index(self.bytes, source.start), index(self.bytes, self.position));
            let len = (self.bytes.len() - from.max(to)).min((source.end - source.start) as usize);
            self.bytes.copy_within(from..from + len, to);
            source.start += len as u64;
            self.position += len as u64;
        }
    }
}

/// The vDSO answers this without a system call.
#[expect(unsafe_code, reason = "the standard library hides the monotonic clock's value")]
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
