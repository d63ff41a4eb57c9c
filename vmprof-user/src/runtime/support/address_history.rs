//! Who owned each address, and when, for code that is reported as it comes and goes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::arch::Address;

/// How many former owners are remembered, for samples that are older than the latest change.
const PAST_SPANS: usize = 1 << 14;

/// What is left of one code region, which others may have overwritten in part.
#[derive(Clone)]
pub struct Span<T> {
    pub range: Range<Address>,
    /// Where the original region starts.
    pub origin: Address,
    pub since: u64,
    pub owner: T,
}

/// Changes must come in the order of their times, on any clock.
pub struct AddressHistory<T> {
    current: BTreeMap<Address, Span<T>>,
    /// With the time at which each ended, oldest first.
    past: VecDeque<(Span<T>, u64)>,
}

impl<T> Default for AddressHistory<T> {
    fn default() -> Self {
        Self { current: BTreeMap::new(), past: VecDeque::new() }
    }
}

impl<T: Clone> AddressHistory<T> {
    pub fn insert(&mut self, range: Range<Address>, time: u64, owner: T) {
        if range.start < range.end {
            self.remove(&range, time, |_| true);
            self.current
                .insert(range.start, Span { origin: range.start, range, since: time, owner });
        }
    }

    /// Takes `range` from those of its owners that match.
    pub fn remove(
        &mut self,
        range: &Range<Address>,
        time: u64,
        mut matches: impl FnMut(&T) -> bool,
    ) {
        if self.is_past_all(range.start) {
            return;
        }
        let mut end = range.end;
        while range.start < end
            && let Some((&start, span)) = self.current.range(..end).next_back()
            && range.start < span.range.end
        {
            end = start;
            if matches(&span.owner)
                && let Some(span) = self.current.remove(&start)
            {
                self.split_spans(span, range, time);
            }
        }
    }

    fn split_spans(&mut self, span: Span<T>, hole: &Range<Address>, time: u64) {
        let Range { start, end } = span.range;
        for range in
            [start..hole.start, hole.end..end].into_iter().filter(|range| !range.is_empty())
        {
            self.current.insert(range.start, Span { range, ..span.clone() });
        }
        if span.since < time {
            if self.past.len() == PAST_SPANS {
                self.past.pop_front();
            }
            self.past.push_back((
                Span { range: start.max(hole.start)..end.min(hole.end), ..span },
                time,
            ));
        }
    }

    /// Code is mostly added in address order, and this is far cheaper than a search.
    fn is_past_all(&self, address: Address) -> bool {
        self.current.last_key_value().is_none_or(|(_, last)| last.range.end <= address)
    }

    pub fn find_latest(&self, address: Address) -> Option<&Span<T>> {
        if self.is_past_all(address) {
            return None;
        }
        let (_, span) = self.current.range(..=address).next_back()?;
        span.range.contains(&address).then_some(span)
    }

    /// Returns the present owners that lie in `range`, for a change that keeps their times.
    pub fn get_owners_mut(&mut self, range: Range<Address>) -> impl Iterator<Item = &mut T> {
        self.current.range_mut(range).map(|(_, span)| &mut span.owner)
    }

    pub fn find_at(&self, address: Address, time: u64) -> Option<&Span<T>> {
        self.find_latest(address).filter(|span| span.since <= time).or_else(|| {
            let later = self.past.iter().rev().take_while(|&&(_, until)| time < until);
            later
                .map(|(span, _)| span)
                .find(|span| span.since <= time && span.range.contains(&address))
        })
    }

    pub fn list_spans(&self) -> impl Iterator<Item = &Span<T>> {
        self.current.values()
    }

    /// Forgets the other present owners, as if they had never been.
    pub fn retain(&mut self, keep: impl Fn(&Span<T>) -> bool) {
        self.current.retain(|_, span| keep(span));
    }

    pub fn len(&self) -> usize {
        self.current.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        #[test]
        fn it_agrees_with_a_copy_of_every_state(
            changes in vec((0..24u64, 0..9u64, any::<bool>(), 0..3u8), 1..24)
        ) {
            let (mut history, mut states) = (AddressHistory::default(), vec![[None; 32]]);
            for (&(start, size, inserts, owner), time) in changes.iter().zip(1..) {
                let (range, mut state) = (Address(start)..Address(start + size), states[time - 1]);
                for cell in &mut state[start as usize..][..size as usize] {
                    let kept = cell.filter(|&(_, other)| other != owner);
                    *cell = if inserts { Some((start, owner)) } else { kept };
                }
                states.push(state);
                match inserts {
                    true => history.insert(range, time as u64, owner),
                    false => history.remove(&range, time as u64, |&other| other == owner),
                }
            }
            for (state, time) in states.iter().zip(0..) {
                for (&expected, address) in state.iter().zip(0..) {
                    let found = history.find_at(Address(address), time);
                    prop_assert_eq!(found.map(|span| (span.origin.0, span.owner)), expected);
                }
            }
        }
    }
}
