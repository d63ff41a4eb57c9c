//! Long runs, crowds, sudden deaths and damage. They print what they measure.

mod damage;
mod deaths;
mod scale;

use std::process::{Command, Output};

use crate::support::vmprof_path;

/// vmprof, with at most a gibibyte of memory and half a minute.
fn capped(words: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args("-s KILL 30 prlimit --data=1073741824".split(' '));
    command.arg(vmprof_path()).args(words.split_whitespace());
    command
}

/// It did its work, which this then says, or refused with a message. It was not killed, and did not panic.
#[track_caller]
fn assert_sane(output: &Output) -> bool {
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    let is_refusal = output.status.code() == Some(1) && stderr_text.starts_with("vmprof: ");
    let has_crashed = stderr_text.contains("panicked") || stderr_text.contains("internal error");
    assert!(
        (output.status.success() || is_refusal) && !has_crashed,
        "{}: {stderr_text}",
        output.status
    );
    output.status.success()
}
