//! One instruction of either CPU, whichever the report is made on.

use iced_x86::{Formatter, IntelFormatter};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use crate::arch::{Address, Arm64, Flow, Instruction, X86_64};
use crate::profile::Architecture;

/// Where the operands begin.
const OPERAND_COLUMN: usize = 7;

#[derive(Clone, Copy)]
pub enum Decoded {
    X86_64(X86_64),
    Arm64(Arm64),
    Byte(u8),
}

impl Decoded {
    /// `None` if `code` begins with no instruction.
    pub fn decode_first(architecture: Architecture, code: &[u8], address: u64) -> Option<Self> {
        let start = Address(address);
        match architecture {
            Architecture::X86_64 => X86_64::decode(code, start)
                .next()
                .filter(|instruction| !instruction.0.is_invalid())
                .map(Self::X86_64),
            Architecture::Arm64 => Arm64::decode(code, start).next().map(Self::Arm64),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::X86_64(instruction) => instruction.0.len(),
            Self::Arm64(_) => Arm64::MAX_LENGTH,
            Self::Byte(_) => 1,
        }
    }

    pub fn flow(&self) -> Flow {
        match self {
            Self::X86_64(instruction) => instruction.flow(),
            Self::Arm64(other_instruction) => other_instruction.flow(),
            Self::Byte(_) => Flow::Next,
        }
    }
}

pub struct Printer(IntelFormatter);

impl Printer {
    pub fn new() -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);
        options.set_first_operand_char_index(OPERAND_COLUMN as u32);
        Self(formatter)
    }

    pub fn format_instruction(&mut self, instruction: &Decoded) -> String {
        let mut text = String::new();
        match *instruction {
            Decoded::X86_64(instruction) => self.0.format(&instruction.0, &mut text),
            Decoded::Byte(byte) => text = format!("{:OPERAND_COLUMN$}{byte:#x}", "db"),
            Decoded::Arm64(other_instruction) => text = format_arm64(other_instruction),
        }
        text
    }
}

fn format_arm64(instruction: Arm64) -> String {
    let bytes = instruction.word.to_le_bytes();
    let mut text = match InstDecoder::default().decode(&mut U8Reader::new(&bytes)) {
        Ok(decoded) => decoded.to_string(),
        Err(_) => format!(".inst {:#010x}", instruction.word),
    };
    // The library knows no addresses, and gives a distance such as `$+0x10`.
    if let Some((target, distance)) = instruction.flow().target().zip(text.find('$')) {
        text.replace_range(distance.., &format!("{target:?}"));
    }
    match text.split_once(' ') {
        Some((name, operands)) => format!("{name:0$} {operands}", OPERAND_COLUMN - 1),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_instruction(word: u32) -> String {
        Printer::new().format_instruction(
            &Decoded::decode_first(Architecture::Arm64, &word.to_le_bytes(), 0x1000).unwrap(),
        )
    }

    #[test]
    fn arm64_code_is_shown_on_any_host_with_the_addresses_of_its_targets() {
        assert_eq!(
            [0x9b01_0800, 0x54ff_ffc1, 0x9400_0004, 0xb400_0040, 0xd65f_03c0, 0xffff_ffff]
                .map(format_instruction),
            [
                "madd   x0, x0, x1, x2",
                "b.ne   0xff8",
                "bl     0x1010",
                "cbz    x0, 0x1008",
                "ret",
                ".inst  0xffffffff"
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::create_seeded_config(500))]

        #[test]
        fn any_word_is_one_line(words in proptest::collection::vec(any::<u32>(), 400)) {
            for text in words.into_iter().map(format_instruction) {
                prop_assert!(!text.is_empty() && !text.contains('\n'));
            }
        }
    }
}
