//! Each version of a function's machine code, with the source and bytecodes that it came from.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::annotation::Annotation;
use super::row::{write_counts, write_row};
use crate::analysis::{activity, format_share};
use crate::format::display::{escape_control_characters, format_count, format_sample_count};
use crate::format::machine_code::Block;
use crate::format::table::write_sentence;
use crate::profile::{Code, Frame, FunctionKind, HOT_SAMPLES, Id, Scope};

const MAX_VERSIONS: usize = 5;
const MAX_BYTECODES: usize = 4;

pub(super) fn write(annotation: &Annotation, all: bool, output: &mut dyn Write) -> io::Result<()> {
    let Annotation { profile, disassembler, function, .. } = annotation;
    let mut versions = Vec::new();
    for (id, code) in profile.codes.iter() {
        // An interpreter's handlers are not the code of the methods that they run.
        let is_handler = profile.functions[code.function].kind == FunctionKind::Interpreter;
        let frames =
            disassembler.list_frames(id).filter(|(frame, ..)| annotation.covers_frame(frame));
        let weight =
            frames.map(|(_, own, called)| (own, called)).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        if disassembler.has_bytes(id) && (!is_handler || code.function == *function) {
            versions.extend(weight.map(|weight| (Reverse(weight), id)));
        }
    }
    if versions.is_empty() {
        let why = format!(
            "No machine code: it is kept for compiled functions outside the kernel that have more \
             than {HOT_SAMPLES} samples of their own."
        );
        writeln!(output)?;
        return write_sentence(output, "", &why);
    }
    versions.sort_unstable();
    let shown = if all { versions.len() } else { versions.len().min(MAX_VERSIONS) };
    versions[..shown].iter().try_for_each(|&(_, id)| annotation.write_version(id, all, output))?;
    match versions.len() - shown {
        0 => Ok(()),
        more => writeln!(output, "\nVersions with fewer samples: {more}; --all shows them."),
    }
}

impl Annotation<'_> {
    fn covers_frame(&self, frame: &Frame) -> bool {
        self.profile.codes[frame.code].function == self.function
            || frame.scopes.iter().any(|scope| scope.function == self.function)
    }

    fn write_version(&self, id: Id<Code>, all: bool, output: &mut dyn Write) -> io::Result<()> {
        let (profile, code) = (self.profile, &self.profile.codes[id]);
        let owner = &profile.functions[code.function];
        let whole = self.disassembler.list_frames(id).map(|(_, own, _)| own).sum();
        let inlined =
            (code.function != self.function).then(|| format!(", inlined into {}", owner.name));
        let title = format!(
            "Machine code ({}{}): {} bytes at {:#x}, {}",
            activity::classify_code(owner, code.tier.as_deref()).0,
            inlined.unwrap_or_default(),
            format_count(code.size.into()),
            code.address,
            format_sample_count(whole)
        );
        writeln!(output, "\n{}", escape_control_characters(&title))?;
        write_row(output, ["samples", "share", "called"], "")?;

        let (len, blocks) = self.disassembler.decode_blocks(id, |frames| {
            all || frames.iter().any(|&frame| self.covers_frame(&profile.frames[frame]))
        });
        let mut next = 1;
        for block in &blocks {
            write_gap(output, block.number - std::mem::replace(&mut next, block.number + 1))?;
            self.write_block(block, code, whole, output)?;
        }
        write_gap(output, len + 1 - next)
    }

    fn write_block(
        &self,
        block: &Block,
        code: &Code,
        whole: u64,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let own = block.instructions.iter().map(|instruction| instruction.samples).sum();
        let mark = if block.is_jumped_back_to { ", jumped back to" } else { "" };
        let sum = (own > 0)
            .then(|| format!(": {}, {}", format_sample_count(own), format_share(own, whole)));
        writeln!(output, "Block {}{mark}{}", block.number, sum.unwrap_or_default())?;
        let mut shown: &[Scope] = &[];
        for instruction in &block.instructions {
            if let Some(Frame { scopes, .. }) = instruction.frame {
                for line in self.describe_frame(scopes, std::mem::replace(&mut shown, scopes)) {
                    write_row(output, [""; 3], &format!("; {line}"))?;
                }
            }
            let address = code.address.wrapping_add(instruction.offset.into());
            let text = format!("  {address:x}  {}", instruction.text);
            write_counts(output, [instruction.samples, whole, instruction.called], &text)?;
        }
        Ok(())
    }

    /// What `scopes` say that those `shown` before do not.
    fn describe_frame(&self, scopes: &[Scope], shown: &[Scope]) -> Vec<String> {
        let mut lines = Vec::new();
        let same = scopes.iter().zip(shown).take_while(|(one, other)| one == other).count();
        for (depth, Scope { function, position }) in scopes.iter().enumerate().skip(same) {
            let (margin, line) = ("  ".repeat(depth), position.and_then(|position| position.line));
            let is_reported = depth == same
                && shown.get(depth).is_some_and(|scope| {
                    scope.function == *function
                        && scope.position.and_then(|position| position.line) == line
                });
            if !is_reported && (line.is_some() || depth > 0) {
                let name = &self.profile.functions[*function].name;
                let number = line.map(|line| format!(":{line}")).unwrap_or_default();
                let text = line.and_then(|line| self.get_source_line(*function, line));
                lines.push(format!("{margin}{name}{number}  {}", text.unwrap_or_default().trim()));
            }
            let Some(position) = position.filter(|_| depth + 1 == scopes.len()) else { continue };
            let Some(range) = position.bytecodes else { continue };
            let mark = if position.exact { "" } else { "~" };
            match self.listings.list_in_range(*function, range.from..range.to) {
                few @ [_, ..] if few.len() <= MAX_BYTECODES => {
                    lines.extend(few.iter().map(|instruction| {
                        format!("{margin}  {mark}@{} {}", instruction.index.0, instruction.text)
                    }))
                }
                _ => lines.push(format!("{margin}  {mark}@{}..{}", range.from.0, range.to.0)),
            }
        }
        lines
    }
}

fn write_gap(output: &mut dyn Write, blocks: usize) -> io::Result<()> {
    match blocks {
        0 => Ok(()),
        1 => writeln!(output, "… 1 block left out"),
        _ => writeln!(output, "… {} blocks left out", format_count(blocks as u64)),
    }
}
