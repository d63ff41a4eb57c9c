//! The part of the HTML report that `page/code.js` unpacks on first use: the positions of the inline frames, and the
//! code itself.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

use super::Packet;
use crate::analysis::call_tree::InlineFrame;
use crate::analysis::{Interner, StackCounts, activity};
use crate::format::display::escape_control_characters;
use crate::format::machine_code::{self, Disassembler};
use crate::format::sources::Sources;
use crate::profile::{CodeCategory, Position, Profile};

/// The machine code of the others would be half of a large report, for a sliver of its samples.
const MAX_CODES: usize = 500;

#[derive(Serialize)]
struct Listings<'a> {
    /// By code.
    versions: Vec<Version>,
    /// By function: index and text.
    bytecodes: BTreeMap<usize, Vec<(u32, Cow<'a, str>)>>,
    /// By function and line. Only lines that are on a sampled stack are given away.
    lines: BTreeMap<usize, BTreeMap<u32, String>>,
    /// By code: the blocks that have samples.
    blocks: BTreeMap<usize, Vec<Block>>,
}

#[derive(Serialize)]
struct Block {
    number: usize,
    /// Offset, length and text.
    instructions: Vec<(u32, u32, String)>,
}

#[derive(Serialize)]
struct Version {
    function: usize,
    activity: u32,
    address: u64,
    size: u32,
    generated: bool,
}

pub(super) fn pack<'a>(
    stack_counts: &StackCounts<'a>,
    sources: &Sources,
    inline_frames: impl Iterator<Item = Option<InlineFrame<'a>>> + Clone,
    activities: &mut Interner<&'a str>,
) -> io::Result<Packet> {
    let mut packet = Packet::new(&Listings::new(stack_counts, sources, activities))?;
    let mut add = |name, value: &dyn Fn(InlineFrame) -> u32| {
        packet.add(name, inline_frames.clone().map(|inline_frame| inline_frame.map_or(0, value)))
    };
    add("spotOffsets", &|inline_frame| inline_frame.frame.offset);
    add("spotDepths", &|inline_frame| inline_frame.depth as u32);
    // Where a number may be missing, it is one more than its value, or zero.
    add("spotVersions", &|inline_frame| inline_frame.frame.code.index() as u32 + 1);
    type Part = fn(Position) -> Option<u32>;
    let parts: [(_, Part); 5] = [
        ("spotFroms", |position| Some(position.bytecodes?.from.0)),
        ("spotTos", |position| Some(position.bytecodes?.to.0)),
        ("spotLines", |position| position.line),
        ("spotColumns", |position| position.column),
        ("spotExacts", |position| Some(position.exact.into())),
    ];
    for (name, part) in parts {
        add(name, &|inline_frame| {
            inline_frame
                .get_scope()
                .position
                .and_then(part)
                .map_or(0, |value| value.saturating_add(1))
        });
    }
    Ok(packet)
}

impl<'a> Listings<'a> {
    fn new(
        stack_counts: &StackCounts<'a>,
        sources: &Sources,
        activities: &mut Interner<&'a str>,
    ) -> Self {
        let (profile, disassembler) = (stack_counts.profile, Disassembler::new(stack_counts));
        let bytecodes = profile.bytecodes.iter().map(|(function, bytecode)| {
            let instructions = bytecode.instructions.iter();
            (
                function.index(),
                instructions
                    .map(|instruction| {
                        (instruction.index.0, escape_control_characters(&instruction.text))
                    })
                    .collect(),
            )
        });
        let weigh = |&(code, _): &(_, _)| {
            let samples =
                disassembler.list_frames(code).map(|(_, own, _)| own).reduce(|sum, own| sum + own);
            Some((Reverse(samples?), code))
        };
        let mut sampled: Vec<_> = profile.machine_codes.iter().filter_map(weigh).collect();
        sampled.sort_unstable();
        let blocks = sampled.into_iter().take(MAX_CODES).map(|(_, code)| {
            let (_, blocks) = disassembler.decode_blocks(code, |frames| !frames.is_empty());
            let block = |block: machine_code::Block| Block {
                number: block.number,
                instructions: (block.instructions.into_iter())
                    .map(|instruction| {
                        (
                            instruction.offset,
                            instruction.len,
                            escape_control_characters(&instruction.text).into_owned(),
                        )
                    })
                    .collect(),
            };
            (code.index(), blocks.into_iter().map(block).collect())
        });
        let versions = profile.codes.values().map(|code| {
            let function = &profile.functions[code.function];
            Version {
                function: code.function.index(),
                activity: activities
                    .intern(activity::classify_code(function, code.tier.as_deref()).0),
                address: code.address,
                size: code.size,
                generated: function.section == CodeCategory::Generated && code.size > 0,
            }
        });
        Self {
            versions: versions.collect(),
            bytecodes: bytecodes.collect(),
            lines: collect_lines(profile, &disassembler, sources),
            blocks: blocks.collect(),
        }
    }
}

fn collect_lines(
    profile: &Profile,
    disassembler: &Disassembler,
    sources: &Sources,
) -> BTreeMap<usize, BTreeMap<u32, String>> {
    let mut requested = BTreeMap::<_, BTreeSet<_>>::new();
    let paths: Vec<_> =
        profile.functions.values().map(|function| sources.find_path(function)).collect();
    for (frame, ..) in profile.codes.iter().flat_map(|(code, _)| disassembler.list_frames(code)) {
        for scope in &frame.scopes {
            let function = scope.function.index();
            if let Some((path, line)) =
                paths[function].zip(scope.position.and_then(|position| position.line))
            {
                requested.entry(path).or_default().insert((function, line));
            }
        }
    }
    let mut lines = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (path, requested) in requested {
        let source = sources
            .read(profile, path)
            .inspect_err(|error| log::warn!("{} is not shown: {error}", path.display()));
        let Ok(source) = source else { continue };
        for (function, line) in requested {
            let text = source
                .get_line(line)
                .map(|text| (line, escape_control_characters(text.trim()).into_owned()));
            lines.entry(function).or_default().extend(text);
        }
    }
    lines
}
