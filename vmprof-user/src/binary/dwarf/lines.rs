//! One unit's line table.

use super::paged::Reader;

/// Bounds what a forged table can make vmprof allocate.
const MAX_ROWS: usize = 16 << 20;

/// In address order, each with the file's index and the line that begin there. `None` begins a gap.
#[derive(Default)]
pub struct Lines(Vec<(u64, Option<(u16, u32)>)>);

impl Lines {
    pub fn read(unit: &gimli::Unit<Reader>) -> Self {
        let Some(program) = unit.line_program.clone() else { return Self::default() };
        let (mut program, mut rows, mut sequence) = (program.rows(), Vec::new(), Vec::new());
        while let Ok(Some((_, row))) = program.next_row()
            && rows.len() + sequence.len() < MAX_ROWS
        {
            let line = row.line().map_or(0, |line| line.get() as u32);
            let place = row.file_index().try_into().ok().filter(|_| !row.end_sequence());
            let place = place.map(|file| (file, line));
            sequence.pop_if(|(address, _)| *address == row.address());
            if sequence.last().is_none_or(|(_, last)| *last != place) {
                sequence.push((row.address(), place));
            }
            if row.end_sequence() {
                // Code that the linker has dropped is left at address zero.
                let is_linked = sequence.first().is_some_and(|&(address, _)| address != 0);
                rows.extend(sequence.drain(..).filter(|_| is_linked));
            }
        }
        rows.sort_by_key(|&(address, place)| (address, place.is_some()));
        rows.shrink_to_fit();
        Self(rows)
    }

    pub fn find_line(&self, address: u64) -> Option<(u64, u64)> {
        let after = self.0.partition_point(|&(start, _)| start <= address);
        let (file, line) = self.0.get(after.checked_sub(1)?)?.1?;
        Some((file.into(), line.into()))
    }
}
