//! One function's source, bytecodes and machine code, with their samples.

mod annotation;
mod lookup;
mod machine;
mod query;
mod row;
mod source;

use std::io::{self, Write};

pub use self::annotation::Annotation;
pub use self::lookup::Ambiguous;

impl Annotation<'_> {
    /// Machine code without samples is left out, unless `all` of it is asked for.
    pub fn write(&self, all: bool, output: &mut dyn Write) -> io::Result<()> {
        self.write_heading(output)?;
        self.symbol.iter().try_for_each(|symbol| source::write(self, symbol, output))?;
        machine::write(self, all, output)
    }
}
