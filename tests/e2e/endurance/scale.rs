//! Twenty minutes of classes that come and go, and thousands of threads.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use vmprof_tests::Workload;

use crate::hotspot::code_cache::check_twins;
use crate::hotspot::jdks;
use crate::support::{Capture, Native, assert_near, read_proc_field, run, signal, vmprof};

const MINUTES: usize = 20;
const READINGS_PER_MINUTE: usize = 6;

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn memory_and_descriptors_stay_flat_while_a_jvm_loads_and_unloads_classes() {
    let (jdk, directory) = (jdks().next().unwrap(), tempfile::tempdir().unwrap());
    let workload = Workload::start(&mut jdk.java("-XX:+UseSerialGC -Xmx32m Churn")).unwrap();
    let modes = ["--every 60s --keep 2 -o series-{n}", "-o single"];
    let mut recorders = modes.map(|mode| {
        let mut command = vmprof(&format!("record --pid {} {mode}", workload.pid()));
        (command.current_dir(&directory).spawn().unwrap(), Vec::new())
    });
    for _ in 0..MINUTES * READINGS_PER_MINUTE {
        sleep(Duration::from_secs(60) / READINGS_PER_MINUTE as u32);
        for (child, readings) in &mut recorders {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().count();
            readings.push((
                read_proc_field(child.id(), "status", "VmRSS:") as f64 / 1024.0,
                descriptors,
            ));
        }
    }
    for (child, _) in &mut recorders {
        signal(child, Signal::INT);
        assert!(child.wait().unwrap().success());
    }
    let peaks = recorders.map(|(_, readings)| {
        let quarters = readings.chunks(readings.len() / 4);
        let peak = |values: &[(f64, usize)]| {
            values.iter().fold((0f64, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)))
        };
        quarters.map(peak).collect::<Vec<_>>()
    });
    modes
        .iter()
        .zip(&peaks)
        .for_each(|(mode, values)| println!("{mode}: MiB and descriptors by quarter {values:.1?}"));
    let single = Capture::record(|command| {
        fs::rename(directory.path().join("single"), command.get_args().last().unwrap()).unwrap();
        String::new()
    });
    let ((right, wrong, twins), report) = (check_twins(&single), &single.report);
    println!("{right} right and {wrong} wrong in {} classes; {:?}", twins.len(), report.samples);
    assert!(
        wrong == 0 && twins.len() > 10_000 && report.counter("classes unloaded").value > 10_000
    );
    assert_near("rate", report.capture.achieved_rate, 997.0, 20.0);
    for peaks in peaks {
        // The first quarter is the warm-up. A reading may catch a file of /proc being read.
        assert!(peaks[3].0 < peaks[1].0 * 1.1 && peaks[3].1 <= peaks[1].1 + 2);
    }
}

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn two_thousand_threads_each_get_their_time() {
    let jdk = jdks().next().unwrap();
    let native = Native::of("c/waits.c");
    for (mut command, function) in
        [(native.command("known 2000"), "potter"), (jdk.java("Blocking 2000"), "Blocking.potter")]
    {
        let workload = Workload::start(&mut command).unwrap();
        let pid = workload.pid().to_string();
        let capture =
            Capture::record(|command| run(command.args(["--off-cpu", "-d", "8s", "--pid", &pid])));
        let (report, waits) = (&capture.report, capture.report.off_cpu.as_ref().unwrap());
        println!(
            "{:?}\n{:?}\n{} bytes",
            report.samples,
            waits.samples,
            capture.file.metadata().unwrap().len()
        );
        assert_near("rate", report.capture.achieved_rate, 997.0, 50.0);
        assert!(
            report.samples.lost == 0
                && report.threads.len() > 1900
                && report.percent_symbolized() > 99.0
        );
        let blocked = waits.symbols.iter().find(|symbol| symbol.name == function).unwrap().total
            as f64
            / 997.0;
        assert_near("seconds blocked", blocked, 2000.0 * 8.0, 2000.0 * 8.0 * 0.05);
    }
}
