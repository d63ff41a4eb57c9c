//! From the name that a user typed to one function.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};

use super::query::{Query, abbreviates, list_readings};
use crate::analysis::get_distinct_names;
use crate::format::display::{escape_control_characters, format_count, shorten_signature};
use crate::format::machine_code::Disassembler;
use crate::profile::{Function, FunctionKind, Id, Profile};

const MAX_CANDIDATES: usize = 20;

/// A name, and then ever more of what tells its function from others with that name.
/// The last four are the forms in reports, with and without any `(+ inlined …)`.
type Spellings = [String; 8];

/// A function with samples in or under it.
struct Candidate<'a> {
    id: Id<Function>,
    names: Spellings,
    usage: Usage<'a>,
}

#[derive(Clone, Default)]
struct Usage<'a> {
    self_samples: u64,
    /// The words that a report may put in brackets after its name.
    homes: HashSet<&'a str>,
    lines: HashSet<u32>,
}

/// Its message has several lines, and is already printable.
#[derive(Debug)]
pub struct Ambiguous {
    query: String,
    /// Their own samples, and a name that matches only that one.
    candidates: Vec<(u64, String)>,
}

impl std::error::Error for Ambiguous {}

impl fmt::Display for Ambiguous {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (query, len) = (escape_control_characters(&self.query), self.candidates.len());
        write!(formatter, "{query} matches {len} functions; give one of these names, in quotes:")?;
        write!(formatter, "\n{:>11}  name", "samples")?;
        for (samples, name) in self.candidates.iter().take(MAX_CANDIDATES) {
            write!(
                formatter,
                "\n{:>11}  {}",
                format_count(*samples),
                escape_control_characters(name)
            )?;
        }
        match len.saturating_sub(MAX_CANDIDATES) {
            0 => Ok(()),
            more => write!(formatter, "\n{:>11}  and {more} with fewer samples", ""),
        }
    }
}

type NameTest<'a> = &'a dyn Fn(&str, &Spellings) -> bool;

/// Tries complete names first, then abbreviated ones, then last parts, then any part in any case.
pub fn find(profile: &Profile, code: &Disassembler, text: &str) -> Result<Id<Function>> {
    let (candidates, printed) = (list_candidates(profile, code), escape_control_characters(text));
    let readings = list_readings(&printed);
    let is_last_part = |query: &str, name: &str| {
        let is_word = |character: char| character.is_alphanumeric() || character == '_';
        name.strip_suffix(query).is_some_and(|rest| !rest.ends_with(is_word))
    };
    let tests: [NameTest; 4] = [
        &|query, names| names.iter().any(|name| name == query),
        &|query, names| names.iter().any(|name| abbreviates(query, name)),
        &|query, names| names[..2].iter().any(|name| is_last_part(query, name)),
        &|query, names| names[1].to_lowercase().contains(&query.to_lowercase()),
    ];
    for (test, query) in
        tests.into_iter().flat_map(|test| readings.iter().map(move |query| (test, query)))
    {
        let matches = candidates.iter().filter(|candidate| test(query.name, &candidate.names));
        match &narrow_matches(matches.collect(), query)[..] {
            [] => {}
            [only] => return Ok(only.id),
            several => bail!(describe_ambiguity(text, several, &candidates)),
        }
    }
    bail!("no sampled function matches {text}; take a name from `vmprof report`")
}

fn list_candidates<'a>(profile: &'a Profile, code: &Disassembler) -> Vec<Candidate<'a>> {
    let mut usages = vec![None::<Usage>; profile.functions.len()];
    for (id, version) in profile.codes.iter() {
        for (frame, self_samples, _) in code.list_frames(id) {
            // The code's own function differs from the first scope's in an interpreter.
            usages[version.function.index()].get_or_insert_default();
            for scope in &frame.scopes {
                let usage = usages[scope.function.index()].get_or_insert_default();
                usage.lines.extend(scope.position.and_then(|position| position.line));
            }
            let usage = usages[frame.innermost().function.index()].get_or_insert_default();
            usage.self_samples += self_samples;
            usage.homes.extend(version.tier.as_deref());
        }
    }
    let functions = profile.functions.iter().zip(usages).zip(get_distinct_names(profile));
    let create_candidate =
        |(((id, function), usage), name): (((_, &'a Function), Option<Usage<'a>>), Cow<str>)| {
            let mut usage = usage?;
            usage.homes.extend(function.module.as_deref());
            usage.homes.extend((function.kind == FunctionKind::Kernel).then_some("kernel"));
            Some(Candidate { id, names: list_spellings(id, function, &name), usage })
        };
    functions.filter_map(create_candidate).collect()
}

fn list_spellings(id: Id<Function>, function: &Function, distinct_name: &str) -> Spellings {
    let full = function.full_name();
    let home = function.file.as_deref().or(function.module.as_deref());
    let located = home.map_or_else(|| full.clone(), |home| format!("{full} in {home}"));
    let numbered = format!("{full} #{}", id.index());
    let signature = shorten_signature(function.signature.as_deref().unwrap_or_default());
    let (in_text, folded) =
        (format!("{}{signature}", function.name), distinct_name.replace(';', ":"));
    let (base_name, base_in_text) =
        (function.base_name().to_owned(), format!("{}{signature}", function.base_name()));
    let base_full = function.to_base().full_name();
    [base_name, base_full, located, numbered, in_text, folded, function.name.clone(), base_in_text]
        .map(|name| escape_control_characters(&name).into_owned())
}

/// Uses the home and the line of `query` to choose among `matches`, as long as one is left.
fn narrow_matches<'c, 'a>(
    mut matches: Vec<&'c Candidate<'a>>,
    query: &Query,
) -> Vec<&'c Candidate<'a>> {
    let are_overloads = matches.iter().all(|candidate| candidate.names[0] == query.name);
    let criteria: [&dyn Fn(&Usage) -> bool; 3] = [
        &|usage| query.home.is_none_or(|home| usage.homes.contains(home)),
        // Only a function with self time has a row, so its label ignores other overloads.
        &|usage| usage.self_samples > 0 || (query.home.is_none() && !are_overloads),
        &|usage| query.line.is_none_or(|line| usage.lines.contains(&line)),
    ];
    for is_met in criteria {
        if matches.iter().any(|candidate| is_met(&candidate.usage)) {
            matches.retain(|candidate| is_met(&candidate.usage));
        }
    }
    matches
}

fn describe_ambiguity(query: &str, matches: &[&Candidate], all: &[Candidate]) -> Ambiguous {
    let mut use_counts = HashMap::<_, u32>::default();
    for candidate in all {
        let distinct: HashSet<_> = candidate.names.iter().collect();
        distinct.into_iter().for_each(|name| *use_counts.entry(name).or_default() += 1);
    }
    let mut candidates: Vec<_> = (matches.iter())
        .map(|Candidate { names, usage, .. }| {
            let unique = names.iter().find(|name| use_counts[name] == 1).unwrap_or(&names[3]);
            (usage.self_samples, unique.clone())
        })
        .collect();
    candidates.sort_by_key(|(samples, name)| (Reverse(*samples), name.clone()));
    Ambiguous { query: query.to_owned(), candidates }
}
