//! Call frame information (`.eh_frame`): how to get from a native frame to its caller.
//!
//! Built on `gimli` rather than `framehop`, which falls back to frame pointers without saying so,
//! cannot tell a thread's root from a failure, and recovers no register but the frame pointer.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, Value, Vendor,
};

use super::elf::{Elf, Section};
use crate::arch::{Address, FileAddress, Register, Registers, StackCopy, read_at};

const MAX_EXPRESSION_STEPS: u32 = 64;
/// The column of the return address. With no link register, it comes after the general ones.
const RETURN_ADDRESS: gimli::Register = gimli::Register(match Register::LINK {
    Some(link) => link.0 as u16,
    None => Register::COUNT as u16,
});

type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub struct Cfi {
    bytes: Vec<u8>,
    place: FileAddress,
    bases: BaseAddresses,
    index: Index,
}

/// In address order: where each function starts and where its entry is, both counted from `base`.
struct Index {
    base: u64,
    rows: Vec<[i32; 2]>,
}

impl Index {
    /// The linker's `.eh_frame_hdr`. Every linker writes this encoding, and `gimli` decodes each
    /// step of a search anew.
    fn from_header(Section { address, bytes, .. }: Section) -> Option<Self> {
        const VERSION_AND_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let count =
            read_at::<u32>(&bytes, 8).filter(|_| bytes.starts_with(&VERSION_AND_ENCODINGS))?;
        let rows = bytes.get(12..)?.chunks(8).take(count as usize).map(|row| read_at(row, 0));
        Some(Self { base: address.0, rows: rows.collect::<Option<_>>()? })
    }
}

pub enum CfiRule {
    /// The frame is its thread's first.
    Root,
    Offsets(Offsets),
    /// It takes DWARF expressions, as in a PLT or a signal frame: see [`Cfi::evaluate`].
    Expressions,
}

/// Nearly every frame: the caller's stack pointer is a register plus a constant, and the return
/// address and saved registers lie below it.
pub struct Offsets {
    base: Register,
    size: i32,
    /// Zero if it is still in the link register.
    return_address: i16,
    /// For each of [`Register::CALLEE_SAVED`]; zero if it is untouched.
    saved: [i16; Register::CALLEE_SAVED.len()],
}

impl Offsets {
    pub fn unwind(&self, registers: &mut Registers, stack: &StackCopy) -> Option<()> {
        let sp = match registers.sp_may_be_low.then(|| self.frame_record()).flatten() {
            Some(record) => registers.fp()?.offset(-record),
            None => registers.get(self.base)?.offset(self.size.into()),
        };
        registers.resume_at(match self.return_address {
            0 => registers.get(Register::LINK?)?,
            offset => stack.read_word(sp.offset(offset.into()))?,
        });
        registers.sp_may_be_low = false;
        registers.keep_only(&Register::CALLEE_SAVED);
        registers.set(Register::SP, Some(sp));
        for (register, offset) in Register::CALLEE_SAVED.into_iter().zip(self.saved) {
            if offset != 0 {
                registers.set(register, stack.read_word(sp.offset(offset.into())));
            }
        }
        Some(())
    }

    /// Where the frame pointer points, if the frame saves it right below the return address.
    fn frame_record(&self) -> Option<i64> {
        let index = Register::CALLEE_SAVED.iter().position(|&register| register == Register::FP)?;
        Some(i64::from(self.saved[index])).filter(|fp| fp + 8 == i64::from(self.return_address))
    }

    fn of(row: &UnwindTableRow<usize>) -> Option<Self> {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let place = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
            Some(_) => None,
        };
        let mut saved = [0; Register::CALLEE_SAVED.len()];
        for (register, saved) in Register::CALLEE_SAVED.iter().zip(&mut saved) {
            *saved = place(gimli::Register(register.0.into()))?;
        }
        Some(Self {
            base: Register(register.0.try_into().ok()?),
            size: offset.try_into().ok()?,
            return_address: place(RETURN_ADDRESS)?,
            saved,
        })
    }
}

impl Cfi {
    pub(super) fn read(elf: &Elf) -> Option<Self> {
        let section = elf.read_section(".eh_frame")?;
        let index = elf.read_section(".eh_frame_hdr").and_then(Index::from_header);
        Some(Self::with_index(section.bytes, section.address, index))
    }

    pub fn new(bytes: Vec<u8>, place: FileAddress) -> Self {
        Self::with_index(bytes, place, None)
    }

    fn with_index(bytes: Vec<u8>, place: FileAddress, index: Option<Index>) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(place.0);
        let mut cfi =
            Self { bytes, place, bases, index: Index { base: place.0, rows: Vec::new() } };
        cfi.index = index.unwrap_or_else(|| cfi.build_index());
        cfi
    }

    fn get_section(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        if cfg!(target_arch = "aarch64") {
            // Its tables also say where the return address is signed.
            section.set_vendor(Vendor::AArch64);
        }
        section
    }

    /// For static binaries and generated code, which have none.
    fn build_index(&self) -> Index {
        let (section, base) = (self.get_section(), self.place.0);
        let (mut entries, mut rows) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && let Ok(start) = (entry.initial_address().wrapping_sub(base) as i64).try_into()
            {
                rows.push([start, entry.offset() as i32]);
            }
        }
        rows.sort_unstable();
        Index { base, rows }
    }

    fn find_entry(&self, address: FileAddress) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let Index { base, rows } = &self.index;
        let requested = address.0.wrapping_sub(*base) as i64;
        let after = rows.partition_point(|&[start, _]| i64::from(start) <= requested);
        let [_, entry] = *rows.get(after.checked_sub(1)?)?;
        let offset = base.wrapping_add_signed(entry.into()).wrapping_sub(self.place.0) as usize;
        let entry = self.get_section().fde_from_offset(
            &self.bases,
            EhFrameOffset(offset),
            EhFrame::cie_from_offset,
        );
        entry.ok().filter(|entry| entry.contains(address.0))
    }

    pub fn find_function_range(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        let entry = self.find_entry(address)?;
        Some(FileAddress(entry.initial_address())..FileAddress(entry.end_address()))
    }

    fn with_row<T>(
        &self,
        address: FileAddress,
        reader: impl FnOnce(&FrameDescriptionEntry<Slice>, &UnwindTableRow<usize>) -> Option<T>,
    ) -> Option<T> {
        let (entry, mut context) = (self.find_entry(address)?, UnwindContext::new());
        let row = entry.unwind_info_for_address(
            &self.get_section(),
            &self.bases,
            &mut context,
            address.0,
        );
        reader(&entry, row.ok()?)
    }

    pub fn find_rule(&self, address: FileAddress) -> Option<CfiRule> {
        self.with_row(address, |_, row| {
            Some(match get_return_address_rule(row) {
                None | Some(RegisterRule::Undefined) => CfiRule::Root,
                Some(_) => Offsets::of(row).map_or(CfiRule::Expressions, CfiRule::Offsets),
            })
        })
    }

    /// The caller's registers, by any kind of rule.
    pub fn evaluate(
        &self,
        address: FileAddress,
        callee: &Registers,
        stack: &StackCopy,
    ) -> Option<Registers> {
        self.with_row(address, |entry, row| {
            let compute =
                |expression, initial| self.compute(expression, initial, entry, callee, stack);
            let cfa = match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    evaluate_rule(*register, callee)?.offset(*offset)
                }
                CfaRule::Expression(expression) => compute(*expression, None)?,
            };
            let restore = |register, rule| match rule {
                RegisterRule::SameValue => evaluate_rule(register, callee),
                RegisterRule::Offset(offset) => stack.read_word(cfa.offset(offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.offset(offset)),
                RegisterRule::Register(other) => evaluate_rule(other, callee),
                RegisterRule::Expression(expression) => {
                    stack.read_word(compute(expression, Some(cfa))?)
                }
                RegisterRule::ValExpression(expression) => compute(expression, Some(cfa)),
                _ => None,
            };
            let mut caller = callee.clone();
            caller.keep_only(&Register::CALLEE_SAVED);
            caller.set(Register::SP, Some(cfa));
            for (register, rule) in
                row.registers().filter(|(register, _)| register.0 < Register::COUNT.into())
            {
                caller.set(Register(register.0 as u8), restore(*register, rule.clone()));
            }
            caller.resume_at(restore(RETURN_ADDRESS, get_return_address_rule(row)?)?);
            (caller.interrupted, caller.sp_may_be_low) = (entry.is_signal_trampoline(), false);
            Some(caller)
        })
    }

    fn compute(
        &self,
        expression: UnwindExpression<usize>,
        initial: Option<Address>,
        entry: &FrameDescriptionEntry<Slice>,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Option<Address> {
        let mut evaluation =
            expression.get(&self.get_section()).ok()?.evaluation(entry.cie().encoding());
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial.0);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(Value::Generic(evaluate_rule(register, registers)?.0)),
                EvaluationResult::RequiresMemory { address, size: 8, .. } => evaluation
                    .resume_with_memory(Value::Generic(stack.read_word(Address(address))?.0)),
                _ => return None,
            };
        }
        match evaluation.as_result().last()?.location {
            Location::Address { address } => Some(Address(address)),
            _ => None,
        }
    }
}

fn get_return_address_rule(row: &UnwindTableRow<usize>) -> Option<RegisterRule<usize>> {
    row.register(RETURN_ADDRESS).or(Register::LINK.map(|_| RegisterRule::SameValue))
}

fn evaluate_rule(register: gimli::Register, registers: &Registers) -> Option<Address> {
    match register {
        RETURN_ADDRESS if Register::LINK.is_none() => Some(registers.pc),
        _ => registers.get(Register(register.0.try_into().ok()?)),
    }
}
