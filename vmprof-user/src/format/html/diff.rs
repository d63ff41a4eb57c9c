//! The differential flame graph, with the tables of a diff.

use std::io::{self, Write};

use serde_json::json;

use super::{Packet, write_page};
use crate::analysis::call_tree::{MergedTree, TRUNCATED, list_inline_frames};
use crate::analysis::diff::{Diff, FunctionKey};
use crate::analysis::{Interner, StackCounts, Visit};
use crate::format::display::escape_control_characters;
use crate::profile::{CodeCategory, Function, FunctionKind};

const BODY: &str = include_str!("page/diff.html");
const SCRIPT: &str = include_str!("page/diff.js");

pub fn write(diff: &Diff, output: &mut dyn Write) -> io::Result<()> {
    let truncated = Function::new(TRUNCATED, FunctionKind::Unknown, CodeCategory::Rest);
    let (mut functions, mut tree) = (Interner::default(), MergedTree::default());
    let truncated = functions.intern(FunctionKey::without_signature(&truncated));
    let samples = [0, 1].map(|side| {
        let profile = diff.profiles[side];
        let ids: Vec<_> = diff.function_keys[side]
            .iter()
            .map(|&function_key| functions.intern(function_key))
            .collect();
        let labels: Vec<_> = list_inline_frames(profile)
            .map(|inline_frame| {
                inline_frame.map_or(truncated, |inline_frame| {
                    ids[inline_frame.get_scope().function.index()]
                })
            })
            .collect();
        let stack_counts = StackCounts::new(profile);
        let leaves = tree.add(&stack_counts, &labels);
        tree.count_self_samples(&stack_counts, &leaves)
    });
    let (mut order, mut depths, mut depth) = (Vec::new(), Vec::new(), 0);
    tree.walk_depth_first(|visit| match visit {
        Visit::Enter(node) => {
            order.push(node);
            depths.push(depth);
            depth += 1;
        }
        Visit::Leave(_) => depth -= 1,
    });

    let mut tables = Vec::new();
    diff.write_tables(&mut tables)?;
    let facts = diff.facts();
    let mut packet = Packet::new(&json!({
        "title": "Before and after",
        "facts": facts.iter().map(|(label, text)| (label, escape_control_characters(text))).collect::<Vec<_>>(),
        "notes": diff.list_notes().map(|note| escape_control_characters(&note).into_owned()).collect::<Vec<_>>(),
        "tables": String::from_utf8_lossy(&tables).trim(),
        "names": functions.values.iter().map(|function| escape_control_characters(function.name)).collect::<Vec<_>>(),
    }))?;
    packet.add_tree(&depths);
    packet.add("nodeFunctions", order.iter().map(|&node| tree.list_nodes()[node].1));
    for (name, own) in ["before", "after"].into_iter().zip(samples) {
        packet.add(name, order.iter().map(|&node| own.get(node).map_or(0, |&value| value as u32)));
    }
    write_page(BODY, &[("diff", packet)], &[SCRIPT], output)
}
