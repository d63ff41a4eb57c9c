//! The ranges under a hot function.

use std::io::{self, Write};

use crate::analysis::format_share;
use crate::analysis::summary::Symbol;
use crate::format::display::format_count;
use crate::format::listings::Listings;
use crate::format::table::Column::{Left, Rest, Right};
use crate::format::table::{Column, get_flexible_width, wrap, write_aligned_row, write_sentence};
use crate::profile::FunctionKind;

const INDENT: usize = 7;
/// The last two line up with those of the function's own row.
const COLUMNS: [Column; 7] = [Left(INDENT), Left(12), Right(5), Right(7), Rest, Right(9), Right(7)];

pub fn write(symbol: &Symbol, listings: &Listings, output: &mut dyn Write) -> io::Result<()> {
    let is_method = symbol.kind == FunctionKind::Method;
    if !is_method && symbol.unplaced == symbol.own {
        return Ok(());
    }
    let margin = " ".repeat(INDENT + 2);
    let tiers = symbol
        .tiers
        .iter()
        .map(|(tier, &samples)| format!("{tier} {}", format_share(samples, symbol.own)));
    let about: Vec<_> = symbol.file.map(str::to_owned).into_iter().chain(tiers).collect();
    write_sentence(output, &margin, &about.join(", "))?;
    if symbol.unplaced < symbol.own {
        let has_lines = symbol.ranges.iter().any(|range| range.place.line.is_some());
        let heading = [
            "",
            if is_method { "bytecodes" } else { "" },
            if has_lines { "line" } else { "" },
            "share",
            "",
            "samples",
            "cumul.",
        ];
        write_aligned_row(output, &COLUMNS, &heading)?;
    }
    let mut so_far = 0;
    for range in symbol.ranges.iter().filter(|range| range.samples > 0) {
        so_far += range.samples;
        let contents = listings.describe(symbol.function, &range.place);
        let mut contents = wrap(contents, "; ", get_flexible_width(&COLUMNS)).into_iter();
        let mark = if range.place.exact { ' ' } else { '~' };
        let bytecodes =
            range.place.from.zip(range.place.to).map(|(from, to)| format!("{}..{}", from.0, to.0));
        let column = range.place.column.map(|column| format!("column {column}"));
        write_aligned_row(
            output,
            &COLUMNS,
            &[
                "",
                &format!("{} {mark}", bytecodes.or(column).unwrap_or_default()),
                &range.place.line.map(|line| line.to_string()).unwrap_or_default(),
                &format_share(range.samples, symbol.own),
                &contents.next().unwrap_or_default(),
                &format_count(range.samples),
                &format_share(so_far, symbol.own),
            ],
        )?;
        contents
            .try_for_each(|more| write_aligned_row(output, &COLUMNS, &["", "", "", "", &more]))?;
    }
    if symbol.unplaced > 0 {
        let reason = if is_method {
            "no range, such as on a call or return boundary"
        } else {
            "no line of this file"
        };
        let (samples, part) =
            (format_count(symbol.unplaced), format_share(symbol.unplaced, symbol.own));
        writeln!(output, "{margin}* {samples} more ({part}) in {reason}")?;
    }
    writeln!(output)
}
