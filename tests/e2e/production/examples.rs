//! The commands in the systemd unit and the cron table that the packages carry.

use std::fs;
use std::path::Path;

use super::{Cgroup, as_nobody, files_in, report_on, script, stage};
use crate::support::{Native, run};

/// It must stand in the docs too.
fn example(name: &str) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let text = fs::read_to_string(root.join("packaging").join(name)).unwrap();
    assert!(fs::read_to_string(root.join("docs/production.md")).unwrap().contains(&text));
    text
}

fn assert_one_capture(stage: &Native, least_samples: u64) {
    let [file] = &files_in(&stage.path("kept"))[..] else { panic!("there is not one file") };
    let report = report_on(file, "");
    assert!(report.capture.finished && report.symbol("mix").own > least_samples);
}

#[test]
#[cfg_attr(feature = "no-cgroups", ignore = "needs a writable cgroup hierarchy")]
fn the_systemd_unit_writes_a_series_with_its_capabilities() {
    let (stage, cgroup) = (stage(), Cgroup::create());
    let unit = example("vmprof@.service");
    let setting = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let command = setting("ExecStart=").replace("%i", "shop").replace("%S", "state");
    let user = as_nobody(&setting("AmbientCapabilities=").to_lowercase().replace("cap_", ""));
    run(&mut script(
        &stage,
        &format!(
            r#"mount --bind {} /sys/fs/cgroup
            mkdir -p /sys/fs/cgroup/system.slice/shop.service state/vmprof/shop
            chmod 777 state/vmprof/shop
            env SECONDS=30 native busy >/dev/null &
            echo $! > /sys/fs/cgroup/system.slice/shop.service/cgroup.procs
            {user} {command} &
            until [ -e state/vmprof/shop/*.partial ]; do sleep 0.02; done
            sleep 1; kill $!; wait $!
            mv state/vmprof/shop kept"#,
            cgroup.0.display()
        ),
    ));
    assert_one_capture(&stage, 50);
}

#[test]
fn the_cron_line_writes_a_file() {
    let (stage, table) = (stage(), example("vmprof.cron"));
    let (_, command) = table.lines().last().unwrap().split_once(" root ").unwrap();
    assert!(!command.contains('%'), "cron would end the line there");
    run(&mut script(
        &stage,
        &format!(
            r#"mount -t tmpfs tmpfs /var/lib
            env SECONDS=30 native busy app.jar >/dev/null &
            timeout --preserve-status 60 sh -c '{command}' &
            until [ -e /var/lib/vmprof/*.partial ]; do sleep 0.02; done
            sleep 0.5; kill $!; wait $! || true
            while [ -e /var/lib/vmprof/*.partial ]; do sleep 0.02; done
            mv /var/lib/vmprof kept"#
        ),
    ));
    assert_one_capture(&stage, 250);
}
