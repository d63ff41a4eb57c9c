//! `vmprof shapes`: walks a VM's heap while it runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::arguments::InspectOptions;
use super::inspect::Inspection;
use super::output_format::ListFormat;
use super::progress;
use crate::format::display::format_count;
use crate::format::shapes::ShapeReport;
use crate::profile::Shapes;
use crate::runtime::Runtime;

const DEFAULT_TOP: usize = 20;
const MAX_WALKS: usize = 5;
/// No walk is begun again after this long.
const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(options: InspectOptions, top: Option<usize>) -> Result<()> {
    let mut vm = Inspection::start(options)?;
    let pid = vm.process.pid();
    let shapes = walk(&mut *vm.runtime).and_then(reject_undecoded_walk);
    progress::redraw("");
    vm.ensure_running()?;
    let shapes = shapes.with_context(|| format!("cannot read the shapes of process {pid}"))?;
    let top =
        top.unwrap_or(if matches!(vm.format, ListFormat::Text) { DEFAULT_TOP } else { usize::MAX });
    let report = ShapeReport::new(pid, vm.runtime.get_info(), shapes, top, vm.list_notes());
    vm.write(&report, ShapeReport::write_text)
}

/// A table of the smaller part of a heap would name the wrong shapes as the largest.
fn reject_undecoded_walk(shapes: Shapes) -> Result<Shapes> {
    if !shapes.is_mostly_undecoded() {
        return Ok(shapes);
    }
    let cause = if shapes.overlapped {
        "collections kept moving its objects; try again when the VM is less busy"
    } else {
        "vmprof does not know its object layout; use the VM's own tool, such as \
         `jcmd PID GC.class_histogram` or a heap snapshot"
    };
    let decoded_bytes = shapes.count_heap_bytes();
    bail!(
        "only {} of its heap's {} bytes could be decoded, because {cause}",
        format_count(decoded_bytes),
        format_count(decoded_bytes.saturating_add(shapes.skipped_bytes))
    )
}

/// Tries again while collections get in the way.
fn walk(runtime: &mut dyn Runtime) -> Result<Shapes> {
    let (started, mut walks) = (Instant::now(), 0);
    let mut drawn = started;
    loop {
        let again = if walks > 0 { " again" } else { "" };
        let shapes = runtime.walk_heap(&mut |done, total| {
            if drawn.elapsed() >= REDRAW_INTERVAL {
                drawn = Instant::now();
                let (done, total) = (format_count(done >> 20), format_count(total >> 20));
                progress::redraw(&format!("Walking the heap{again}: {done} of {total} MiB"));
            }
        })?;
        walks += 1;
        if !shapes.overlapped || walks == MAX_WALKS || started.elapsed() > RETRY_TIMEOUT {
            return Ok(shapes);
        }
    }
}
