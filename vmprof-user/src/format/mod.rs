//! Writes a profile or its analysis in each output format.

pub mod annotate;
pub mod counters;
pub mod display;
pub mod firefox;
pub mod folded;
pub mod html;
mod listings;
mod machine_code;
pub mod otlp;
pub mod pprof;
pub mod shapes;
pub mod sources;
mod string_table;
mod table;
#[cfg(test)]
mod tests;
pub mod text;
pub mod top;
pub mod zone;

pub use self::table::write_sentence;
use std::io::{self, Write};

pub fn write_json(value: &impl serde::Serialize, output: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer(&mut *output, value)?;
    writeln!(output)
}
