//! Lets a language VM tell vmprof what is in its code zone.
//!
//! The VM writes to a bounded log in its own memory, which vmprof reads from outside. There is no
//! file, no system call for an event, and nothing that the VM ever waits for.
//!
//! ```
//! use vmprof_export::{Constituent, Export, Kind, MapEntry};
//!
//! let mut export = Export::new("MyVM 1.0", Export::USUAL_LOG_BYTES);
//! # let (start, size, new_start) = (0x1000, 64, 0x2000);
//! let id = export.add(&Constituent {
//!     file: "cart.my",
//!     tier: "baseline",
//!     map: &[MapEntry::new(4, 0..2, 17), MapEntry::new(20, 2..5, 18)],
//!     ..Constituent::new(Kind::Method, "Cart.total", start, size)
//! });
//! let id = id.expect("the log has room");
//! export.moved(id, new_start);
//! export.free(id);
//! ```

mod activation;
mod anchor;
mod ffi;
pub mod layout;
mod log;

use std::sync::atomic::AtomicU64;

pub use activation::Activation;
use layout::{Description, Event};
pub use layout::{FrameRule, Kind, Location, MapEntry, Shape, Storage, register};
pub use log::Id;
use log::Log;
use zerocopy::IntoBytes;

/// Anything in a code zone. Empty strings and lists say nothing.
#[derive(Clone, Copy)]
pub struct Constituent<'a> {
    pub kind: Kind,
    pub start: usize,
    pub size: usize,
    pub name: &'a str,
    /// Keeps methods of one name apart.
    pub signature: &'a str,
    pub file: &'a str,
    /// For a PIC, the state of the sites that call it, such as `megamorphic`.
    pub tier: &'a str,
    pub map: &'a [MapEntry],
    /// Without them, vmprof works out the frames from the machine code.
    pub frames: &'a [FrameRule],
    /// A PIC's cases, as class and target; or a method's inlined methods, as name and file.
    pub pairs: &'a [[&'a str; 2]],
    /// For a handler, the first byte of the instructions that it runs.
    pub opcode: u8,
}

impl<'a> Constituent<'a> {
    pub fn new(kind: Kind, name: &'a str, start: usize, size: usize) -> Self {
        let (signature, file, tier) = ("", "", "");
        let (map, frames, pairs) = (&[][..], &[][..], &[][..]);
        Self { kind, start, size, name, signature, file, tier, map, frames, pairs, opcode: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Counter<'a> {
    pub group: &'a str,
    pub name: &'a str,
    /// Such as `count`, `bytes` or `ns`.
    pub unit: &'a str,
    /// The guest method that it is counted in, or empty.
    pub method: &'a str,
    pub kind: CounterKind,
}

#[repr(u8)]
#[derive(Clone, Copy)]
pub enum CounterKind {
    Dynamic = Description::DYNAMIC_COUNTER,
    Static = Description::STATIC_COUNTER,
    Level = Description::LEVEL,
}

impl<'a> Counter<'a> {
    /// A count of events, which only grows.
    pub fn events(group: &'a str, name: &'a str) -> Self {
        Self { group, name, unit: "count", method: "", kind: CounterKind::Dynamic }
    }

    /// A count of what is in the compiled code. Those of one group and unit add up.
    pub fn in_code(group: &'a str, name: &'a str, unit: &'a str) -> Self {
        Self { group, name, unit, method: "", kind: CounterKind::Static }
    }

    /// A measure that does not add up with others, such as a heap's size.
    pub fn level(group: &'a str, name: &'a str, unit: &'a str) -> Self {
        Self { group, name, unit, method: "", kind: CounterKind::Level }
    }
}

/// What a VM publishes. A process has one: vmprof finds the newest.
pub struct Export(Log);

impl Export {
    /// Enough for about 5,000 methods with their maps.
    pub const USUAL_LOG_BYTES: usize = 4 << 20;

    /// `log_bytes` is rounded up to a power of two, from 4 KiB to 256 MiB. Half of it can hold
    /// the descriptions of what is alive, and an eighth any one of them.
    pub fn new(title: &str, log_bytes: usize) -> Self {
        let export = Self(Log::new(title, log_bytes));
        anchor::set(export.header_address());
        export
    }

    pub fn header_address(&self) -> u64 {
        std::ptr::from_ref(&*self.0.header).expose_provenance() as u64
    }

    /// Call it once the code is written, and before it runs. `None` if the log has no room, which
    /// vmprof reports.
    pub fn add(&mut self, constituent: &Constituent) -> Option<Id> {
        let pairs = constituent.pairs.as_flattened().iter().copied();
        let strings = [constituent.name, constituent.signature, constituent.file, constituent.tier]
            .into_iter()
            .chain(pairs);
        let parts = Parts {
            size: constituent.size,
            opcode: constituent.opcode,
            map: constituent.map,
            frames: constituent.frames,
        };
        self.describe(constituent.kind as u8, constituent.start, parts, strings.map(str::as_bytes))
    }

    /// Call it once the code is at `start`, before it runs there and before anything else runs
    /// where it was.
    pub fn moved(&mut self, id: Id, start: usize) {
        self.0.moved(id, start as u64);
    }

    /// Call it when the code, counter or shape is no longer in use, before its memory is reused.
    pub fn free(&mut self, id: Id) {
        self.0.free(id);
    }

    /// From here to [`Self::end_moves`], return addresses on the stacks may be out of date. Guest
    /// frames in samples taken meanwhile are shown as `code moved`.
    pub fn begin_moves(&mut self) {
        self.mark(Event::UNSETTLED);
    }

    pub fn end_moves(&mut self) {
        self.mark(0);
    }

    /// vmprof reads `value` where it is, so counting costs only the VM's own increment.
    pub fn counter(&mut self, counter: &Counter, value: &'static AtomicU64) -> Option<Id> {
        let strings =
            [counter.name, counter.group, counter.unit, counter.method].map(str::as_bytes);
        self.counter_at(counter.kind, strings, std::ptr::from_ref(value).expose_provenance())
    }

    pub fn shape(&mut self, label: &str, totals: &'static Shape) -> Option<Id> {
        self.shape_at(label.as_bytes(), std::ptr::from_ref(totals).expose_provenance())
    }

    fn counter_at(&mut self, kind: CounterKind, strings: [&[u8]; 4], value: usize) -> Option<Id> {
        self.describe(kind as u8, value, Parts::default(), strings.into_iter())
    }

    fn shape_at(&mut self, label: &[u8], totals: usize) -> Option<Id> {
        self.describe(Description::SHAPE, totals, Parts::default(), [label].into_iter())
    }

    fn mark(&mut self, flags: u16) {
        self.0.flags = flags;
        self.0.note(Event::MARK, 0, 0);
    }

    #[inline]
    fn describe<'a>(
        &mut self,
        kind: u8,
        address: usize,
        Parts { size, opcode, map, frames }: Parts,
        strings: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Option<Id> {
        let (Ok(size), Ok(rules)) = (size.try_into(), frames.len().try_into()) else {
            return self.0.refuse();
        };
        let text_bytes: usize = strings.clone().map(|string| string.len() + 1).sum();
        // The log refuses a record long before these could overflow.
        let description = Description {
            kind,
            opcode,
            rules,
            size,
            map_entries: map.len() as u32,
            text_bytes: text_bytes as u32,
        };
        let bytes = size_of::<Description>() + size_of_val(map) + size_of_val(frames) + text_bytes;
        self.0.add(address as u64, bytes, |cursor| {
            cursor.put(description.as_bytes());
            cursor.put(map.as_bytes());
            cursor.put(frames.as_bytes());
            strings.for_each(|string| cursor.put_string(string));
        })
    }
}

#[derive(Default)]
struct Parts<'a> {
    size: usize,
    opcode: u8,
    map: &'a [MapEntry],
    frames: &'a [FrameRule],
}

impl Drop for Export {
    fn drop(&mut self) {
        anchor::clear(self.header_address());
        self.0.header.magic = [0; 8];
        std::hint::black_box(&self.0.header);
    }
}
