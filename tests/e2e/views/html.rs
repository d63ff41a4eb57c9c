//! The HTML report in Chromium. The script holds it against the JSON and folded reports.

use vmprof_tests::source;

use super::{export, node, shop};
use crate::support::run;

#[test]
fn every_part_of_the_page_agrees_with_the_other_reports() {
    let capture = shop();
    let page = export(&capture, "report.html", &format!("--source {}", source("java").display()));
    for (name, options) in [
        ("all.json", ""),
        ("all.folded", ""),
        ("span.json", "--from 1500ms --to 3s"),
        ("span.folded", "--from 1500ms --to 3s"),
        ("thread.json", "--from 1500ms --to 3s --thread ^main$"),
    ] {
        export(&capture, name, options);
    }
    run(node("report.js").current_dir(page.parent().unwrap()));
}
