//! The rows of an annotation: three columns of numbers, then code.

use std::io::{self, Write};

use crate::analysis::format_share;
use crate::format::display::{escape_control_characters, format_nonzero_count};

/// Code is never cut to the width of the page.
pub fn write_row(output: &mut dyn Write, numbers: [&str; 3], code: &str) -> io::Result<()> {
    let [samples, share, last] = numbers;
    let line = format!("{samples:>9}  {share:>7}  {last:>9}  {}", escape_control_characters(code));
    writeln!(output, "{}", line.trim_end())
}

/// Samples, their share of `whole`, and a second count. Zeros are left blank.
pub fn write_counts(
    output: &mut dyn Write,
    [samples, whole, last]: [u64; 3],
    code: &str,
) -> io::Result<()> {
    let share = if samples > 0 { format_share(samples, whole) } else { String::new() };
    write_row(output, [&format_nonzero_count(samples), &share, &format_nonzero_count(last)], code)
}
