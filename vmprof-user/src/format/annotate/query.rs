//! Undoes what reports do to a name: they add its tier or position, and abbreviate it to fit.

use crate::profile::INLINES_PREFIX;

/// One reading of a name that was copied from a report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Query<'a> {
    pub name: &'a str,
    /// The tier, kind or module in brackets after it.
    pub home: Option<&'a str>,
    /// The line of a call site or range after it.
    pub line: Option<u32>,
}

/// Returns the readings of `text`, from the literal one to the one with the most removed.
pub fn list_readings(text: &str) -> Vec<Query<'_>> {
    let mut query = Query { name: text.trim(), home: None, line: None };
    let mut readings = vec![query];
    let bracketed = query.name.strip_suffix(']').and_then(|rest| rest.rsplit_once(" ["));
    if let Some((name, home)) = bracketed {
        query = Query { name, home: Some(home), line: None };
        readings.push(query);
    }
    if let Some((name, _)) = query.name.split_once(INLINES_PREFIX) {
        readings.push(Query { name, ..query });
    }
    // A range of a diff is `NAME, line 19, bytecodes 3..38 ~`.
    if let Some((name, rest)) = query.name.split_once(", line ") {
        query = Query {
            name,
            line: rest.split([',', ' ']).next().and_then(|line| line.parse().ok()),
            ..query
        };
    } else if let Some((name, _)) = query.name.split_once(", bytecodes ") {
        query.name = name;
    }
    // A call site is `NAME SCRIPT:LINE:COLUMN @BYTECODE`, with any of the parts after the name.
    query.name = split_number(query.name, " @").map_or(query.name, |(name, _)| name);
    readings.push(query);
    if let Some((name, last)) = split_number(query.name, ":") {
        let (name, line) = split_number(name, ":").unwrap_or((name, last));
        query = Query { name, line: Some(line), ..query };
        readings.push(query);
        readings.extend(name.rsplit_once(' ').map(|(name, _script)| Query { name, ..query }));
    }
    readings.dedup();
    readings
}

fn split_number<'a>(text: &'a str, separator: &str) -> Option<(&'a str, u32)> {
    let (rest, number) = text.rsplit_once(separator)?;
    Some((rest, number.parse().ok()?))
}

/// Returns whether `short` is `name` with leading packages cut to their initials, and perhaps with
/// `…` in place of its middle.
pub fn abbreviates(short: &str, name: &str) -> bool {
    let (mut initials, mut rest) = (String::new(), name);
    loop {
        let candidate = format!("{initials}{rest}");
        let is_match = match short.split_once('…') {
            Some((head, tail)) => candidate.starts_with(head) && candidate.ends_with(tail),
            None => candidate == short,
        };
        let next =
            rest.split_once('.').and_then(|(package, inner)| Some((package.get(..1)?, inner)));
        match next {
            Some((initial, inner)) if !is_match => {
                initials.extend([initial, "."]);
                rest = inner;
            }
            _ => return is_match,
        }
    }
}
