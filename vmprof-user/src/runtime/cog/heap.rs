//! Spur objects, read while the collector may be moving them.

use std::cell::Cell;
use std::time::Duration;

use super::vm::Vm;
use crate::arch::{Address, read_at};

const FORWARDER: u32 = 8;
pub const CONTEXT: u32 = 36;
const MAX_FORWARDINGS: usize = 8;
const MAX_TEXT_BYTES: u64 = 1024;
/// Most objects fit, so that header and body take one read.
const TYPICAL_OBJECT_BYTES: u64 = 256;
const FULL_COLLECTION: u8 = 1;

pub fn get_class_index(header: Address) -> u32 {
    header.0 as u32 & 0x3f_ffff
}

pub fn is_forwarder(header: Address) -> bool {
    get_class_index(header) == FORWARDER
}

pub fn decode_small_integer(oop: Address) -> Option<i64> {
    (oop.0 & 7 == 1).then_some(oop.0 as i64 >> 3)
}

/// The length of a byte object with this header and number of slots.
pub fn get_byte_len(header: Address, slots: u64) -> Option<u64> {
    let format = header.0 >> 24 & 31;
    slots.checked_mul(8)?.checked_sub((format >= 16).then_some(format & 7)?)
}

/// The collector's state. A reference holds only within the one in which it was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    /// Zero between collections.
    pub collecting: u8,
    pub scavenges: u64,
    pub full_collections: u64,
}

impl Epoch {
    pub fn read_current(vm: &Vm) -> Option<Self> {
        let (memory, variables) = (&vm.memory, &vm.layout.variables);
        // The counts rise before the flag falls, so in this order no collection can slip between.
        Some(Self {
            collecting: memory.read_value(variables.collecting)?,
            scavenges: memory.read_value(variables.scavenges)?,
            full_collections: memory.read_value(variables.full_collections)?,
        })
    }

    /// Whether `oop` means the same object in both. A scavenge moves only young objects.
    pub fn is_consistent_with(self, other: Self, oop: Address, vm: &Vm) -> bool {
        match oop >= vm.layout.nil {
            true => {
                self.full_collections == other.full_collections
                    && ![self.collecting, other.collecting].contains(&FULL_COLLECTION)
            }
            false => self == other && self.collecting == 0,
        }
    }
}

pub struct Object {
    pub address: Address,
    header: Address,
    pub slots: u64,
    /// As much of the body as was asked for.
    pub body: Vec<u8>,
}

impl Object {
    pub fn read_slot(&self, index: u64) -> Option<Address> {
        read_at(&self.body, index.checked_mul(8)?)
    }

    pub fn get_class_index(&self) -> u32 {
        get_class_index(self.header)
    }

    fn format(&self) -> u64 {
        self.header.0 >> 24 & 31
    }

    pub fn holds_pointers(&self) -> bool {
        self.format() <= 5
    }

    pub fn is_compiled_code(&self) -> bool {
        self.format() >= 24
    }

    pub fn get_byte_len(&self) -> Option<u64> {
        get_byte_len(self.header, self.slots)
    }

    pub fn read_text(&self) -> Option<String> {
        let len =
            self.get_byte_len().filter(|_| !self.is_compiled_code())?.min(self.body.len() as u64);
        Some(decode_text(self.body.get(..len as usize)?))
    }
}

/// Byte strings are Latin-1.
pub fn decode_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub struct Heap<'a> {
    pub vm: &'a Vm,
    youngest: Cell<Address>,
}

impl<'a> Heap<'a> {
    /// Reads what hangs on `root`, a reference from `epoch`. `None` if a collection has moved it
    /// since, or keeps getting in the way.
    pub fn read<T>(
        vm: &'a Vm,
        root: Address,
        epoch: Epoch,
        read: impl Fn(&Heap) -> Option<T>,
    ) -> Option<T> {
        const ATTEMPTS: usize = 8;
        let while_root_holds =
            || Epoch::read_current(vm).filter(|&now| epoch.is_consistent_with(now, root, vm));
        for _ in 0..ATTEMPTS {
            let (before, heap) = (while_root_holds()?, Self { vm, youngest: root.into() });
            let result = read(&heap);
            if before.is_consistent_with(while_root_holds()?, heap.youngest.get(), vm) {
                return result;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        None
    }

    /// The object, with at most `limit` bytes of its body.
    pub fn read_object(&self, mut oop: Address, limit: u64) -> Option<Object> {
        for _ in 0..MAX_FORWARDINGS {
            if oop.0 & 7 != 0 {
                return None;
            }
            self.youngest.set(self.youngest.get().min(oop));
            let mut bytes = self.vm.memory.read_up_to(oop, TYPICAL_OBJECT_BYTES)?;
            let header = read_at(&bytes, 0)?;
            if is_forwarder(header) {
                oop = self.vm.memory.read_value(oop + 8)?;
                continue;
            }
            let slots = match header.0 >> 56 {
                255 => self.vm.memory.read_value::<u64>(oop.offset(-8))? & u64::MAX >> 8,
                slots => slots,
            };
            let len = 8 + limit.min(slots * 8);
            if len > bytes.len() as u64 {
                bytes = self.vm.memory.read_bytes(oop, len)?;
            }
            return Some(Object {
                address: oop,
                header,
                slots,
                body: bytes.get(8..len as usize)?.to_vec(),
            });
        }
        None
    }

    pub fn read_slot(&self, oop: Address, index: u64) -> Option<Address> {
        let object = self
            .read_object(oop, 8 * (index + 1).min(16))
            .filter(|object| object.holds_pointers() && index < object.slots)?;
        object
            .read_slot(index)
            .or_else(|| self.vm.memory.read_value(object.address + 8 * (index + 1)))
    }

    pub fn read_text(&self, oop: Address) -> Option<String> {
        self.read_object(oop, MAX_TEXT_BYTES)?.read_text()
    }

    pub fn read_special_object(&self, index: u64) -> Option<Address> {
        self.read_slot(
            self.vm.memory.read_pointer(self.vm.layout.variables.special_objects)?,
            index,
        )
    }

    pub fn read_class(&self, index: u32) -> Option<Address> {
        let page = self.read_slot(
            self.vm.memory.read_pointer(self.vm.layout.variables.class_table)?,
            u64::from(index) / 1024,
        )?;
        self.read_slot(page, u64::from(index) % 1024)
    }

    /// `Cart`, or `Cart class` for a metaclass.
    pub fn read_class_name(&self, class: Address) -> Option<String> {
        let layout = &self.vm.layout;
        let name = |class| self.read_text(self.read_slot(class, layout.class_name_slot)?);
        let is_meta = self.read_object(class, 0)?.slots == layout.metaclass_slots;
        let meta_name =
            || Some(format!("{} class", name(self.read_slot(class, layout.this_class_slot)?)?));
        // Pharo's metaclasses that use traits have more slots, and no name of their own.
        if is_meta { meta_name() } else { name(class).or_else(meta_name) }
    }
}
