//! Under `sudo`, results and launched commands are the caller's.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::process::Command;

use super::{NOBODY, as_nobody, files_in, script, stage};
use crate::support::{assert_refused, run, vmprof};

const UNTRACKED_EXEC: u32 = 4321;

#[test]
fn files_are_the_callers_and_private_and_a_command_runs_as_the_caller() {
    let stage = stage();
    fs::create_dir(stage.path("out")).unwrap();
    // The real sudo, with a rule that only this namespace sees.
    let sudo = format!("{} sudo -n $PWD/vmprof", as_nobody(""));
    let text = format!(
        r#"for place in /etc/sudoers.d /run; do mount -t tmpfs -o mode=755 tmpfs $place; done
        printf 'Defaults !fqdn, !pam_session, !syslog\nnobody ALL=NOPASSWD: ALL\n' > /etc/sudoers.d/test
        {sudo} --save out/a.vmprof -o out/a.html -- sh -c 'id -u; id -G; echo $USER $HOME'
        {sudo} record --every 1s -o 'out/b-{{n}}' -- true
        {sudo} report out/a.vmprof -o out/c.json"#
    );
    assert_eq!(
        run(&mut script(&stage, &text)),
        format!("{NOBODY}\n{NOBODY}\nnobody /nonexistent\n")
    );
    let files = files_in(&stage.path("out"));
    assert_eq!(files.len(), 4, "{files:?}");
    for stat in files.iter().map(|file| file.metadata().unwrap()) {
        assert_eq!((stat.uid(), stat.gid(), stat.mode() & 0o777), (NOBODY, NOBODY, 0o600));
    }
}

#[test]
fn nothing_is_written_through_a_link_or_a_pipe_of_another_user() {
    let stage = stage();
    fs::create_dir(stage.path("secret")).unwrap();
    fs::write(stage.path("secret/file"), "untouched").unwrap();
    run(Command::new("mkfifo").args([stage.path("pipe"), stage.path("secret/pipe")]));
    chown(stage.path("pipe"), Some(UNTRACKED_EXEC), None).unwrap();
    let link = |name: &str, to: &str, owner| {
        symlink(to, stage.path(name))
            .and_then(|()| lchown(stage.path(name), Some(owner), None))
            .unwrap()
    };
    let planted = [
        ("to-file", "secret/file"),
        ("to-nothing", "secret/new"),
        ("to-pipe", "secret/pipe"),
        ("to-folder", "secret"),
    ];
    planted.into_iter().for_each(|(name, to)| link(name, to, UNTRACKED_EXEC));
    link("own", "to-folder", NOBODY);
    let with = |option: &str, path: &str| {
        let mut command = vmprof(option);
        command.arg(stage.path(path)).args(["--", "true"]);
        command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())));
        command
    };
    for path in ["to-file", "to-nothing", "to-pipe", "to-folder/file", "own/file", "pipe"] {
        for option in ["-o", "--save", "record -o"] {
            assert_refused(
                &mut with(option, path),
                "belongs to another user",
                "write somewhere else",
            );
        }
    }
    assert_refused(
        &mut with("record --every 1s -o", "to-folder/{n}"),
        "another user",
        "somewhere else",
    );
    assert_eq!(files_in(&stage.path("secret")).len(), 2);
    assert_eq!(fs::read(stage.path("secret/file")).unwrap(), b"untouched");

    link("trusted", "secret", NOBODY);
    run(&mut with("record -o", "trusted/capture"));
    assert!(stage.path("secret/capture").exists());
}
