//! The text report: the answer on the first screen, and the full tables below it.

mod counters;
mod details;
mod diff;
mod off_cpu;
mod overview;
mod report;

use std::io::{self, Write};

use foldhash::HashMap;

use self::report::Report;
use super::display::{format_count, format_sample_count};
use super::listings::Listings;
use super::table::Column::{Left, Rest, Right};
use super::table::{Column, write_aligned_row};
use crate::analysis::summary::{OFF_CPU, Site, Summary, list_blocking_sites};
use crate::analysis::{format_share, get_distinct_names};
use crate::profile::{CodeCategory, HOT_SAMPLES, Profile};

/// Rows with less than one part in this many of all samples are folded into one.
const SMALLEST_ROW: u64 = 10_000;
const TOP_ROWS: usize = 15;
const SECTIONS: [(CodeCategory, &str); 3] = [
    (CodeCategory::Generated, "Generated code"),
    (CodeCategory::Vm, "VM native code"),
    (CodeCategory::Rest, "The rest"),
];
const SYMBOL_COLUMNS: [Column; 5] = [Right(7), Right(7), Rest, Right(9), Right(7)];

pub fn write(profile: &Profile, details: bool, output: &mut dyn Write) -> io::Result<()> {
    let summary = Summary::new(profile);
    let mut name_counts = HashMap::default();
    summary
        .symbols
        .iter()
        .filter(|symbol| symbol.own > 0)
        .for_each(|symbol| *name_counts.entry(symbol.name).or_default() += 1);
    let report = Report {
        summary,
        listings: Listings::new(profile),
        name_counts,
        distinct_names: get_distinct_names(profile),
    };
    overview::write(&report, output)?;
    match &report.summary.off_cpu {
        Some(waits) => off_cpu::write(&waits.places, output)?,
        None if profile.is_off_cpu => {
            off_cpu::write(&list_blocking_sites(profile, &profile.samples), output)?
        }
        None => {}
    }
    for (section, title) in SECTIONS {
        report.write_section(section, title, details, output)?;
    }
    report.write_opcodes(output)?;
    report.write_sites(output)?;
    report.write_threads(output)?;
    counters::write(&report.summary, output)
}

impl Report<'_> {
    fn write_section(
        &self,
        section: CodeCategory,
        title: &str,
        details: bool,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let in_section = self.summary.sections[&section];
        if in_section == 0 {
            return Ok(());
        }
        writeln!(
            output,
            "\n{title}: {}, {} of the total",
            format_sample_count(in_section),
            self.format_share_of_total(in_section)
        )?;
        write_aligned_row(
            output,
            &SYMBOL_COLUMNS,
            &["section", "total", "name", "samples", "cumul."],
        )?;
        let mut so_far = 0;
        let mut write_row = |output: &mut dyn Write, name: &str, samples| {
            so_far += samples;
            let (own, cumulative) =
                (format_share(samples, in_section), format_share(so_far, in_section));
            write_aligned_row(
                output,
                &SYMBOL_COLUMNS,
                &[
                    &own,
                    &self.format_share_of_total(samples),
                    name,
                    &format_count(samples),
                    &cumulative,
                ],
            )
        };
        let symbols = self
            .summary
            .symbols
            .iter()
            .filter(|symbol| symbol.section == section && symbol.own > 0);
        let (shown, folded): (Vec<_>, Vec<_>) =
            symbols.partition(|symbol| symbol.own * SMALLEST_ROW >= self.summary.samples.total);
        for symbol in shown {
            write_row(output, &self.format_label(symbol), symbol.own)?;
            if details && symbol.own > HOT_SAMPLES {
                details::write(symbol, &self.listings, output)?;
            }
        }
        if !folded.is_empty() {
            let name = format!("others ({}, each under 0.01%)", format_count(folded.len() as u64));
            write_row(output, &name, folded.iter().map(|symbol| symbol.own).sum())?;
        }
        Ok(())
    }

    fn write_opcodes(&self, output: &mut dyn Write) -> io::Result<()> {
        let columns = [Right(7), Rest, Right(9), Right(18)];
        let heading = ["total", "opcode", "own", "in VM code called"];
        write_top(output, "Hottest opcodes", &columns, heading, &self.summary.opcodes, |opcode| {
            [
                self.format_share_of_total(opcode.samples + opcode.called),
                opcode.name.to_owned(),
                format_count(opcode.samples),
                format_count(opcode.called),
            ]
        })
    }

    fn write_sites(&self, output: &mut dyn Write) -> io::Result<()> {
        let any = |has: fn(&Site) -> bool, text| {
            if self.summary.sites.iter().take(TOP_ROWS).any(has) { text } else { "" }
        };
        let place = format!(
            "method{}{}",
            any(|site| site.line.is_some(), ":line"),
            any(|site| site.bytecode.is_some(), " @bytecode")
        );
        let calls = any(|site| site.bytecode.is_some(), "calls");
        let has_scripts = self.summary.sites.iter().any(|site| site.column.is_some());
        let columns = [Right(7), Rest, Left(if has_scripts { 12 } else { 24 }), Left(11), Right(9)];
        let heading = ["total", &place, calls, "state", "samples"];
        write_top(output, "Costliest call sites", &columns, heading, &self.summary.sites, |site| {
            let line = site.line.map(|line| format!(":{line}")).unwrap_or_default();
            let bytecode = site.bytecode.map(|index| format!(" @{}", index.0)).unwrap_or_default();
            let call = site
                .bytecode
                .and_then(|index| self.listings.find_instruction(site.function, index));
            let callee =
                call.map_or("", |call| call.split_once(' ').map_or(call, |(_, operand)| operand));
            let column = site.column.map(|column| format!(":{column}")).unwrap_or_default();
            // A line that has a column is in a script, whose name the function's does not tell.
            let script = site.column.and(site.file).and_then(|file| file.rsplit('/').next());
            let script = script.map(|name| format!(" {name}")).unwrap_or_default();
            let place = format!("{}{script}{line}{column}{bytecode}", site.method);
            [
                self.format_share_of_total(site.samples),
                place,
                callee.to_owned(),
                site.state.to_owned(),
                format_count(site.samples),
            ]
        })
    }

    fn write_threads(&self, output: &mut dyn Write) -> io::Result<()> {
        let columns = [Right(7), Rest, Right(9), Right(9)];
        write_top(
            output,
            if self.summary.capture.time == OFF_CPU { "Threads" } else { "Busiest threads" },
            &columns,
            ["total", "name", "id", "samples"],
            &self.summary.threads,
            |thread| {
                let priority = thread
                    .priority
                    .map(|priority| format!(" (priority {priority})"))
                    .unwrap_or_default();
                [
                    self.format_share_of_total(thread.samples),
                    format!("{}{priority}", thread.name),
                    thread.tid.to_string(),
                    format_count(thread.samples),
                ]
            },
        )
    }
}

fn write_top<T, const N: usize>(
    output: &mut dyn Write,
    title: &str,
    columns: &[Column; N],
    heading: [&str; N],
    entries: &[T],
    cells: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let cut = (entries.len() > TOP_ROWS)
        .then(|| format!(": {TOP_ROWS} of {}", format_count(entries.len() as u64)));
    writeln!(output, "\n{title}{}", cut.unwrap_or_default())?;
    write_aligned_row(output, columns, &heading)?;
    entries.iter().take(TOP_ROWS).try_for_each(|entry| {
        write_aligned_row(output, columns, &cells(entry).each_ref().map(|cell| &**cell))
    })
}
