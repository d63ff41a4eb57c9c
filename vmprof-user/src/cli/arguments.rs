//! The command line. Doc comments here are the help text.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, ValueHint, value_parser};
use clap_complete::Shell;

use super::output_format::{DiffFormat, Format, ListFormat};
use super::values::{
    PidList, parse_duration, parse_interval, parse_load, parse_pids, parse_points, parse_rate,
    parse_single_pid, parse_time,
};
use crate::profile::{Filter, Pattern, SampleType};
use crate::runtime::{ArgumentPolicy, LiteralPolicy};
use crate::session::{Options, Schedule, Target};
use crate::sink::otlp::Endpoint;

pub const EXAMPLES: &str = "Examples:
  vmprof --pid 4242 -d 10s --details
  vmprof -- java -jar app.jar
  vmprof --cgroup system.slice/shop.service -d 30s --off-cpu
  vmprof doctor --pid 4242
  vmprof top --pid 4242
  vmprof record --pid 4242 -d 1m -o slow.vmprof
  vmprof record --name app.jar -F 99 --every 60s --keep 60 -o app-{time}.vmprof
  vmprof report slow.vmprof -o slow.html
  vmprof annotate slow.vmprof Cart.total --source src
  vmprof diff fast.vmprof slow.vmprof --fail-above 2";

/// Says where the time of a running language VM goes, down to the bytecode.
///
/// With no command, it captures and then prints the report.
#[derive(Parser)]
#[command(
    name = "vmprof",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true,
    subcommand_value_name = "SUBCOMMAND",
    after_help = EXAMPLES
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub capture: CaptureOptions,
    /// Keep the capture in this file too
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub report: ReportOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Capture to a file, to a series of files, or to an OpenTelemetry receiver
    Record(RecordOptions),
    /// Print the report of capture files; several are merged
    Report {
        /// Capture files, from `record` or `--save`; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        report: ReportOptions,
    },
    /// Show one function's source, bytecodes and machine code with their samples
    Annotate(AnnotateOptions),
    /// Show what changed between two captures, beyond noise
    Diff(DiffOptions),
    /// Watch the hottest functions live
    Top {
        #[command(flatten)]
        capture: CaptureOptions,
        /// Keep the whole capture in this file
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
    /// Print a line of JSON each time a method turns hot
    Hot {
        #[command(flatten)]
        capture: CaptureOptions,
        /// A method is hot once it has more samples than this; its count then starts again
        #[arg(long, value_name = "SAMPLES", default_value_t = 500)]
        threshold: u64,
    },
    /// List what is in a VM's code zone, in address order
    Zone(InspectOptions),
    /// Show a VM's own counters over an interval: collections, compilation, compiled code, sizes
    Counters {
        #[command(flatten)]
        options: InspectOptions,
        /// How long to count, such as 10s or 2m [default: until Ctrl-C or the target's exit]
        #[arg(short, long, value_parser = parse_duration)]
        duration: Option<Duration>,
    },
    /// Show which shapes of objects fill a VM's heap, and how much of their room they use
    Shapes {
        #[command(flatten)]
        options: InspectOptions,
        /// How many shapes to list [default: 20 in text, and all in JSON]
        #[arg(long, value_name = "N")]
        top: Option<NonZeroUsize>,
    },
    /// Check the kernel, the privileges and a target, and say what detail to expect
    Doctor(DoctorOptions),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page
    Man,
}

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["pid", "name", "cgroup", "launch"])))]
pub struct CaptureOptions {
    /// The running processes to profile, separated by commas or spaces
    #[arg(short, long, num_args = 1.., value_parser = parse_pids)]
    pid: Vec<PidList>,
    /// Every process whose command line contains this text or regular expression, now or later
    #[arg(long, value_name = "REGEX", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Every process in this cgroup or below it, now or later
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,
    /// Leave out the targets' child processes
    #[arg(long)]
    no_children: bool,
    /// How long to capture, such as 10s or 2m [default: until Ctrl-C or the target's exit]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Samples per CPU-second, such as 99 or 10k
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 997, value_parser = parse_rate)]
    rate: u32,
    /// Also measure the time that threads spend blocked
    #[arg(long)]
    pub off_cpu: bool,
    /// Begin only once the target has used this much of one core for a second, such as 80%
    #[arg(long, value_name = "PERCENT", value_parser = parse_load)]
    when_cpu: Option<f64>,
    /// Keep complete command lines, which may hold secrets
    #[arg(long)]
    keep_args: bool,
    #[command(flatten)]
    literals: LiteralOptions,
    /// Sample even on a kernel that sampling could deadlock
    #[arg(long)]
    skip_kernel_check: bool,
    /// A command to launch and profile; it is sent SIGTERM if the capture ends first
    #[arg(last = true, value_name = "COMMAND")]
    launch: Vec<OsString>,
}

#[derive(Args)]
pub struct LiteralOptions {
    /// Keep the target's string literals, which may hold secrets, instead of only their lengths
    #[arg(long)]
    keep_literals: bool,
}

impl LiteralOptions {
    pub fn get_policy(&self) -> LiteralPolicy {
        if self.keep_literals { LiteralPolicy::Keep } else { LiteralPolicy::Redact }
    }
}

impl CaptureOptions {
    /// If standard output `is_for_a_program`, a launched command's output is kept out of it.
    pub fn into_options(self, is_for_a_program: bool) -> Options {
        let target = match (self.name, self.cgroup) {
            (Some(name), _) => Target::Name(Pattern::from(&*name)),
            (_, Some(cgroup)) => Target::Cgroup(cgroup),
            _ if self.launch.is_empty() => {
                Target::Pids(self.pid.into_iter().flat_map(|list| list.0).collect())
            }
            _ => Target::Command { words: self.launch, output_to_stderr: is_for_a_program },
        };
        Options {
            target,
            follows_children: !self.no_children,
            off_cpu: self.off_cpu,
            rate: self.rate,
            schedule: Schedule {
                duration: self.duration,
                when_cpu: self.when_cpu,
                ..Schedule::default()
            },
            skips_kernel_check: self.skip_kernel_check,
            arguments: if self.keep_args { ArgumentPolicy::Keep } else { ArgumentPolicy::Redact },
            literals: self.literals.get_policy(),
        }
    }
}

#[derive(Args)]
pub struct RecordOptions {
    #[command(flatten)]
    pub capture: CaptureOptions,
    /// The capture file to write; {time}, {pid} and the number n, also in braces, are filled in
    #[arg(short, long, value_name = "FILE", required_unless_present = "otlp")]
    pub output: Option<PathBuf>,
    /// Send each interval to this OpenTelemetry receiver, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    pub otlp: Option<Endpoint>,
    /// Begin a new interval this often, such as 60s [default: 10s with --otlp alone, or else never]
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    pub every: Option<Duration>,
    /// Stop after so many intervals
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Keep only the newest N files of the series, counting those of earlier runs
    #[arg(long, value_name = "N", requires = "output")]
    pub keep: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// A process to check too
    #[arg(short, long, value_parser = parse_single_pid)]
    pub pid: Option<u32>,
    /// Do not fail on a kernel that sampling could deadlock
    #[arg(long)]
    pub skip_kernel_check: bool,
    /// The result's format [default: from the extension of -o, or text]
    #[arg(long, value_enum)]
    pub format: Option<ListFormat>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct InspectOptions {
    /// The process
    #[arg(short, long, value_parser = parse_single_pid)]
    pub pid: u32,
    #[command(flatten)]
    pub literals: LiteralOptions,
    /// The result's format [default: from the extension of -o, or text]
    #[arg(long, value_enum)]
    pub format: Option<ListFormat>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct ReportOptions {
    /// The report's format [default: from the extension of -o, or text]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// In the text report, show the bytecode ranges of each method with more than 10 samples
    #[arg(long)]
    pub details: bool,
    /// Report on each process by itself: in text, JSON and folded stacks, which otherwise merge them
    #[arg(long)]
    pub split: bool,
    /// In the HTML report, include the sampled lines of the source files under this directory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub source: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: FilterOptions,
}

#[derive(Args)]
pub struct AnnotateOptions {
    /// A capture file
    pub file: PathBuf,
    /// The function's name, or enough of it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub method: String,
    /// Look for source files under this directory; may be repeated
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub source: Vec<PathBuf>,
    /// Show the machine code that has no samples too
    #[arg(long)]
    pub all: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub filter: FilterOptions,
}

#[derive(Args)]
pub struct DiffOptions {
    /// The earlier capture file
    pub before: PathBuf,
    /// The later capture file
    pub after: PathBuf,
    /// html is a differential flame graph [default: from the extension of -o, or text]
    #[arg(long, value_enum)]
    pub format: Option<DiffFormat>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Exit with 3 if a method's share grew beyond noise, and by more than so many percentage points
    #[arg(long, value_name = "POINTS", value_parser = parse_points)]
    pub fail_above: Option<f64>,
    #[command(flatten)]
    pub filter: FilterOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    /// Only this kind of time, of a capture with --off-cpu
    #[arg(long, value_name = "TIME", value_enum)]
    only: Option<TimeKind>,
    /// Only processes with this PID, or a command that contains this text or regular expression
    #[arg(long, value_name = "PATTERN")]
    process: Vec<Pattern>,
    /// Only threads with this id, or a name that contains this text or regular expression
    #[arg(long, value_name = "PATTERN")]
    thread: Vec<Pattern>,
    /// Only from this time after the capture's start, such as 2s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Duration>,
    /// Only up to this time after the capture's start
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
    /// Only stacks with a function whose name contains this text or regular expression
    #[arg(long = "match", value_name = "PATTERN")]
    matching: Vec<Pattern>,
    /// No stacks with such a function
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
}

#[derive(Clone, Copy, ValueEnum)]
enum TimeKind {
    Cpu,
    OffCpu,
}

impl FilterOptions {
    pub fn into_filter(self) -> anyhow::Result<Filter> {
        let Self {
            only,
            process: processes,
            thread: threads,
            from,
            to,
            matching,
            exclude: excluding,
        } = self;
        ensure!(
            to.is_none() || from < to,
            "--from is not before --to; give both as times after the capture's start"
        );
        let only = only.map(|kind| match kind {
            TimeKind::Cpu => SampleType::Cpu,
            TimeKind::OffCpu => SampleType::OffCpu,
        });
        Ok(Filter { only, processes, threads, from, to, matching, excluding })
    }
}
