//! One arm64 instruction word, and its bit fields.

use crate::arch::address::Address;
use crate::arch::registers::Register;

pub const LR: Register = Register(30);
pub const SP: Register = Register(31);

/// An instruction word and its address.
#[derive(Clone, Copy)]
pub struct Arm64 {
    pub(super) start: Address,
    pub word: u32,
}

impl Arm64 {
    pub(super) fn is(self, mask: u32, pattern: u32) -> bool {
        self.word & mask == pattern
    }

    pub(super) fn get_bit(self, index: u32) -> bool {
        self.word >> index & 1 == 1
    }

    pub(super) fn get_unsigned_field(self, lowest: u32, len: u32) -> u32 {
        self.word >> lowest & ((1 << len) - 1)
    }

    pub(super) fn get_signed_field(self, lowest: u32, len: u32) -> i32 {
        ((self.word << (32 - lowest - len)) as i32) >> (32 - len)
    }

    /// Where number 31 is the stack pointer.
    pub(super) fn get_register_or_sp(self, lowest: u32) -> Register {
        Register(self.get_unsigned_field(lowest, 5) as u8)
    }

    /// Where number 31 is the zero register.
    pub(super) fn get_register(self, lowest: u32) -> Option<Register> {
        Some(self.get_register_or_sp(lowest)).filter(|&register| register != SP)
    }

    /// What an `adrp` gives.
    pub(super) fn get_page(self) -> Option<Address> {
        let pages = i64::from(self.get_signed_field(5, 19)) << 2
            | i64::from(self.get_unsigned_field(29, 2));
        self.is(0x9f00_0000, 0x9000_0000)
            .then(|| Address(self.start.0 & !0xfff).offset(pages << 12))
    }
}
