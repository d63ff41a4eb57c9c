//! The command line of node, as in `src/node_options.cc`.

use crate::runtime::support::CommandSyntax;

pub static COMMAND_SYNTAXES: &[CommandSyntax] = &[CommandSyntax {
    programs: &["node", "nodejs"],
    value_options: &[
        "-r",
        "--require",
        "--import",
        "--loader",
        "--experimental-loader",
        "-C",
        "--conditions",
        "--env-file",
        "--title",
    ],
    is_code_option: |option| {
        let name = option.split('=').next().unwrap_or_default();
        ["-e", "-p", "-pe", "--eval", "--print"].contains(&name)
    },
    ..CommandSyntax::DEFAULT
}];
