//! A capture, with a line on the terminal that says how far it is.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::format::display::format_sample_count;
use crate::profile::{Record, Sink};
use crate::session::{Options, Schedule, Session, Target};

const ERASE_LINE: &str = "\r\x1b[K";

/// What must come before a message, so that it does not share a line with the progress.
pub fn get_line_start() -> &'static str {
    let is_capable = std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if is_capable && io::stderr().is_terminal() { ERASE_LINE } else { "" }
}

/// Replaces the line of progress, on a terminal that can.
pub fn redraw(text: &str) {
    if !get_line_start().is_empty() {
        write_stderr(&format!("{ERASE_LINE}{text}"));
    }
}

pub fn run_capture(options: Options, sink: &mut dyn Sink) -> Result<()> {
    if !io::stderr().is_terminal() {
        return Session::start(options)?.run(sink);
    }
    // A line that is redrawn would be garbled by what a launched command prints, and garble that.
    let is_redrawn =
        !matches!(options.target, Target::Command { .. }) && !get_line_start().is_empty();
    let Schedule { duration, when_cpu, .. } = options.schedule;
    let session = Session::start(options)?;
    if let Some(percent) = when_cpu {
        write_stderr(&format!(
            "Waiting for the target to use {percent}% of a core; Ctrl-C stops.\n"
        ));
    } else if !is_redrawn {
        write_stderr("Capturing; Ctrl-C stops.\n");
    }
    let mut progress = ProgressSink { sink, is_redrawn, duration, started: None, samples: 0 };
    let captured = session.run(&mut progress);
    write_stderr(if is_redrawn { ERASE_LINE } else { "" });
    captured.inspect(|()| {
        write_stderr(&format!("Captured {}.\n", format_sample_count(progress.samples)))
    })
}

struct ProgressSink<'a> {
    sink: &'a mut dyn Sink,
    is_redrawn: bool,
    duration: Option<Duration>,
    started: Option<Instant>,
    samples: u64,
}

impl Sink for ProgressSink<'_> {
    fn add(&mut self, record: Record) -> Result<()> {
        let started = *self.started.get_or_insert_with(Instant::now);
        if let Record::Samples(new) = &record {
            self.samples += new.len() as u64;
            if self.is_redrawn {
                let elapsed = started.elapsed().min(self.duration.unwrap_or(Duration::MAX));
                let goal = self
                    .duration
                    .map(|duration| format!(" of {}", humantime::format_duration(duration)));
                write_stderr(&format!(
                    "{ERASE_LINE}Capturing: {:.1}s{}, {}; Ctrl-C stops.",
                    elapsed.as_secs_f64(),
                    goal.unwrap_or_default(),
                    format_sample_count(self.samples)
                ));
            }
        }
        self.sink.add(record)
    }

    fn checkpoint(&mut self, is_finished: bool) -> Result<()> {
        self.sink.checkpoint(is_finished)
    }
}

/// A terminal that has gone must not end the capture.
fn write_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
