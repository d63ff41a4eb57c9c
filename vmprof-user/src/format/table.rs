//! Aligned text, 100 columns wide.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::display::{escape_control_characters, shorten};

pub const PAGE_WIDTH: usize = 100;
const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub enum Column {
    Left(usize),
    Right(usize),
    /// Takes the width that the others leave.
    Rest,
}

impl Column {
    fn get_fixed_width(self) -> usize {
        match self {
            Self::Left(width) | Self::Right(width) => width,
            Self::Rest => 0,
        }
    }
}

pub fn get_flexible_width(columns: &[Column]) -> usize {
    get_remaining_width(PAGE_WIDTH, columns)
}

fn get_remaining_width(page_width: usize, columns: &[Column]) -> usize {
    let taken = columns.iter().map(|column| column.get_fixed_width() + GAP.len()).sum();
    (page_width + GAP.len()).saturating_sub(taken)
}

pub fn write_aligned_row(
    output: &mut dyn Write,
    columns: &[Column],
    cells: &[&str],
) -> io::Result<()> {
    writeln!(output, "{}", lay_out(PAGE_WIDTH, columns, cells))
}

/// One row. Every cell is made printable and cut to its column.
pub fn lay_out(page_width: usize, columns: &[Column], cells: &[&str]) -> String {
    let mut line = String::new();
    for (column, cell) in columns.iter().zip(cells) {
        let cell = escape_control_characters(cell);
        let parts = match *column {
            // A number is never cut.
            Column::Right(width) => {
                [" ".repeat(width.saturating_sub(cell.width())), cell.into_owned()]
            }
            Column::Left(_) | Column::Rest => {
                let width = if matches!(column, Column::Rest) {
                    get_remaining_width(page_width, columns)
                } else {
                    column.get_fixed_width()
                };
                let cell = shorten(&cell, width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                [cell, padding]
            }
        };
        line.extend(parts);
        line.push_str(GAP);
    }
    line.truncate(line.trim_end().len());
    line
}

/// Writes `pieces` after `label`, with `separator` between them, on as many lines as they need.
pub fn write_wrapped<T: AsRef<str>>(
    output: &mut dyn Write,
    label: &str,
    separator: &str,
    pieces: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let margin = " ".repeat(label.width());
    let lines = wrap(pieces, separator, PAGE_WIDTH - label.width());
    lines.iter().enumerate().try_for_each(|(index, line)| {
        writeln!(output, "{}{line}", if index == 0 { label } else { &margin })
    })
}

/// Joins `pieces`, made printable, into lines of at most `room` columns.
pub fn wrap<T: AsRef<str>>(
    pieces: impl IntoIterator<Item = T>,
    separator: &str,
    room: usize,
) -> Vec<String> {
    let (mut lines, line_end) = (Vec::<String>::new(), separator.trim_end());
    for piece in pieces {
        let piece = shorten(&escape_control_characters(piece.as_ref()), room - line_end.len());
        match lines.last_mut() {
            Some(line)
                if line.width() + separator.len() + piece.width() + line_end.len() <= room =>
            {
                line.extend([separator, &piece])
            }
            last => {
                last.into_iter().for_each(|line| line.push_str(line_end));
                lines.push(piece);
            }
        }
    }
    lines
}

pub fn write_sentence(output: &mut dyn Write, label: &str, sentence: &str) -> io::Result<()> {
    write_wrapped(output, label, " ", sentence.split(' '))
}
