//! The live view as lines of text.

use super::{Order, Prompt, RECENT_SECONDS, Top};
use crate::analysis::format_share;
use crate::format::display::{clip, escape_control_characters, format_count, format_sample_count};
use crate::format::listings::Listings;
use crate::format::table::Column::{Left, Rest, Right};
use crate::format::table::{Column, lay_out};
use crate::profile::{Function, Id, Process};

/// More would not fit on any line.
const MAX_TARGETS: usize = 20;
const FUNCTION_COLUMNS: [Column; 5] = [Right(7), Right(7), Right(9), Left(11), Rest];
const RANGE_COLUMNS: [Column; 5] = [Right(7), Right(9), Right(9), Left(32), Rest];
const LIST_KEYS: &str =
    "q quit  Enter ranges  / filter  s sort  p pause  a all time  w write capture";
const RANGE_KEYS: &str = "q quit  Esc back  p pause  a all time  w write capture";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Heading,
    Selected,
}

pub type Line = (Style, String);

impl Top {
    /// Exactly `height` lines of printable text, none wider than `width`.
    pub fn render_screen(&self, width: usize, height: usize) -> Vec<Line> {
        let mut lines = self.render_heading();
        let room = height.saturating_sub(lines.len() + 2);
        lines.extend(match self.opened {
            Some((function, scrolled)) => self.render_ranges(function, scrolled, width, room),
            None => self.render_functions(width, room),
        });
        lines.resize(height.saturating_sub(1), (Style::Plain, String::new()));
        lines.push((Style::Heading, self.render_footer()));
        lines.truncate(height);
        lines
            .into_iter()
            .map(|(style, text)| (style, clip(&escape_control_characters(&text), width).into()))
            .collect()
    }

    fn render_heading(&self) -> Vec<Line> {
        let profile = &self.profile;
        let targets =
            profile.processes.values().filter(|process| process.pid != Process::UNSAMPLED);
        let targets = targets
            .take(MAX_TARGETS)
            .map(|process| format!("pid {}: {}", process.pid, process.command));
        let state = match (self.is_paused, self.has_ended) {
            (true, _) => "PAUSED",
            (_, true) => "ENDED",
            _ => "Live",
        };
        let span = match self.shows_all_time {
            true => "all time".to_owned(),
            false => format!("the last {RECENT_SECONDS} s"),
        };
        let kind = if self.shows_waits { " off-CPU" } else { "" };
        let filter = (!self.filter.is_empty()).then(|| format!("; filter: {}", self.filter));
        let status = format!(
            "{state} at {:.1} s: {}{kind} in {span}, {} lost{}",
            profile.progress.micros as f64 / 1e6,
            format_sample_count(self.samples),
            format_count(profile.progress.lost),
            filter.unwrap_or_default()
        );
        vec![
            (Style::Heading, targets.collect::<Vec<_>>().join("; ")),
            (Style::Plain, status),
            (Style::Plain, self.activities.clone()),
            (Style::Plain, profile.notes.last().cloned().unwrap_or_default()),
        ]
    }

    fn render_functions(&self, width: usize, room: usize) -> Vec<Line> {
        let title = |name, order| format!("{name}{}", if self.order == order { "▾" } else { "" });
        let (own, total) = (title("self", Order::HostInstruction), title("total", Order::Total));
        let heading = [&*own, &total, "samples", "where", &title("name", Order::Name)];
        let mut lines = vec![(Style::Heading, lay_out(width, &FUNCTION_COLUMNS, &heading))];
        let (rows, selected) = self.list_visible_rows();
        for (index, row) in
            rows.iter().enumerate().skip((selected + 1).saturating_sub(room)).take(room)
        {
            let (own, total) =
                (format_share(row.own, self.samples), format_share(row.total, self.samples));
            let name = &self.profile.functions[row.function].name;
            let cells = [&*own, &total, &format_count(row.own), &row.home, name];
            let style = if index == selected { Style::Selected } else { Style::Plain };
            lines.push((style, lay_out(width, &FUNCTION_COLUMNS, &cells)));
        }
        lines
    }

    fn render_ranges(
        &self,
        function: Id<Function>,
        scrolled: usize,
        width: usize,
        room: usize,
    ) -> Vec<Line> {
        let line = |style, cells: [&str; 5]| (style, lay_out(width, &RANGE_COLUMNS, &cells));
        let mut lines = vec![
            (Style::Selected, self.profile.functions[function].full_name()),
            line(Style::Heading, ["share", "samples", "total", "range", ""]),
        ];
        let Some(row) = self.create_row(function) else { return lines };
        let listings = Listings::new(&self.profile);
        for range in row.ranges.iter().skip(scrolled).take(room) {
            let (own, total) = (format_count(range.samples), format_count(range.total));
            let contents = listings.describe(function, &range.place).join("; ");
            let part = format_share(range.samples, row.own);
            lines.push(line(
                Style::Plain,
                [&part, &own, &total, &range.place.format_title(), &contents],
            ));
        }
        if row.unplaced > 0 {
            let part = format_share(row.unplaced, row.own);
            lines
                .push(line(Style::Plain, [&part, &format_count(row.unplaced), "", "unplaced", ""]));
        }
        lines
    }

    fn render_footer(&self) -> String {
        match &self.prompt {
            Some(Prompt::Filter) => format!("Filter: {}_", self.filter),
            Some(Prompt::Save(path)) => format!("Write to [{}]: {path}_", self.suggested_file),
            None if !self.message.is_empty() => self.message.clone(),
            None if self.opened.is_some() => RANGE_KEYS.to_owned(),
            None if self.profile.waits.is_some() => format!("o off-CPU  {LIST_KEYS}"),
            None => LIST_KEYS.to_owned(),
        }
    }
}
