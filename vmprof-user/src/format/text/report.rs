//! The data of a text report, and the labels that all its parts use.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::analysis::format_share;
use crate::analysis::summary::{Summary, Symbol};
use crate::format::display::shorten_signature;
use crate::format::listings::Listings;

pub(super) struct Report<'a> {
    pub(super) summary: Summary<'a>,
    pub(super) listings: Listings<'a>,
    /// How many sampled functions have each name.
    pub(super) name_counts: HashMap<&'a str, usize>,
    /// By function.
    pub(super) distinct_names: Vec<Cow<'a, str>>,
}

impl Report<'_> {
    pub(super) fn format_share_of_total(&self, samples: u64) -> String {
        format_share(samples, self.summary.samples.total)
    }

    /// The name, with what tells it from others of that name, and where it ran.
    pub(super) fn format_label(&self, symbol: &Symbol) -> String {
        let name = &self.distinct_names[symbol.function.index()];
        let is_shared = name == symbol.name
            && self.name_counts.get(symbol.name).is_some_and(|&count| count > 1);
        let signature =
            symbol.signature.filter(|_| is_shared).map(shorten_signature).unwrap_or_default();
        let place = symbol.get_location_label();
        format!("{name}{signature}{}", place.map(|place| format!(" [{place}]")).unwrap_or_default())
    }
}
