//! A diff as text.

use std::io::{self, Write};

use crate::analysis::diff::{Change, Diff, Row, Side, Subject};
use crate::format::display::{
    format_count, format_sample_count, format_signed, shorten, shorten_signature,
};
use crate::format::table::Column::{Left, Rest, Right};
use crate::format::table::{Column, write_aligned_row, write_sentence};
use crate::profile::{Counter, CounterKind};

const MAX_ROWS: usize = 30;
/// The largest changes are listed even if they are noise, so that the reader sees how small they are.
const MIN_ROWS: usize = 5;
const SHARE_COLUMNS: [Column; 6] = [Left(1), Right(7), Right(7), Right(7), Right(7), Rest];
const COUNTER_COLUMNS: [Column; 6] = [Left(1), Right(14), Right(12), Right(14), Right(14), Rest];

impl Diff<'_> {
    pub fn write_text(&self, output: &mut dyn Write) -> io::Result<()> {
        for (label, text) in self.facts() {
            write_sentence(output, &format!("{label:10}"), &text)?;
        }
        self.list_notes()
            .try_for_each(|note| write_sentence(output, &format!("{:10}", "Note"), &note))?;
        self.write_tables(output)
    }

    /// Lists the caveats of both captures, each with the side that it holds for.
    pub(in crate::format) fn list_notes(&self) -> impl Iterator<Item = String> {
        let sides = [("Before", &self.before), ("After", &self.after)];
        sides
            .into_iter()
            .flat_map(|(label, side)| side.notes.iter().map(move |note| format!("{label}: {note}")))
    }

    pub(in crate::format) fn facts(&self) -> Vec<(&'static str, String)> {
        let sides = [("Before", self.before.format_title()), ("After", self.after.format_title())];
        let filter = self.after.capture.filter.map(|filter| ("Filter", filter.to_owned()));
        sides.into_iter().chain(filter).chain([("Result", self.format_verdict())]).collect()
    }

    pub(in crate::format) fn write_tables(&self, output: &mut dyn Write) -> io::Result<()> {
        write_shares(output, "Methods, by their own samples", &self.methods)?;
        write_shares(output, "Tiers and activities", &self.tiers)?;
        write_shares(output, "Ranges", &self.ranges)?;
        write_counters(output, &self.counters)?;
        writeln!(
            output,
            "\n* Beyond noise, with {:.0}% confidence for each table as a whole.",
            100.0 * self.confidence
        )
    }

    fn format_verdict(&self) -> String {
        let changed = self.methods.iter().filter(|row| row.change.significant);
        let (grew, shrank): (Vec<_>, Vec<_>) = changed.partition(|row| row.change.change > 0.0);
        match self.find_worst_regression() {
            Some((name, points)) => format!(
                "{name} grew the most, by {points:.2} points. Methods beyond noise: {} grew, {} shrank.",
                grew.len(),
                shrank.len()
            ),
            None if shrank.is_empty() => "No method's share changed beyond noise.".to_owned(),
            None => format!("No method's share grew beyond noise; {} shrank.", shrank.len()),
        }
    }
}

impl Side<'_> {
    fn format_title(&self) -> String {
        let command = self.capture.processes.first().map_or("", |process| process.command);
        let command = shorten(command, 50);
        format!("{} in {:.2} s: {command}", format_sample_count(self.samples), self.capture.seconds)
    }
}

fn write_row(
    output: &mut dyn Write,
    columns: &[Column],
    Change { before, after, change, interval, significant }: Change,
    name: &str,
    [number, level]: [&dyn Fn(f64) -> String; 2],
) -> io::Result<()> {
    let sign = if change > 0.0 { "+" } else { "" };
    let noise = interval.map(|[_, high]| format!("±{}", number(high - change))).unwrap_or_default();
    let (mark, change) = (if significant { "*" } else { "" }, format!("{sign}{}", number(change)));
    write_aligned_row(
        output,
        columns,
        &[mark, &change, &noise, &level(before), &level(after), name],
    )
}

fn write_shares(output: &mut dyn Write, title: &str, rows: &[Row]) -> io::Result<()> {
    let significant = rows.iter().filter(|row| row.change.significant).count();
    let shown = significant.clamp(MIN_ROWS, MAX_ROWS).min(rows.len());
    if shown == 0 {
        return Ok(());
    }
    let cut =
        (shown < rows.len()).then(|| format!(": {shown} of {}", format_count(rows.len() as u64)));
    writeln!(output, "\n{title}{}", cut.unwrap_or_default())?;
    write_aligned_row(output, &SHARE_COLUMNS, &["", "points", "noise", "before", "after", "name"])?;
    let (points, percent) = (|value| format!("{value:.2}"), |number| format!("{number:.2}%"));
    let titles: Vec<_> = rows[..shown].iter().map(|row| row.subject.format_title()).collect();
    for (row, title) in rows.iter().zip(&titles) {
        let is_shared = titles.iter().filter(|other| *other == title).count() > 1;
        let name = match row.subject {
            Subject::Code { signature, file, .. } if is_shared => {
                format!("{title} {}", shorten_signature(signature.or(file).unwrap_or_default()))
            }
            _ => title.clone(),
        };
        write_row(output, &SHARE_COLUMNS, row.change, &name, [&points, &percent])?;
    }
    Ok(())
}

fn write_counters(output: &mut dyn Write, rows: &[Row]) -> io::Result<()> {
    let rows = rows.iter().filter(|row| row.change.before != 0.0 || row.change.after != 0.0);
    for (index, Row { subject, change, .. }) in rows.enumerate() {
        if index == 0 {
            writeln!(output, "\nCounters")?;
            write_aligned_row(
                output,
                &COUNTER_COLUMNS,
                &["", "change", "noise", "before", "after", "name"],
            )?;
        }
        let Subject::Counter { unit, kind, .. } = *subject else { continue };
        let (scale, unit) = match (kind, unit) {
            (CounterKind::Dynamic, Counter::NANOS) => (1e6, ", ms/s".to_owned()),
            (CounterKind::Dynamic, Counter::COUNT) => (1.0, " /s".to_owned()),
            (CounterKind::Dynamic, _) => (1.0, format!(", {unit}/s")),
            (_, Counter::COUNT) => (1.0, String::new()),
            _ => (1.0, format!(", {unit}")),
        };
        let number = |value: f64| match value / scale {
            small if kind == CounterKind::Dynamic && small.abs() < 1000.0 => format!("{small:.1}"),
            large => format_signed(large.round() as i64, ""),
        };
        let name = format!("{}{unit}", subject.format_title());
        write_row(output, &COUNTER_COLUMNS, *change, &name, [&number, &number])?;
    }
    Ok(())
}
