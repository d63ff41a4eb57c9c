//! `vmprof top` in tmux.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::terminal::Terminal;
use super::{capture_of, jdk, number, start_java};
use crate::support::{Native, lines_marked, run, vmprof, wait_until};

/// The last word of each row of the table.
fn names(screen: &str) -> Vec<&str> {
    let rows = screen.lines().skip(5).filter(|line| line.contains('%'));
    rows.filter_map(|line| line.split_whitespace().last()).collect()
}

#[test]
fn it_sorts_filters_pauses_opens_ranges_and_saves() {
    let (jdk, terminal) = (jdk(), Terminal::open());
    let workload = start_java(&jdk, "-XX:CompileCommand=dontinline,Steady::* Steady");
    terminal.enter(&format!("vmprof top -F 3000 --pid {}", workload.pid()));
    let by_samples = ["Steady.parse", "Steady.price", "Steady.render", "Steady.tax"];
    terminal.wait_until(|screen| names(screen).starts_with(&by_samples));

    terminal.press(&["p", "a"]);
    let paused = terminal
        .wait_until(|terminal| terminal.contains("PAUSED") && terminal.contains("in all time,"));
    std::thread::sleep(Duration::from_millis(900));
    assert_eq!(terminal.screen(), paused);

    terminal.press(&["s"]);
    assert!(terminal.wait_for("total▾").lines().nth(5).unwrap().contains("0.00%"));
    terminal.press(&["s", "/", r"^Steady\.(tax|main|render)$", "Enter"]);
    terminal.wait_until(|screen| names(screen) == ["Steady.main", "Steady.render", "Steady.tax"]);
    terminal.press(&["Down", "Down", "Enter"]);
    let ranges = terminal.wait_for("Steady.tax(J)J");
    let line = lines_marked("java/Steady.java", "// planted")[0];
    assert!(
        ranges.lines().nth(6).unwrap().contains(&format!("line {line}, bytecodes")),
        "{ranges}"
    );

    terminal.press(&["w", "saved.vmprof", "Enter"]);
    terminal.wait_for("Wrote ");
    let saved = capture_of(&fs::read(terminal.path("saved.vmprof")).unwrap());
    let shown = paused.lines().nth(5).unwrap().split_whitespace().nth(2).unwrap();
    assert_eq!(saved.report.symbol("Steady.parse").own, number(shown));
    terminal.press(&["w", "saved.vmprof", "Enter"]);
    terminal.wait_for("saved.vmprof exists");

    terminal.press(&["p"]);
    terminal.wait_for("Live at");
    run(&mut terminal.tmux("resize-window -x 20 -y 3"));
    terminal.wait_until(|screen| screen.contains("q quit") && screen.lines().count() == 3);
    run(&mut terminal.tmux("resize-window -x 120 -y 30"));
    drop(workload);
    terminal.wait_for("ENDED");
}

#[test]
fn it_restores_the_terminal_however_it_ends() {
    let (workload, terminal) = (Native::build().start("busy"), Terminal::open());
    let send = |signal| {
        let pid = fs::read_to_string(terminal.path("pid")).unwrap().trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    };
    let endings: [(&str, &dyn Fn()); 7] = [
        ("", &|| terminal.press(&["q"])),
        ("", &|| terminal.press(&["C-c"])),
        ("", &|| send(Signal::INT)),
        ("", &|| send(Signal::TERM)),
        ("", &|| send(Signal::HUP)),
        ("", &|| send(Signal::QUIT)),
        ("-d 1s", &|| {}),
    ];
    let modes = || run(&mut terminal.tmux("display -p #{alternate_on}#{cursor_flag}#{wrap_flag}"));
    for (round, (options, end)) in endings.into_iter().enumerate() {
        let top = format!("sh -c 'echo $$ >pid; exec vmprof top {options} -p {}'", workload.pid());
        terminal.enter(&format!(
            "a=$(stty -g); {top}; s=$?; [ $a = $(stty -g) ] && echo {round} left $s"
        ));
        terminal.wait_for("q quit");
        assert_eq!(modes(), "100\n");
        end();
        terminal.wait_for(&format!("{round} left 0"));
        assert_eq!(modes(), "011\n");
    }

    terminal.enter(&format!("vmprof top --save whole.vmprof --pid {}", workload.pid()));
    terminal.wait_for("mix");
    terminal.press(&["C-z"]);
    terminal.wait_for("Stopped");
    assert_eq!(modes(), "011\n");
    terminal.enter("fg");
    terminal.wait_for("q quit");
    run(&mut terminal.tmux("kill-server"));
    let file = terminal.path("whole.vmprof");
    wait_until(|| vmprof::profile::file::open(&file).unwrap().progress.finished);
}

#[test]
fn without_a_terminal_it_is_refused() {
    let output = vmprof("top -- true").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("top needs a terminal"));
}
