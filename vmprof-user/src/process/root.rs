//! Files as the target sees them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

/// Opening a FIFO or a device can block or act, so a path is only looked at until its type is known.
pub(super) const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A directory that no path or link can lead out of.
pub struct Root(pub(super) OwnedFd);

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, LOOK, Mode::empty())?))
    }

    /// Only a regular one.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        open_regular(rustix::fs::openat2(&self.0, path, LOOK, Mode::empty(), resolve)?)
    }
}

pub(super) fn open_regular(looked_at: OwnedFd) -> io::Result<File> {
    if !FileType::from_raw_mode(rustix::fs::fstat(&looked_at)?.st_mode).is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", looked_at.as_raw_fd()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_and_a_fifo_is_refused() {
        let outside = tempfile::tempdir().unwrap();
        let (inside, secret) = (outside.path().join("root"), outside.path().join("secret"));
        std::fs::create_dir(&inside).unwrap();
        std::fs::write(&secret, "outside").unwrap();
        std::fs::write(inside.join("secret"), "inside").unwrap();
        symlink("../secret", inside.join("relative")).unwrap();
        symlink(&secret, inside.join("absolute")).unwrap();
        let root = Root::open(&inside).unwrap();
        rustix::fs::mkfifoat(&root.0, "fifo", Mode::RWXU).unwrap();

        let text = |path: &str| root.open_file(Path::new(path)).and_then(io::read_to_string).ok();
        assert_eq!(text("/relative").as_deref(), Some("inside"));
        assert_eq!(["/absolute", "/fifo"].map(text), [None, None]);
    }
}
