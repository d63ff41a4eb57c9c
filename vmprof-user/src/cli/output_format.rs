//! Formats, and how the name of an output file picks one. Doc comments on values are help text.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use clap::ValueEnum;

use crate::sink::is_gzip;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Folded,
    Html,
    Pprof,
    Firefox,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ListFormat {
    Text,
    Json,
}

/// For a command that has no `--format`.
#[derive(Clone, Copy, ValueEnum)]
pub enum TextFormat {
    Text,
}

const CAPTURE_EXTENSION: &str = ".vmprof";
/// The first that matches counts.
const REPORT_EXTENSIONS: [(&str, &str); 11] = [
    (".firefox.json", "firefox"),
    (".json.gz", "firefox"),
    (".firefox", "firefox"),
    (".json", "json"),
    (".folded", "folded"),
    (".collapsed", "folded"),
    (".html", "html"),
    (".htm", "html"),
    (".pprof", "pprof"),
    (".pb", "pprof"),
    (".txt", "text"),
];
/// Formats that users expect of a profiler and that vmprof does not write, with what to use instead.
const UNSUPPORTED_EXTENSIONS: [(&str, &str); 5] = [
    (".svg .png .jpg .jpeg .gif .pdf .dot", "name it .html for a flame graph"),
    (".speedscope .speedscope.json", "name it .folded, which speedscope opens"),
    (".csv .tsv .xls .xlsx .xml .yaml .yml .jsonl .ndjson .parquet", "name it .json for a script"),
    (
        ".jfr .hprof .nps .cpuprofile .heapprofile .heapsnapshot .nettrace .pftrace .callgrind .pstats .otlp",
        "name it .pprof or .json.gz for another viewer",
    ),
    (".zip .tar .tgz .xz .bz2 .zst .7z", "end its name with .gz to compress it"),
];

/// Returns whether the name of `path` ends in `extension`, in any case and before any `.gz`.
fn has_extension(path: &Path, extension: &str) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    name.ends_with(extension) || name.trim_end_matches(".gz").ends_with(extension)
}

/// Returns the unsupported extension of `path`, if it has one, and the alternative.
fn find_unsupported_extension(path: &Path) -> Option<(&'static str, &'static str)> {
    UNSUPPORTED_EXTENSIONS.into_iter().find_map(|(extensions, alternative)| {
        Some((extensions.split(' ').find(|extension| has_extension(path, extension))?, alternative))
    })
}

fn find_report_extension(path: &Path) -> Option<(&'static str, &'static str)> {
    REPORT_EXTENSIONS.into_iter().find(|(extension, _)| has_extension(path, extension))
}

/// Returns the `requested` format, or else the one that `path` names, or else text.
pub fn choose<F: ValueEnum>(requested: Option<F>, path: Option<&Path>) -> Result<F> {
    if let Some(format) = requested {
        return Ok(format);
    }
    let path = path.unwrap_or(Path::new(""));
    ensure!(
        !has_extension(path, CAPTURE_EXTENSION),
        "{} is a name for a capture, not a report; keep a capture with --save or `vmprof record`",
        path.display()
    );
    let formats = F::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    let formats: Vec<_> = formats.map(|format| format.get_name().to_owned()).collect();
    let refuse = |extension: &str, fix: &str| match &formats[..] {
        [only] => anyhow!("this command writes only {only}, not a {extension} file; name it .txt"),
        _ => anyhow!(
            "this command writes no {extension} file; {fix}, or give --format {}",
            formats.join("|")
        ),
    };
    if let Some((extension, alternative)) = find_unsupported_extension(path) {
        let has_all_formats = formats.len() == Format::value_variants().len();
        return Err(refuse(extension, if has_all_formats { alternative } else { "rename it" }));
    }
    let (extension, format) = find_report_extension(path).unwrap_or(("", "text"));
    F::from_str(format, false).map_err(|_| refuse(extension, "rename it"))
}

/// Fails if `path` has the extension of something other than a capture.
pub fn check_capture_name(path: &Path) -> Result<()> {
    let name = path.display();
    if let Some((extension, _)) = find_unsupported_extension(path) {
        bail!("vmprof writes no {extension} file; name the capture {CAPTURE_EXTENSION}");
    }
    ensure!(
        find_report_extension(path).is_none(),
        "{name} is a name for a report, not a capture; run `vmprof TARGET -o {name}`, or name the \
         capture {CAPTURE_EXTENSION} and run `vmprof report` on it"
    );
    ensure!(!is_gzip(path), "a capture is already compressed; leave .gz out of {name}");
    Ok(())
}
