//! One row of a diff: what is compared, and how much it changed.

use serde::Serialize;

use crate::analysis::summary::SourceLocation;
use crate::profile::CounterKind;

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub subject: Subject<'a>,
    /// Before and after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<[u64; 2]>,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Subject<'a> {
    Code {
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        signature: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        file: Option<&'a str>,
        #[serde(flatten)]
        place: Option<SourceLocation>,
    },
    Tier {
        name: &'a str,
    },
    Counter {
        group: &'a str,
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        method: Option<&'a str>,
        unit: &'a str,
        kind: CounterKind,
    },
}

#[derive(Clone, Copy, Serialize)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    pub change: f64,
    pub interval: Option<[f64; 2]>,
    /// The interval does not hold zero.
    pub significant: bool,
}

impl Change {
    pub fn new(before: f64, after: f64, margin: Option<f64>) -> Self {
        let change = after - before;
        let interval = margin.map(|margin| [change - margin, change + margin]);
        let significant = margin.is_some_and(|margin| change.abs() > margin);
        Self { before, after, change, interval, significant }
    }
}

impl Subject<'_> {
    pub fn format_title(&self) -> String {
        match self {
            Self::Code { name, place: Some(place), .. } => {
                format!("{name}, {}", place.format_title())
            }
            Self::Code { name, .. } | Self::Tier { name } => (*name).to_owned(),
            Self::Counter { group, name, method, .. } => {
                format!(
                    "{group}: {name}{}",
                    method.map(|method| format!(" in {method}")).unwrap_or_default()
                )
            }
        }
    }
}

/// Growth beyond noise first, then such shrinkage, then the rest; each with the largest first.
pub fn rank_rows(rows: &mut [Row]) {
    let group = |change: &Change| (!change.significant, change.significant && change.change < 0.0);
    rows.sort_by(|Row { change: one, .. }, Row { change: other, .. }| {
        group(one).cmp(&group(other)).then(other.change.abs().total_cmp(&one.change.abs()))
    });
}
