//! The directory that results go to. It is held open, and as root it is reached through no link
//! that another user could have planted.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use crate::process::SudoUser;

const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PRIVATE_MODE: u32 = 0o600;
/// As in the kernel.
const MAX_LINKS: u32 = 40;

pub struct Directory {
    handle: OwnedFd,
    /// As it was given.
    pub path: PathBuf,
}

impl Directory {
    /// Gives the directory of `path`, and the name in it.
    pub fn for_path(path: &Path) -> io::Result<(Self, &OsStr)> {
        let name =
            path.file_name().filter(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()));
        let Some((parent, name)) = path.parent().zip(name) else {
            return Err(path.metadata().err().unwrap_or_else(|| Errno::ISDIR.into()));
        };
        Ok((Self { handle: follow_links(CWD, parent, &mut 0)?, path: parent.to_owned() }, name))
    }

    /// Returns this directory or, if it has been removed, the one that has its path now.
    pub fn reopen_if_removed(self: &Arc<Self>) -> io::Result<Arc<Self>> {
        if rustix::fs::fstat(&self.handle)?.st_nlink > 0 {
            return Ok(self.clone());
        }
        match follow_links(CWD, &self.path, &mut 0) {
            Ok(handle) if rustix::fs::fstat(&handle)?.st_nlink > 0 => {
                Ok(Arc::new(Self { handle, path: self.path.clone() }))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::new(
                io::ErrorKind::StaleNetworkFileHandle,
                "its directory was removed while vmprof ran",
            )),
        }
    }

    /// Of the entry itself, even if it is a link.
    pub fn stat(&self, name: &OsStr) -> Option<Stat> {
        rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// The pipe or device that `name` leads to. `None` if it is a file to make or to replace.
    pub fn open_stream(&self, name: &OsStr) -> io::Result<Option<File>> {
        let Some(entry) = self.stat(name) else { return Ok(None) };
        // These stand for descriptors that vmprof was given, whatever is behind them.
        let is_given = ["/dev/fd", "/proc/self/fd"].map(Path::new).contains(&&*self.path)
            || self.path == Path::new("/dev") && get_file_type(&entry).is_symlink();
        let end = match follow_links(self.handle.as_fd(), name.as_ref(), &mut 0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_given => return Ok(None),
            end => end?,
        };
        let stat = rustix::fs::fstat(&end)?;
        if !is_given && get_file_type(&stat).is_file() {
            return Ok(None);
        }
        if !is_given && get_file_type(&stat).is_fifo() {
            check_owner(&stat, name, "pipe")?;
        }
        File::options().append(true).open(get_path(&end)).map(Some)
    }

    /// Creates `name`, which will be renamed to `final_name`. Its mode is 600, less any permission
    /// that an existing `final_name` lacks. Under `sudo`, the file belongs to the caller.
    pub fn create(&self, name: &OsStr, final_name: &OsStr) -> io::Result<File> {
        let caller = SudoUser::from_environment();
        let replaced_mode = self.stat(final_name).map_or(PRIVATE_MODE, |stat| stat.st_mode);
        let mode = Mode::from_raw_mode(PRIVATE_MODE & replaced_mode);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.handle, name, flags, mode)?;
        if let Some(SudoUser { user, group }) = caller
            && let Err(error) = rustix::fs::fchown(&file, Some(user), Some(group))
        {
            log::warn!("the file in {} stays root's: {error}", self.path.display());
        }
        Ok(file.into())
    }

    pub fn open(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.handle, name, flags, Mode::empty())?.into())
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    pub fn list_names(&self) -> io::Result<Vec<OsString>> {
        std::fs::read_dir(get_path(&self.handle))?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// To `name` or, if that is taken, the same with a number before its extension. It gives which.
    pub fn rename_beside(&self, from: &OsStr, name: &OsStr) -> io::Result<OsString> {
        let (extension, handle) = (Path::new(name).extension().unwrap_or_default(), &self.handle);
        let numbered = (2..).map(|number| {
            let mut ending = OsString::from(number.to_string());
            ending.extend([".".as_ref(), extension].into_iter().filter(|_| !extension.is_empty()));
            Path::new(name).with_extension(ending).into_os_string()
        });
        for to in
            [name.to_owned()].into_iter().chain(numbered).filter(|text| self.stat(text).is_none())
        {
            match rustix::fs::renameat_with(handle, from, handle, &to, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => continue,
                // NFS has no such flag.
                Err(Errno::INVAL) => self.rename(from, &to)?,
                renamed => renamed?,
            }
            return Ok(to);
        }
        Err(Errno::EXIST.into())
    }
}

fn get_file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn get_path(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

/// One name at a time, so that nothing can be swapped between the check and the step.
fn follow_links(start: BorrowedFd, path: &Path, links: &mut u32) -> io::Result<OwnedFd> {
    let look = |at: BorrowedFd, name: &OsStr, flags| {
        rustix::fs::openat(at, name, LOOK | flags, Mode::empty())
    };
    let first = if path.has_root() { "/" } else { "." };
    let mut here = look(start, first.as_ref(), OFlags::empty())?;
    for name in path {
        let next = look(here.as_fd(), name, OFlags::NOFOLLOW)?;
        let stat = rustix::fs::fstat(&next)?;
        if !get_file_type(&stat).is_symlink() {
            here = next;
            continue;
        }
        check_owner(&stat, name, "link")?;
        *links += 1;
        here = if *links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        } else if rustix::fs::fstatfs(&next)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
            // Its text is no path.
            look(here.as_fd(), name, OFlags::empty())?
        } else {
            let text = rustix::fs::readlinkat(&next, "", Vec::new())?.into_bytes();
            follow_links(here.as_fd(), OsString::from_vec(text).as_ref(), links)?
        };
    }
    Ok(here)
}

fn check_owner(stat: &Stat, name: &OsStr, what: &str) -> io::Result<()> {
    let is_callers = SudoUser::from_environment()
        .is_some_and(|sudo_user| sudo_user.user.as_raw() == stat.st_uid);
    if !rustix::process::geteuid().is_root() || stat.st_uid == 0 || is_callers {
        return Ok(());
    }
    let cause = format!("{} is a {what} that belongs to another user", name.display());
    Err(io::Error::new(io::ErrorKind::InvalidInput, cause))
}
