//! `vmprof hot`: a line of JSON each time a method turns hot.

use std::io::Write;

use anyhow::{Result, ensure};

use super::arguments::CaptureOptions;
use crate::analysis::HotMethodDetector;
use crate::profile::{Record, Sink};
use crate::session::Session;
use crate::sink::{Output, ignore_broken_pipe};

struct HotMethodSink {
    thermometer: HotMethodDetector,
    output: Output,
}

pub fn run(capture: CaptureOptions, threshold: u64) -> Result<()> {
    ensure!(!capture.off_cpu, "only time on a CPU makes a method hot; leave out --off-cpu");
    let mut feed = HotMethodSink {
        thermometer: HotMethodDetector::new(threshold),
        output: Output::create(None)?,
    };
    ignore_broken_pipe(Session::start(capture.into_options(true))?.run(&mut feed))
}

impl Sink for HotMethodSink {
    fn add(&mut self, record: Record) -> Result<()> {
        for hot in self.thermometer.add(record)? {
            let line = serde_json::to_string(&hot)? + "\n";
            self.output
                .write_all(line.as_bytes())
                .map_err(|error| self.output.explain_error(&error))?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    fn is_feed(&self) -> bool {
        true
    }
}
