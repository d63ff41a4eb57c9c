//! What changed between two captures. Serialised, it is the JSON report.

mod counters;
mod identity;
mod noise;
mod row;
mod shares;

use serde::Serialize;

pub use self::identity::FunctionKey;
pub use self::row::{Change, Row, Subject};
use self::shares::{SlicedCounts, compare};
use super::summary::{self, Capture};
use crate::profile::Profile;

const JSON_FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Diff<'a> {
    pub format: u32,
    #[serde(skip)]
    pub profiles: [&'a Profile; 2],
    #[serde(skip)]
    pub function_keys: [Vec<FunctionKey<'a>>; 2],
    pub confidence: f64,
    pub before: Side<'a>,
    pub after: Side<'a>,
    pub methods: Vec<Row<'a>>,
    pub tiers: Vec<Row<'a>>,
    pub ranges: Vec<Row<'a>>,
    pub counters: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Side<'a> {
    pub samples: u64,
    #[serde(flatten)]
    pub capture: Capture<'a>,
    pub notes: Vec<String>,
}

impl<'a> Diff<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let identities = identity::compute_function_keys(profiles);
        let sides = [0, 1].map(|side| SlicedCounts::new(profiles[side], &identities[side]));
        let code = |FunctionKey { name, signature, file, .. }, place| Subject::Code {
            name,
            signature,
            file,
            place,
        };
        let [before, after] = profiles.map(|profile| Side {
            samples: profile.sample_count(),
            notes: summary::list_caveats(profile),
            capture: summary::summarize_capture(profile, &summary::sum_counters(profile)),
        });
        Self {
            format: JSON_FORMAT,
            profiles,
            function_keys: identities,
            confidence: noise::CONFIDENCE,
            before,
            after,
            methods: compare(&sides, |counts| &counts.functions, |function| code(function, None)),
            tiers: compare(&sides, |counts| &counts.activities, |name| Subject::Tier { name }),
            ranges: compare(
                &sides,
                |counts| &counts.ranges,
                |(function_key, at)| code(function_key, Some(at.into())),
            ),
            counters: counters::compare(profiles),
        }
    }

    /// The name of the function whose share grew the most beyond noise, and by how many points.
    pub fn find_worst_regression(&self) -> Option<(String, f64)> {
        let worst =
            self.methods.first().filter(|row| row.change.significant && row.change.change > 0.0);
        worst.map(|row| (row.subject.format_title(), row.change.change))
    }
}
