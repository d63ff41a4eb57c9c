//! What sampling costs the target. All profilers take turns on one process.

use std::os::fd::{FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings;
use vmprof_tests::Workload;

use super::RATE;
use super::accuracy::Accuracy;
use super::profilers::{self, ON_JAVA, Profiler};
use super::setting::Setting;
use super::table::Table;
use super::tools::Tools;
use super::work::{Vm, Work};

/// Lets a profiler finish starting.
const SETTLING: Duration = Duration::from_millis(700);
/// The kernel keeps its hooks for per-thread timers for a second after the last has gone.
const UNHOOKING: Duration = Duration::from_millis(1200);
const EMPTY_TIMER: &str = "empty timer";

struct Comparison<'a> {
    work: Work,
    profilers: &'a [Profiler],
    column: &'static str,
    /// For the gap that a sample leaves. Otherwise the baseline is the target alone.
    is_above_timer: bool,
    window: Duration,
    rest: Duration,
}

pub fn stall(tools: &Tools, rounds: u32) -> Result<()> {
    for (depth, copied) in [(60, 8192), (700, 32768)] {
        // By default, perf's stacks end after 127 frames.
        let _limit =
            (depth > 127).then(|| Setting::change("perf_event_max_stack", "1024")).transpose()?;
        let profilers = ON_JAVA.map(|profiler| match profiler {
            Profiler::PerfDwarf(_) => Profiler::PerfDwarf(copied),
            _ => profiler,
        });
        let comparison = Comparison {
            // The flag keeps each frame a real one.
            work: Work::java(&tools.jdk, &format!("-XX:MaxRecursiveInlineLevel=0 Stall {depth}")),
            profilers: &profilers,
            column: "Stall, µs",
            is_above_timer: true,
            window: Duration::from_millis(400),
            rest: Duration::ZERO,
        };
        let title = format!("Stall per sample above an empty timer, {depth} frames deep");
        comparison.run(tools, rounds)?.print(&title);
    }
    Ok(())
}

pub fn switches(tools: &Tools, rounds: u32) -> Result<()> {
    let mut work = Work::java(&tools.jdk, "PingPong");
    work.is_pinned = true;
    let comparison = Comparison {
        work,
        profilers: &[&ON_JAVA[..], &[Profiler::OffCpu]].concat(),
        column: "Slowdown, %",
        is_above_timer: false,
        window: Duration::from_millis(700),
        rest: UNHOOKING,
    };
    comparison.run(tools, rounds)?.print("A pipe ping-pong between two threads on one CPU");
    Ok(())
}

pub fn throughput(tools: &Tools, rounds: u32) -> Result<()> {
    let on_node = [&ON_JAVA[..4], &[Profiler::Inspector]].concat();
    for (title, work, profilers) in [
        ("javac, warm", Work::javac(&tools.jdk, "java/util/regex", 20)?, &ON_JAVA[..]),
        ("The TypeScript compiler, warm", Work::typescript(tools, "node/rebuilds.js"), &on_node),
    ] {
        let (window, rest) = (Duration::from_millis(1200), Duration::ZERO);
        let comparison = Comparison {
            work,
            profilers,
            column: "Slowdown, %",
            is_above_timer: false,
            window,
            rest,
        };
        comparison.run(tools, rounds)?.print(title);
    }
    Ok(())
}

impl Comparison<'_> {
    /// Each figure is taken against the baselines before and after it, so that drift cancels.
    fn run(&self, tools: &Tools, rounds: u32) -> Result<Table> {
        let (vm, (_guard, home)) = (self.work.vm, profilers::directory()?);
        let mut flags: Vec<_> = self.profilers.iter().map(|profiler| profiler.flags(vm)).collect();
        flags.dedup();
        let (mut target, mut table) = (self.work.start(&flags.join(" "), &home)?, Table::default());
        let timer = (!self.is_above_timer).then_some(None);
        let mut turns: Vec<_> = self.profilers.iter().copied().map(Some).chain(timer).collect();
        let mut before = self.baseline(&mut target)?;
        for round in 0..rounds {
            for &turn in &turns {
                let name = turn.map_or(EMPTY_TIMER.to_owned(), Profiler::name);
                let (nanos, accuracy) = match turn {
                    Some(profiler) => {
                        self.under(profiler, tools, &mut target, round + 1 == rounds)?
                    }
                    None => (self.under_timers(&mut target)?, None),
                };
                sleep(self.rest);
                let after = self.baseline(&mut target)?;
                let base = (std::mem::replace(&mut before, after) + after) / 2.0;
                let cost = match self.is_above_timer {
                    true => (nanos - base) / 1000.0,
                    false => 100.0 * (nanos / base - 1.0),
                };
                table.add(&name, self.column, cost);
                accuracy
                    .inspect(|accuracy| table.add(&name, "Whole, %", accuracy.percent_complete()));
            }
            // Whatever one profiler leaves behind does not always meet the same successor.
            turns.reverse();
        }
        Ok(table)
    }

    fn baseline(&self, target: &mut Workload) -> Result<f64> {
        if self.is_above_timer { self.under_timers(target) } else { self.observe(target) }
    }

    fn under_timers(&self, target: &mut Workload) -> Result<f64> {
        let cpus = 0..std::thread::available_parallelism()?.get();
        let _timers = cpus.map(empty_timer).collect::<Result<Vec<_>>>()?;
        self.observe(target)
    }

    fn under(
        &self,
        profiler: Profiler,
        tools: &Tools,
        target: &mut Workload,
        is_last: bool,
    ) -> Result<(f64, Option<Accuracy>)> {
        let (_guard, directory) = profilers::directory()?;
        let _setting = profiler.setting()?;
        let process = profiler.attach(tools, target, &directory)?;
        sleep(SETTLING);
        let nanos = self.observe(target)?;
        profiler.detach(tools, target, process)?;
        // The workload itself says if the inspector fails.
        if profiler != Profiler::Inspector {
            profiler.bytes_written(&directory)?;
        }
        if !(is_last && self.is_above_timer) {
            return Ok((nanos, None));
        }
        let _map = profilers::write_perf_map(tools, target.pid())?;
        Ok((nanos, Accuracy::of(profiler, tools, Vm::Java, &directory)?))
    }

    /// The workload's own figure, in nanoseconds.
    fn observe(&self, target: &mut Workload) -> Result<f64> {
        target.measurements()?;
        sleep(self.window);
        target.measurements()?.get("nanos").copied().context("the workload gave no figure")
    }
}

/// Interrupts `cpu` at the sampling rate and, having no buffer and no program, records nothing.
#[expect(unsafe_code, reason = "a system call that has no safe wrapper")]
fn empty_timer(cpu: usize) -> Result<OwnedFd> {
    let mut attributes = bindings::perf_event_attr::default();
    attributes.size = size_of_val(&attributes) as u32;
    attributes.type_ = bindings::PERF_TYPE_SOFTWARE;
    attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into();
    attributes.__bindgen_anon_1.sample_period = 1_000_000_000 / RATE;
    // SAFETY: the attributes outlive the call, and the new descriptor has no other owner.
    unsafe {
        let event =
            perf_event_open_sys::perf_event_open(&raw mut attributes, -1, cpu as i32, -1, 0);
        ensure!(event >= 0, "cannot open a timer: {}", std::io::Error::last_os_error());
        Ok(OwnedFd::from_raw_fd(event))
    }
}
