//! A capture file for each interval, named from a template.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::directory::Directory;
use super::file::FileSink;
use super::output::{Output, PARTIAL, explain_error};
use crate::profile::{CaptureHeader, Process, Record, Sink, file};

const TIME: &str = "{time}";
const PID: &str = "{pid}";
const NUMBER: &str = "{n}";

pub fn is_template(path: &Path) -> bool {
    [TIME, PID, NUMBER].iter().any(|text| path.to_string_lossy().contains(text))
}

pub struct RotatingFileSink {
    directory: Arc<Directory>,
    template: String,
    /// How many files to keep, and what tells those of the series, from earlier runs too.
    keep: Option<(usize, Regex)>,
    number: u64,
    start: CaptureHeader,
    /// The interval's records so far, until it has a process to be named for.
    early: Vec<Record>,
    file: Option<FileSink>,
}

impl RotatingFileSink {
    /// If the target is `fixed` by its PID, the files of other PIDs are not the series'.
    pub fn new(path: &Path, keep: Option<usize>, fixed: Option<u32>) -> Result<Self> {
        ensure!(
            !path.parent().is_some_and(is_template),
            "only the file's name may hold {TIME}, {PID} or {NUMBER}; name a directory that exists"
        );
        let is_stream =
            path == Path::new("-") || path.starts_with("/dev") && !path.starts_with("/dev/shm");
        ensure!(
            !is_stream,
            "a series needs a file for each interval; give -o a name such as app-{TIME}.vmprof"
        );
        let (directory, name) =
            Directory::for_path(path).map_err(|error| explain_error(path, &error))?;
        let name = name.to_str().context("the name of a series must be UTF-8; choose another")?;
        let (stem, extension) = split(name);
        let is_distinct = name.contains(TIME) || name.contains(NUMBER);
        let template =
            if is_distinct { name.to_owned() } else { format!("{stem}-{TIME}{extension}") };
        let keep =
            keep.map(|count| anyhow::Ok((count, create_pattern(&template, fixed)?))).transpose()?;
        let directory = Arc::new(directory);
        // A directory that cannot be written to is found before the capture.
        Output::in_directory(&directory, name.as_ref())?;
        let start = CaptureHeader::default();
        Ok(Self { directory, template, keep, number: 0, start, early: Vec::new(), file: None })
    }

    fn open(&mut self, pid: u32) -> Result<()> {
        self.number += 1;
        let time = UNIX_EPOCH + Duration::from_micros(self.start.unix_micros);
        let time = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "");
        let name = self.template.replace(TIME, &time).replace(PID, &pid.to_string());
        let name = name.replace(NUMBER, &format!("{:06}", self.number));
        let output = Output::in_directory(&self.directory, name.as_ref())?;
        let file = self.file.insert(FileSink::for_series(output)?);
        self.early.drain(..).try_for_each(|record| file.add(record))
    }

    fn remove_oldest(&mut self) -> Result<()> {
        let Some((keep, pattern)) = &self.keep else { return Ok(()) };
        self.directory = self.directory.reopen_if_removed()?;
        let age = |name: OsString| {
            if !pattern.is_match(name.to_str()?) {
                return None;
            }
            let opened = self.directory.open(&name).ok()?;
            let modified =
                opened.metadata().ok().filter(|metadata| metadata.is_file())?.modified().ok()?;
            file::is_capture(opened).then_some((modified, name))
        };
        let mut files: Vec<_> = self.directory.list_names()?.into_iter().filter_map(age).collect();
        files.sort();
        // Whatever the clock says, the one that was just written is the newest.
        let newest = self.file.as_mut().map(FileSink::name);
        files.retain(|(_, name)| Some(&**name) != newest);
        let surplus = (files.len() + 1).saturating_sub(*keep);
        files.iter().take(surplus).try_for_each(|(_, name)| Ok(self.directory.remove(name)?))
    }
}

impl Sink for RotatingFileSink {
    fn add(&mut self, record: Record) -> Result<()> {
        match &record {
            Record::Start(start) => (self.start, self.early) = (*start, Vec::new()),
            Record::Process(_, process)
                if self.file.is_none() && process.pid != Process::UNSAMPLED =>
            {
                self.open(process.pid)?
            }
            _ => {}
        }
        match &mut self.file {
            Some(file) => file.add(record)?,
            // These come all the while, and the wait may be long.
            None if matches!(&record, Record::Progress(_)) || record.is_empty_list() => {}
            None => self.early.push(record),
        }
        Ok(())
    }

    fn checkpoint(&mut self, is_finished: bool) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.checkpoint(is_finished)?;
        if is_finished {
            if let Err(error) = self.remove_oldest() {
                log::warn!(
                    "cannot remove old files from {}: {error}",
                    self.directory.path.display()
                );
            }
            self.file = None;
        }
        Ok(())
    }
}

/// Before the extension's dot.
fn split(name: &str) -> (&str, &str) {
    name.split_at(Path::new(name).file_stem().map_or(0, OsStr::len))
}

fn create_pattern(template: &str, pid: Option<u32>) -> Result<Regex> {
    let pid = pid.map_or(r"\d+".to_owned(), |pid| pid.to_string());
    let translate = |text: &str| {
        let placeholders = [(TIME, r"\d{8}T\d{6}Z"), (PID, &pid), (NUMBER, r"\d{6,}")];
        let replace =
            |text: String, (name, digits)| text.replace(&regex_lite::escape(name), digits);
        placeholders.into_iter().fold(regex_lite::escape(text), replace)
    };
    let ((stem, extension), clash) = (split(template), r"(\.\d+)?");
    let [stem, extension, partial] = [stem, extension, PARTIAL].map(translate);
    Ok(Regex::new(&format!("^{stem}{clash}{extension}({clash}{partial})?$"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_knows_its_own_files_only() {
        let pattern = create_pattern("a+{pid}-{time}.vmprof", Some(7)).unwrap();
        let time = "20270106T203350Z";
        for ending in [".vmprof", ".2.vmprof", ".vmprof.partial", ".vmprof.3.partial"] {
            assert!(pattern.is_match(&format!("a+7-{time}{ending}")), "{ending}");
        }
        for name in [
            "a+8-T.vmprof",
            "aa7-T.vmprof",
            "a+7-T.vmprof.bak",
            "a+7-T-outage.vmprof",
            "a+7-1.vmprof",
        ] {
            assert!(!pattern.is_match(&name.replace('T', time)), "{name}");
        }
    }
}
