//! What an operator needs: groups of processes, containers, few privileges, and series of files.

mod containers;
mod doctor;
mod examples;
mod identity;
mod kernels;
mod off_cpu;
mod privileges;
mod removed_output;
mod secrets;
mod series;
mod sudo;
mod targets;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Native, Report, run, vmprof, vmprof_path};

const NOBODY: u32 = 65534;

/// A directory that any user can use, with the native workload and a copy of vmprof.
fn stage() -> Native {
    let native = Native::build();
    fs::set_permissions(&native.directory, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(vmprof_path(), native.path("vmprof")).unwrap();
    native
}

/// A shell script on the stage, in PID and mount namespaces of its own: there `--name` can see no
/// other process, and none outlives the script. `busy SECONDS MODE…` runs the native workload.
fn script(stage: &Native, text: &str) -> Command {
    let prelude = r#"set -e
        PATH=$PWD:$PATH:/usr/sbin:/sbin
        busy() { seconds=$1; shift; env SECONDS=$seconds native "${@:-busy}" >/dev/null; }
        await() { until [ -e "$1" ]; do sleep 0.02; done; }"#;
    fs::write(stage.path("script"), format!("{prelude}\n{text}\n")).unwrap();
    let mut command = Command::new("timeout");
    command.args("-s KILL 60 unshare --pid --fork --mount-proc --kill-child sh script".split(' '));
    command.current_dir(&stage.directory);
    command
}

/// The words that run a command as nobody, with these capabilities.
fn as_nobody(capabilities: &str) -> String {
    let added: String = capabilities.split_whitespace().map(|text| format!(",+{text}")).collect();
    format!(
        "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps -all{added} --ambient-caps -all{added}"
    )
}

pub fn report_on(file: &Path, options: &str) -> Report {
    Report::parse(&run(vmprof(&format!("report --format json {options}")).arg(file)))
}

/// In the order of their names.
fn files_in(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|dir| dir.unwrap().path()).collect();
    files.sort();
    files
}

/// A new cgroup, removed with those below it when this is dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    fn create() -> Self {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];
        let group = roots.map(Path::new).into_iter().find_map(|root| {
            let group = root.join(format!("vmprof-test-{}", std::process::id()));
            (root.join("cgroup.procs").exists() && fs::create_dir(&group).is_ok()).then_some(group)
        });
        Self(group.expect("no cgroup can be made here"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = Command::new("find").arg(&self.0).args(["-type", "d", "-delete"]).status();
    }
}
