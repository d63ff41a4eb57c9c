//! The CPU that vmprof is built for, which its targets run on too.
//!
//! Both decoders are always built, because a capture may be viewed on the other CPU.

use anyhow::{Result, ensure};

#[cfg(target_arch = "aarch64")]
pub type HostInstruction = super::arm64::Arm64;

#[cfg(target_arch = "x86_64")]
pub type HostInstruction = super::x86_64::X86_64;

/// For a runtime that knows its VM's frames and registers on that CPU only.
pub fn require_x86_64() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "vmprof reads it only on x86-64");
    Ok(())
}
