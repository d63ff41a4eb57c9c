//! The command line of the `java` launcher, as in `src/java.base/share/native/libjli/java.c`.

use crate::runtime::support::{CommandSyntax, LaunchOptions, is_size};

pub static COMMAND_SYNTAXES: &[CommandSyntax] = &[CommandSyntax {
    programs: &["java"],
    value_options: &[
        "-cp",
        "-classpath",
        "--class-path",
        "-p",
        "--module-path",
        "--upgrade-module-path",
        "--add-modules",
        "--enable-native-access",
        "--limit-modules",
        "--add-exports",
        "--add-opens",
        "--add-reads",
        "--patch-module",
        "--source",
    ],
    entry_options: &["-jar", "-m", "--module"],
    is_code_option: |_| false,
    is_safe_option,
    // The launcher has no other option with a separate value.
    is_entry_point: |_| true,
    launch_options: Some(LaunchOptions {
        runtime_id: "hotspot",
        variable: "JAVA_TOOL_OPTIONS",
        options: "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
    }),
}];

/// System properties are never safe, because a numeric one may be a PIN.
fn is_safe_option(option: &str) -> bool {
    const FLAGS: [&str; 9] = [
        "-server",
        "-client",
        "-ea",
        "-da",
        "-Xint",
        "-Xcomp",
        "-Xmixed",
        "-Xbatch",
        "--enable-preview",
    ];
    if let Some(flag) = option.strip_prefix("-XX:") {
        return flag.split_once('=').is_none_or(|(_, value)| is_size(value));
    }
    let is_sized = |prefix| option.strip_prefix(prefix).is_some_and(is_size);
    FLAGS.contains(&option) || ["-Xmx", "-Xms", "-Xmn", "-Xss"].into_iter().any(is_sized)
}
