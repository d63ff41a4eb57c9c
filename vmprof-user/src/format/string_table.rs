//! The string table of pprof, Firefox and OTLP profiles.

use super::display::escape_control_characters;
use crate::analysis::Interner;

/// The string table of a format for another viewer, which may well print to a terminal.
#[derive(Default)]
pub struct StringTable(Interner<String>);

impl StringTable {
    pub fn intern(&mut self, text: &str) -> u32 {
        self.0.intern(escape_control_characters(text).into_owned())
    }

    pub fn into_list(self) -> Vec<String> {
        self.0.values
    }
}
