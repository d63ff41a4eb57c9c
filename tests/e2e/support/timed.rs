//! A capture of a workload that times its own phases.

use std::collections::BTreeMap;

use vmprof_tests::Workload;

use super::{Capture, Symbol, assert_near, lines_marked};

pub struct Timed {
    pub capture: Capture,
    timings: BTreeMap<String, f64>,
    /// Whether a share includes what is called.
    pub has_callees: bool,
}

impl Timed {
    pub fn attach(mut workload: Workload, seconds: f64) -> Self {
        workload.measurements().unwrap();
        let capture = Capture::attach(&workload, seconds);
        Self { capture, timings: workload.measurements().unwrap(), has_callees: false }
    }

    fn samples(&self, symbol: &Symbol) -> u64 {
        if self.has_callees { symbol.total } else { symbol.own }
    }

    fn time_of(&self, phases: &[&str]) -> f64 {
        phases.iter().map(|phase| self.timings[*phase]).sum()
    }

    /// Each method is given with the phases that time it. Only the time under `root` counts.
    pub fn assert_method_shares(&self, root: &str, methods: &[(&str, &[&str])]) {
        let (report, all) = (&self.capture.report, self.timings.values().sum::<f64>());
        for (method, phases) in methods {
            let share = 100.0 * self.samples(report.symbol(method)) as f64
                / report.symbol(root).total as f64;
            assert_near(method, share, 100.0 * self.time_of(phases) / all, 2.0);
        }
    }

    /// Each loop's lines in `file` are marked with a comment that names its phase.
    pub fn assert_loop_shares(&self, method: &str, file: &str, loops: &[&str]) {
        let method = self.capture.report.symbol(method);
        for name in loops {
            let lines = lines_marked(file, &format!("// {name}"));
            let ranges = method
                .ranges
                .iter()
                .filter(|range| range.line.is_some_and(|line| lines.contains(&line)));
            let samples: u64 = ranges
                .map(|range| if self.has_callees { range.total } else { range.samples })
                .sum();
            let expected = 100.0 * self.timings[*name] / self.time_of(loops);
            assert_near(name, 100.0 * samples as f64 / self.samples(method) as f64, expected, 5.0);
        }
    }
}
