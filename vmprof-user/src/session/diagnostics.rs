//! What the reader of a capture should know. Each note is printed once, and kept in each interval.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use crate::profile::Record;

/// Bounds the memory that keeps a note from being printed twice.
const MAX_PRINTED: usize = 1000;

#[derive(Default)]
pub struct Diagnostics {
    new: Vec<String>,
    /// This interval's, each with the processes that it holds for.
    clauses: BTreeMap<String, BTreeSet<u32>>,
    printed: HashSet<String>,
}

impl Diagnostics {
    pub fn add(&mut self, note: String) {
        if self.printed.len() < MAX_PRINTED && self.printed.insert(note.clone()) {
            log::warn!("{note}");
        }
        self.new.push(note);
    }

    /// Processes with the same clause share one note, at the end of the interval.
    pub fn add_process_warning(&mut self, pid: u32, warning_text: String) {
        self.clauses.entry(warning_text).or_default().insert(pid);
    }

    pub fn finish_interval(&mut self) {
        for (warning_text, pids) in std::mem::take(&mut self.clauses) {
            let first = pids.first().unwrap_or(&0);
            let others = (pids.len() > 1).then(|| format!(" and {} more", pids.len() - 1));
            self.add(format!("Process {first}{}: {warning_text}.", others.unwrap_or_default()));
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Record> {
        self.new.drain(..).map(Record::Note)
    }
}
