//! The commands that turn captures into reports.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use super::arguments::{AnnotateOptions, CaptureOptions, DiffOptions, ReportOptions};
use super::error::print_error;
use super::output_format::{self, DiffFormat, Format, TextFormat};
use super::progress;
use super::tee_sink::TeeSink;
use crate::analysis::diff::Diff;
use crate::analysis::summary::{self, Summary};
use crate::format;
use crate::format::annotate::Annotation;
use crate::format::display::escape_control_characters;
use crate::format::sources::SourceRoots;
use crate::profile::{Filter, Profile, SampleType, file};
use crate::sink::Output;

const LIMIT_PASSED: u8 = 3;

/// All that can be wrong with the options is found here, before the one chance to capture is spent.
struct Report {
    format: Format,
    details: bool,
    split: bool,
    filter: Filter,
    sources: SourceRoots,
    output: Output,
}

impl Report {
    fn prepare(options: ReportOptions, captures: &[PathBuf]) -> Result<Self> {
        let mut output = create_output(options.output.as_deref(), captures)?;
        let format = output_format::choose(options.format, options.output.as_deref())?;
        output.is_compressed |= format == Format::Pprof;
        ensure!(
            !(output.is_compressed && output.is_terminal()),
            "this format is binary, and would garble the terminal; give -o FILE"
        );
        let (filter, sources) = (options.filter.into_filter()?, SourceRoots::new(&options.source)?);
        Ok(Self { format, details: options.details, split: options.split, filter, sources, output })
    }

    /// `printed_notes` are already on standard error.
    fn write(self, whole: Profile, printed_notes: &[String]) -> Result<()> {
        // Folded stacks have no room for anything else.
        if self.format == Format::Folded {
            let caveats = summary::list_caveats(&whole).into_iter();
            caveats
                .filter(|caveat| !printed_notes.contains(caveat))
                .for_each(|caveat| log::warn!("{caveat}"));
        }
        // The other formats keep processes apart anyway.
        if self.split && matches!(self.format, Format::Text | Format::Json | Format::Folded) {
            let mut gap = "";
            return self.output.write_atomically(|output| {
                whole.split(|part, process, pid_label| match self.format {
                    Format::Json => format::write_json(&Summary::new(part), output),
                    Format::Folded => {
                        format::folded::write_process(part, process, pid_label, output)
                    }
                    _ => write!(output, "{}", std::mem::replace(&mut gap, "\n\n"))
                        .and_then(|()| format::text::write(part, self.details, output)),
                })
            });
        }
        let profile = &whole;
        self.output.write_atomically(|output| match self.format {
            Format::Text => format::text::write(profile, self.details, output),
            Format::Json => format::write_json(&Summary::new(profile), output),
            Format::Folded => format::folded::write(profile, output),
            Format::Html => {
                format::html::report::write(profile, &self.sources.search(profile), output)
            }
            Format::Pprof => format::pprof::write(profile, output),
            Format::Firefox => format::firefox::write(profile, output),
        })
    }
}

pub fn run_profile(
    capture: CaptureOptions,
    save: Option<PathBuf>,
    options: ReportOptions,
) -> Result<()> {
    let report = Report::prepare(options, save.as_slice())?;
    ensure!(
        capture.off_cpu || report.filter.only != Some(SampleType::OffCpu),
        "--only off-cpu would leave nothing; add --off-cpu"
    );
    let mut sink = TeeSink::new(Profile::default(), save.as_deref())?;
    let is_for_a_program = report.output.is_stream() && report.format != Format::Text;
    progress::run_capture(capture.into_options(is_for_a_program), &mut sink)?;
    // A mistake in a filter must not cost the capture.
    let narrowed = sink.inner.narrow(&report.filter);
    let printed_notes = sink.inner.notes.clone();
    report.write(sink.inner, &printed_notes)?;
    sink.save_result.and(narrowed.context("the report is unfiltered"))
}

pub fn run_report(files: &[PathBuf], options: ReportOptions) -> Result<()> {
    let report = Report::prepare(options, files)?;
    let (mut profile, printed_notes) = merge_files(files)?;
    profile.narrow(&report.filter)?;
    report.write(profile, &printed_notes)
}

/// Skips a damaged file if any other opens. Also returns the notes that it printed about that.
fn merge_files(files: &[PathBuf]) -> Result<(Profile, Vec<String>)> {
    let (mut merged, mut damaged) = (None::<Profile>, Vec::new());
    for path in files {
        match (open(path), &mut merged) {
            (Ok(profile), Some(merged)) => {
                merged
                    .merge(profile)
                    .with_context(|| format!("cannot merge {}", path.display()))?;
            }
            (Ok(profile), None) => merged = Some(profile),
            (Err(error), _) if error.is::<file::InvalidContent>() => damaged.push(error),
            (Err(error), _) => return Err(error),
        }
    }
    let Some(mut merged) = merged else {
        return Err(damaged.into_iter().next().unwrap_or_else(|| anyhow!("give a capture file")));
    };
    let notes: Vec<_> =
        damaged.iter().map(|error| format!("One capture is left out: {error:#}.")).collect();
    notes.iter().for_each(|note| log::warn!("{note}"));
    merged.notes.extend(notes.clone());
    Ok((merged, notes))
}

pub fn run_annotate(options: AnnotateOptions) -> Result<()> {
    output_format::choose::<TextFormat>(None, options.output.as_deref())?;
    let output = create_output(options.output.as_deref(), std::slice::from_ref(&options.file))?;
    let (filter, roots) = (options.filter.into_filter()?, SourceRoots::new(&options.source)?);
    let mut profile = open(&options.file)?;
    profile.narrow(&filter)?;
    profile.fold_inlines();
    let sources = roots.search(&profile);
    let annotation = Annotation::new(&profile, &options.method, &sources)?;
    output.write_atomically(|output| annotation.write(options.all, output))
}

pub fn run_diff(options: DiffOptions) -> Result<ExitCode> {
    let files = [options.before, options.after];
    let output = create_output(options.output.as_deref(), &files)?;
    let format = output_format::choose(options.format, options.output.as_deref())?;
    let filter = options.filter.into_filter()?;
    let load = |path: &Path| {
        let mut profile = open(path)?;
        profile.narrow(&filter).with_context(|| format!("in {}", path.display()))?;
        // Or a broken benchmark would pass for one with no regression.
        ensure!(
            !profile.samples.is_empty(),
            "{} has no samples to compare; capture while the target is busy",
            path.display()
        );
        // Or a method would seem to change whenever the compiler made its positions less exact.
        profile.fold_inlines();
        Ok(profile)
    };
    let (before, after) = std::thread::scope(|scope| {
        let after = scope.spawn(|| load(&files[1]));
        (load(&files[0]), after.join())
    });
    let (before, after) = (before?, after.map_err(|_| anyhow!("internal error while reading"))??);

    let diff = Diff::new([&before, &after]);
    output.write_atomically(|output| match format {
        DiffFormat::Text => diff.write_text(output),
        DiffFormat::Json => format::write_json(&diff, output),
        DiffFormat::Html => format::html::diff::write(&diff, output),
    })?;
    match diff.find_worst_regression().zip(options.fail_above) {
        Some(((name, points), limit)) if points > limit => {
            print_error(&escape_control_characters(&format!(
                "{name} grew by {points:.2} points; the limit is {limit}"
            )));
            Ok(ExitCode::from(LIMIT_PASSED))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn open(path: &Path) -> Result<Profile> {
    let profile = file::open(path)?;
    if !profile.progress.finished {
        let seconds = profile.progress.micros as f64 / 1e6;
        log::warn!("{} did not finish; it holds the first {seconds:.1} s", path.display());
    }
    Ok(profile)
}

fn create_output(path: Option<&Path>, captures: &[PathBuf]) -> Result<Output> {
    let resolve = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    if let Some(path) = path.filter(|path| *path != Path::new("-")) {
        ensure!(
            captures.iter().all(|capture| resolve(capture) != resolve(path)),
            "the report would overwrite the capture {}; give -o another file",
            path.display()
        );
    }
    Output::for_report(path)
}
