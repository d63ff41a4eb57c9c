//! A real terminal: a tmux server of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::{run, vmprof_path};

pub struct Terminal {
    directory: TempDir,
}

impl Terminal {
    /// A shell in an empty directory, with `vmprof` on its path.
    pub fn open() -> Self {
        let terminal = Self { directory: TempDir::new().unwrap() };
        let path = format!("PATH={}:/usr/bin:/bin", vmprof_path().parent().unwrap().display());
        run(terminal.tmux("new-session -d -x 120 -y 30 -c").arg(terminal.directory.path()).args([
            "env",
            &path,
            "PS1=prompt> ",
            "HISTFILE=",
            "bash",
            "--norc",
            "--noprofile",
        ]));
        terminal.wait_for("prompt>");
        terminal
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn tmux(&self, words: &str) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.path("socket"))
            .args(words.split(' '));
        command
    }

    /// Each is the name of a key, or else text.
    pub fn press(&self, keys: &[&str]) {
        run(self.tmux("send-keys").args(keys));
    }

    pub fn enter(&self, line: &str) {
        self.press(&[line, "Enter"]);
    }

    pub fn screen(&self) -> String {
        run(&mut self.tmux("capture-pane -p"))
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, condition: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let screen = self.screen();
            if condition(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "waited in vain; the screen is:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux("kill-server").output();
    }
}
