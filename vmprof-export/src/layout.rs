//! What the VM writes and vmprof reads. `docs/runtimes/export-layout.md` is its specification.

use std::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAGIC: [u8; 8] = *b"VMPROFEX";
pub const VERSION: u32 = 1;
/// A variable of this name holds the address of the [`Header`].
pub const SYMBOL: &str = "vmprof_export";
/// So does the first word of a mapping of this name, which stripping cannot remove.
pub const MAPPING: &str = "vmprof-export";
pub const MIN_LOG_BYTES: u64 = 4 << 10;
pub const MAX_LOG_BYTES: u64 = 256 << 20;
/// An activation's first word is its own address, exclusive-ored with this.
pub const ACTIVATION_TAG: u64 = 0xA5C7_1F0E_7D3B_9246;

/// Positions count the bytes ever written to the log, so they are also the VM's logical clock.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    pub reserved: u32,
    pub log: u64,
    /// A power of two.
    pub log_bytes: u64,
    /// The position after the last whole record.
    pub head: AtomicU64,
    /// The position of the oldest record. Those from here to `head` describe all that is alive.
    pub tail: AtomicU64,
    /// How many descriptions found no room.
    pub refused: AtomicU64,
    /// The VM's name and version, padded with zeros.
    pub title: [u8; 64],
}

/// The start of every record.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Event {
    pub action: u16,
    pub flags: u16,
    /// Of the whole record: a multiple of 8.
    pub bytes: u32,
    /// Nanoseconds on `CLOCK_MONOTONIC`.
    pub time: u64,
    pub id: u64,
    pub address: u64,
}

impl Event {
    /// A [`Description`] follows. One that repeats a living id changes nothing.
    pub const ADD: u16 = 1;
    pub const MOVE: u16 = 2;
    pub const FREE: u16 = 3;
    /// It carries only its flags.
    pub const MARK: u16 = 4;
    /// Readers skip the actions up to this one that they do not know.
    pub const LAST_ACTION: u16 = 63;

    /// Until the next record, code and the return addresses into it may disagree.
    pub const UNSETTLED: u16 = 1;
}

/// Its map entries, its frame rules and its strings follow, in that order.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Description {
    pub kind: u8,
    pub opcode: u8,
    pub rules: u16,
    pub size: u32,
    pub map_entries: u32,
    /// Each string ends with a zero byte.
    pub text_bytes: u32,
}

impl Description {
    pub const DYNAMIC_COUNTER: u8 = 16;
    pub const STATIC_COUNTER: u8 = 17;
    pub const SHAPE: u8 = 18;
    pub const LEVEL: u8 = 19;
}

/// What a constituent is.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A compiled method.
    Method = 1,
    /// An inline cache or another dispatch stub.
    Pic = 2,
    Trampoline = 3,
    /// An interpreter's code for one opcode. With a size of zero, it only names the opcode.
    Handler = 4,
    /// A method's bytecode. An interpreter says where it is by an address in one of these.
    Bytecode = 5,
}

impl Kind {
    pub fn from_number(number: u8) -> Option<Self> {
        let all = [Self::Method, Self::Pic, Self::Trampoline, Self::Handler, Self::Bytecode];
        all.into_iter().find(|&kind| kind as u8 == number)
    }
}

/// What the code from `offset` up to the next greater offset does. Entries are in the order of
/// their offsets, and several with one offset are inlined calls, outermost first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct MapEntry {
    pub offset: u32,
    pub from: u32,
    /// Exclusive. Equal to `from` if the code belongs to no bytecode.
    pub to: u32,
    /// Zero if it is not known.
    pub line: u32,
    /// Zero for the method itself, or 1 + the index of an inlined one.
    pub method: u32,
}

impl MapEntry {
    pub fn new(offset: usize, bytecodes: std::ops::Range<u32>, line: u32) -> Self {
        Self { offset: offset as u32, from: bytecodes.start, to: bytecodes.end, line, method: 0 }
    }
}

/// The DWARF numbers of the x86-64 registers that calls preserve.
pub mod register {
    pub const RBX: u8 = 3;
    pub const RBP: u8 = 6;
    pub const RSP: u8 = 7;
    pub const R12: u8 = 12;
    pub const R13: u8 = 13;
    pub const R14: u8 = 14;
    pub const R15: u8 = 15;
}

/// Where an interpreter keeps a value. The default is nowhere, which counts as zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Location {
    pub mode: u8,
    pub register: u8,
    pub offset: i16,
}

impl Location {
    pub const NOWHERE: Self = Self { mode: 0, register: 0, offset: 0 };
    /// The value is the register plus the offset.
    pub const REGISTER: u8 = 1;
    /// The value is the stack word at the register plus the offset.
    pub const STACK: u8 = 2;

    pub const fn register(register: u8) -> Self {
        Self { mode: Self::REGISTER, register, offset: 0 }
    }

    pub const fn stack(register: u8, offset: i16) -> Self {
        Self { mode: Self::STACK, register, offset }
    }
}

/// How to step over a frame whose pc is from `offset` up to the next rule's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct FrameRule {
    pub offset: u32,
    /// The caller's stack pointer is `register` plus this. The return address lies just below.
    pub frame_bytes: u32,
    pub register: u16,
    /// How far below the caller's stack pointer its `rbp` is saved. Zero if `rbp` is untouched.
    pub saved_rbp: u16,
    /// In an interpreter, these two add up to an address in a [`Kind::Bytecode`].
    pub method: Location,
    pub bytecode: Location,
}

impl FrameRule {
    /// The return address is on top of the stack.
    pub const FRAMELESS: Self = Self {
        offset: 0,
        frame_bytes: 8,
        register: register::RSP as u16,
        saved_rbp: 0,
        method: Location::NOWHERE,
        bytecode: Location::NOWHERE,
    };
    /// After `push rbp`.
    pub const PUSHED_RBP: Self = Self { frame_bytes: 16, saved_rbp: 16, ..Self::FRAMELESS };
    /// After `push rbp; mov rbp, rsp`.
    pub const FRAME_POINTER: Self = Self { register: register::RBP as u16, ..Self::PUSHED_RBP };

    pub const fn at(self, offset: usize) -> Self {
        Self { offset: offset as u32, ..self }
    }
}

/// The totals over all objects of one shape, which the VM keeps up to date.
#[repr(C)]
#[derive(Debug, Default, FromBytes, IntoBytes)]
pub struct Shape {
    pub objects: AtomicU64,
    /// Headers and arrays included.
    pub bytes: AtomicU64,
    pub references: Storage,
    /// A VM that does not keep them apart counts everything under `references`.
    pub primitives: Storage,
}

/// In bytes.
#[repr(C)]
#[derive(Debug, Default, FromBytes, IntoBytes)]
pub struct Storage {
    /// Inside the objects.
    pub fields: AtomicU64,
    /// Of the arrays outside them.
    pub array_capacity: AtomicU64,
    pub array_used: AtomicU64,
}
