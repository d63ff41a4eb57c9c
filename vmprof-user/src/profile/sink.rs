//! The destination of a capture's records.

use anyhow::Result;

use super::{Profile, Record};

/// Where a capture goes. Each interval is a profile of its own, which begins with a [`Start`].
pub trait Sink: Send {
    fn add(&mut self, record: Record) -> Result<()>;

    /// The records so far make a whole profile, which should survive vmprof being killed.
    /// `is_finished` at the end of an interval.
    fn checkpoint(&mut self, is_finished: bool) -> Result<()>;

    /// Whether it wants each sample at once, and only its leaf, and no names of native code.
    fn is_feed(&self) -> bool {
        false
    }
}

impl Sink for Profile {
    fn add(&mut self, record: Record) -> Result<()> {
        self.apply(record)
    }

    fn checkpoint(&mut self, _: bool) -> Result<()> {
        Ok(())
    }
}
