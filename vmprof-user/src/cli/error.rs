//! Prints the error that ends a command.

use std::io::Write;

/// Writes to standard error directly, because `RUST_LOG` could silence the logger.
pub fn print_error(message: &str) {
    let _ = writeln!(std::io::stderr(), "vmprof: {message}");
}
