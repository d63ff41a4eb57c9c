//! Writes the records of a capture to a file.

use std::ffi::OsStr;

use anyhow::{Result, ensure};

use super::output::Output;
use crate::profile::{Record, Sink, file};

/// When a file gets its name.
#[derive(PartialEq)]
enum PublishMode {
    AtOnce,
    /// An earlier capture is replaced only by one that has finished.
    Replacing,
    /// Once it has finished, and never in the place of another.
    Beside,
}

pub struct FileSink {
    writer: file::Writer<Output>,
    appearance: PublishMode,
    /// Until then it is not worth keeping.
    has_process: bool,
}

impl FileSink {
    pub fn new(output: Output) -> Result<Self> {
        ensure!(
            !output.is_terminal(),
            "a capture is binary, and would garble the terminal; name a file"
        );
        let appearance =
            if output.has_predecessor() { PublishMode::Replacing } else { PublishMode::AtOnce };
        let mut sink = Self { appearance, has_process: false, writer: file::Writer::new(output)? };
        // A full disk is found before the capture.
        sink.writer
            .write_header()
            .map_err(|error| sink.writer.get_output().explain_error(&error))?;
        Ok(sink)
    }

    pub fn for_series(output: Output) -> Result<Self> {
        Ok(Self { appearance: PublishMode::Beside, ..Self::new(output)? })
    }

    pub fn name(&mut self) -> &OsStr {
        self.writer.get_output().name()
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        self.has_process |= matches!(record, Record::Process(..));
        self.writer.add(record).map_err(|error| self.writer.get_output().explain_error(&error))
    }
}

impl Sink for FileSink {
    fn add(&mut self, record: Record) -> Result<()> {
        self.write(&record)
    }

    fn checkpoint(&mut self, is_finished: bool) -> Result<()> {
        self.writer.flush().map_err(|error| self.writer.get_output().explain_error(&error))?;
        let output = self.writer.get_output();
        if !self.has_process {
            return Ok(());
        }
        if output.is_unlinked() {
            if is_finished {
                output.relink_or_rescue()?;
            } else if output.relink().is_err() {
                // The open file keeps the data, and the next checkpoint tries again.
                return Ok(());
            }
            // Whatever has taken the name since is not vmprof's to replace.
            if self.appearance == PublishMode::AtOnce && output.has_predecessor() {
                self.appearance = PublishMode::Beside;
            }
        }
        match self.appearance {
            PublishMode::Replacing | PublishMode::Beside if !is_finished => output.keep_partial(),
            PublishMode::Beside => output.publish_beside(),
            _ => output.publish(),
        }
    }
}
