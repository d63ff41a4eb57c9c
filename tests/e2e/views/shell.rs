//! Progress, pipes, completions and the man page.

use std::fs;
use std::process::Command;

use super::shop;
use super::terminal::Terminal;
use crate::support::{Native, run, vmprof};

#[test]
fn progress_shows_on_a_terminal_and_not_in_a_pipe() {
    let (workload, terminal) = (Native::build().start("busy"), Terminal::open());
    terminal.enter(&format!("vmprof record -d 1m -o saved --pid {}", workload.pid()));
    terminal.wait_for("s of 1m, ");
    terminal.press(&["C-c"]);
    assert!(!terminal.wait_for("Captured ").contains("Capturing"));
    terminal.enter("vmprof report saved --format pprof");
    terminal.wait_for("would garble the terminal");

    let piped = vmprof(&format!("-d 300ms --pid {}", workload.pid())).output().unwrap();
    assert!(piped.status.success() && piped.stderr.is_empty(), "{piped:?}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let capture = shop();
    let file = capture.file.display();
    let reports = ["text", "json", "folded", "html", "pprof", "firefox"]
        .map(|format| format!("report {file} --format {format}"));
    let others = [format!("annotate {file} Shop.total"), format!("diff {file} {file}")];
    let fixed = ["man", "completions zsh", "record -o - -- true", "-- true"].map(str::to_owned);
    for words in reports.into_iter().chain(others).chain(fixed) {
        let (_, writer) = std::io::pipe().unwrap();
        let output = vmprof(&words).stdout(writer).output().unwrap();
        let caveats = words.ends_with("folded").then(|| vmprof(&words).output().unwrap().stderr);
        let is_expected = output.stderr == caveats.unwrap_or_default();
        assert!(output.status.success() && is_expected, "{words}: {output:?}");
    }
}

#[test]
fn bash_completes_commands_options_and_values() {
    let terminal = Terminal::open();
    terminal.enter("source <(vmprof completions bash); echo $((6 * 7))");
    terminal.wait_for("42");
    terminal.press(&["vmprof rep", "Tab", "--fo", "Tab", "fire", "Tab"]);
    terminal.wait_for("vmprof report --format firefox");
}

#[test]
fn man_renders_every_command_and_option() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("vmprof.1");
    fs::write(&page, run(&mut vmprof("man"))).unwrap();
    let mut man = Command::new("man");
    let output = man
        .args(["--warnings", "--no-hyphenation", "--local-file"])
        .arg(page)
        .env("MANWIDTH", "200")
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    for command in ["record", "report", "annotate", "diff", "top", "zone"] {
        let section = text.split_once(&format!("\nVMPROF {}\n", command.to_uppercase())).unwrap().1;
        let section = section.split("\nVMPROF ").next().unwrap();
        for word in run(&mut vmprof(&format!("{command} -h"))).split_whitespace() {
            assert!(!word.starts_with("--") || section.contains(word), "{command} lacks {word}");
        }
    }
}
