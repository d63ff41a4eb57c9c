//! Runs a capture: finds the processes, follows the schedule and passes each sample on.

mod counter_tracker;
mod cpu_usage_window;
mod diagnostics;
mod discovery;
mod launch;
mod off_cpu;
mod options;
mod process_metadata;
mod process_state;
mod process_table;
mod rate_check;
mod sampling;
mod schedule;
mod thread_name;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::cpu_usage_window::CpuUsageWindow;
use self::discovery::ProcessMatcher;
pub use self::discovery::Target;
use self::launch::ChildProcess;
use self::off_cpu::OffCpuTracker;
pub use self::options::{Options, Schedule};
use self::process_table::ProcessTable;
use crate::bpf::timers::{self, Timers};
use crate::bpf::{Features, Sampler, preflight};
use crate::process::{PidfdPoller, Process, monotonic_nanos};
use crate::profile::Sink;
use crate::runtime::FrameInfo;
use crate::symbolize::{Batch, builder};
use crate::unwind::UnwindContext;

const MILLISECOND: u64 = 1_000_000;
/// The builder is woken after the longer of these.
const BATCH_INTERVAL_NANOS: u64 = 100 * MILLISECOND;
const PERIODS_PER_BATCH: u64 = 30;
/// If the sink stalls for this many batches, the ring fills up and its losses are counted.
const MAX_QUEUED_BATCHES: usize = 600;

pub struct Session {
    options: Options,
    rate: u32,
    interrupted: Arc<AtomicBool>,
    timers: Timers,
    sampler: Sampler,
    process_table: ProcessTable,
    search: Option<ProcessMatcher>,
    /// The processes that were asked for by PID, and have not ended.
    requested_pids: Vec<u32>,
    /// Each with the time at which that was noticed. They are retired after a later drain.
    exited: Vec<(u32, u64)>,
    load: CpuUsageWindow,
    /// When sampling first began, and when the current interval did.
    first_start: Option<u64>,
    start: u64,
    lost: u64,
    /// The targets' CPU time when the current interval began.
    start_cpu_nanos: u64,
    /// The wall clock less the samples' clock.
    epoch_micros: u64,
    next_scan_time: u64,
    launched: Option<ChildProcess>,
}

impl Session {
    /// Everything that can be refused is refused here. Unless the schedule says to wait, sampling
    /// has begun when it returns.
    pub fn start(options: Options) -> Result<Self> {
        preflight::check_proc_namespace()?;
        let descriptor_limit = preflight::raise_descriptor_limit();
        let search = ProcessMatcher::new(&options.target)?;
        let running = match &options.target {
            Target::Pids(pids) => pids.iter().map(|&pid| Process::open_readable(pid)).collect(),
            _ => Ok(Vec::new()),
        }?;
        let features = Features {
            follows_children: options.follows_children,
            reports_untracked_exec: search.is_some(),
            times_waits: options.off_cpu,
        };
        let (cpus, rate) =
            (timers::list_online_cpus()?.len(), options.rate.min(timers::read_max_rate()));
        let (mut sampler, targets, waiters) = Sampler::load(cpus, rate, features)?;
        if !options.skips_kernel_check {
            sampler.check_kernel()?;
        }
        let exits = PidfdPoller::new(sampler.get_backlog_signal())?;
        let context = UnwindContext {
            arguments: options.arguments,
            literals: options.literals,
            ..UnwindContext::default()
        };
        let mut session = Self {
            rate,
            interrupted: Arc::default(),
            timers: Timers::open(&sampler.program, rate)?,
            sampler,
            process_table: ProcessTable::new(
                targets,
                exits,
                options.off_cpu.then(|| OffCpuTracker::new(waiters)),
                context,
            ),
            search,
            requested_pids: running.iter().map(Process::pid).collect(),
            exited: Vec::new(),
            load: CpuUsageWindow::default(),
            first_start: None,
            start: monotonic_nanos(),
            lost: 0,
            start_cpu_nanos: 0,
            epoch_micros: 0,
            next_scan_time: 0,
            launched: None,
            options,
        };
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, session.interrupted.clone())?;
        }

        let children =
            running.into_iter().map(|process| session.process_table.add_process(process));
        let children = children.collect::<Result<Vec<_>>>()?.concat();
        if session.options.follows_children {
            session.process_table.add_processes(children, true);
        }
        let refusal = session.search();
        if let Some(search) =
            session.search.as_ref().filter(|_| !session.process_table.has_had_target)
        {
            refusal.map_or(Ok(()), Err)?;
            log::warn!("{} yet; waiting for one", search.describe_absence());
        }
        if session.options.schedule.when_cpu.is_none() {
            session.resume()?;
        }
        if let Target::Command { words, output_to_stderr } = &session.options.target {
            let process_table = &mut session.process_table;
            let child = ChildProcess::start(
                words,
                *output_to_stderr,
                descriptor_limit,
                &process_table.targets,
            )?;
            let arguments: Vec<_> = words.iter().map(|word| word.display().to_string()).collect();
            process_table.add_forked_process(child.pid(), || {
                session
                    .options
                    .arguments
                    .format_command(&arguments, arguments.first().map(String::as_str))
            });
            (process_table.last_exec_time, session.requested_pids) =
                (Some(monotonic_nanos()), vec![child.pid()]);
            session.process_table.is_launched = true;
            session.launched = Some(child);
        }
        Ok(session)
    }

    /// Setting it, from any thread, ends the capture as a signal does.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.interrupted.clone()
    }

    /// Runs until the schedule ends, a signal comes, the last named target exits, or `sink` fails.
    pub fn run(mut self, sink: &mut dyn Sink) -> Result<()> {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
        let (period, is_series) = (self.get_period() as u32, self.options.schedule.every.is_some());
        let batch_interval_nanos = if sink.is_feed() {
            0
        } else {
            BATCH_INTERVAL_NANOS.max(PERIODS_PER_BATCH * self.get_period())
        };
        std::thread::scope(|scope| {
            let builder = scope.spawn(move || builder::run(receiver, period, is_series, sink));
            let sampled =
                self.follow_schedule(&BatchSender { sender, nanos: batch_interval_nanos });
            // Taking the sampler down waits for the kernel, so it overlaps the builder's last work.
            drop(self);
            builder
                .join()
                .map_err(|_| anyhow!("internal error while building the profile"))?
                .and(sampled)
        })
    }

    fn take_batch(&mut self) -> Batch {
        let mut batch = self.process_table.take_batch();
        for frame in &mut batch.frames {
            if let FrameInfo::Kernel { address, symbol } = frame {
                *symbol = self.sampler.find_kernel_symbol(*address);
            }
        }
        batch
    }

    fn get_period(&self) -> u64 {
        1_000_000_000 / u64::from(self.rate)
    }
}

/// The way to the builder's thread.
struct BatchSender {
    sender: mpsc::SyncSender<Batch>,
    /// How long a batch may wait.
    nanos: u64,
}

impl BatchSender {
    /// If the builder is gone, its own error says why.
    fn send(&self, batch: Batch) -> bool {
        self.sender.send(batch).is_ok()
    }
}
