//! A small interpreter in the layout of the real one, sound and damaged.

use proptest::prelude::*;

use super::handlers::{self, MAP_WORDS};
use crate::arch::{Address, CopiedMemory};
use crate::testing::{create_seeded_config, generate_damaged};

const START: u64 = 0x1000;
/// The names, their table, the code and the map lie this far apart.
const PART: usize = 128;

fn image(has_lengths: bool) -> Vec<u8> {
    let names = ["op_add", "op_call", "llint_program_prologue", "op_call_return_location"];
    let (mut texts, mut table) = (Vec::new(), Vec::new());
    for name in names {
        table.push(START + texts.len() as u64);
        table.extend(has_lengths.then_some(name.len() as u64 + 1));
        texts.extend(name.bytes().chain([0]));
    }
    let code = [
        // op_add: jmp rax, in three widths; then something else.
        &b"\0\0\0\0\xff\xe0\xff\xe0\xff\xe0\x90\x90\xc3"[..],
        // op_call: call rax; jmp rax. Then the prologue: push rbp; jmp rax.
        b"\x01\0\0\0\xff\xd0\xff\xe0\x55\xff\xe0",
    ];
    let at = |offset: u64| START + 2 * PART as u64 + offset;
    let map = [at(4), at(17), at(21), at(19), at(6), 0, 0, 0, at(8)];
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut parts: [Vec<u8>; 4] = [texts, words(&table), code.concat(), words(&map)];
    parts.iter_mut().for_each(|part| part.resize(PART, 0));
    parts.concat()
}

fn find(mut bytes: Vec<u8>) -> Option<Vec<(String, bool, usize)>> {
    bytes.resize(3 * PART + 8 * MAP_WORDS, 0);
    let memory = CopiedMemory { start: Address(START), bytes };
    let map = handlers::read_map(&memory, memory.start + 3 * PART as u64)?;
    let found = handlers::find(&memory, &map, &memory, None)?;
    assert!(found.windows(2).all(|values| values[0].code.range().end <= values[1].code.start));
    Some(
        found
            .into_iter()
            .map(|handler| (handler.name, handler.is_opcode, handler.code.bytes.len()))
            .collect(),
    )
}

#[test]
fn a_handler_has_its_wide_variants_and_nothing_that_it_cannot_reach() {
    let expected =
        [("op_add", true, 6), ("op_call", true, 4), ("llint_program_prologue", false, 3)];
    let expected = expected.map(|(name, is_opcode, bytes)| (name.to_owned(), is_opcode, bytes));
    assert_eq!([false, true].map(|flag| find(image(flag)).unwrap()), [expected.clone(), expected]);
}

proptest! {
    #![proptest_config(create_seeded_config(256))]

    #[test]
    fn a_damaged_interpreter_is_survived(bytes in generate_damaged(image(true), 4)) {
        prop_assert!(find(bytes).is_none_or(|found| found.len() < 16));
    }
}
