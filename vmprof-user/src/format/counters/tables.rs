//! The VM's own counters, in their groups.

use std::cmp::Reverse;
use std::io::{self, Write};

use foldhash::HashMap;

use crate::analysis::Interner;
use crate::analysis::summary::CounterTotal;
use crate::format::display::{format_count, format_signed};
use crate::format::table::Column::{Rest, Right};
use crate::format::table::{Column, write_aligned_row};
use crate::profile::{Counter, CounterKind};

/// The smallest counters of a block are folded while they add up to less than one part in this many.
const FOLDED_SHARE: i128 = 1000;
/// A block in which nothing was counted is still listed, up to this length.
const LONGEST_EMPTY_BLOCK: usize = 6;

const EVENT_COLUMNS: [Column; 7] =
    [Rest, Right(11), Right(7), Right(11), Right(10), Right(10), Right(10)];
const CODE_COLUMNS: [Column; 4] = [Rest, Right(15), Right(7), Right(15)];
const SIZE_COLUMNS: [Column; 4] = [Rest, Right(15), Right(15), Right(15)];

#[derive(Default)]
struct Line {
    label: String,
    value: i64,
    before: i64,
    /// What these events took, if the VM says.
    nanos: Option<i64>,
    /// Some of its events may have no time, so it has no average.
    is_sum: bool,
}

/// The counters of one kind, group and unit.
struct Block<'a> {
    group: &'a str,
    unit: &'a str,
    lines: Vec<Line>,
}

pub fn write(counters: &[CounterTotal], seconds: f64, output: &mut dyn Write) -> io::Result<()> {
    let titles = ["Events", "count", "share", "per second", "time", "of elapsed", "average"];
    let events = build_blocks(counters, CounterKind::Dynamic).into_iter().map(Block::rank_counters);
    write_table(output, &EVENT_COLUMNS, &titles, events, |line, unit, share| {
        let time = |nanos: i64| {
            [format_milliseconds(nanos as f64, 1), format!("{:.2}%", nanos as f64 / 1e7 / seconds)]
        };
        if unit == Counter::NANOS {
            return [String::new(), share, String::new()]
                .into_iter()
                .chain(time(line.value))
                .collect();
        }
        let mut cells =
            vec![format_signed(line.value, ""), share, format_rate(line.value as f64 / seconds)];
        cells.extend(line.nanos.into_iter().flat_map(time));
        let average = line
            .nanos
            .filter(|_| line.value > 0 && !line.is_sum)
            .map(|value| value as f64 / line.value as f64);
        cells.extend(average.map(|nanos| format_milliseconds(nanos, 3)));
        cells
    })?;

    let titles = ["In the compiled code", "at the end", "share", "change"];
    let code = build_blocks(counters, CounterKind::Static).into_iter().map(Block::rank_counters);
    write_table(output, &CODE_COLUMNS, &titles, code, |line, _, share| {
        vec![format_signed(line.value, ""), share, line.format_change()]
    })?;

    let sizes = build_blocks(counters, CounterKind::Level).into_iter().map(|block| (block, None));
    write_table(
        output,
        &SIZE_COLUMNS,
        &["Sizes", "before", "after", "change"],
        sizes,
        |line, _, _| {
            vec![
                format_signed(line.before, ""),
                format_signed(line.value, ""),
                line.format_change(),
            ]
        },
    )
}

/// `cells` gets a line, its unit and its share.
fn write_table<'a>(
    output: &mut dyn Write,
    columns: &[Column],
    titles: &[&str],
    blocks: impl Iterator<Item = (Block<'a>, Option<Line>)>,
    cells: impl Fn(&Line, &str, String) -> Vec<String>,
) -> io::Result<()> {
    let mut last_heading = None;
    for (Block { group, unit, lines }, total) in blocks {
        if last_heading.is_none() {
            writeln!(output)?;
            write_aligned_row(output, columns, titles)?;
        }
        let is_plain = [Counter::COUNT, Counter::NANOS].contains(&unit);
        let heading = if is_plain { group.to_owned() } else { format!("{group}, in {unit}") };
        if last_heading.replace(heading.clone()).as_ref() != Some(&heading) {
            write_aligned_row(output, columns, &[&heading])?;
        }
        let whole = total.as_ref().map(|line| line.value as f64).filter(|&value| value > 0.0);
        for line in lines.iter().chain(&total) {
            let share = whole.map(|whole| format!("{:.2}%", 100.0 * line.value as f64 / whole));
            let (label, cells) =
                (format!("  {}", line.label), cells(line, unit, share.unwrap_or_default()));
            write_aligned_row(
                output,
                columns,
                &[&label].into_iter().chain(&cells).map(|text| &**text).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}

/// In the order of each group's first counter. A time goes onto the line of its events.
fn build_blocks<'a>(counters: &[CounterTotal<'a>], kind: CounterKind) -> Vec<Block<'a>> {
    // The overview has the operating system's.
    let counters =
        counters.iter().filter(|counter| counter.kind == kind && counter.group != Counter::PROCESS);
    let units: HashMap<_, _> = counters
        .clone()
        .map(|counter| ((counter.group, counter.name, counter.method), counter.unit))
        .collect();
    let timed_events = |time: &CounterTotal<'a>| {
        let key = (time.group, time.name.strip_suffix(Counter::TIME_SUFFIX)?, time.method);
        let is_pair = (time.unit, *units.get(&key)?) == (Counter::NANOS, Counter::COUNT);
        (is_pair && kind == CounterKind::Dynamic).then_some(key)
    };
    let times: HashMap<_, _> = counters
        .clone()
        .filter_map(|counter| Some((timed_events(counter)?, counter.value)))
        .collect();

    let (mut groups, mut keys, mut blocks) = (Interner::default(), Interner::default(), Vec::new());
    for total in counters.filter(|counter| timed_events(counter).is_none()) {
        let index = keys.intern((total.group, total.unit)) as usize;
        if index == blocks.len() {
            blocks.push((
                groups.intern(total.group),
                Block { group: total.group, unit: total.unit, lines: Vec::new() },
            ));
        }
        blocks[index].1.lines.push(Line {
            label: total.method.map_or_else(
                || total.name.to_owned(),
                |method| format!("{} in {method}", total.name),
            ),
            value: total.value,
            before: total.before.unwrap_or(0),
            nanos: times.get(&(total.group, total.name, total.method)).copied(),
            is_sum: false,
        });
    }
    blocks.sort_by_key(|&(group, _)| group);
    blocks.into_iter().map(|(_, block)| block).collect()
}

impl Block<'_> {
    /// Largest first, with the tail folded, and their total if there are several.
    fn rank_counters(mut self) -> (Self, Option<Line>) {
        let lines = &mut self.lines;
        lines.sort_by_key(|line| Reverse(line.value));
        let total = Line::sum_counters("total".to_owned(), lines);
        let (is_long, mut tail) = (lines.len() > LONGEST_EMPTY_BLOCK, 0);
        // The rarest events may well take the most time.
        let is_negligible = |line: &&Line| {
            tail += i128::from(line.value).abs();
            line.nanos.is_none()
                && (tail * FOLDED_SHARE < total.value.into() || tail == 0 && is_long)
        };
        let folded = lines.iter().rev().take_while(is_negligible).count();
        let has_total = lines.len() > 1;
        if folded > 1 {
            let others = lines.split_off(lines.len() - folded);
            lines.push(Line::sum_counters(
                format!("{} others", format_count(folded as u64)),
                &others,
            ));
        }
        (self, has_total.then_some(total))
    }
}

impl Line {
    fn sum_counters(label: String, lines: &[Self]) -> Self {
        lines.iter().fold(Self { label, is_sum: true, ..Self::default() }, |sum, line| Self {
            value: sum.value.saturating_add(line.value),
            before: sum.before.saturating_add(line.before),
            nanos: sum.nanos.into_iter().chain(line.nanos).reduce(i64::saturating_add),
            ..sum
        })
    }

    fn format_change(&self) -> String {
        match self.value.saturating_sub(self.before) {
            0 => String::new(),
            change => format_signed(change, "+"),
        }
    }
}

fn format_rate(per_second: f64) -> String {
    match per_second.abs() < 999.0 {
        true => format!("{per_second:.1}"),
        false => format_signed(per_second.round() as i64, ""),
    }
}

fn format_milliseconds(nanos: f64, decimals: usize) -> String {
    format!("{:.decimals$} ms", nanos / 1e6)
}
