//! `vmprof top`: the capture runs on this thread, and the view on another.

mod terminal;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use signal_hook::consts::{SIGALRM, SIGQUIT, SIGSTOP, SIGUSR1, SIGUSR2, SIGXCPU};

use self::terminal::{Input, Terminal};
use super::arguments::CaptureOptions;
use super::tee_sink::TeeSink;
use crate::format::display::format_sample_count;
use crate::format::top::{Request, Top};
use crate::profile::{Profile, Record, Sink, file};
use crate::session::Session;
use crate::sink::Output;

/// How soon a signal, a new size of the terminal or new samples are noticed.
const TICK: Duration = Duration::from_millis(100);

/// Passes records on at checkpoints, when the profile's clock agrees with its samples.
struct ChannelSink {
    records: Vec<Record>,
    view: Sender<Vec<Record>>,
}

impl Sink for ChannelSink {
    fn add(&mut self, record: Record) -> Result<()> {
        self.records.push(record);
        Ok(())
    }

    fn checkpoint(&mut self, _: bool) -> Result<()> {
        // If the view is gone, it has asked the capture to stop.
        let _ = self.view.send(std::mem::take(&mut self.records));
        Ok(())
    }
}

pub fn run(capture: CaptureOptions, save: Option<&Path>) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal; for a report, run `vmprof --pid PID -d 10s`"
    );
    let (view, records) = mpsc::channel();
    let mut sink = TeeSink::new(ChannelSink { records: Vec::new(), view }, save)?;
    let options = capture.into_options(true);
    let has_deadline = options.schedule.duration.is_some();
    // The view shows the capture's notes itself.
    log::set_max_level(log::LevelFilter::Off);
    let session = terminal::hidden_from(|| Session::start(options))??;

    let stop = session.stop_flag();
    // The session has the usual ones. These too would end vmprof with the terminal still raw.
    for signal in [SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let (report_panic, stop_on_panic) = (std::panic::take_hook(), stop.clone());
    std::panic::set_hook(Box::new(move |panic| {
        stop_on_panic.store(true, Ordering::Relaxed);
        Terminal::restore_terminal();
        report_panic(panic);
    }));

    std::thread::scope(|scope| {
        let view = scope.spawn(|| {
            let shown = run_view(records, &stop, has_deadline);
            stop.store(true, Ordering::Relaxed);
            shown
        });
        let captured = session.run(&mut sink);
        stop.fetch_or(captured.is_err(), Ordering::Relaxed);
        let saving = sink.save_result;
        drop(sink.inner);
        let shown = view.join().map_err(|_| anyhow!("internal error in the live view"))?;
        captured.and(shown).and(saving)
    })
}

/// It outlasts a target that exits, so that the capture can still be read and saved.
fn run_view(records: Receiver<Vec<Record>>, stop: &AtomicBool, has_deadline: bool) -> Result<()> {
    let (mut top, mut terminal) = (Top::default(), Terminal::take_over()?);
    while !(stop.load(Ordering::Relaxed) || top.has_ended && has_deadline) {
        top.has_ended = loop {
            match records.try_recv() {
                Ok(records) => top.add(records),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        top.update()?;
        top.suggested_file = find_unused_name(&top.profile);
        terminal.draw(|width, height| top.render_screen(width, height))?;
        for input in terminal.read(TICK)? {
            match input {
                Input::Interrupt => return Ok(()),
                Input::Suspend => {
                    drop(terminal);
                    signal_hook::low_level::raise(SIGSTOP)?;
                    terminal = Terminal::take_over()?;
                }
                Input::Key(key) => match top.handle_key(key) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Save(path)) => {
                        top.message = save_capture(&mut top.profile, path.as_ref())
                            .unwrap_or_else(|error| error.to_string())
                    }
                    None => {}
                },
            }
        }
    }
    Ok(())
}

fn find_unused_name(profile: &Profile) -> String {
    let pid = profile.processes.values().next().map_or(0, |process| process.pid);
    let mut names = (1..).map(|number| format!("{pid}-{number}.vmprof"));
    names.find(|name| !Path::new(name).exists()).unwrap_or_default()
}

fn save_capture(profile: &mut Profile, path: &Path) -> Result<String> {
    ensure!(
        path.symlink_metadata().is_err() && path != Path::new("-"),
        "{} exists; press w and give another name",
        path.display()
    );
    super::output_format::check_capture_name(path)?;
    // The file is whole, though the capture goes on.
    profile.progress.finished = true;
    Output::create(Some(path))?.write_atomically(|output| file::write(profile, output))?;
    Ok(format!("Wrote {} to {}", format_sample_count(profile.samples.len() as u64), path.display()))
}
