//! `vmprof shapes`, against `jcmd GC.class_histogram` and the workload's own declarations.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Signal, kill_process};
use vmprof::arch::Address;
use vmprof::binary::ModuleCache;
use vmprof::process::Process;
use vmprof::unwind::AddressSpace;
use vmprof_tests::{Jdk, Workload};

use super::{jdks, start};
use crate::support::{Shapes, assert_refused, fault_injection, run, vmprof};

const COLLECTORS: [&str; 3] = ["-XX:+UseG1GC", "-XX:+UseParallelGC", "-XX:+UseSerialGC"];

/// Objects and bytes, by the JVM's own names. It collects first.
fn histogram(jdk: &Jdk, workload: &Workload) -> impl Fn(&str) -> (u64, u64) + use<> {
    let table =
        run(jdk.tool("jcmd").args(["-J-Xint", &workload.pid().to_string(), "GC.class_histogram"]));
    move |name| {
        let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|row| row.get(3) == Some(&name)).unwrap();
        (row[1].parse().unwrap(), row[2].parse().unwrap())
    }
}

fn assert_equal_to_histogram(jdk: &Jdk, flags: &str) {
    let workload = start(jdk, &format!("{flags} Planted 100 collect"));
    let (ours, theirs) = (Shapes::of(&workload, ""), histogram(jdk, &workload));
    assert!(!ours.approximate && ours.dead_objects == "may_be_included");
    let reference = if flags.contains("-UseCompressedOops") { 8 } else { 4 };
    for (name, internal, averages) in [
        ("Planted$Point", "Planted$Point", [[reference, 0, 0], [12, 0, 0]]),
        ("Planted$Pixel", "Planted$Pixel", [[3 * reference, 0, 0], [15, 0, 0]]),
        ("Planted$Sparse[]", "[LPlanted$Sparse;", [[0, 16 * reference, 3 * reference], [0; 3]]),
    ] {
        let shape = ours.named(name);
        assert_eq!(
            ((shape.objects, shape.bytes), shape.averages()),
            (theirs(internal), averages),
            "{name}"
        );
    }
    assert!(ours.named("long[]").bytes > 24_000_000);
}

/// Threads' allocation buffers are partly filled, and nothing has been collected.
fn assert_fresh_objects_are_found(jdk: &Jdk, collector: &str) {
    let shapes = Shapes::of(&start(jdk, &format!("{collector} -Xmn200m Planted 100 fresh")), "");
    assert!(!shapes.approximate);
    assert_eq!(
        ["Planted$Pixel", "Planted$Point"].map(|text| shapes.named(text).objects),
        [100_000, 110_000]
    );
}

fn assert_overlap_is_stated(jdk: &Jdk) {
    // It collects hundreds of times a second, far more often than its heap can be walked.
    let busy = start(jdk, "-XX:+UseSerialGC -Xmn2m -Xmx400m Planted 1000 churn");
    let shapes = Shapes::of(&busy, "");
    drop(busy);
    assert!(shapes.approximate && shapes.overlapped_by_collection);
    assert_eq!(shapes.named("Planted$Pixel").objects, 1_000_000);
}

fn assert_other_collectors_are_refused(jdk: &Jdk) {
    let (flag, name) = if jdk.release < 17 { ("ConcMarkSweep", "CMS") } else { ("Z", "ZGC") };
    let refused = start(jdk, &format!("-XX:+Use{flag}GC Planted 1 fresh"));
    let output = vmprof(&format!("shapes --pid {}", refused.pid())).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1));
    assert!(message.contains(name) && message.contains("-XX:+UseG1GC"), "{message}");
}

/// Changes the memory of the test's own stopped JVM to that of a layout that vmprof does not know.
fn assert_unknown_layouts_are_refused(jdk: &Jdk) {
    let workload = start(jdk, "-XX:+UseSerialGC Planted 10 collect");
    kill_process(Pid::from_raw(workload.pid() as i32).unwrap(), Signal::STOP).unwrap();
    let process = Process::open(workload.pid()).unwrap();
    let space = AddressSpace::open(&process, &mut ModuleCache::default()).unwrap();
    let (_, library) = space.find_vm().unwrap();
    let memory = File::options().write(true).open(format!("/proc/{}/mem", workload.pid())).unwrap();
    let write = |address: Address, bytes: &[u8]| memory.write_all_at(bytes, address.0).unwrap();
    let mut command = vmprof(&format!("shapes --pid {}", workload.pid()));

    let flag_name = "UseCompressedClassPointers";
    write(library.find_variable(flag_name).unwrap(), &[0]);
    assert_refused(&mut command, "could be decoded", "GC.class_histogram");

    // As in JDK 27, there is now no flag of that name.
    let flag_address = library.find_variable(flag_name).unwrap();
    let flags =
        library.find_variable("_ZN7JVMFlag5flagsE").or(library.find_variable("_ZN4Flag5flagsE"));
    let table = space.memory.read_pointer(flags.unwrap()).unwrap();
    let mut slots = (0..).map(|index| table + 8 * index);
    let slot = slots.find(|&slot| space.memory.read_pointer(slot) == Some(flag_address)).unwrap();
    let name =
        [slot + 8, slot.offset(-8)].into_iter().filter_map(|slot| space.memory.read_pointer(slot));
    let mut name =
        name.filter(|&name| space.memory.read_c_string(name).as_deref() == Some(flag_name));
    write(name.next().unwrap(), b"X");
    assert_eq!(Shapes::of(&workload, "").named("Planted$Pixel").objects, 10_000);

    // JDK 8 has HotSpot's own version here.
    if jdk.release > 8 {
        let version =
            library.find_variable("_ZN19Abstract_VM_Version17_vm_major_versionE").unwrap();
        write(version, &27u32.to_ne_bytes());
        assert_refused(&mut command, "JDK 27", "GC.class_histogram");
    }
}

#[test]
fn unknown_heap_layouts_are_refused() {
    jdks().for_each(|jdk| assert_unknown_layouts_are_refused(&jdk));
}

/// All in one, because compiling the workloads takes longer than any of them.
#[test]
fn planted_objects_are_counted_or_the_report_says_why_not() {
    for jdk in jdks() {
        for collector in COLLECTORS {
            assert_equal_to_histogram(&jdk, collector);
            assert_fresh_objects_are_found(&jdk, collector);
        }
        assert_equal_to_histogram(
            &jdk,
            match jdk.release {
                25.. => "-XX:+UseCompactObjectHeaders -XX:ObjectAlignmentInBytes=16",
                _ => "-XX:-UseCompressedOops -XX:-UseCompressedClassPointers",
            },
        );
        if jdk.release >= 21 {
            let shapes = Shapes::of(&start(&jdk, "Planted 1 parked"), "");
            assert!(
                !shapes.approximate && shapes.named("jdk.internal.vm.StackChunk").objects >= 100
            );
        }
        assert_overlap_is_stated(&jdk);
        assert_other_collectors_are_refused(&jdk);
        fault_injection::assert_shapes_survive_corrupted_reads(&start(
            &jdk,
            "-XX:+UseG1GC Planted 1 fresh",
        ));
    }
}
