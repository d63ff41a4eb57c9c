//! Folded stacks, for flame graph tools: one line for each distinct stack, root first.

use std::io::{self, Write};

use super::display::escape_control_characters;
use crate::analysis::call_tree::{MergedTree, TRUNCATED, list_inline_frames};
use crate::analysis::{Interner, StackCounts, Visit, get_distinct_names};
use crate::profile::{Process, Profile};

/// Stands at the root of time spent blocked, in a profile that has CPU time too.
const OFF_CPU: &str = "[off-cpu]";

pub fn write(profile: &Profile, output: &mut dyn Write) -> io::Result<()> {
    write_under("", profile, output)
}

/// With a root that names the process.
pub fn write_process(
    profile: &Profile,
    process: &Process,
    pid_label: &str,
    output: &mut dyn Write,
) -> io::Result<()> {
    let root = format!("{} (pid {pid_label});", format_frame_name(process.program()));
    write_under(&root, profile, output)
}

fn format_frame_name(name: &str) -> String {
    escape_control_characters(name).replace(';', ":")
}

fn write_under(root: &str, profile: &Profile, output: &mut dyn Write) -> io::Result<()> {
    write_stacks(root.to_owned(), &StackCounts::new(profile), output)?;
    profile.waits.iter().try_for_each(|waits| {
        write_stacks(
            format!("{OFF_CPU};{root}"),
            &StackCounts::from_samples(profile, waits),
            output,
        )
    })
}

/// Each line begins as `line` does.
fn write_stacks(
    mut line: String,
    stack_counts: &StackCounts,
    output: &mut dyn Write,
) -> io::Result<()> {
    let profile = stack_counts.profile;
    let distinct_names = get_distinct_names(profile);
    let mut names = Interner::default();
    let mut name = |name| names.intern(format_frame_name(name));
    let functions: Vec<_> = distinct_names.iter().map(|distinct| name(distinct)).collect();
    let truncated = name(TRUNCATED);
    let labels: Vec<_> = list_inline_frames(profile)
        .map(|inline_frame| {
            inline_frame.map_or(truncated, |inline_frame| {
                functions[inline_frame.get_scope().function.index()]
            })
        })
        .collect();
    let mut tree = MergedTree::default();
    let leaves = tree.add(stack_counts, &labels);
    let counts = tree.count_self_samples(stack_counts, &leaves);

    let mut result = Ok(());
    let name = |node: usize| &names.values[tree.list_nodes()[node].1 as usize];
    tree.walk_depth_first(|visit| match visit {
        Visit::Enter(node) => {
            line.push_str(name(node));
            if counts[node] > 0 && result.is_ok() {
                result = writeln!(output, "{line} {}", counts[node]);
            }
            line.push(';');
        }
        Visit::Leave(node) => line.truncate(line.len() - name(node).len() - 1),
    });
    result
}
