//! Different functions have different names, which are the same from run to run.

use std::collections::BTreeSet;

use super::{Node, nodes};
use crate::support::{assert_near, lines_marked};

const FUNCTION_COUNT: usize = 23;

/// Returns the names of the callers of `spin` in folded stacks, which do equal work.
fn list_callers(node: &Node) -> BTreeSet<String> {
    let capture = node.attach("--no-turbo-inlining --no-maglev identities.js", 2.0);
    let find_caller = |stack: &[String]| {
        let index = stack.iter().position(|frame| frame == "spin")?;
        stack.get(index.checked_sub(1)?).filter(|frame| !frame.starts_with('[')).cloned()
    };
    let callers: BTreeSet<_> =
        capture.stacks.iter().filter_map(|(stack, _)| find_caller(stack)).collect();
    assert_eq!(callers.len(), FUNCTION_COUNT, "{callers:#?}");
    let expected_percent = capture.percent_through(&["spin"]) / FUNCTION_COUNT as f64;
    for caller in &callers {
        let percent = capture.percent(|stack| find_caller(stack).as_ref() == Some(caller));
        assert_near(caller, percent, expected_percent, 0.7 * expected_percent);
    }
    assert!(capture.percent_through(&["Cart.get size", "Cart.#count", "nested"]) > 1.0);
    let files: BTreeSet<_> =
        capture.report.symbols.iter().filter_map(|symbol| symbol.file.as_deref()).collect();
    assert!(
        files.contains("views/page.js") && files.contains("https://cdn.test/remote.js?<7 chars>")
    );
    assert!(!callers.iter().any(|name| name.contains("private") || name.contains("spin")));
    callers
}

#[test]
fn methods_have_their_class_and_anonymous_functions_their_location() {
    for node in nodes() {
        let callers = list_callers(&node);
        let anonymous = ["first", "second"].map(|mark| {
            let line = lines_marked("node/identities.js", &format!("// {mark} anonymous"))[0];
            format!("(anonymous) identities.js:{line}:3")
        });
        let methods = [
            "Cart.total",
            "Cart.create",
            "Cart.handler",
            "Käufer.total",
            "Legacy.total",
            "Legacy.inferred",
            "nested",
        ];
        for name in methods.into_iter().chain(anonymous.iter().map(String::as_str)) {
            assert!(callers.contains(name), "{name} is not among {callers:#?}");
        }
        // Of two files with one name, the one that is sampled second gets the longer label.
        let is_stable = |name: &&String| !name.contains("module.js") && !name.contains("same.js");
        let second_run = list_callers(&node);
        assert!(callers.iter().filter(is_stable).eq(second_run.iter().filter(is_stable)));
    }
}
