//! Machine code, cut into basic blocks.

use super::syntax::Decoded;
use crate::arch::Flow;
use crate::profile::Architecture;

pub struct Instruction {
    pub offset: usize,
    pub decoded: Decoded,
}

impl Instruction {
    pub fn end(&self) -> usize {
        self.offset + self.decoded.len()
    }

    fn falls_through(&self) -> bool {
        matches!(self.decoded.flow(), Flow::Next | Flow::Call(_) | Flow::Trap)
    }
}

pub struct Block {
    pub instructions: Vec<Instruction>,
    /// Whether a jump from further on leads here.
    pub is_jumped_back_to: bool,
}

/// `starts` are offsets, in order, at which an instruction is known to begin. VMs keep data among
/// their code, and these bring the decoder back in step after it.
pub fn decode(
    architecture: Architecture,
    bytes: &[u8],
    address: u64,
    starts: &[u32],
) -> Vec<Block> {
    let (mut instructions, mut offset) = (Vec::new(), 0);
    let mut starts = starts.iter().map(|&start| start as usize).peekable();
    while let Some(code @ [first, ..]) = bytes.get(offset..) {
        while starts.next_if(|&start| start <= offset).is_some() {}
        let decoded =
            Decoded::decode_first(architecture, code, address.wrapping_add(offset as u64))
                .filter(|decoded| {
                    starts.peek().is_none_or(|&start| start >= offset + decoded.len())
                })
                .unwrap_or(Decoded::Byte(*first));
        instructions.push(Instruction { offset, decoded });
        offset += decoded.len();
    }

    // For each instruction: whether it is jumped to, and if so whether from further on.
    let mut jumps = vec![None; instructions.len()];
    for (from, instruction) in instructions.iter().enumerate() {
        if let Flow::Jump(target) | Flow::Branch(target) = instruction.decoded.flow()
            && let Ok(to) = instructions
                .binary_search_by_key(&target.0.wrapping_sub(address), |instruction| {
                    instruction.offset as u64
                })
        {
            *jumps[to].get_or_insert(false) |= to <= from;
        }
    }
    let mut blocks: Vec<Block> = Vec::new();
    for (instruction, jump) in instructions.into_iter().zip(jumps) {
        match blocks.last_mut() {
            Some(block)
                if jump.is_none()
                    && block.instructions.last().is_some_and(Instruction::falls_through) =>
            {
                block.instructions.push(instruction)
            }
            _ => blocks.push(Block {
                instructions: vec![instruction],
                is_jumped_back_to: jump == Some(true),
            }),
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use crate::profile::Architecture;

    proptest! {
        #![proptest_config(crate::testing::create_seeded_config(500))]

        #[test]
        fn any_bytes_are_covered_once_and_known_starts_are_kept(bytes in vec(any::<u8>(), 200), address: u64, starts in btree_set(0..200u32, 0..20), is_arm64: bool) {
            let architecture = if is_arm64 { Architecture::Arm64 } else { Architecture::X86_64 };
            let blocks = super::decode(architecture, &bytes, address, &Vec::from_iter(starts.clone()));
            let (mut offset, mut missing) = (0, starts);
            for instruction in blocks.iter().flat_map(|block| &block.instructions) {
                prop_assert_eq!(instruction.offset, offset as usize);
                missing.remove(&offset);
                offset += instruction.decoded.len() as u32;
            }
            prop_assert_eq!((offset, missing.len()), (200, 0));
        }
    }
}
