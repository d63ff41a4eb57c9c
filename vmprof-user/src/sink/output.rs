//! Where results go. A file replaces its predecessor only once it is worth having.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::directory::Directory;

const BUFFER_BYTES: usize = 1 << 16;
/// Added to the name of a capture while it is being written.
pub const PARTIAL: &str = ".partial";

pub struct Output {
    file: File,
    path: PathBuf,
    /// `None` for a pipe or device.
    link: Option<Link>,
    /// With gzip, by [`Self::write_whole`].
    pub is_compressed: bool,
}

/// The directory entry of an output file.
struct Link {
    directory: Arc<Directory>,
    name: OsString,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It has a random name, and is removed when it is dropped.
    Temporary,
    /// Its name ends in [`PARTIAL`], and it outlasts a failure.
    Partial,
    Published,
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.stage == Stage::Temporary {
            let _ = self.directory.remove(&self.name);
        }
    }
}

impl Output {
    /// With no path, or `-`, standard output.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let stream = |file, path| Self { file, path, link: None, is_compressed: false };
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            let file = io::stdout().as_fd().try_clone_to_owned()?.into();
            return Ok(stream(file, "standard output".into()));
        };
        let (directory, name) =
            Directory::for_path(path).map_err(|error| explain_error(path, &error))?;
        match directory.open_stream(name).map_err(|error| explain_error(path, &error))? {
            Some(file) => Ok(stream(file, path.to_owned())),
            None => Self::in_directory(&directory.into(), name),
        }
    }

    pub fn in_directory(directory: &Arc<Directory>, name: &OsStr) -> Result<Self> {
        let path = directory.path.join(name);
        let temporary_name = OsString::from(format!(".vmprof-{:016x}", fastrand::u64(..)));
        let directory =
            directory.reopen_if_removed().map_err(|error| explain_error(&path, &error))?;
        let file = directory
            .create(&temporary_name, name)
            .map_err(|error| explain_error(&path, &error))?;
        let link = Some(Link { directory, name: temporary_name, stage: Stage::Temporary });
        Ok(Self { file, path, link, is_compressed: false })
    }

    pub fn for_report(path: Option<&Path>) -> Result<Self> {
        Ok(Self { is_compressed: path.is_some_and(is_gzip), ..Self::create(path)? })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn is_stream(&self) -> bool {
        self.link.is_none()
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Returns whether publishing would replace another file.
    pub fn has_predecessor(&self) -> bool {
        let link = self.link.as_ref().filter(|link| link.stage != Stage::Published);
        link.is_some_and(|link| link.directory.stat(self.name()).is_some())
    }

    /// Returns whether the file has lost its name. A published file may be renamed.
    pub fn is_unlinked(&self) -> bool {
        let (Some(link), Ok(stat)) = (&self.link, self.file.metadata()) else { return false };
        let has_name =
            || link.directory.stat(&link.name).is_some_and(|entry| entry.st_ino == stat.ino());
        stat.nlink() == 0 || link.stage != Stage::Published && !has_name()
    }

    /// Copies an unlinked file to a new temporary file in its directory, and continues with that.
    pub fn relink(&mut self) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        *self = self.copy_to(&link.directory)?;
        log::warn!(
            "{} was removed while vmprof wrote it, so it is written again",
            self.path.display()
        );
        Ok(())
    }

    /// Like [`Self::relink`], for a complete file. If that fails, it saves the data in the system's
    /// temporary directory, and the error says where.
    pub fn relink_or_rescue(&mut self) -> Result<()> {
        let Err(error) = self.relink() else { return Ok(()) };
        let rescue = || {
            let (directory, _) = Directory::for_path(&std::env::temp_dir().join(self.name()))?;
            let mut copy = self.copy_to(&directory.into())?;
            copy.publish_beside().map(|()| copy.path)
        };
        match rescue() {
            Ok(path) => bail!("{error}; the data is in {}", path.display()),
            Err(rescue_error) => bail!("{error}; the data is lost: {rescue_error}"),
        }
    }

    fn copy_to(&self, directory: &Arc<Directory>) -> Result<Self> {
        let mut copy = Self::in_directory(directory, self.name())?;
        let mut source = &self.file;
        let copied = source.rewind().and_then(|()| io::copy(&mut source, &mut copy.file));
        // After a failure, writing continues in the unlinked file.
        source.seek(SeekFrom::End(0)).and(copied).map_err(|error| copy.explain_error(&error))?;
        copy.is_compressed = self.is_compressed;
        Ok(copy)
    }

    /// From now on the file outlasts a failure, beside its real name.
    pub fn keep_partial(&mut self) -> Result<()> {
        let mut name = self.name().to_owned();
        name.push(PARTIAL);
        let link = self.link.as_mut().filter(|link| link.stage == Stage::Temporary);
        let Some(link) = link else { return Ok(()) };
        let renamed = link.directory.rename_beside(&link.name, &name);
        link.name = renamed.map_err(|error| explain_error(&self.path, &error))?;
        link.stage = Stage::Partial;
        Ok(())
    }

    /// Gives the file its real name. Writing may go on.
    pub fn publish(&mut self) -> Result<()> {
        self.publish_by(|directory, from, to| directory.rename(from, to).map(|()| to.to_owned()))
    }

    /// Likewise, but with a number in the name if that is taken.
    pub fn publish_beside(&mut self) -> Result<()> {
        self.publish_by(Directory::rename_beside)
    }

    fn publish_by(
        &mut self,
        rename: fn(&Directory, &OsStr, &OsStr) -> io::Result<OsString>,
    ) -> Result<()> {
        let link = self.link.as_ref().filter(|link| link.stage != Stage::Published);
        let Some(link) = link else { return Ok(()) };
        // Or a crash could leave an empty file in place of a good one.
        let synced = if link.stage == Stage::Partial { self.file.sync_data() } else { Ok(()) };
        let renamed = synced.and_then(|()| rename(&link.directory, &link.name, self.name()));
        self.path.set_file_name(renamed.map_err(|error| self.explain_error(&error))?);
        if let Some(link) = &mut self.link {
            link.stage = Stage::Published;
        }
        Ok(())
    }

    pub fn write_atomically(
        mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let written = if self.is_compressed {
            write_buffered(GzEncoder::new(&self.file, Compression::fast()), write)
                .and_then(GzEncoder::finish)
        } else {
            write_buffered(&self.file, write)
        };
        if let Err(error) = written {
            return ignore_broken_pipe(Err(self.explain_error(&error)));
        }
        if self.is_unlinked() {
            self.relink_or_rescue()?;
        }
        self.publish()
    }

    pub fn explain_error(&self, error: &io::Error) -> anyhow::Error {
        let explained = explain_error(&self.path, error);
        let partial = self.link.as_ref().filter(|link| link.stage == Stage::Partial);
        match partial.filter(|_| !self.is_unlinked()) {
            Some(Link { directory, name, .. }) => {
                anyhow!(
                    "{explained}; what was written is in {}",
                    directory.path.join(name).display()
                )
            }
            None => explained,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A closed pipe is no error: its reader, such as `head`, has seen all that it wants.
pub fn ignore_broken_pipe(written: Result<()>) -> Result<()> {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    written.or_else(
        |error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) },
    )
}

fn write_buffered<W: Write>(
    inner: W,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<W> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, inner);
    write(&mut buffered)?;
    Ok(buffered.into_inner()?)
}

pub fn explain_error(path: &Path, error: &io::Error) -> anyhow::Error {
    let fix = match error.kind() {
        io::ErrorKind::BrokenPipe => return io::Error::from(error.kind()).into(),
        io::ErrorKind::NotFound => "create its directory first",
        io::ErrorKind::StaleNetworkFileHandle => "create it again",
        io::ErrorKind::InvalidInput => "write somewhere else, or give the path that it leads to",
        io::ErrorKind::IsADirectory => "name a file in it",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some space, or write somewhere else"
        }
        _ => "choose a path that you can write to",
    };
    anyhow!("cannot write {}: {error}; {fix}", path.display())
}

pub fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}
