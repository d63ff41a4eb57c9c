//! Saves a capture while another sink consumes it.

use std::path::Path;

use anyhow::Result;

use super::output_format;
use crate::profile::{Record, Sink};
use crate::sink::{FileSink, Output, ignore_broken_pipe};

/// Passes the capture on, and perhaps saves it too.
pub struct TeeSink<S> {
    pub inner: S,
    file: Option<FileSink>,
    /// A failure to save does not cost the report, so it is kept until that is written.
    pub save_result: Result<()>,
}

impl<S> TeeSink<S> {
    pub fn new(inner: S, path: Option<&Path>) -> Result<Self> {
        path.map(output_format::check_capture_name).transpose()?;
        let file = path.map(|path| FileSink::new(Output::create(Some(path))?)).transpose()?;
        Ok(Self { inner, file, save_result: Ok(()) })
    }

    fn save(&mut self, step: impl FnOnce(&mut FileSink) -> Result<()>) {
        if let Some(Err(error)) = self.file.as_mut().map(step) {
            (self.file, self.save_result) = (None, ignore_broken_pipe(Err(error)));
        }
    }
}

impl<S: Sink> Sink for TeeSink<S> {
    fn add(&mut self, record: Record) -> Result<()> {
        self.save(|file| file.write(&record));
        self.inner.add(record)
    }

    fn checkpoint(&mut self, is_finished: bool) -> Result<()> {
        self.save(|file| file.checkpoint(is_finished));
        self.inner.checkpoint(is_finished)
    }
}
