//! Suggests the right command for one that has a PID, a capture or a program in place of an option.

use std::path::Path;

use clap::CommandFactory;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::arguments::Arguments;
use crate::profile::file;

/// Returns the command that was probably meant by `arguments`, for which clap gave `error`.
/// `arguments` do not include the program's name.
pub fn suggest_command(error: &clap::Error, arguments: &[String]) -> Option<String> {
    if !matches!(
        error.kind(),
        ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict
    ) {
        return None;
    }
    let context = error.get(ContextKind::InvalidSubcommand).or(error.get(ContextKind::InvalidArg));
    let Some(ContextValue::String(word)) = context else { return None };
    let index = find_positional(arguments, word)?;
    let (before, rest) = arguments.split_at(index);
    let subcommand = Arguments::command().find_subcommand(&arguments[0]).cloned();
    let has_argument = |id: &str| {
        subcommand
            .as_ref()
            .is_none_or(|command| command.get_arguments().any(|argument| argument.get_id() == id))
    };
    let has_pid = before.iter().any(|argument| argument == "-p" || argument.starts_with("--pid"));
    let parts = if has_pid {
        return None;
    } else if word.split(',').all(|pid| pid.parse::<u32>().is_ok()) && has_argument("pid") {
        [before, &["--pid".to_owned()], rest].concat()
    } else if subcommand.is_none() && is_capture(word) {
        [&["report".to_owned()], before, rest].concat()
    } else if has_argument("launch") && is_program(word) {
        [before, &["--".to_owned()], rest].concat()
    } else if index == 0 {
        [&[find_similar_subcommand(word)?], &rest[1..]].concat()
    } else {
        return None;
    };
    Some(format!("vmprof {}", shlex::try_join(parts.iter().map(String::as_str)).ok()?))
}

/// Returns the index of `word`, preferably where it does not follow an option as its value.
fn find_positional(arguments: &[String], word: &str) -> Option<usize> {
    let indexes = || (0..arguments.len()).filter(|&index| arguments[index] == word);
    let follows_option = |index: usize| index > 0 && arguments[index - 1].starts_with('-');
    indexes().find(|&index| !follows_option(index)).or_else(|| indexes().next())
}

fn find_similar_subcommand(word: &str) -> Option<String> {
    let command = Arguments::command();
    let names = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
    let distances = names.map(|name| (strsim::osa_distance(word, &name), name));
    distances.min().filter(|&(distance, _)| distance <= 2).map(|(_, name)| name)
}

fn is_capture(word: &str) -> bool {
    let has_magic =
        || Path::new(word).is_file() && std::fs::File::open(word).is_ok_and(file::is_capture);
    word.ends_with(".vmprof") || has_magic()
}

fn is_program(word: &str) -> bool {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    word.contains('/')
        || std::env::split_paths(&search_path).any(|directory| directory.join(word).is_file())
}
