//! Shares of a sample count.

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub fn format_share(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn sort_by_count<'a>(counts: &BTreeMap<&'a str, u64>) -> impl Iterator<Item = (&'a str, u64)> {
    let mut counts: Vec<_> = counts.iter().map(|(&name, &count)| (name, count)).collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.into_iter()
}
