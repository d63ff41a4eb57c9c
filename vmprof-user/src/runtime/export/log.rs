//! Copies the records out of the VM's circular log while the VM goes on writing it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use vmprof_export::layout::{Header, MAGIC, MAX_LOG_BYTES, MIN_LOG_BYTES, VERSION};

use super::record::{Record, Records};
use crate::arch::{Address, Memory};

pub struct Log {
    pub memory: Arc<dyn Memory>,
    pub header: Address,
    pub title: String,
    pub capacity: u64,
    /// The position up to which it has been copied.
    pub fetched: u64,
    pub refused: u64,
    start: Address,
}

pub enum LogReadResult {
    /// Whole records, which follow on from the last ones.
    More(Vec<u8>),
    /// Some records were overwritten unread. These, with those that follow up to the position,
    /// describe all that is alive.
    AfterGap(Vec<u8>, u64),
    /// What was there is skipped.
    Garbage,
    /// The VM has ended, or closed its export.
    Gone,
}

impl Log {
    pub fn open(memory: Arc<dyn Memory>, address: Address) -> Result<Self> {
        let header: Option<Header> = memory.read_value(address);
        let header =
            header.filter(|header| header.magic == MAGIC).context("its header is garbage")?;
        let Header { version, log_bytes: capacity, .. } = header;
        ensure!(
            version == VERSION,
            "its layout is version {version} and this vmprof reads version {VERSION}"
        );
        ensure!(
            capacity.is_power_of_two() && (MIN_LOG_BYTES..=MAX_LOG_BYTES).contains(&capacity),
            "its log has {capacity} bytes, which is not a power of two from 4 KiB to 256 MiB"
        );
        let title = header.title.split(|&byte| byte == 0).next().unwrap_or_default();
        let (title, start) = (String::from_utf8_lossy(title).into_owned(), Address(header.log));
        Ok(Self { memory, header: address, title, capacity, fetched: 0, refused: 0, start })
    }

    /// Its tail and head.
    fn read_bounds(&mut self) -> Option<(u64, u64)> {
        let header =
            self.memory.read_value::<Header>(self.header).filter(|header| header.magic == MAGIC)?;
        self.refused = header.refused.into_inner();
        Some((header.tail.into_inner(), header.head.into_inner()))
    }

    pub fn read_new_records(&mut self) -> LogReadResult {
        let Some((tail, head)) = self.read_bounds() else { return LogReadResult::Gone };
        if head == self.fetched {
            return LogReadResult::More(Vec::new());
        }
        let previous = std::mem::replace(&mut self.fetched, head);
        // The two are not read at one instant, so the tail may have passed this head.
        let from = previous.max(tail).min(head);
        let copied = self.copy(from, head - from);
        // Only what is still not behind the tail can have been left alone during the copy.
        let Some((later_tail, later_head)) = self.read_bounds() else { return LogReadResult::Gone };
        if head < previous || later_head < head.max(later_tail) {
            return LogReadResult::Garbage;
        }
        if later_tail >= head {
            self.fetched = later_tail;
            return LogReadResult::AfterGap(Vec::new(), later_head);
        }
        let Some(mut bytes) = copied else { return LogReadResult::Garbage };
        bytes.drain(..later_tail.saturating_sub(from) as usize);
        let whole: usize = Records(&bytes).map(|record: Record| record.bytes.len()).sum();
        match whole == bytes.len() {
            false => LogReadResult::Garbage,
            true if later_tail.max(from) > previous => LogReadResult::AfterGap(bytes, later_head),
            true => LogReadResult::More(bytes),
        }
    }

    fn copy(&self, position: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (len <= self.capacity).then_some(len)? as usize];
        let offset = position % self.capacity;
        let (first, second) = bytes.split_at_mut(len.min(self.capacity - offset) as usize);
        self.memory.read(self.start + offset, first)?;
        self.memory.read(self.start, second)?;
        Some(bytes)
    }
}
