//! Source files, found under the directories that the user gave.
//!
//! A capture's file names come from the target, so they only choose among the files found there.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use foldhash::{HashMap, HashSet};

use crate::profile::{Function, Profile};

const MAX_FILE_BYTES: u64 = 64 << 20;

pub struct Source {
    pub path: PathBuf,
    lines: Vec<String>,
}

impl Source {
    fn new(path: &Path, text: &str) -> Self {
        let lines = text.lines().map(|line| line.trim_end().replace('\t', "    ")).collect();
        Self { path: path.to_owned(), lines }
    }

    pub fn get_line(&self, number: u32) -> Option<&str> {
        self.lines.get((number as usize).checked_sub(1)?).map(|line| &**line)
    }
}

/// The directories to search.
#[derive(Default)]
pub struct SourceRoots(Vec<PathBuf>);

impl SourceRoots {
    pub fn new(directories: &[PathBuf]) -> Result<Self> {
        let resolve = |directory: &PathBuf| {
            fs::read_dir(directory).and_then(|_| directory.canonicalize()).map_err(|error| {
                anyhow!("cannot read {}: {error}; give --source a directory", directory.display())
            })
        };
        directories.iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    /// Finds the files that have the name of one in `profile`.
    pub fn search(&self, profile: &Profile) -> Sources<'_> {
        let files = profile.functions.values().filter_map(|function| function.file.as_deref());
        let requested: HashSet<_> = files.filter_map(|file| Path::new(file).file_name()).collect();
        let (mut by_name, mut pending) = (HashMap::<_, Vec<_>>::default(), self.0.clone());
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    pending.extend((name != ".git").then(|| entry.path()));
                } else if requested.contains(&*name) {
                    by_name.entry(name).or_default().push(entry.path());
                }
            }
        }
        for paths in by_name.values_mut() {
            paths.sort();
            paths.dedup();
        }
        Sources { roots: &self.0, by_name }
    }
}

pub struct Sources<'a> {
    roots: &'a [PathBuf],
    by_name: HashMap<OsString, Vec<PathBuf>>,
}

impl Sources<'_> {
    pub fn is_requested(&self) -> bool {
        !self.roots.is_empty()
    }

    /// Reads the file at `path`. It fails if `profile` has a position in it that it cannot hold, as
    /// when the file was edited, or the code was transpiled or bundled.
    pub fn read(&self, profile: &Profile, path: &Path) -> Result<Source> {
        let stat = fs::metadata(path)?;
        ensure!(
            stat.is_file() && stat.len() <= MAX_FILE_BYTES,
            "it is not a file of at most 64 MiB"
        );
        let bytes = fs::read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        // A column counts UTF-16 units.
        let widths: Vec<_> = text.lines().map(|line| line.encode_utf16().count()).collect();
        let is_in_file = |function: &Function| {
            let name = function.file.as_deref().and_then(|file| Path::new(file).file_name());
            name == path.file_name() && self.find_path(function) == Some(path)
        };
        let functions: Vec<_> = profile.functions.values().map(is_in_file).collect();
        let scopes = profile.frames.values().flat_map(|frame| &frame.scopes);
        for position in scopes
            .filter(|scope| functions[scope.function.index()])
            .filter_map(|scope| scope.position)
        {
            let Some(line) = position.line.filter(|&line| line > 0) else { continue };
            let column = position.column.unwrap_or(0) as usize;
            match widths.get(line as usize - 1) {
                // A script's implicit return is just past its end.
                None if line as usize == widths.len() + 1 && column == 1 => {}
                None => bail!("code ran on line {line}, and it has {} lines", widths.len()),
                Some(width) if column > width + 1 => {
                    bail!("code ran in column {column} of line {line}, which has {width} columns")
                }
                Some(_) => {}
            }
        }
        Ok(Source::new(path, &text))
    }

    /// The file whose directories best match the function's. None, rather than a guess, in a tie.
    pub fn find_path(&self, function: &Function) -> Option<&Path> {
        let file = Path::new(function.file.as_deref()?);
        let package = get_package(&function.name, file);
        let expected = package.as_deref().or(file.parent())?;
        let shared = |path: &Path| {
            let directories = path.iter().rev().skip(1).zip(expected.iter().rev());
            directories.take_while(|(one, other)| one == other).count()
        };
        // A file of that name in another package is not the source, but one outside any package may be.
        let is_possible = |path: &&PathBuf| {
            package.is_none()
                || shared(path) == expected.iter().count()
                || self.roots.iter().any(|root| path.parent() == Some(root))
        };
        let candidates = self.by_name.get(file.file_name()?)?.iter().filter(is_possible);
        let best = candidates.clone().map(|path| shared(path)).max()?;
        let mut best = candidates.filter(|path| shared(path) == best);
        best.next().filter(|_| best.next().is_none()).map(|path| &**path)
    }
}

/// `com/shop` for a function `com.shop.Cart.total` whose file is given with no directory.
fn get_package(name: &str, file: &Path) -> Option<PathBuf> {
    let qualifiers = name.rsplitn(3, '.').nth(2).filter(|_| file.iter().count() == 1)?;
    Some(qualifiers.split('.').collect())
}
