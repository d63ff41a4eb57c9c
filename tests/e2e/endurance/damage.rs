//! Memory and files that are overwritten at random.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use vmprof::process::monotonic_nanos;
use vmprof::profile::file;
use vmprof_tests::Workload;

use super::{assert_sane, capped};
use crate::listed::blank_jit::{BlankJit, append};
use crate::support::{Native, wait_until};
use crate::{hotspot, v8};

fn damaged(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..1 << random.u32(..6) {
        let (place, byte) = (random.usize(..bytes.len()), random.u8(..));
        bytes[place] = random.choice([byte, 0, 0x7f, 0xff]).unwrap();
    }
    if random.u8(..4) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

/// Overwrites words that are in use in the test's own VM, as a wild pointer in it would.
fn corrupt_memory(workload: &Workload, words: usize, random: &mut Rng) -> Option<()> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", workload.pid())).ok()?;
    let writable = maps.lines().filter(|line| line.contains(" rw") && line.contains("p "));
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let ranges: Vec<_> = writable.filter_map(range).collect();
    let memory = File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/{}/mem", workload.pid()))
        .ok()?;
    let (mut left, mut last) = (words, 0u64);
    while left > 0 {
        let range = random.choice(&ranges)?;
        let (place, mut word) = (random.u64(range.clone()) & !7, [0; 8]);
        memory.read_exact_at(&mut word, place).ok()?;
        let old = u64::from_ne_bytes(word);
        if old != 0 {
            let fault_injection =
                [0, u64::MAX, place, last, old ^ 1 << random.u32(..64), random.u64(..)];
            memory.write_all_at(&random.choice(fault_injection)?.to_ne_bytes(), place).ok()?;
            (left, last) = (left - 1, old);
        }
    }
    Some(())
}

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn a_vm_whose_structures_are_scribbled_over_makes_no_command_crash_or_hang() {
    let (jdk, node) = (hotspot::jdks().next().unwrap(), v8::nodes().next().unwrap());
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let java = jdk.java("-Xmx32m -XX:+SuppressFatalErrorMessage -XX:+PerfDisableSharedMem Churn");
    let (mut commands, mut runs, mut results) =
        ([java, node.command("--expose-gc churn.js")], 0, 0);
    for round in 0..40 {
        let workload =
            Workload::start(commands[round % 2].current_dir(&directory).stderr(Stdio::null()))
                .unwrap();
        let on_target = |words: &str| capped(&format!("{words} --pid {}", workload.pid()));
        let (file, pid) = (
            directory.path().join(round.to_string()),
            Pid::from_raw(workload.pid() as i32).unwrap(),
        );
        let mut recorder = on_target("--off-cpu -d 1s -o /dev/null");
        let recorder = recorder.arg("--save").arg(&file).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| file.exists());
        sleep(Duration::from_millis(200));
        // In half of the rounds it is stopped first, so that it lasts until everything has read it.
        let is_stopped = round % 4 < 2;
        if is_stopped {
            kill_process(pid, Signal::STOP).unwrap();
            corrupt_memory(&workload, 100 << (round / 4), &mut random).unwrap();
        }
        for _ in (0..50).take_while(|_| !is_stopped) {
            corrupt_memory(&workload, 10, &mut random);
            sleep(Duration::from_millis(10));
        }
        assert!(assert_sane(&recorder.wait_with_output().unwrap()));
        for words in ["--off-cpu -d 100ms", "zone", "counters -d 50ms", "shapes", "doctor"]
            .iter()
            .filter(|_| is_stopped)
        {
            runs += 1;
            results += u32::from(assert_sane(&on_target(words).output().unwrap()));
        }
    }
    println!(
        "40 captures finished; of {runs} later commands, {results} gave a result and the others a message"
    );
}

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn damaged_captures_are_refused_or_read() {
    let (capture, mut random) = (Native::build().attach("allocate", 2.0), Rng::with_seed(1));
    let good = fs::read(&capture.file).unwrap();
    let (all_samples, mut opened) = (file::read(&good[..]).unwrap().samples, 0);
    let first_chunk_end = 20 + u32::from_le_bytes(good[12..16].try_into().unwrap()) as usize;
    for format in ["text", "json", "html", "folded", "firefox"].repeat(200) {
        let is_only_cut = random.u8(..4) == 0;
        let bytes = if is_only_cut {
            good[..random.usize(first_chunk_end..=good.len())].to_vec()
        } else {
            damaged(&good, &mut random)
        };
        fs::write(&capture.file, &bytes).unwrap();
        let output = capped(&format!("report --format {format}")).arg(&capture.file).output();
        let has_opened = assert_sane(&output.unwrap());
        assert!(has_opened || !is_only_cut, "a file cut after {} bytes was refused", bytes.len());
        assert!(!has_opened || all_samples.starts_with(&file::read(&bytes[..]).unwrap().samples));
        opened += u32::from(has_opened);
    }
    println!("of 1000 damaged captures, {opened} opened up to a cut, and the others were refused");
    assert!((200..400).contains(&opened));
}

#[test]
#[ignore = "slow; run it with `cargo xtask endurance`"]
fn damaged_perf_maps_and_jitdumps_never_cost_the_capture() {
    let (mut jit, mut random, mut named) = (BlankJit::start(), Rng::with_seed(1), 0);
    let dump = jit.start_dump(0);
    let loads =
        (0..8).flat_map(|slot| jit.load(monotonic_nanos(), slot, &format!("function {slot}")));
    let records: Vec<_> = fs::read(&dump).unwrap().into_iter().chain(loads).collect();
    let lines: String = (0..8).map(|slot| jit.line(slot, &format!("function {slot}"))).collect();
    for round in 0..200 {
        let files = [(jit.map_path(), lines.as_bytes()), (dump.clone(), &records)];
        files.iter().for_each(|(path, _)| fs::write(path, "").unwrap());
        append(&files[round % 2].0, &damaged(files[round % 2].1, &mut random));
        let file = jit.directory.path().join(round.to_string());
        let mut command = capped(&format!("--pid {} -d 150ms --save", jit.pid));
        let child =
            command.arg(&file).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| file.exists());
        (0..8).for_each(|slot| jit.run(slot, 5));
        let output = child.wait_with_output().unwrap();
        assert!(assert_sane(&output));
        named += u32::from(String::from_utf8_lossy(&output.stdout).contains("function "));
    }
    println!("all 200 captures finished, and {named} still had names from the damaged list");
    assert!(named > 100);
}
