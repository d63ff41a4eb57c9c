//! Destinations for captures and reports: files, rotating files and OTLP receivers.

mod directory;
mod file;
pub mod otlp;
mod output;
pub mod rotating_file;

pub use self::file::FileSink;
pub use self::output::{Output, ignore_broken_pipe, is_gzip};
