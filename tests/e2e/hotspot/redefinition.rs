//! Classes that an agent redefines or retransforms during a capture.

use super::{attach, jdks};
use crate::production::report_on;
use crate::support::run;

#[test]
fn redefined_methods_never_get_each_others_samples() {
    for jdk in jdks() {
        let (manifest, agent) =
            ["manifest", "agent.jar"].map(|name| jdk.classes.path().join(name)).into();
        let attributes =
            "Premain-Class: Redefined\nCan-Redefine-Classes: true\nCan-Retransform-Classes: true\n";
        std::fs::write(&manifest, attributes).unwrap();
        run(jdk.tool("jar").arg("cfm").arg(&agent).arg(&manifest));
        for (flags, arguments, min_percent) in [
            ("-Xint", "redefine 200", 90),
            ("-Xint", "retransform 10", 10),
            ("-XX:CompileCommand=quiet", "retransform 100", 80),
        ] {
            let words = format!("{flags} -javaagent:{} Redefined {arguments}", agent.display());
            let capture = attach(&jdk, &words, 2.0);
            for (thread, own, other) in [("left", "Left", "Right"), ("right", "Right", "Left")] {
                let report = report_on(&capture.file, &format!("--thread ^{thread}$"));
                let other = format!("Subject.run{other}");
                assert!(
                    !report.symbols.iter().any(|symbol| symbol.name.contains(&other)),
                    "{other}"
                );
                let named_count = report.symbol(&format!("Redefined$Subject.run{own}")).total;
                println!("{thread}: {named_count} of {:?}", report.samples);
                assert!(100 * named_count > min_percent * report.samples.total);
            }
        }
    }
}
