//! V8's own log of its code: what lay at each address and when, and its table of positions.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

pub const FLAGS: &str =
    "--log-code --log-source-code --log-source-position --no-logfile-per-isolate";

#[derive(Clone, Default)]
pub struct Logged {
    pub code: Range<u64>,
    /// In microseconds of the day. A move has no time, so it gets those of the lines around it.
    pub lifetime: Range<u64>,
    /// As `name file:line:column`.
    pub function: Rc<str>,
    pub tier: &'static str,
    /// Offsets in the code, each with an offset in a script and the index of an inlining.
    positions: Rc<[[Option<u64>; 3]]>,
    /// The function, then the position of its call in the same way.
    inlinings: Rc<[[Option<u64>; 3]]>,
}

impl Logged {
    /// Code has none before its first entry, and Maglev's slow paths follow its last one.
    pub fn has_position(&self, offset: u64) -> bool {
        let is_slow_path = self.tier == "maglev"
            && self.positions.last().is_some_and(|[start, ..]| *start <= Some(offset));
        !is_slow_path && !self.position(offset).is_empty()
    }

    /// Offsets in scripts, outermost first.
    pub fn position(&self, offset: u64) -> Vec<Option<u64>> {
        let own = self.positions.iter().rfind(|[start, ..]| *start <= Some(offset));
        let calls =
            std::iter::successors(own, |[.., inlining]| self.inlinings.get((*inlining)? as usize));
        let mut offsets: Vec<_> = calls.map(|[_, offset, _]| *offset).collect();
        offsets.reverse();
        offsets
    }
}

#[derive(Default)]
pub struct CodeLog {
    pub codes: Vec<Logged>,
    /// The offsets at which each script's lines start.
    lines: HashMap<String, Vec<u64>>,
    /// The offsets of each script's `for`, `while` and `do`.
    loop_keywords: HashMap<String, Vec<u64>>,
    /// Indexes of the codes, by start.
    live: BTreeMap<u64, usize>,
}

impl CodeLog {
    pub fn parse(text: &str) -> Self {
        let rows: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
        let stamp = |row: &Vec<&str>| {
            let time: u64 =
                row.get(6)?.trim().strip_prefix("clock-")?.split(':').next()?.parse().ok()?;
            Some(time - row[3].parse::<u64>().ok()?)
        };
        let origin = rows.iter().filter_map(stamp).max().expect("the log has no time of day");
        let (mut log, mut time, mut ended) = (Self::default(), 0, Vec::new());
        for row in &rows {
            match row[..] {
                ["code-creation", _, _, micros, start, size, function, ref rest @ ..] => {
                    let Ok(micros) = micros.parse::<u64>() else { continue };
                    time = origin + micros;
                    ended.drain(..).for_each(|index: usize| log.codes[index].lifetime.end = time);
                    let tier = match rest
                        .get(1)
                        .and_then(|mark| mark.trim_start_matches('o').chars().next())
                    {
                        Some('~') => "ignition",
                        Some('^') => "sparkplug",
                        Some('+') => "maglev",
                        Some('*') => "turbofan",
                        _ => "",
                    };
                    let code = address(start)..address(start) + size.parse::<u64>().unwrap();
                    let logged =
                        Logged { code, function: function.into(), tier, ..Logged::default() };
                    log.place(logged, time, &mut ended);
                }
                ["code-move", from, to] => {
                    let Some(index) = log.live.remove(&address(from)) else { continue };
                    let old = log.codes[index].clone();
                    let code = address(to)..address(to) + old.code.end - old.code.start;
                    ended.push(index);
                    log.place(Logged { code, ..old }, time, &mut ended);
                }
                ["code-source-info", start, _, _, _, positions, inlinings, _] => {
                    let Some(&index) = log.live.get(&address(start)) else { continue };
                    log.codes[index].positions = triples(positions, 'C');
                    log.codes[index].inlinings = triples(inlinings, 'F');
                }
                ["script-source", _, name, source] => {
                    let newlines =
                        find_offsets(source, &["\\n"]).into_iter().map(|offset| offset + 1);
                    log.lines.insert(name.to_owned(), [0].into_iter().chain(newlines).collect());
                    log.loop_keywords
                        .insert(name.to_owned(), find_offsets(source, &["for", "while", "do"]));
                }
                _ => {}
            }
        }
        log
    }

    fn place(&mut self, logged: Logged, time: u64, ended: &mut Vec<usize>) {
        let before = self.live.range(..logged.code.end).rev();
        let covered: Vec<_> = before
            .take_while(|(_, index)| self.codes[**index].code.end > logged.code.start)
            .map(|(&start, _)| start)
            .collect();
        ended.extend(covered.iter().filter_map(|start| self.live.remove(start)));
        self.live.insert(logged.code.start, self.codes.len());
        self.codes.push(Logged { lifetime: time..u64::MAX, ..logged });
    }

    /// Whether a loop statement starts at `offset` in `script`.
    pub fn is_loop_keyword(&self, script: &str, offset: u64) -> bool {
        self.loop_keywords.get(script).is_some_and(|offsets| offsets.binary_search(&offset).is_ok())
    }

    /// The line and column, from one.
    pub fn locate(&self, script: &str, offset: u64) -> Option<(u32, u32)> {
        let starts = self.lines.get(script)?;
        let line = starts.partition_point(|&start| start <= offset);
        Some((line as u32, (offset - starts[line - 1] + 1) as u32))
    }
}

fn address(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// From text such as `C0O17C12O40I0`.
fn triples(text: &str, mark: char) -> Rc<[[Option<u64>; 3]]> {
    let triple = |entry: &str| {
        let mut numbers = entry.split(['O', 'I']).map(|text| text.parse().ok());
        [(); 3].map(|()| numbers.next().flatten())
    };
    text.split(mark).skip(1).map(triple).collect()
}

/// Returns the offsets of `patterns` in a source, in which each escape stands for one character.
fn find_offsets(escaped: &str, patterns: &[&str]) -> Vec<u64> {
    let (mut starts, mut rest, mut offset) = (Vec::new(), escaped.as_bytes(), 0);
    while !rest.is_empty() {
        if patterns.iter().any(|pattern| rest.starts_with(pattern.as_bytes())) {
            starts.push(offset);
        }
        offset += 1;
        let len = match rest {
            [b'\\', b'x', ..] => 4,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        rest = rest.get(len..).unwrap_or_default();
    }
    starts
}
