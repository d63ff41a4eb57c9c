//! What HotSpot does differently on each CPU.

use crate::arch::emulation::EmulatedState;
use crate::arch::{Register, Registers};

const IS_ARM64: bool = cfg!(target_arch = "aarch64");

/// The bytecode pointer, while one of the interpreter's handlers runs.
pub const BCP: Register = Register(if IS_ARM64 { 22 } else { 13 });
/// The running thread, in Java code.
pub const THREAD: Register = Register(if IS_ARM64 { 28 } else { 15 });

/// The base of compressed pointers, which x86-64 adds to a scaled pointer within an access.
pub const HEAP_BASE: Register = Register(if IS_ARM64 { 27 } else { 12 });

/// The last of an epilogue: it takes down the frame, polls for a safepoint, and returns.
pub const EPILOGUE_INSTRUCTIONS: usize = if IS_ARM64 { 5 } else { 4 };
/// Slots that an interpreter frame has between its method's data and its class mirror.
pub const EXTRA_FRAME_SLOTS: i64 = if IS_ARM64 { 1 } else { 0 };
/// In bytes: what relocations count their distances in.
pub const RELOCATION_UNIT: u64 = if IS_ARM64 { 4 } else { 1 };
/// Whether a call of a distant target goes by way of the caller's own stubs.
pub const HAS_TRAMPOLINES: bool = IS_ARM64;

/// The caller's stack pointer, on entry to an interpreted method.
pub fn get_sender_sp(release: u32) -> Register {
    Register(if IS_ARM64 && release >= 20 { 19 } else { 13 })
}

pub fn get_relocation_format_bits(release: u32) -> u32 {
    u32::from(release >= 21) + if IS_ARM64 { 1 } else { 2 }
}

/// The frame whose handler a stub is about to jump to, with an exception.
pub fn catcher(ahead: &EmulatedState) -> Option<Registers> {
    /// On arm64 the handler is told here where the exception was thrown.
    const THROWING_PC: Register = Register(3);
    let (mut caller, sp) = (ahead.registers.clone(), ahead.registers.sp()?);
    let pc = if IS_ARM64 { caller.get(THROWING_PC) } else { ahead.read_word(sp.offset(-8)) };
    caller.return_to(pc?, sp, ahead.registers.fp());
    Some(caller)
}
