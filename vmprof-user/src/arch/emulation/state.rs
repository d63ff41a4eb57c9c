//! A sample's registers and stack, as they will be at the end of a path.

use crate::arch::address::Address;
use crate::arch::instruction::{Effect, RegisterOffset};
use crate::arch::registers::{Register, Registers};
use crate::arch::stack_copy::StackCopy;

pub struct EmulatedState<'a> {
    pub registers: Registers,
    stack: StackCopy<'a>,
    /// Laid over the stack, newest last.
    stores: Vec<(Address, Option<Address>)>,
}

impl<'a> EmulatedState<'a> {
    pub fn new(registers: &Registers, stack: &StackCopy<'a>) -> Self {
        Self { registers: registers.clone(), stack: *stack, stores: Vec::new() }
    }

    pub(super) fn apply(&mut self, effect: Effect) {
        let sum =
            |RegisterOffset(base, offset)| Some(self.registers.get(base)?.offset(offset.into()));
        let (register, value) = match effect {
            Effect::Set(register, value) => (register, sum(value)),
            Effect::Load(register, address) => {
                (register, sum(address).and_then(|sum| self.read_word(sum)))
            }
            Effect::And(register, mask) => (
                register,
                self.registers
                    .get(register)
                    .map(|register| Address(register.0 & i64::from(mask) as u64)),
            ),
            Effect::Forget(register) => (register, None),
            Effect::Store(address, source) => {
                let value = source.and_then(|source| self.registers.get(source));
                return self.stores.extend(sum(address).map(|address| (address, value)));
            }
            Effect::Call => {
                let sp = self.registers.sp();
                self.registers.keep_only(&Register::CALLEE_SAVED);
                (Register::SP, sp)
            }
        };
        self.registers.set(register, value);
    }

    pub fn read_word(&self, address: Address) -> Option<Address> {
        match self.stores.iter().rfind(|(stored, _)| *stored == address) {
            Some(&(_, value)) => value,
            None => self.stack.read_word(address),
        }
    }

    /// The caller, if the return address is now where its call left it.
    pub fn find_caller(&self) -> Option<Registers> {
        let sp = self.registers.sp()?;
        let (pc, sp) = match Register::LINK {
            Some(link) => (self.registers.get(link)?, sp),
            None => (self.read_word(sp)?, sp + 8),
        };
        let mut caller = self.registers.clone();
        caller.resume_at(pc);
        caller.keep_only(&Register::CALLEE_SAVED);
        caller.set(Register::SP, Some(sp));
        Some(caller)
    }

    pub fn find_caller_by_frame_pointer(&self) -> Option<Registers> {
        find_caller_by_frame_record(&self.registers, |address| self.read_word(address))
    }

    /// The caller, if a frame of `size` bytes is now complete: it ends with the saved frame
    /// pointer and the return address.
    pub fn find_caller_above(&self, size: u64) -> Option<Registers> {
        let sp = self.registers.sp()? + size;
        let mut caller = self.registers.clone();
        caller.return_to(self.read_word(sp.offset(-8))?, sp, self.read_word(sp.offset(-16)));
        Some(caller)
    }
}

/// The caller, if the frame pointer points to its saved one and the return address.
pub(super) fn find_caller_by_frame_record(
    registers: &Registers,
    word: impl Fn(Address) -> Option<Address>,
) -> Option<Registers> {
    let (mut caller, fp) = (registers.clone(), registers.fp()?);
    caller.return_to(word(fp + 8)?, fp + 16, word(fp));
    caller.sp_may_be_low = Register::LINK.is_some();
    Some(caller)
}
