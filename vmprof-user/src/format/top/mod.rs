//! The live view: what it shows, and what keys do to that. It knows no terminal.

mod screen;

use std::cmp::Reverse;

use crossterm::event::KeyCode;

pub use self::screen::{Line, Style};
use crate::analysis::summary::{Range, Summary};
use crate::analysis::{StackCounts, format_share, sort_by_count};
use crate::profile::{Function, Id, Pattern, Profile, Record};

const RECENT_SECONDS: u64 = 5;
const PAGE_ROWS: isize = 15;

/// What the view cannot do itself.
pub enum Request {
    Quit,
    Save(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    HostInstruction,
    Total,
    Name,
}

enum Prompt {
    Filter,
    Save(String),
}

struct Row {
    function: Id<Function>,
    home: String,
    own: u64,
    total: u64,
    /// With the most samples first.
    ranges: Vec<Range>,
    unplaced: u64,
}

#[derive(Default)]
pub struct Top {
    pub profile: Profile,
    pub has_ended: bool,
    /// Stands in place of the help until the next key.
    pub message: String,
    pub suggested_file: String,
    /// What has come since the last update, or during a pause.
    pending: Vec<Record>,
    is_paused: bool,
    shows_all_time: bool,
    shows_waits: bool,
    order: Order,
    filter: String,
    prompt: Option<Prompt>,
    rows: Vec<Row>,
    samples: u64,
    activities: String,
    /// The selection follows its function as rows move. With none, it is the first row.
    selected: Option<Id<Function>>,
    /// The function whose ranges are shown, and how far they are scrolled.
    opened: Option<(Id<Function>, usize)>,
}

impl Top {
    pub fn add(&mut self, records: Vec<Record>) {
        self.pending.extend(records);
    }

    /// Takes in what has come, unless it is paused.
    pub fn update(&mut self) -> anyhow::Result<()> {
        if !self.is_paused && !self.pending.is_empty() {
            self.pending.drain(..).try_for_each(|record| self.profile.apply(record))?;
            self.count();
        }
        Ok(())
    }

    fn count(&mut self) {
        let Profile { samples, waits, progress, .. } = &self.profile;
        let since = progress.micros.saturating_sub(RECENT_SECONDS * 1_000_000);
        let skipped =
            samples.partition_point(|sample| !self.shows_all_time && sample.micros < since);
        let span = if self.shows_all_time { 0 } else { since }..u64::MAX;
        let waits = waits.as_ref().filter(|_| self.shows_waits);
        let waits = waits.map(|waits| {
            waits.iter().filter_map(|sample| sample.clip_to_range(&span)).collect::<Vec<_>>()
        });
        let samples = waits.as_deref().unwrap_or(&samples[skipped..]);
        let summary = Summary::from_counts(&StackCounts::from_samples(&self.profile, samples));
        self.samples = summary.samples.total;
        let activities = sort_by_count(&summary.activities)
            .map(|(name, samples)| format!("{name} {}", format_share(samples, self.samples)));
        self.activities = activities.collect::<Vec<_>>().join(", ");
        let rows = summary.symbols.into_iter().map(|mut symbol| {
            symbol.ranges.sort_by_key(|range| Reverse((range.samples, range.total)));
            Row {
                function: symbol.function,
                home: symbol.get_location_label().unwrap_or_default().to_owned(),
                own: symbol.own,
                total: symbol.total,
                unplaced: symbol.unplaced,
                ranges: symbol.ranges,
            }
        });
        self.rows = rows.collect();
    }

    /// Those that pass the filter, in order, and the index of the selected one.
    fn list_visible_rows(&self) -> (Vec<&Row>, usize) {
        let (pattern, name) =
            (Pattern::from(&*self.filter), |row: &Row| &self.profile.functions[row.function].name);
        let mut rows: Vec<_> = self.rows.iter().filter(|row| pattern.matches(name(row))).collect();
        match self.order {
            Order::HostInstruction => {}
            Order::Total => rows.sort_by_key(|row| Reverse(row.total)),
            Order::Name => rows.sort_by_key(|row| name(row)),
        }
        let selected = rows.iter().position(|row| Some(row.function) == self.selected);
        (rows, selected.unwrap_or(0))
    }

    pub fn handle_key(&mut self, key: KeyCode) -> Option<Request> {
        self.message.clear();
        if let Some(prompt) = self.prompt.take() {
            return self.handle_prompt_key(prompt, key);
        }
        match key {
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('/') => (self.prompt, self.opened) = (Some(Prompt::Filter), None),
            KeyCode::Char('w') => self.prompt = Some(Prompt::Save(String::new())),
            KeyCode::Char('a') => {
                self.shows_all_time ^= true;
                self.count();
            }
            KeyCode::Char('o') if self.profile.waits.is_some() => {
                self.shows_waits ^= true;
                (self.selected, self.opened) = (None, None);
                self.count();
            }
            KeyCode::Char('s') => {
                self.selected = None;
                self.order = match self.order {
                    Order::HostInstruction => Order::Total,
                    Order::Total => Order::Name,
                    Order::Name => Order::HostInstruction,
                }
            }
            KeyCode::Enter | KeyCode::Right if self.opened.is_none() => {
                let (rows, selected) = self.list_visible_rows();
                self.selected = rows.get(selected).map(|row| row.function);
                self.opened = self.selected.map(|function| (function, 0));
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Enter if self.opened.is_some() => {
                self.opened = None
            }
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Down | KeyCode::Char('j') => self.move_selection(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_selection(-1),
            KeyCode::PageDown => self.move_selection(PAGE_ROWS),
            KeyCode::PageUp => self.move_selection(-PAGE_ROWS),
            KeyCode::End => self.move_selection(isize::MAX),
            KeyCode::Home => self.move_selection(isize::MIN),
            _ => {}
        }
        None
    }

    fn handle_prompt_key(&mut self, mut prompt: Prompt, key: KeyCode) -> Option<Request> {
        let text = match &mut prompt {
            Prompt::Filter => &mut self.filter,
            Prompt::Save(path) => path,
        };
        match key {
            KeyCode::Char(character) => text.push(character),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Esc => {
                text.clear();
                return None;
            }
            KeyCode::Enter => {
                let Prompt::Save(path) = prompt else { return None };
                return Some(Request::Save(if path.is_empty() {
                    self.suggested_file.clone()
                } else {
                    path
                }));
            }
            _ => {}
        }
        self.prompt = Some(prompt);
        None
    }

    fn move_selection(&mut self, distance: isize) {
        let moved = |from: usize, len: usize| {
            from.saturating_add_signed(distance).min(len.saturating_sub(1))
        };
        if let Some((function, scrolled)) = self.opened {
            let len = self.create_row(function).map_or(0, |row| row.ranges.len());
            self.opened = Some((function, moved(scrolled, len)));
        } else {
            let (rows, selected) = self.list_visible_rows();
            self.selected = rows.get(moved(selected, rows.len())).map(|row| row.function);
        }
    }

    fn create_row(&self, function: Id<Function>) -> Option<&Row> {
        self.rows.iter().find(|row| row.function == function)
    }
}
