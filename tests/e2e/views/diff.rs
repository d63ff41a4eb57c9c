//! `vmprof diff` on separate runs of a JVM.

use super::{jdk, json_of, node, start_java};
use crate::support::{Capture, assert_near, lines_marked, run, vmprof};

#[test]
fn steady_runs_raise_no_alarm_and_a_planted_regression_comes_first() {
    let jdk = jdk();
    let capture = |flags: &str, duration: &str| {
        let workload =
            start_java(&jdk, &format!("-XX:CompileCommand=dontinline,Steady::* {flags} Steady"));
        let pid = workload.pid().to_string();
        Capture::record(|command| run(command.args(["-F", "5000", "-d", duration, "--pid", &pid])))
    };
    let (before, same, slower) =
        (capture("", "3s"), capture("", "1500ms"), capture("-Dtax=16", "2s"));
    let diff = |options: &str, after: &Capture| {
        let mut command = vmprof(&format!("diff {options}"));
        command.args([&before.file, &after.file]);
        command
    };
    let steady = run(&mut diff("--fail-above 0", &same));
    assert!(steady.contains("Result    No method's share"), "{steady}");

    let changes = json_of(&mut diff("--format json", &slower));
    let (method, range) = (&changes["methods"][0], &changes["ranges"][0]);
    assert!(method["name"] == "Steady.tax" && method["significant"] == true, "{method}");
    let (planted, change) = (100.0 * (16.0 / 106.0 - 0.1), method["change"].as_f64().unwrap());
    assert_near("points", change, planted, 2.0);
    assert!(method["interval"][0].as_f64().unwrap() > 0.0);
    assert_eq!(method["samples"][1], slower.report.symbol("Steady.tax").own);
    assert_eq!(range["line"], lines_marked("java/Steady.java", "// planted")[0], "{range}");
    let row = |table: &str, name: &str| {
        changes[table].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
    };
    assert_eq!(row("tiers", "c2")["samples"][0], before.report.activities["c2"]);
    let cpu = &slower.report.capture;
    let rate = row("counters", "cpu time")["after"].as_f64().unwrap() / 1e9;
    assert_near("cores", rate, cpu.cpu_seconds / cpu.seconds, 0.01);

    let failed = diff("--fail-above 2", &slower).output().unwrap();
    assert_eq!(failed.status.code(), Some(3));
    assert!(String::from_utf8(failed.stdout).unwrap().contains("Steady.tax grew the most"));
    run(&mut diff("--fail-above 10", &slower));

    let page = before.file.with_file_name("diff.html");
    run(diff("", &slower).arg("-o").arg(&page));
    run(node("diff.js").arg(page).arg("Steady.tax").arg("Steady.parse"));
}
