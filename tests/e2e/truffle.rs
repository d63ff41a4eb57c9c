//! GraalJS with its compiler, on each JDK in `VMPROF_TEST_TRUFFLE`.

use std::path::Path;

use vmprof_tests::{Jdk, Workload, source};

use crate::support::{Capture, Shapes, assert_near, fault_injection, run};

/// `jars` has GraalJS and all that it needs, with the compiler alone under `compiler`.
fn start(jdk: &Jdk, jars: &Path) -> Workload {
    let mut javac = jdk.tool("javac");
    javac.args(["-Xlint:all", "-Werror", "-cp"]).arg(jars.join("*"));
    run(javac.arg("-d").arg(jdk.classes.path()).arg(source("truffle/Guest.java")));
    let mut java = jdk.java(
        "-XX:+UnlockExperimentalVMOptions -XX:+EnableJVMCI --add-modules org.graalvm.polyglot",
    );
    java.arg("--module-path").arg(jars).arg("--upgrade-module-path").arg(jars.join("compiler"));
    Workload::start(java.arg("Guest").arg(source("truffle/guest.js"))).unwrap()
}

#[test]
#[ignore = "slow; run it with `cargo xtask test-truffle`"]
fn guest_objects_have_their_shapes_and_compiled_functions_their_names() {
    let paths: Vec<_> =
        std::env::split_paths(&std::env::var_os("VMPROF_TEST_TRUFFLE").unwrap()).collect();
    for [home, jars] in paths.as_chunks().0 {
        println!("{}", jars.display());
        let jdk = Jdk::at(home).unwrap();
        let mut workload = start(&jdk, jars);

        let shapes = Shapes::of(&workload, "");
        let point = shapes.named("JSOrdinaryObject {x, y}");
        assert_eq!((point.objects, point.averages()), (3000, [[0; 3], [16, 0, 0]]));
        // An object has four fields for references and three for primitives; arrays begin with four slots.
        let wide = shapes.named("JSOrdinaryObject {a, b, c, d, e, f, i, j, k, größe}");
        assert_eq!((wide.objects, wide.averages()), (2000, [[16, 16, 8], [24, 16, 8]]));
        assert_eq!(wide.bytes, 2000 * (point.bytes / 3000 + 2 * 32));
        fault_injection::assert_shapes_survive_corrupted_reads(&workload);

        // The first rounds are for the compiler.
        (0..3).for_each(|_| _ = workload.answer().unwrap());
        let (capture, millis) = Capture::during(&mut workload);
        let own = |name: &str| {
            capture.count(|stack| stack.last().is_some_and(|leaf| leaf == name)) as f64
        };
        let [stir, shake] = ["stir", "shake"].map(own);
        let truth = 100.0 * millis["stir"] / (millis["stir"] + millis["shake"]);
        assert_near("the share of stir", 100.0 * stir / (stir + shake), truth, 8.0);
        let whole = capture.count(|stack| {
            stack.iter().any(|stack| stack == "Guest.main")
                && stack.last().is_some_and(|stack| stack == "stir")
        });
        assert!(stir > 300.0 && whole as f64 >= 0.99 * stir, "{whole} of {stir}");
        assert!(
            capture.report.activities.keys().any(|activity| activity.starts_with("truffle tier"))
        );
    }
}
