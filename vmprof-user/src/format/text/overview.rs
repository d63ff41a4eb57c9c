//! The first screen of the text report.

use std::io::{self, Write};

use super::report::Report;
use crate::analysis::sort_by_count;
use crate::analysis::summary::{OFF_CPU, Summary, list_warnings};
use crate::format::display::format_count;
use crate::format::table::Column::{Left, Rest, Right};
use crate::format::table::{write_aligned_row, write_sentence, write_wrapped};
use crate::profile::CodeCategory;

const HOTTEST_ROWS: usize = 5;
const MAX_PROCESSES: usize = 5;
const LABEL_WIDTH: usize = 10;

fn format_label(text: &str) -> String {
    format!("{text:LABEL_WIDTH$}")
}

pub(super) fn write(report: &Report, output: &mut dyn Write) -> io::Result<()> {
    let Summary { capture, samples, sections, activities, symbols, .. } = &report.summary;
    let columns = [Left(LABEL_WIDTH - 2), Rest];
    let (processes, others) = capture.list_main_processes(MAX_PROCESSES);
    for process in processes {
        let part = (capture.processes.len() > 1)
            .then(|| format!(" ({})", report.format_share_of_total(process.samples)));
        let (pid, part) = (process.pid, part.unwrap_or_default());
        write_aligned_row(
            output,
            &columns,
            &["Target", &format!("pid {pid}{part}: {}", process.command)],
        )?;
        if process.vm.is_some() || capture.processes.len() == 1 {
            write_aligned_row(
                output,
                &columns,
                &["VM", process.vm.unwrap_or("none recognised: native code only")],
            )?;
        }
    }
    if others > 0 {
        let more = format!("and {} more; --split gives a report on each", format_count(others));
        write_aligned_row(output, &columns, &["", &more])?;
    }
    let (seconds, asked, achieved) = (capture.seconds, capture.rate, capture.achieved_rate);
    let rate = match capture.time {
        OFF_CPU => format!("a sample is {:.3} ms in which a thread was blocked", 1e3 / achieved),
        _ => format!("{asked} Hz asked, {achieved:.1} Hz achieved"),
    };
    writeln!(output, "{}{seconds:.2} s; {rate}", format_label("Capture"))?;

    if let Some((options, left_out)) = capture.filter.zip(samples.filtered_out) {
        let left_out =
            (left_out > 0).then(|| format!("; it leaves out {} samples", format_count(left_out)));
        let sentence = format!("{options}{}", left_out.unwrap_or_default());
        write_sentence(output, &format_label("Filter"), &sentence)?;
    }

    let reasons: Vec<_> = sort_by_count(&samples.missed)
        .map(|(reason, value)| format!("{} {reason}", format_count(value)))
        .collect();
    let reasons =
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    write_wrapped(
        output,
        &format_label("Samples"),
        ", ",
        [
            format!("{} taken", format_count(samples.total)),
            format!(
                "{} named ({})",
                format_count(samples.named),
                report.format_share_of_total(samples.named)
            ),
            format!("{} missed{reasons}", format_count(samples.total - samples.named)),
            format!("{} lost", format_count(samples.lost)),
        ],
    )?;
    let (whole, truncated) = (
        report.format_share_of_total(samples.total - samples.truncated),
        format_count(samples.truncated),
    );
    let unresolved = format!(
        "{} with an unresolved frame ({})",
        format_count(samples.partly_unresolved),
        report.format_share_of_total(samples.partly_unresolved)
    );
    writeln!(
        output,
        "{}{whole} whole, {truncated} truncated, {unresolved}",
        format_label("Stacks")
    )?;
    write_wrapped(
        output,
        &format_label("CPU"),
        ", ",
        [
            format!(
                "{:.2} s used ({:.0}% of one core)",
                capture.cpu_seconds,
                100.0 * capture.cpu_seconds / seconds.max(1e-6)
            ),
            format!("{:.2} s in the run queue", capture.run_queue_seconds),
            format!("{:.2} s throttled by its cgroup", capture.throttled_seconds),
        ],
    )?;

    if let Some(off_cpu) = &report.summary.off_cpu {
        let (seconds, threads) = (off_cpu.seconds, format_count(off_cpu.threads.len() as u64));
        let sentence =
            format!("{seconds:.2} s blocked, over {threads} threads; it is in none of the shares");
        write_sentence(output, &format_label("Off-CPU"), &sentence)?;
    }

    if samples.total > 0 {
        writeln!(output)?;
        let names = [
            (CodeCategory::Generated, "generated code"),
            (CodeCategory::Vm, "VM native code"),
            (CodeCategory::Rest, "the rest"),
        ];
        write_wrapped(
            output,
            &format_label("Split"),
            ", ",
            names.map(|(category, name)| {
                format!("{name} {}", report.format_share_of_total(sections[&category]))
            }),
        )?;
        let activities = sort_by_count(activities)
            .map(|(name, value)| format!("{name} {}", report.format_share_of_total(value)));
        write_wrapped(output, &format_label("Activity"), ", ", activities)?;
        writeln!(output)?;
    }
    for (rank, symbol) in
        symbols.iter().filter(|symbol| symbol.own > 0).take(HOTTEST_ROWS).enumerate()
    {
        let cells = [
            if rank == 0 { "Hottest" } else { "" },
            &report.format_share_of_total(symbol.own),
            &report.format_label(symbol),
        ];
        write_aligned_row(output, &[Left(LABEL_WIDTH - 2), Right(7), Rest], &cells)?;
    }
    let warnings = list_warnings(&report.summary);
    if !warnings.is_empty() {
        writeln!(output)?;
    }
    warnings.iter().try_for_each(|warning| write_sentence(output, &format_label("Note"), warning))
}
