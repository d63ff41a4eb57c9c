//! Whole stacks through interpreted, compiled, native and kernel frames, and threads by name.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use super::{DEBUG_NON_SAFEPOINTS, attach, collectors, jdks};
use crate::support::{Capture, run};

#[test]
fn javac_is_symbolized_with_complete_stacks() {
    for jdk in jdks() {
        let archives = ["lib/src.zip", "src.zip"].map(|name| jdk.home.join(name));
        let archive =
            archives.into_iter().find(|path| path.exists()).expect("the JDK has no src.zip");
        let directory = tempfile::tempdir().unwrap();
        let module = if jdk.release == 8 { "" } else { "java.base/" };
        run(jdk
            .tool("jar")
            .arg("xf")
            .arg(archive)
            .arg(format!("{module}java/util"))
            .current_dir(&directory));
        let list = directory.path().join("sources");
        fs::write(&list, run(Command::new("find").arg(directory.path()).args(["-name", "*.java"])))
            .unwrap();
        let mut javac = jdk.tool("javac");
        javac.arg(match jdk.release {
            8 => "-XDignore.symbol.file".to_owned(),
            _ => format!("--patch-module=java.base={}", directory.path().join(module).display()),
        });
        let capture = Capture::launch(
            javac.arg("-d").arg(directory.path()).arg(format!("@{}", list.display())),
        );

        let (report, whole) = (&capture.report, capture.percent_complete());
        println!(
            "{:.2}% named, {whole:.2}% whole, {:?}",
            report.percent_symbolized(),
            report.samples
        );
        assert!(
            report.samples.total > 2000
                && !capture.get_normalized_text().contains("The command ended")
        );
        assert!(report.percent_symbolized() >= 99.9 && whole >= 99.7 && report.samples.lost == 0);
        for activity in ["interpreter", "c1", "c2", "pic", "stub", "gc", "compiler", "vm", "kernel"]
        {
            assert!(
                report.activities.contains_key(activity),
                "no {activity} in {:?}",
                report.activities
            );
        }
        // A frame skipped or made up on the way would break this chain.
        let is_compiling = |stack: &[String]| {
            stack[0] != "[truncated]"
                && stack.iter().any(|stack| stack.starts_with("com.sun.tools.javac.comp.Attr."))
        };
        let chain = [
            "com.sun.tools.javac.Main.main",
            "com.sun.tools.javac.Main.compile",
            "com.sun.tools.javac.main.Main.compile",
        ];
        assert_eq!(
            capture.count(
                |stack| is_compiling(stack) && !stack.windows(3).any(|frames| frames == chain)
            ),
            0
        );
        assert_eq!(report.symbol("CompileBroker::compiler_thread_loop").section, "vm");
    }
}

#[test]
fn a_stack_of_700_java_frames_is_complete() {
    for jdk in jdks() {
        for flags in ["", "-Xint"] {
            let capture = attach(&jdk, &format!("{flags} Deep 700"), 1.0);
            let has = |stack: &[String], name| stack.iter().filter(|frame| *frame == name).count();
            let spinning = capture.count(|stack| has(stack, "Deep.spin") == 1);
            let whole = capture.count(|capture| {
                has(capture, "Deep.spin") == 1
                    && has(capture, "Deep.descend") == 700
                    && has(capture, "start_thread") == 1
            });
            assert!(spinning > 700 && whole == spinning, "{whole} of {spinning}");
        }
    }
}

#[test]
fn stacks_cross_into_jni_the_kernel_and_lambdas_with_stable_names() {
    for jdk in jdks() {
        let capture = attach(&jdk, &format!("{DEBUG_NON_SAFEPOINTS} Shop"), 3.0);
        let write = [
            "start_thread",
            "JavaCalls::call_helper",
            "Shop.main",
            "Shop.print",
            "java.io.FileOutputStream.writeBytes",
            "write",
            "do_syscall_64",
        ];
        assert!(capture.percent_through(&write) > 0.5);
        assert!(capture.percent_complete() >= 99.5, "{:?}", capture.report.samples);
        let lambdas =
            capture.report.symbols.iter().filter(|symbol| symbol.name.starts_with("Shop$$Lambda"));
        let lambdas: BTreeSet<_> = lambdas
            .map(|symbol| format!("{}{}", symbol.name, symbol.signature.as_ref().unwrap()))
            .collect();
        let mapper =
            "Shop$$Lambda.apply(Ljava/lang/Object;)Ljava/lang/Object; -> Shop.lambda$receipt$1";
        assert!(lambdas.contains(mapper), "{lambdas:?}");
    }
}

#[test]
fn threads_have_their_full_java_names_and_all_names_stay_text() {
    for jdk in jdks() {
        let compact = (jdk.release >= 25).then_some("-XX:+UseCompactObjectHeaders");
        for flags in collectors(&jdk).into_iter().chain(["-XX:-UseCompressedOops"]).chain(compact) {
            let capture = attach(&jdk, &format!("{flags} Threads"), 0.5);
            let names: BTreeSet<_> =
                capture.report.threads.iter().map(|thread| &*thread.name).collect();
            assert!(
                names.contains("order-processing-pool-7-worker-12")
                    && names.contains("日本語のスレッド\x1b[2J"),
                "{names:?}"
            );
            assert_eq!(capture.report.symbols[0].name, "<a>\x1bc\nb \"c.applyAsLong");
            assert!(capture.percent_through(&["<a>\\u{1b}c\\nb \"c.applyAsLong"]) > 50.0);
            assert!(!capture.text().contains('\x1b'));
        }
    }
}

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn virtual_threads_are_symbolized() {
    let jdks: Vec<_> = jdks().filter(|jdk| jdk.release >= 21).collect();
    assert!(!jdks.is_empty(), "virtual threads need JDK 21 or later");
    for jdk in jdks {
        for flags in ["", "-Xint", "-XX:+UseZGC"] {
            let capture = attach(&jdk, &format!("{flags} Virtual"), 2.0);
            let crunching = capture.percent_through(&["Virtual.crunch"]);
            println!("{crunching:.1}% crunching, {:.1}% whole", capture.percent_complete());
            assert!(
                crunching > 60.0 && capture.report.percent_symbolized() >= 99.5,
                "{:?}",
                capture.report.samples
            );
            assert_eq!(capture.percent_through(&["Virtual.serve", "Virtual.crunch"]), crunching);
            // A resumed thread's older frames may still be parked in the heap, behind a barrier.
            let on_carrier = [
                "start_thread",
                "jdk.internal.vm.Continuation.run",
                "Virtual.task",
                "Virtual.crunch",
            ];
            let parked = capture.percent(|capture| {
                capture[0] == "[truncated]"
                    && capture[1].to_lowercase().starts_with("cont")
                    && capture.contains(&"Virtual.crunch".to_owned())
            });
            assert!(capture.percent_through(&on_carrier) + parked > 0.995 * crunching);
            assert!(parked < 10.0 || flags == "-Xint");
        }
    }
}
