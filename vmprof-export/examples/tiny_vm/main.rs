//! A small but real VM for x86-64 that exports its code zone: an interpreter, two compilers, PICs,
//! and a compactor that moves code from under running frames.
//!
//! `cargo run --release --example tiny_vm -- SECONDS`
#![expect(unsafe_code, reason = "it writes and runs machine code")]

mod compiler;
mod heap;
mod interpreter;
mod machine;
mod program;
mod vm;
mod zone;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use clap::Parser;
use vmprof_export::Export;

use crate::heap::{CLASSES, Object};
use crate::machine::{Service, Table};
use crate::vm::{COMPACTIONS, Vm};
use crate::zone::Frame;

/// Runs scene.tiny. An empty line on standard input makes it print its statistics.
#[derive(Parser)]
struct Options {
    /// How long to run
    #[arg(value_parser = seconds)]
    seconds: Duration,
    /// Compactions of the code zone in a second
    #[arg(long, default_value_t = 20)]
    compactions: u32,
    /// Move a method up a tier only when a line such as {"method":"fib"} comes on standard input
    #[arg(long)]
    promote_from_stdin: bool,
    /// Write when it drew what to this file, as Unix microseconds, class and style
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The size of the export's log
    #[arg(long, default_value_t = Export::USUAL_LOG_BYTES)]
    log_bytes: usize,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|value| Duration::try_from_secs_f64(value).ok());
    seconds.ok_or("give a number of seconds, such as 10")
}

struct Run {
    options: Options,
    vm: Vm,
    started: Instant,
    input: Receiver<String>,
    record: Option<BufWriter<File>>,
    random: fastrand::Rng,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

fn main() {
    let options = Options::parse();
    let record = options.record.as_ref().map(|path| {
        BufWriter::new(File::create(path).unwrap_or_else(|error| {
            eprintln!("tiny_vm: cannot write {}: {error}; choose another file", path.display());
            std::process::exit(1)
        }))
    });
    let vm = Vm::new(Export::new("tiny_vm", options.log_bytes));
    Table::Functions.set(Service::Tick as usize, tick as *const () as usize);
    Table::Functions.set(Service::Miss as usize, miss as *const () as usize);
    // SAFETY: the start trampoline takes the tables, and never returns.
    let start: extern "C" fn(*const AtomicU64) -> ! = unsafe { std::mem::transmute(vm.start) };

    let (lines, input) = mpsc::channel();
    std::thread::spawn(move || forward_input(&lines));
    let random = fastrand::Rng::with_seed(1);
    RUN.set(Some(Run { options, vm, started: Instant::now(), input, record, random }));
    println!("ready");
    start(Table::base())
}

fn forward_input(lines: &Sender<String>) {
    // In a shell's background job, reading the terminal would stop the whole VM.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGTTIN, libc::SIG_IGN) };
    io::stdin().lines().map_while(Result::ok).for_each(|line| _ = lines.send(line));
}

fn with_run<T>(action: impl FnOnce(&mut Run) -> T) -> T {
    RUN.with_borrow_mut(|run| action(run.as_mut().expect("the VM has started")))
}

extern "C" fn miss(receiver: &Object, site: usize) -> usize {
    with_run(|run| run.vm.miss(receiver.class, site))
}

/// The safepoint.
extern "C" fn tick(frame: *const Frame) -> &'static Object {
    with_run(|run| {
        let elapsed = run.started.elapsed();
        if elapsed >= run.options.seconds {
            run.report();
            std::process::exit(0);
        }
        run.vm.recompile_evicted();
        if !run.options.promote_from_stdin {
            run.vm.promote_hot_methods();
        }
        while let Ok(line) = run.input.try_recv() {
            run.obey(&line);
        }
        let due = elapsed.as_secs_f64() * f64::from(run.options.compactions);
        if COMPACTIONS.load(Ordering::Relaxed) < due as u64 {
            // SAFETY: the tick trampoline passed its own frame.
            run.vm.compact(&unsafe { run.vm.zone.return_addresses(frame) });
        }
        run.choose()
    })
}

impl Run {
    fn choose(&mut self) -> &'static Object {
        let object = self.vm.scene[self.random.usize(..self.vm.scene.len())];
        if let Some(record) = &mut self.record {
            let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            let (class, style) =
                (CLASSES[object.class].name, ["outline", "filled"][object.is_filled]);
            writeln!(record, "{micros} {class} {style}").expect("the record can be written");
        }
        object
    }

    fn obey(&mut self, line: &str) {
        if line.trim().is_empty() {
            return self.report();
        }
        let request = serde_json::from_str::<serde_json::Value>(line).unwrap_or_default();
        let name = request["method"].as_str().filter(|_| self.options.promote_from_stdin);
        let Some((name, method)) = name.and_then(|name| Some((name, self.vm.program.find(name)?)))
        else {
            return eprintln!(
                "tiny_vm: ignored {line}; --promote-from-stdin takes {{\"method\":\"fib\"}}"
            );
        };
        if let Some(tier) = self.vm.promote(method) {
            println!("promoted {name} to {}", tier.name());
        }
    }

    fn report(&mut self) {
        if let Some(record) = &mut self.record {
            record.flush().expect("the record can be written");
        }
        let compactions = COMPACTIONS.load(Ordering::Relaxed);
        println!("seconds={:.3} compactions={compactions}", self.started.elapsed().as_secs_f64());
    }
}
