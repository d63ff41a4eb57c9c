//! Starts a command so that it is a target from its first instruction.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use vmprof_common::CaptureSpec;

use crate::bpf::Targets;
use crate::process::SudoUser;
use crate::runtime::list_launch_options;

const SHUTDOWN_WAIT: Duration = Duration::from_secs(5);

/// Asked to end when it is dropped, so that `-d` and errors leave nothing running.
pub struct ChildProcess(Child);

impl ChildProcess {
    #[expect(unsafe_code, reason = "only the child knows its PID before it calls exec")]
    pub fn start(
        words: &[OsString],
        output_to_stderr: bool,
        descriptor_limit: Rlimit,
        targets: &Targets,
    ) -> Result<Self> {
        let (program, arguments) =
            words.split_first().context("no command to run; give one after --")?;
        let mut command = Command::new(program);
        command.args(arguments);
        command.envs(list_launch_options().map(|options| (options.variable, options.get_value())));
        if output_to_stderr {
            command.stdout(io::stderr());
        }
        let mut targets = targets.duplicate()?;
        let caller = SudoUser::from_environment();
        let account = caller.map(|sudo_user| sudo_user.look_up_account());
        command.envs(account.iter().flat_map(|account| account.environment.clone()));
        let enrol = move || {
            let capture_spec =
                CaptureSpec { stage: CaptureSpec::BEFORE_EXEC, ..CaptureSpec::default() };
            targets.set(std::process::id(), capture_spec).map_err(io::Error::other)?;
            // The command gets none of vmprof's privileges.
            rustix::process::setrlimit(Resource::Nofile, descriptor_limit)?;
            rustix::thread::clear_ambient_capability_set()?;
            if let Some((caller, account)) = caller.zip(account.as_ref()) {
                rustix::thread::set_thread_groups(&account.groups)?;
                rustix::thread::set_thread_gid(caller.group)?;
                rustix::thread::set_thread_uid(caller.user)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls, and allocates nothing unless one fails.
        unsafe { command.pre_exec(enrol) };
        let child = command.spawn().map_err(|error| {
            anyhow!("cannot run {}: {error}; check its name and PATH", program.display())
        })?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok()?
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if self.poll_exit_status().is_some()
            || rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM).is_err()
        {
            return;
        }
        let deadline = Instant::now() + SHUTDOWN_WAIT;
        while self.poll_exit_status().is_none() {
            if Instant::now() > deadline {
                return log::warn!("process {} ignored SIGTERM and is still running", self.pid());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
