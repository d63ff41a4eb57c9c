//! Addresses. Their arithmetic wraps, because a target can make them anything.

use std::fmt;
use std::ops::{Add, Sub};

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// In a process.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Address(pub u64);

/// In a binary, as its symbols and unwind tables count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileAddress(pub u64);

impl Address {
    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    fn sub(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}
