//! The command lines of shells, and of the VMs that are read through perf maps and jitdumps.

use crate::runtime::support::{CommandSyntax, has_short_option};

pub static COMMAND_SYNTAXES: &[CommandSyntax] = &[
    CommandSyntax {
        programs: &["sh", "bash", "dash", "ash", "zsh"],
        value_options: &["-o", "-O"],
        ..CommandSyntax::DEFAULT
    },
    CommandSyntax {
        programs: &["python", "pypy"],
        value_options: &["-X", "-W"],
        entry_options: &["-m"],
        ..CommandSyntax::DEFAULT
    },
    CommandSyntax {
        programs: &["ruby", "perl", "lua", "luajit", "julia"],
        value_options: &["-I", "-r", "-C"],
        is_code_option: |option| {
            has_short_option(option, 'e') || option == "-E" || option.starts_with("--eval")
        },
        ..CommandSyntax::DEFAULT
    },
    CommandSyntax {
        programs: &["php"],
        value_options: &["-d", "-c", "-S", "-t"],
        entry_options: &["-f"],
        is_code_option: |option| {
            ["-r", "-B", "-R", "-E"].iter().any(|code| option.starts_with(code))
        },
        ..CommandSyntax::DEFAULT
    },
    CommandSyntax {
        programs: &["bun", "jsc", "dotnet", "mono", "wasmtime"],
        entry_options: &["run", "exec"],
        is_code_option: |option| {
            ["-e", "-p", "--eval", "--print"].iter().any(|code| option.starts_with(code))
        },
        ..CommandSyntax::DEFAULT
    },
];
