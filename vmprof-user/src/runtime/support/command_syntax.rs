//! Describes how a VM's launcher parses its arguments.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// How the launcher of a VM parses its arguments, up to the entry point.
pub struct CommandSyntax {
    /// The launcher's file names, without any version suffix.
    pub programs: &'static [&'static str],
    /// Options whose value is the next argument.
    pub value_options: &'static [&'static str],
    /// Options whose next argument is the entry point, such as `-jar`.
    pub entry_options: &'static [&'static str],
    /// Returns whether an option is followed by source code, so that there is no entry point.
    pub is_code_option: fn(&str) -> bool,
    /// Returns whether an option cannot hold a secret.
    pub is_safe_option: fn(&str) -> bool,
    /// Returns whether an argument has the form of a script or main class.
    pub is_entry_point: fn(&str) -> bool,
    /// What makes the VM's positions exact when vmprof launches it.
    pub launch_options: Option<LaunchOptions>,
}

/// VM options that are passed in the environment, which reaches the VM through any wrapper script.
pub struct LaunchOptions {
    /// That of the runtime that reads the VM.
    pub runtime_id: &'static str,
    pub variable: &'static str,
    pub options: &'static str,
}

impl LaunchOptions {
    /// Returns the variable's new value. The user's own options come last, so that they win.
    pub fn get_value(&self) -> OsString {
        let mut value = OsString::from(self.options);
        if let Some(inherited) = std::env::var_os(self.variable) {
            value.extend([" ".into(), inherited]);
        }
        value
    }
}

impl CommandSyntax {
    /// The conventions of most interpreters.
    pub const DEFAULT: Self = Self {
        programs: &[],
        value_options: &[],
        entry_options: &[],
        is_code_option: |option| has_short_option(option, 'c'),
        is_safe_option: is_flag_or_number,
        is_entry_point: is_file_name,
        launch_options: None,
    };

    /// Returns the arguments to keep. Those after the entry point are the application's.
    pub fn select_arguments<'a>(&self, arguments: &[&'a str]) -> Vec<&'a str> {
        let (mut selected, mut remaining) = (Vec::new(), arguments.iter().copied());
        // After an unknown option, the next argument may be that option's value.
        let mut may_be_value = false;
        while let Some(argument) = remaining.next() {
            if self.entry_options.contains(&argument) {
                selected.push(argument);
                selected.extend(remaining.next().filter(|entry| is_plain_word(entry)));
                break;
            } else if self.value_options.contains(&argument) {
                remaining.next();
                may_be_value = false;
            } else if argument == "-" || (self.is_code_option)(argument) {
                break;
            } else if argument.starts_with('-') {
                selected.extend(Some(argument).filter(|option| (self.is_safe_option)(option)));
                may_be_value = !argument.contains('=');
            } else if !argument.starts_with('@') {
                let is_entry_point = !may_be_value || (self.is_entry_point)(argument);
                selected.extend((is_entry_point && is_plain_word(argument)).then_some(argument));
                break;
            }
        }
        selected
    }
}

/// Returns false for an option, an assignment, a URL, a quoted value and a `user:password` pair.
pub fn is_plain_word(word: &str) -> bool {
    !word.starts_with('-') && !word.trim_end_matches(':').contains([':', '=', '\'', '"', '?'])
}

/// Returns whether `option` is a cluster of one-letter options, such as `-ec`, that has `letter`.
pub fn has_short_option(option: &str, letter: char) -> bool {
    option.starts_with('-') && !option.starts_with("--") && option.contains(letter)
}

/// Returns whether `option` is `-x`, `--long-name` or `--long-name=512`.
fn is_flag_or_number(option: &str) -> bool {
    let Some(long) = option.strip_prefix("--") else { return option.len() == 2 };
    let (name, value) = long.split_once('=').unwrap_or((long, "0"));
    let is_name_byte = |byte: u8| byte.is_ascii_lowercase() || b"-_".contains(&byte);
    name.bytes().all(is_name_byte) && is_size(value)
}

/// Returns whether `value` is a number with an optional unit, such as `75.0` or `512m`.
pub fn is_size(value: &str) -> bool {
    let number = value.strip_suffix(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']).unwrap_or(value);
    !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// Returns whether `argument` is an explicit path, or has the extension of a script.
fn is_file_name(argument: &str) -> bool {
    const EXTENSIONS: &str =
        "js mjs cjs ts mts cts py pyz rb ru php phar pl lua jl sh dll exe image";
    let extension = Path::new(argument).extension().and_then(OsStr::to_str);
    ["/", "./", "../"].iter().any(|prefix| argument.starts_with(prefix))
        || EXTENSIONS.split(' ').any(|known| Some(known) == extension)
}
