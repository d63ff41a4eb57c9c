//! One record of the log, and the parts of a description.

use vmprof_export::layout::{Description, Event};
use vmprof_export::{FrameRule, MapEntry};
use zerocopy::FromBytes;

use crate::arch::Address;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub event: Event,
    /// All of it.
    pub bytes: &'a [u8],
}

/// It ends at the first record that breaks the layout's rules.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (event, _) = Event::read_from_prefix(self.0).ok()?;
        let (bytes, rest) = self.0.split_at_checked(event.bytes as usize)?;
        let record = Record { event, bytes };
        let is_sound = bytes.len() >= size_of::<Event>()
            && bytes.len().is_multiple_of(8)
            && (1..=Event::LAST_ACTION).contains(&event.action)
            && (event.action != Event::ADD || record.parse_description().is_some());
        is_sound.then(|| {
            self.0 = rest;
            record
        })
    }
}

impl<'a> Record<'a> {
    pub fn get_address(&self) -> Address {
        Address(self.event.address)
    }

    pub fn may_be_stale(&self) -> bool {
        self.event.flags & Event::UNSETTLED != 0
    }

    pub fn parse_description(&self) -> Option<ParsedDescription<'a>> {
        (self.event.action == Event::ADD).then(|| ParsedDescription::parse(self.get_body()))?
    }

    pub fn get_body(&self) -> &'a [u8] {
        self.bytes.get(size_of::<Event>()..).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct ParsedDescription<'a> {
    pub fixed: Description,
    map: &'a [u8],
    rules: &'a [u8],
    text: &'a [u8],
}

impl<'a> ParsedDescription<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (fixed, rest) = Description::read_from_prefix(body).ok()?;
        let (map, rest) =
            rest.split_at_checked(fixed.map_entries as usize * size_of::<MapEntry>())?;
        let (rules, rest) =
            rest.split_at_checked(usize::from(fixed.rules) * size_of::<FrameRule>())?;
        Some(Self { fixed, map, rules, text: rest.get(..fixed.text_bytes as usize)? })
    }

    pub fn map(&self) -> Vec<MapEntry> {
        let mut map: Vec<MapEntry> = parse_items(self.map);
        map.sort_by_key(|entry| entry.offset);
        map
    }

    pub fn parse_rules(&self) -> Vec<FrameRule> {
        let mut rules: Vec<FrameRule> = parse_items(self.rules);
        rules.sort_by_key(|rule| rule.offset);
        rules
    }

    /// The first four, with `None` for any that is empty or missing.
    pub fn parse_strings(&self) -> [Option<String>; 4] {
        let mut strings = self.parse_all_strings();
        [(); 4].map(|()| strings.next().filter(|string| !string.is_empty()))
    }

    pub fn parse_pairs(&self) -> Vec<(String, String)> {
        let mut strings = self.parse_all_strings().skip(4);
        std::iter::from_fn(|| strings.next().zip(strings.next())).collect()
    }

    fn parse_all_strings(&self) -> impl Iterator<Item = String> {
        self.text.split(|&byte| byte == 0).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

fn parse_items<T: FromBytes>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).filter_map(|bytes| T::read_from_bytes(bytes).ok()).collect()
}
