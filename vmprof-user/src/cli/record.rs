//! `vmprof record`: a capture to a file, to a series of them, or to an OpenTelemetry receiver.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::arguments::RecordOptions;
use super::{output_format, progress};
use crate::process::Process;
use crate::profile::{Profile, Record, Sink};
use crate::session::{Options, Target};
use crate::sink::otlp::Exporter;
use crate::sink::rotating_file::{self, RotatingFileSink};
use crate::sink::{FileSink, Output, ignore_broken_pipe};

/// For a receiver, unless a file too says how the capture is cut.
const TYPICAL_INTERVAL: Duration = Duration::from_secs(10);

struct Destinations {
    files: Option<Box<dyn Sink>>,
    /// With the interval so far.
    receiver: Option<(Exporter, Profile)>,
}

pub fn run(
    RecordOptions { capture, output, otlp, every, count, keep }: RecordOptions,
) -> Result<()> {
    let mut options = capture.into_options(false);
    options.schedule.every = every.or(output.is_none().then_some(TYPICAL_INTERVAL));
    options.schedule.count = count;
    ensure!(
        count.is_none() || options.schedule.every.is_some(),
        "--count needs intervals; add --every"
    );
    let open = |path: &Path| open_files(path, keep.map(|non_zero| non_zero.get()), &mut options);
    let files = match output.as_deref().map(open).transpose() {
        Ok(files) => files,
        Err(error) => return ignore_broken_pipe(Err(error)),
    };
    let receiver =
        otlp.map(Exporter::start).transpose()?.map(|exporter| (exporter, Profile::default()));
    let mut destinations = Destinations { files, receiver };
    let captured = ignore_broken_pipe(progress::run_capture(options, &mut destinations));
    captured.and(destinations.receiver.map_or(Ok(()), |(exporter, _)| exporter.finish()))
}

fn open_files(path: &Path, keep: Option<usize>, options: &mut Options) -> Result<Box<dyn Sink>> {
    output_format::check_capture_name(path)?;
    if options.schedule.every.is_some() || rotating_file::is_template(path) {
        let first = if let Target::Pids(pids) = &options.target { pids.first() } else { None };
        let pid = first.map(|&id| Process::open(id).map(|process| process.pid())).transpose()?;
        return Ok(Box::new(RotatingFileSink::new(path, keep, pid)?));
    }
    ensure!(
        keep.is_none(),
        "--keep needs a series; add --every, or put {{time}} into the file's name"
    );
    let output = Output::create(Some(path))?;
    if let Target::Command { output_to_stderr, .. } = &mut options.target {
        *output_to_stderr = output.is_stream();
    }
    Ok(Box::new(FileSink::new(output)?))
}

impl Sink for Destinations {
    fn add(&mut self, record: Record) -> Result<()> {
        self.receiver.iter_mut().try_for_each(|(_, profile)| profile.apply(record.clone()))?;
        self.files.as_mut().map_or(Ok(()), |files| files.add(record))
    }

    fn checkpoint(&mut self, is_finished: bool) -> Result<()> {
        if let Some((exporter, profile)) = self.receiver.as_mut().filter(|_| is_finished) {
            let interval = std::mem::take(profile);
            if !interval.processes.is_empty() {
                exporter.send(interval);
            }
        }
        self.files.as_mut().map_or(Ok(()), |files| files.checkpoint(is_finished))
    }
}
