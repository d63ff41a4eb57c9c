//! Follows the name of one thread over time.
//!
//! Each sample has the kernel's name (`comm`) as it was then, but only its first 15 bytes. The
//! runtime's name is complete, but is read up to a drain later, when it may have changed.

/// How often the runtime's name is read again.
const POLL_NANOS: u64 = 20_000_000;
/// The limit of the backoff for a thread that the runtime has no name for.
const MAX_POLL_NANOS: u64 = 2_000_000_000;
const MAX_COMM_BYTES: usize = 15;

/// What a sample did to the name of its thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameChange {
    None,
    /// The new name holds for earlier samples too.
    Corrected,
    /// The new name holds from this sample on.
    Renamed,
}

#[derive(Default)]
pub struct ThreadName {
    pub text: String,
    comm: Option<Vec<u8>>,
    /// Whether `comm` has changed, which shows that it follows the thread's name.
    comm_follows_name: bool,
    has_runtime_name: bool,
    /// A name and the time at which it was read. It holds only for later samples.
    pending: Option<(String, u64)>,
    next_poll: u64,
    poll_interval: u64,
}

impl ThreadName {
    /// Updates the name for a sample taken at `time`. `read_runtime_name` is called only when a read
    /// is due, and returns the runtime's name, if any, with the current time.
    pub fn update(
        &mut self,
        time: u64,
        comm: &[u8],
        read_runtime_name: impl FnOnce() -> (Option<String>, u64),
    ) -> NameChange {
        let is_new_comm = self.comm.as_deref() != Some(comm);
        if !is_new_comm {
            if let Some((name, _)) = self.pending.take_if(|(_, read_at)| *read_at <= time) {
                return self.set_text(name, NameChange::Renamed);
            }
            if time < self.next_poll {
                return NameChange::None;
            }
        }
        let (name, read_at) = read_runtime_name();
        self.poll_interval = if name.is_some() || is_new_comm {
            POLL_NANOS
        } else {
            (2 * self.poll_interval).min(MAX_POLL_NANOS)
        };
        self.next_poll = read_at + self.poll_interval;
        if is_new_comm {
            self.comm_follows_name |= self.comm.replace(comm.to_vec()).is_some();
            self.pending = None;
        }
        let name = name.filter(|name| !self.comm_follows_name || abbreviates(comm, name));
        let had_runtime_name = self.has_runtime_name;
        self.has_runtime_name = name.is_some() || had_runtime_name && !is_new_comm;
        match name {
            Some(name) if is_new_comm => self.set_text(name, NameChange::Renamed),
            None if is_new_comm => {
                self.set_text(String::from_utf8_lossy(comm).into_owned(), NameChange::Renamed)
            }
            Some(name) if !had_runtime_name => self.set_text(name, NameChange::Corrected),
            Some(name) => {
                self.pending = (name != self.text).then_some((name, read_at));
                NameChange::None
            }
            None => NameChange::None,
        }
    }

    fn set_text(&mut self, text: String, change: NameChange) -> NameChange {
        if text == self.text {
            return NameChange::None;
        }
        self.text = text;
        change
    }
}

/// Returns whether `comm` is `name`, cut at its end or with `..` in place of its middle.
fn abbreviates(comm: &[u8], name: &str) -> bool {
    let name = name.as_bytes();
    if comm.len() < MAX_COMM_BYTES {
        return name == comm;
    }
    let has_same_ends =
        |index| name.starts_with(&comm[..index]) && name.ends_with(&comm[index + 2..]);
    name.starts_with(comm) || memchr::memmem::find(comm, b"..").is_some_and(has_same_ends)
}

#[cfg(test)]
mod tests {
    use super::NameChange::{Corrected, Renamed};
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// Each sample is its time in milliseconds, its `comm`, and the runtime's name 10 ms later.
    fn follow(samples: &[(u64, &str, Option<&str>)]) -> Vec<(u64, NameChange, String)> {
        let (mut name, mut changes) = (ThreadName::default(), Vec::new());
        for &(millis, comm, runtime_name) in samples {
            let read = || (runtime_name.map(str::to_owned), (millis + 10) * MILLISECOND);
            let change = name.update(millis * MILLISECOND, comm.as_bytes(), read);
            changes
                .extend((change != NameChange::None).then(|| (millis, change, name.text.clone())));
        }
        changes
    }

    #[test]
    fn first_runtime_name_corrects_comm() {
        let changes = follow(&[(0, "java", None), (50, "java", Some("main"))]);
        assert_eq!(changes, [(0, Renamed, "java".into()), (50, Corrected, "main".into())]);
    }

    #[test]
    fn comm_overrides_name_that_was_read_too_late() {
        let changes = follow(&[
            (0, "idle", Some("idle")),
            (1, "export", Some("idle")),
            (50, "export", Some("idle")),
            (70, "export", Some("idle")),
            (71, "import-customer", Some("import-customers")),
        ]);
        let names: Vec<_> = changes.iter().map(|(millis, _, name)| (*millis, &**name)).collect();
        assert_eq!(names, [(0, "idle"), (1, "export"), (71, "import-customers")]);
    }

    #[test]
    fn rename_without_comm_applies_only_after_it_was_read() {
        let changes = follow(&[
            (0, "java", Some("first")),
            (50, "java", Some("second")),
            (55, "java", Some("second")),
            (60, "java", Some("second")),
        ]);
        assert_eq!(changes, [(0, Renamed, "first".into()), (60, Renamed, "second".into())]);
    }
}
