//! A target, or vmprof, killed at a random moment.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use vmprof_tests::Workload;

use super::{assert_sane, capped};
use crate::support::{Capture, Native, Report, bpf_programs_of, run, signal, vmprof, wait_until};
use crate::{hotspot, v8};

const ROUNDS: usize = 200;

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn a_target_that_is_killed_gives_a_complete_capture_or_a_refusal() {
    let (native, jdk, node) =
        (Native::build(), hotspot::jdks().next().unwrap(), v8::nodes().next().unwrap());
    let mut commands =
        [jdk.java("Churn"), node.command("--expose-gc churn.js"), native.command("short-threads")];
    let (mut random, mut captures, mut samples, mut named) =
        (fastrand::Rng::with_seed(1), 0, 0, 0.0);
    for round in 0..ROUNDS {
        let mut target =
            commands[round % 3].stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let (file, off_cpu) = (native.path(&round.to_string()), ["", "--off-cpu"][round % 2]);
        let mut command = capped(&format!("record --pid {} {off_cpu} -o", target.id()));
        sleep(Duration::from_millis(random.u64(..100)));
        let recorder = command.arg(&file).stderr(Stdio::piped()).spawn().unwrap();
        sleep(Duration::from_millis(random.u64(..600)));
        target.kill().and_then(|()| target.wait()).unwrap();
        let is_captured = assert_sane(&recorder.wait_with_output().unwrap());
        assert_eq!(file.exists(), is_captured);
        if is_captured {
            let report = Report::parse(&run(vmprof("report --format json").arg(&file)));
            assert!(report.capture.finished);
            named += (report.samples.total - report.samples.missed.values().sum::<u64>()) as f64;
            (captures, samples) = (captures + 1, samples + report.samples.total);
        }
    }
    println!(
        "{captures} of {ROUNDS} gave a capture; {:.2}% of {samples} samples are named",
        100.0 * named / samples as f64
    );
    assert!(captures > ROUNDS / 2);
}

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn a_vmprof_that_is_killed_leaves_no_program_and_only_files_that_open() {
    let jdk = hotspot::jdks().next().unwrap();
    let workload = Workload::start(&mut jdk.java("Steady")).unwrap();
    let (mut random, mut files, mut programs) = (fastrand::Rng::with_seed(1), 0, 0);
    for round in 0..ROUNDS {
        let directory = tempfile::tempdir().unwrap();
        let mode = ["", "--off-cpu", "--every 1s"][round % 3];
        let mut command = vmprof(&format!("record --pid {} {mode} -o capture", workload.pid()));
        let mut child = command.current_dir(&directory).spawn().unwrap();
        sleep(Duration::from_millis(random.u64(..1400)));
        // Stopped, it loads no more while its programs are listed.
        signal(&child, Signal::STOP);
        let ids = bpf_programs_of(&child);
        child.kill().and_then(|()| child.wait()).unwrap();
        wait_until(|| {
            !aya::programs::loaded_programs()
                .flatten()
                .any(|program_info| ids.contains(&program_info.id()))
        });
        programs += ids.len();
        let left = std::fs::read_dir(&directory).unwrap().map(Result::unwrap);
        for file in left.filter(|file| file.file_name().to_string_lossy().starts_with("capture")) {
            Report::parse(&run(vmprof("report --format json").arg(file.path())));
            files += 1;
        }
    }
    println!("{ROUNDS} kills: all {programs} programs went, and all {files} files open");
    assert!(files > ROUNDS / 2 && programs > ROUNDS);
    assert!(Capture::attach(&workload, 0.5).report.symbol("Steady.parse").own > 0);
}
