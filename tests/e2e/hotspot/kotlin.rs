//! Lines of Kotlin's inline functions, against `javap`.

use std::path::PathBuf;

use vmprof_tests::Workload;

use super::jdks;
use crate::support::{Capture, run};

const CLASS: &str = "kotlin.text.StringsKt__IndentKt";

#[test]
fn inlined_kotlin_code_gets_lines_of_its_own_file() {
    let library = PathBuf::from(std::env::var_os("VMPROF_TEST_KOTLIN").unwrap());
    for jdk in jdks() {
        let listing = run(jdk.tool("javap").args(["-v", "-p", "-cp"]).arg(&library).arg(CLASS));
        let parse_numbers = |prefix: &'static str| {
            listing.lines().filter_map(move |line| {
                line.trim().strip_prefix(prefix)?.split_once(':')?.0.parse::<u32>().ok()
            })
        };
        // The first entry of the source map covers the file itself.
        let line_count = parse_numbers("1#1,").next().unwrap();
        assert!(parse_numbers("line ").any(|line| line > line_count));

        let class_path = std::env::join_paths([jdk.classes.path(), &library]).unwrap();
        let mut java = jdk.tool("java");
        java.args(["-Xint", "-cp"]).arg(class_path).arg("KotlinIndent");
        let capture = Capture::attach(&Workload::start(&mut java).unwrap(), 1.0);
        let method = capture.report.symbol(&format!("{CLASS}.replaceIndent"));
        let lines: Vec<_> = method.ranges.iter().filter_map(|range| range.line).collect();
        assert!(lines.len() > 10, "{method:?}");
        assert!(lines.iter().all(|&line| line <= line_count), "{method:?}");
    }
}
