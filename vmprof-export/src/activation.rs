//! Where an interpreter that is written in Rust is.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::layout::ACTIVATION_TAG;

/// One call of an interpreted method. It lies on the native stack, so each sample has a copy, on
/// any thread. vmprof shows the method in place of the native frame that holds it.
#[repr(C)]
pub struct Activation {
    tag: AtomicU64,
    bytecode: AtomicU64,
}

impl Activation {
    /// Runs a method that starts at `bytecode`, an address in a [`crate::Kind::Bytecode`].
    #[inline(always)]
    pub fn with<T>(bytecode: *const u8, interpret: impl FnOnce(&Self) -> T) -> T {
        let activation = Self { tag: 0.into(), bytecode: (bytecode.addr() as u64).into() };
        // Once its address has escaped, the stores to it cannot be optimised away.
        let address = std::ptr::from_ref(black_box(&activation)).expose_provenance() as u64;
        activation.tag.store(address ^ ACTIVATION_TAG, Ordering::Release);
        interpret(&activation)
    }

    /// Call it before each instruction. It costs one store.
    #[inline(always)]
    pub fn at(&self, bytecode: *const u8) {
        self.bytecode.store(bytecode.addr() as u64, Ordering::Relaxed);
    }
}

impl Drop for Activation {
    #[inline(always)]
    fn drop(&mut self) {
        self.tag.store(0, Ordering::Release);
        black_box(&self.tag);
    }
}
