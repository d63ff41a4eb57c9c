//! A code zone's constituents.

use std::io::{self, Write};

use serde::Serialize;

use super::display::format_count;
use super::table::{Column, write_aligned_row};
use crate::profile::{Constituent, FunctionKind};

#[derive(Serialize)]
pub struct Zone {
    pub runtime: String,
    /// In address order.
    pub constituents: Vec<Constituent>,
}

impl Zone {
    pub fn write_text(&self, output: &mut dyn Write) -> io::Result<()> {
        let columns = [Column::Left(14), Column::Right(7), Column::Left(14), Column::Rest];
        write_aligned_row(output, &columns, &["start", "bytes", "kind", "name"])?;
        for constituent in &self.constituents {
            let kind = match constituent.kind {
                FunctionKind::Pic => "pic",
                FunctionKind::Interpreter => "interpreter",
                _ => constituent.tier.as_deref().unwrap_or("stub"),
            };
            let state = constituent
                .state
                .iter()
                .filter(|state| *state != "in use")
                .map(|state| format!(" ({state})"));
            let name: String = [constituent.name.clone()].into_iter().chain(state).collect();
            write_aligned_row(
                output,
                &columns,
                &[
                    &format!("{:#x}", constituent.start),
                    &format_count(constituent.size.into()),
                    kind,
                    &name,
                ],
            )?;
            for case in &constituent.cases {
                let case = format!("  {} -> {}", case.class.as_deref().unwrap_or("?"), case.target);
                write_aligned_row(output, &columns, &["", "", "", &case])?;
            }
        }
        let bytes = self
            .constituents
            .iter()
            .map(|other_constituent| u64::from(other_constituent.size))
            .sum();
        writeln!(
            output,
            "\n{} constituents, {} bytes",
            format_count(self.constituents.len() as u64),
            format_count(bytes)
        )
    }
}
