//! Reads a process from outside: its memory, mappings, files and CPU usage.
//!
//! Nothing here stops, signals or writes to the process, and everything that it returns is untrusted.

mod cached_memory;
mod clock;
mod directory;
mod handle;
mod live_memory;
pub mod maps;
mod pidfd_poller;
mod raw_sample;
mod read_ahead;
mod root;
pub mod service_identity;
mod sudo_user;
pub mod usage;

pub use self::cached_memory::CachedMemory;
pub use self::clock::monotonic_nanos;
pub use self::handle::{Process, ProcessCredentials, list_pids, read_command, read_parent_pid};
pub use self::pidfd_poller::PidfdPoller;
pub use self::raw_sample::RawSample;
pub use self::read_ahead::ReadAheadBuffer;
pub use self::root::Root;
pub use self::sudo_user::SudoUser;
