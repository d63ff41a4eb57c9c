//! The commands.

mod arguments;
mod counters;
mod doctor;
mod error;
mod hot;
mod inspect;
mod manual;
mod output_format;
mod progress;
mod record;
mod reports;
mod shapes;
mod suggestions;
mod tee_sink;
mod top;
mod values;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::arguments::{Arguments, Command};
use self::error::print_error;
use crate::format::annotate::Ambiguous;
use crate::format::display::escape_control_characters;
use crate::sink::Output;

const USAGE_ERROR: u8 = 2;

pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return report_usage_error(&error),
    };
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("error,vmprof=info"))
        .format(|line, record| {
            let message = record.args().to_string();
            writeln!(
                line,
                "{}vmprof: {}",
                progress::get_line_start(),
                escape_control_characters(&message)
            )
        })
        .init();
    run(arguments).unwrap_or_else(|error| {
        match error.downcast_ref::<Ambiguous>() {
            Some(candidates) => print_error(&candidates.to_string()),
            None => print_error(&escape_control_characters(&format!("{error:#}"))),
        }
        ExitCode::FAILURE
    })
}

fn report_usage_error(error: &clap::Error) -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|argument| argument.display().to_string()).collect();
    let Some(command) = suggestions::suggest_command(error, &arguments) else { error.exit() };
    print_error(&escape_control_characters(&format!(
        "that is not a vmprof command; did you mean `{command}`?"
    )));
    ExitCode::from(USAGE_ERROR)
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    match arguments.command {
        None => reports::run_profile(arguments.capture, arguments.save, arguments.report),
        Some(Command::Record(options)) => record::run(options),
        Some(Command::Doctor(options)) => doctor::run(options),
        Some(Command::Report { files, report }) => reports::run_report(&files, report),
        Some(Command::Annotate(options)) => reports::run_annotate(options),
        Some(Command::Diff(options)) => return reports::run_diff(options),
        Some(Command::Hot { capture, threshold }) => hot::run(capture, threshold),
        Some(Command::Top { capture, save }) => top::run(capture, save.as_deref()),
        Some(Command::Zone(options)) => inspect::run_zone(options),
        Some(Command::Counters { options, duration }) => counters::run(options, duration),
        Some(Command::Shapes { options, top }) => {
            shapes::run(options, top.map(|non_zero| non_zero.get()))
        }
        Some(Command::Completions { shell }) => Output::create(None)?
            .write_atomically(|output| manual::write_completions(shell, output)),
        Some(Command::Man) => Output::create(None)?.write_atomically(manual::write_man_page),
    }?;
    Ok(ExitCode::SUCCESS)
}
