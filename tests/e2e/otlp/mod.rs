//! Profiles sent with `--otlp`.

mod collector;
mod delivery;
mod mock;

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use vmprof_tests::Workload;

use crate::support::{Report, run, vmprof};

/// A loopback address at which nothing listens.
fn unused_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// With none of the caller's proxies or OpenTelemetry settings.
fn record(workload: &Workload, words: &str) -> Command {
    let mut command = vmprof(&format!("record --pid {} {words}", workload.pid()));
    command.env_clear();
    command
}

/// A series that was both sent and saved.
struct Series {
    directory: TempDir,
    has_succeeded: bool,
    log: String,
    took: Duration,
}

impl Series {
    fn run(command: &mut Command) -> Self {
        let (directory, start) = (TempDir::new().unwrap(), Instant::now());
        let output = command.arg("-o").arg(directory.path().join("{n}.vmprof")).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        println!("{log}");
        Self { directory, has_succeeded: output.status.success(), log, took: start.elapsed() }
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.directory).unwrap();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    fn report_as(&self, words: &str) -> String {
        run(vmprof(&format!("report --format {words}")).args(self.files()))
    }

    fn report(&self) -> Report {
        Report::parse(&self.report_as("json"))
    }

    /// The samples in each file.
    fn samples(&self) -> Vec<u64> {
        let report = |file| Report::parse(&run(vmprof("report --format json").arg(file)));
        self.files().into_iter().map(|file| report(file).samples.total).collect()
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.log.contains(text), "the log lacks `{text}`");
    }

    /// The number in the log's last `VERB NUMBER`.
    fn stack_counts(&self, verb: &str) -> u64 {
        let rest = self.log.rsplit_once(&format!("{verb} ")).unwrap().1;
        rest.split([' ', ';', '\n']).next().unwrap().replace(',', "").parse().unwrap()
    }
}
