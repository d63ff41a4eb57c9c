//! Loops that Maglev has peeled.
//!
//! `MaglevGraphBuilder::BuildLoopForPeeling` rewinds the bytecode after the peeled iteration, but not
//! the source positions. All code of the remaining iterations gets the position of the `JumpLoop`.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

use super::builtins::Opcodes;
use super::bytecode::Body;
use super::script::Script;
use super::tables::{Positions, SourcePosition};
use crate::profile::{BytecodeIndex, BytecodeRange, Position};

/// An innermost loop. Maglev peels no others.
pub struct Loop {
    /// That of its `JumpLoop`.
    pub script_offset: u32,
    /// Its bytecodes, and its line if it has only one.
    pub position: Position,
}

/// Lists the innermost loops of `body`, in the order of their script offsets.
pub fn list_innermost_loops(body: &Body, opcodes: &Opcodes, script: &Script) -> Vec<Loop> {
    let jumps = body.steps.iter().filter(|step| opcodes.name(step.opcode) == "JumpLoop");
    let (mut loops, mut previous_end) = (Vec::new(), 0);
    let mut entries = body.positions.list_entries().peekable();
    for jump in jumps {
        let end = jump.start + u32::from(jump.len);
        let header = body.find_loop_header(jump);
        let header = header.filter(|&header| header >= previous_end);
        previous_end = end;
        let script_offset =
            body.positions.find_at(jump.start).and_then(SourcePosition::get_script_offset);
        let (Some(header), Some(script_offset)) = (header, script_offset) else { continue };
        let find_line = |offset| Some(script.locate(offset)?.0);
        let mut line = find_line(script_offset);
        while let Some((start, position)) = entries.next_if(|&(start, _)| start < end.into()) {
            if start >= header.into() && position.get_script_offset().and_then(find_line) != line {
                line = None;
            }
        }
        let bytecodes = Some(BytecodeRange { from: BytecodeIndex(header), to: BytecodeIndex(end) });
        loops.push(Loop {
            script_offset,
            position: Position { bytecodes, line, column: None, exact: false },
        });
    }
    loops.sort_by_key(|found| found.script_offset);
    loops
}

/// Whether the loop whose `JumpLoop` has `position` kept its other positions in `machine_code`.
///
/// It did if its back edge, the first backward jump at `position`, spans another position of the
/// same function.
pub fn has_body_positions(
    machine_code: &[u8],
    table: &Positions,
    position: SourcePosition,
) -> bool {
    let ends =
        table.list_entries().skip(1).map(|(start, _)| start).chain([machine_code.len() as i64]);
    let mut parts = table.list_entries().zip(ends).filter(|&((_, found), _)| found == position);
    let back_edge = parts.find_map(|((start, _), end)| {
        let bytes = machine_code.get(usize::try_from(start).ok()?..usize::try_from(end).ok()?)?;
        Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE).into_iter().find_map(
            |instruction| {
                let is_jump = instruction.op0_kind() == OpKind::NearBranch64
                    && instruction.mnemonic() != Mnemonic::Call;
                let span = instruction.near_branch_target() as i64..instruction.ip() as i64;
                (is_jump && span.start >= 0 && !span.is_empty()).then_some(span)
            },
        )
    });
    back_edge.is_some_and(|span| {
        table.list_entries().any(|(start, found)| {
            // Entries at the target itself may belong to empty nodes before the loop.
            start > span.start
                && start < span.end
                && found != position
                && found.get_inlining() == position.get_inlining()
        })
    })
}
