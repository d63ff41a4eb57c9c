//! The report's last section: the VM's own counters over the captured interval.

use std::io::{self, Write};

use crate::analysis::summary::Summary;
use crate::format::counters::tables;

pub fn write(summary: &Summary, output: &mut dyn Write) -> io::Result<()> {
    tables::write(&summary.counters, summary.capture.seconds, output)
}
