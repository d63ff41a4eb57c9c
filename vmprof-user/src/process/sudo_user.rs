//! The user who ran vmprof through `sudo`.

use std::ffi::OsString;

use rustix::process::{Gid, Uid};
use uzers::os::unix::UserExt;

#[derive(Clone, Copy)]
pub struct SudoUser {
    pub user: Uid,
    pub group: Gid,
}

pub struct UserAccount {
    pub groups: Vec<Gid>,
    /// The variables that `sudo` changed to root's.
    pub environment: Vec<(&'static str, OsString)>,
}

impl SudoUser {
    /// `None` unless vmprof is root on another user's behalf.
    pub fn from_environment() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        let (user, group) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        (rustix::process::getuid().is_root() && !user.is_root()).then_some(Self { user, group })
    }

    /// Returns no supplementary groups and no variables for a user that the system's database lacks.
    pub fn look_up_account(self) -> UserAccount {
        let Some(user) = uzers::get_user_by_uid(self.user.as_raw()) else {
            return UserAccount { groups: Vec::new(), environment: Vec::new() };
        };
        let groups = user.groups().unwrap_or_default();
        let variables = [
            ("USER", user.name()),
            ("LOGNAME", user.name()),
            ("HOME", user.home_dir().as_os_str()),
            ("SHELL", user.shell().as_os_str()),
        ];
        let variables = variables.into_iter().filter(|(_, value)| !value.is_empty());
        UserAccount {
            groups: groups.iter().map(|group| Gid::from_raw(group.gid())).collect(),
            environment: variables.map(|(name, value)| (name, value.to_owned())).collect(),
        }
    }
}
