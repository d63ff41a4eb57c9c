//! The registers of one frame, as far as they are known.

use std::sync::LazyLock;

use vmprof_common::SavedRegisters;

use super::address::Address;

/// By its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

#[cfg(target_arch = "x86_64")]
impl Register {
    pub const COUNT: u8 = 16;
    pub const FP: Self = Self(6);
    pub const SP: Self = Self(7);
    /// Where a call leaves its return address, if not on the stack.
    pub const LINK: Option<Self> = None;
    /// rbx, rbp, and r12 to r15.
    pub const CALLEE_SAVED: [Self; 6] = [Self(3), Self::FP, Self(12), Self(13), Self(14), Self(15)];

    /// Its index in the kernel's `pt_regs`.
    fn get_saved_slot(number: usize) -> usize {
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0][number]
    }
}

#[cfg(target_arch = "aarch64")]
impl Register {
    pub const COUNT: u8 = 32;
    pub const FP: Self = Self(29);
    pub const SP: Self = Self(31);
    /// Where a call leaves its return address, if not on the stack.
    pub const LINK: Option<Self> = Some(Self(30));
    #[rustfmt::skip]
    pub const CALLEE_SAVED: [Self; 11] = [
        Self(19), Self(20), Self(21), Self(22), Self(23), Self(24), Self(25), Self(26), Self(27),
        Self(28), Self::FP,
    ];

    /// Its index in the kernel's `pt_regs`.
    fn get_saved_slot(number: usize) -> usize {
        number
    }
}

impl Register {
    /// Zero for a number past the general registers.
    fn get_bit(self) -> u32 {
        if self.0 < Self::COUNT { 1 << self.0 } else { 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Registers {
    pub pc: Address,
    /// Whether `pc` is the next instruction to run, rather than a return address.
    pub interrupted: bool,
    /// The stack pointer was taken to lie just above the callee's saved frame pointer and return
    /// address. On arm64 those may be anywhere in a frame, and a callee may drop its arguments.
    pub sp_may_be_low: bool,
    values: [u64; Register::COUNT as usize],
    known: u32,
}

impl Registers {
    /// Interrupted at `pc`, with nothing else known.
    pub fn at(pc: Address) -> Self {
        Self { pc, interrupted: true, sp_may_be_low: false, values: Default::default(), known: 0 }
    }

    pub fn from_saved(other_values: &SavedRegisters) -> Self {
        let values = std::array::from_fn(|number| other_values[Register::get_saved_slot(number)]);
        // On both CPUs the pc happens to be saved at this slot.
        Self {
            values,
            known: u32::MAX,
            ..Self::at(Address(other_values[Register::COUNT as usize]))
        }
    }

    /// An address in the instruction that the frame is running. A return address lies past its
    /// call, and may be in the next function.
    pub fn get_lookup_address(&self) -> Address {
        self.pc.offset(-i64::from(!self.interrupted))
    }

    pub fn get(&self, register: Register) -> Option<Address> {
        (self.known & register.get_bit() != 0)
            .then(|| Address(self.values[usize::from(register.0)]))
    }

    pub fn set(&mut self, register: Register, value: Option<Address>) {
        self.known &= !register.get_bit();
        if let Some((slot, value)) = self.values.get_mut(usize::from(register.0)).zip(value) {
            *slot = value.0;
            self.known |= register.get_bit();
        }
    }

    pub fn sp(&self) -> Option<Address> {
        self.get(Register::SP)
    }

    pub fn fp(&self) -> Option<Address> {
        self.get(Register::FP)
    }

    pub fn keep_only(&mut self, registers: &[Register]) {
        self.known &= registers.iter().fold(0, |kept, register| kept | register.get_bit());
    }

    /// Moves to a return address, as it was found in a register or on the stack.
    pub fn resume_at(&mut self, return_address: Address) {
        (self.pc, self.interrupted) = (strip_pointer_signature(return_address), false);
    }

    /// Becomes a caller of which nothing else is known.
    pub fn return_to(&mut self, pc: Address, sp: Address, fp: Option<Address>) {
        self.resume_at(pc);
        (self.sp_may_be_low, self.known) = (false, 0);
        self.set(Register::SP, Some(sp));
        self.set(Register::FP, fp);
    }
}

/// arm64's pointer authentication signs a return address in the bits that no address uses.
fn strip_pointer_signature(address: Address) -> Address {
    // How many those are depends on the kernel, which puts each first stack at the very top.
    static ADDRESS_BITS: LazyLock<u32> = LazyLock::new(|| {
        let own = procfs::process::Process::myself().and_then(|process| process.stat());
        own.ok().and_then(|stat| stat.startstack.checked_ilog2()).map_or(48, |highest| highest + 1)
    });
    match cfg!(target_arch = "aarch64") {
        true => Address(address.0 & u64::MAX >> (64 - *ADDRESS_BITS)),
        false => address,
    }
}
