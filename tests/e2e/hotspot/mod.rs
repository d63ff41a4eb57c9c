//! HotSpot, on each JDK in `VMPROF_TEST_JDKS`.

pub mod code_cache;
mod counters;
mod inlining;
mod kotlin;
mod mixed_stacks;
mod redefinition;
mod shapes;
mod shares;

use vmprof_tests::{Jdk, Workload};

use crate::support::Capture;

const DEBUG_NON_SAFEPOINTS: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

pub fn jdks() -> impl Iterator<Item = Jdk> {
    let homes = std::env::var_os("VMPROF_TEST_JDKS")
        .expect("VMPROF_TEST_JDKS is not set; use `cargo xtask test`");
    let homes: Vec<_> = std::env::split_paths(&homes).collect();
    homes
        .into_iter()
        .map(|home| Jdk::at(&home).unwrap())
        .inspect(|jdk| println!("JDK {}", jdk.release))
}

fn start(jdk: &Jdk, words: &str) -> Workload {
    println!("java {words}");
    Workload::start(&mut jdk.java(words)).unwrap()
}

fn attach(jdk: &Jdk, words: &str, seconds: f64) -> Capture {
    Capture::attach(&start(jdk, words), seconds)
}

fn collectors(jdk: &Jdk) -> Vec<&'static str> {
    let mut flags = vec!["-XX:+UseG1GC", "-XX:+UseParallelGC", "-XX:+UseSerialGC"];
    // JDK 11's ZGC is experimental, and unloads no classes.
    flags.extend((jdk.release >= 17).then_some("-XX:+UseZGC"));
    flags.extend((jdk.release == 21).then_some("-XX:+UseZGC -XX:+ZGenerational"));
    flags
}

#[test]
fn corrupted_reads_do_not_panic_or_hang() {
    jdks().for_each(|jdk| {
        crate::support::fault_injection::assert_survives_corrupted_reads(&start(&jdk, "Shop"))
    });
}
