//! Sleeping until a process ends.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{Timespec, epoll};

use super::handle::Process;

const FLAGS: epoll::EventFlags = epoll::EventFlags::IN.union(epoll::EventFlags::ET);
const ALARM: u64 = u64::MAX;

pub struct PidfdPoller {
    epoll: OwnedFd,
    ready: Vec<epoll::Event>,
}

impl PidfdPoller {
    /// `alarm` too ends a wait, each time that it is signalled.
    pub fn new(alarm: BorrowedFd) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, alarm, epoll::EventData::new_u64(ALARM), FLAGS)?;
        Ok(Self { epoll, ready: Vec::with_capacity(256) })
    }

    /// For as long as it is open.
    pub fn add_process(&self, process: &Process) -> rustix::io::Result<()> {
        let pid = epoll::EventData::new_u64(process.pid().into());
        epoll::add(&self.epoll, process.get_exit_signal(), pid, FLAGS | epoll::EventFlags::ONESHOT)
    }

    /// Gives the processes that have ended.
    pub fn wait(&mut self, nanos: u64) -> Result<Vec<u32>> {
        let timeout = Timespec::try_from(Duration::from_nanos(nanos))?;
        let ready = rustix::buffer::spare_capacity(&mut self.ready);
        match epoll::wait(&self.epoll, ready, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self.ready.drain(..).filter_map(|event| event.data.u64().try_into().ok()).collect())
    }
}
