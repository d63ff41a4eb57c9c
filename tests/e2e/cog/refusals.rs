//! A VM that cannot be read gets a native profile and the reason. These need no real one.

use std::process::Command;

use tempfile::TempDir;
use vmprof_tests::Workload;

use crate::support::{Capture, compile, run};

fn capture_of_imitation(flags: &str, is_stripped: bool) -> Capture {
    let directory = TempDir::new().unwrap();
    let program = directory.path().join("squeak");
    compile("c/not_cog.c", flags, &program);
    if is_stripped {
        run(Command::new("strip").arg(&program));
    }
    let capture = Capture::attach(&Workload::start(&mut Command::new(program)).unwrap(), 0.3);
    assert_eq!(capture.report.capture.processes[0].runtime, "native");
    assert!(capture.percent_through(&["sqGetInterpreterProxy"]) > 95.0);
    capture
}

#[test]
fn a_stripped_narrow_or_unknown_vm_gets_a_native_profile_and_the_reason() {
    for (flags, is_stripped, reason) in [
        ("-rdynamic", true, "its binary is stripped"),
        ("-m32 -nostdlib -static -fno-omit-frame-pointer -e main", false, "it is a 32-bit VM"),
        ("", false, "it is an interpreter with no JIT"),
    ] {
        let get_normalized_text = capture_of_imitation(flags, is_stripped).get_normalized_text();
        assert!(
            get_normalized_text.contains(&format!("Cog was found, but {reason}")),
            "{get_normalized_text}"
        );
    }
}
