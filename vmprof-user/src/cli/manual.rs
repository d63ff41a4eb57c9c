//! Shell completions and the man page, both made from the command line's definition.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::arguments::{Arguments, EXAMPLES};

const EXIT_STATUS: &str = "\
.SH \"EXIT STATUS\"
.TP\n0\nDone.
.TP\n1\nFailed. Standard error gives the cause and the fix.
.TP\n2\nWrong usage.
.TP\n3\nA limit given with \\fBdiff \\-\\-fail\\-above\\fR was passed.
";

pub fn write_completions(shell: Shell, output: &mut dyn Write) -> io::Result<()> {
    // The generator panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "vmprof", &mut script);
    output.write_all(&script)
}

/// One page, with a section for each subcommand.
pub fn write_man_page(output: &mut dyn Write) -> io::Result<()> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone()).manual("User Commands");
    page.render_title(output)?;
    page.render_name_section(output)?;
    page.render_synopsis_section(output)?;
    page.render_description_section(output)?;
    page.render_options_section(output)?;
    for subcommand in command.get_subcommands() {
        writeln!(output, ".SH \"VMPROF {}\"", subcommand.get_name().to_uppercase())?;
        let (page, mut text) = (Man::new(subcommand.clone()), Vec::new());
        page.render_synopsis_section(&mut text)?;
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)?;
        for line in String::from_utf8_lossy(&text).lines() {
            match line.strip_prefix(".SH ") {
                Some("SYNOPSIS" | "OPTIONS") => {}
                Some("DESCRIPTION") => writeln!(output, ".PP")?,
                Some(heading) => writeln!(output, ".SS {heading}")?,
                None => writeln!(output, "{line}")?,
            }
        }
    }
    let examples = EXAMPLES.lines().skip(1).map(|line| line.trim().replace('-', "\\-") + "\n");
    write!(output, "{EXIT_STATUS}.SH EXAMPLES\n.nf\n{}.fi\n", examples.collect::<String>())
}
