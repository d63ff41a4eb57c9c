//! Source lines, each followed by its bytecodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::annotation::Annotation;
use super::row::{write_counts, write_row};
use crate::analysis::summary::{Range, Symbol};
use crate::profile::FunctionKind;

/// Lines of source around a sampled one.
const CONTEXT: u32 = 3;

struct Table<'a, 'p> {
    annotation: &'a Annotation<'p>,
    symbol: &'a Symbol<'a>,
    output: &'a mut dyn Write,
}

pub(super) fn write(
    annotation: &Annotation,
    symbol: &Symbol,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut table = Table { annotation, symbol, output };
    let (with_bytecodes, without): (Vec<_>, Vec<_>) =
        symbol.ranges.iter().partition(|range| range.place.from.is_some());
    let samples = |ranges: &[&Range]| ranges.iter().map(|range| range.samples).sum::<u64>();
    if samples(&without) > samples(&with_bytecodes) {
        table.write_lines(&without)?;
        table.write_bytecodes(&with_bytecodes)?;
    } else {
        table.write_bytecodes(&with_bytecodes)?;
        table.write_lines(&without)?;
    }
    let has_table = !symbol.ranges.is_empty()
        || !annotation.listings.get_for_function(symbol.function).is_empty();
    if annotation.total_without_position > 0 && (has_table || symbol.kind == FunctionKind::Method) {
        if !has_table {
            table.write_heading("Bytecodes")?;
        }
        let title = if symbol.kind == FunctionKind::Method {
            "unplaced, as in the method's entry or exit"
        } else {
            "unplaced"
        };
        table.write_row(symbol.unplaced, annotation.total_without_position, title)?;
    }
    Ok(())
}

impl Table<'_, '_> {
    fn write_heading(&mut self, title: &str) -> io::Result<()> {
        writeln!(self.output, "\n{title}")?;
        write_row(self.output, ["samples", "share", "total"], "")
    }

    fn write_row(&mut self, samples: u64, total: u64, code: &str) -> io::Result<()> {
        write_counts(self.output, [samples, self.symbol.own, total], code)
    }

    fn write_line(&mut self, line: u32, samples: u64, total: u64) -> io::Result<()> {
        let text = match self.annotation.get_source_line(self.symbol.function, line) {
            Some(text) => format!("{line:>5} | {text}"),
            None => format!("line {line}"),
        };
        self.write_row(samples, total, &text)
    }

    fn write_range(&mut self, range: &Range) -> io::Result<()> {
        let text = format!("{:8}{}", "", range.place.format_title());
        self.write_row(range.samples, range.total, &text)
    }

    /// Samples stand at the bytecodes only, so that the column adds up.
    fn write_bytecodes(&mut self, ranges: &[&Range]) -> io::Result<()> {
        let instructions = self.annotation.listings.get_for_function(self.symbol.function);
        if instructions.is_empty() && ranges.is_empty() {
            return Ok(());
        }
        self.write_heading("Bytecodes")?;
        let (mut ranges, mut line) = (ranges.iter().peekable(), None);
        for (index, instruction) in instructions.iter().enumerate() {
            if instruction.line != std::mem::replace(&mut line, instruction.line) {
                line.into_iter().try_for_each(|line| self.write_line(line, 0, 0))?;
            }
            let next = instructions.get(index + 1).map(|next| next.index);
            let (mut samples, mut total) = (0, 0);
            while let Some(range) =
                ranges.next_if(|range| next.is_none() || range.place.from < next)
            {
                if range.place.exact && (next.is_none() || range.place.to <= next) {
                    (samples, total) = (samples + range.samples, total + range.total);
                } else {
                    self.write_range(range)?;
                }
            }
            self.write_row(
                samples,
                total,
                &format!("{:8}{:>4}  {}", "", instruction.index.0, instruction.text),
            )?;
        }
        // The bytecode of a function with few samples of its own is not kept.
        for range in ranges {
            if range.place.line != std::mem::replace(&mut line, range.place.line) {
                line.into_iter().try_for_each(|line| self.write_line(line, 0, 0))?;
            }
            self.write_range(range)?;
        }
        Ok(())
    }

    fn write_lines(&mut self, ranges: &[&Range]) -> io::Result<()> {
        let mut by_line = BTreeMap::<_, Vec<_>>::new();
        for range in ranges {
            range
                .place
                .line
                .into_iter()
                .for_each(|line| by_line.entry(line).or_default().push(*range));
        }
        if by_line.is_empty() {
            return Ok(());
        }
        self.write_heading("Lines")?;
        let source = self.annotation.get_source(self.symbol.function);
        let around = |&line: &u32| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT);
        let has_text =
            |&line: &u32| source.as_ref().is_some_and(|source| source.get_line(line).is_some());
        let context = by_line.keys().flat_map(around).filter(has_text);
        let lines: BTreeSet<_> = context.chain(by_line.keys().copied()).collect();
        let mut previous = None;
        for line in lines {
            if previous.replace(line).is_some_and(|replace| replace + 1 < line) && source.is_some()
            {
                self.write_row(0, 0, "    …")?;
            }
            match by_line.get(&line).map_or(&[][..], |ranges| ranges) {
                [only] if only.place.column.is_none() && only.place.exact => {
                    self.write_line(line, only.samples, only.total)?
                }
                ranges => {
                    self.write_line(line, 0, 0)?;
                    ranges.iter().try_for_each(|range| self.write_range(range))?
                }
            }
        }
        Ok(())
    }
}
