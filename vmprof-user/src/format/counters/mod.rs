//! A VM's counters over an interval, without a profile.

pub mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use serde::Serialize;

use super::table::write_sentence;
use crate::analysis::summary::CounterTotal;

#[derive(Serialize)]
pub struct Counters {
    pub pid: u32,
    pub runtime: String,
    pub vm: String,
    pub seconds: f64,
    pub counters: Vec<CounterTotal<'static>>,
    pub notes: Vec<String>,
}

impl Counters {
    pub fn write_text(&self, output: &mut dyn Write) -> io::Result<()> {
        let title = format!("Process {}, {}, over {:.2} s", self.pid, self.vm, self.seconds);
        write_sentence(output, "", &title)?;
        self.notes.iter().try_for_each(|note| write_sentence(output, "Note: ", note))?;
        tables::write(&self.counters, self.seconds, output)
    }
}
