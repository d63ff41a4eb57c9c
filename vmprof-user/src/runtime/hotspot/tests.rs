//! The decoders that need no VM. `tests/e2e/hotspot` runs the rest, on sound and on lying memory.

use proptest::collection::vec;
use proptest::prelude::*;

use super::bytecode::Body;
use super::classes::{self, Field};
use super::marks::Marks;
use super::method::parse_line_table;
use super::opcodes::Opcodes;
use super::stream::Stream;
use super::{code_stats, jvmci, shapes};
use crate::arch::Address;
use crate::profile::Position;
use crate::testing::create_seeded_config;

const GOTO: u8 = 167;
const FAST_ILOAD: u8 = 224;

/// UNSIGNED5 as its definition gives it: each byte but the last carries six bits.
fn encode(mut number: u32, bias: u32) -> Vec<u8> {
    let (small, mut bytes) = (192 - bias, Vec::new());
    while number >= small && bytes.len() < 4 {
        bytes.push((192 + (number - small) % 64) as u8);
        number = (number - small) / 64;
    }
    bytes.push((number + bias) as u8);
    bytes
}

fn opcodes() -> Opcodes {
    Opcodes::new([(21, "iload"), (FAST_ILOAD, "fast_iload")].into_iter())
}

fn range(position: Option<Position>) -> Option<(u32, u32, Option<u32>)> {
    let (position, bytecodes) = (position?, position?.bytecodes?);
    Some((bytecodes.from.0, bytecodes.to.0, position.line))
}

#[test]
fn positions_cover_one_instruction_a_span_or_a_loop() {
    // 0 iconst_0, 1 iload (rewritten), 3 ifeq 12, 6 iinc, 9 goto 1, 12 return
    let bytes = vec![3, FAST_ILOAD, 1, 153, 0, 9, 132, 1, 1, GOTO, 0xff, 0xf8, 177];
    let body = Body::new(bytes, vec![(6, 11), (0, 10), (9, 10), (12, 13)], &opcodes());
    assert_eq!(range(body.get_position(6, true)), Some((6, 9, Some(11))));
    assert_eq!(range(body.get_position(7, true)), None);
    assert_eq!(range(body.within(1..7)), Some((1, 9, Some(11))));
    assert_eq!(range(body.within(2..u32::MAX)), Some((3, 13, Some(13))));
    assert_eq!(range(body.within(7..9)), None);
    let loops: Vec<_> =
        body.find_loops().into_iter().map(|bcis| range(body.within(bcis))).collect();
    assert_eq!(loops, [Some((1, 12, Some(10)))]);
    // The handlers of iload and goto have already moved the bytecode pointer on.
    assert_eq!(range(body.find_running_instruction(21, 3)), Some((1, 3, Some(10))));
    assert_eq!(range(body.find_running_instruction(GOTO, 1)), Some((9, 12, Some(10))));
    assert_eq!(range(body.find_running_instruction(GOTO, 6)), None);
}

#[test]
fn switches_and_wide_instructions_have_their_lengths() {
    let words =
        |words: &[i32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let table = [&[0, 170, 0, 0][..], &words(&[0, 5, 6, 0, 0])].concat();
    let lookup = [&[171, 0, 0, 0][..], &words(&[0, 1, 7, 0])].concat();
    let body = Body::new(
        [table, lookup, vec![196, 132, 0, 1, 0, 1, 196, 21, 1, 0, 177]].concat(),
        Vec::new(),
        &opcodes(),
    );
    assert_eq!(
        (0..60).filter(|&bci| body.get_position(bci, true).is_some()).collect::<Vec<_>>(),
        [0, 1, 24, 44, 50, 54]
    );
}

#[test]
fn line_tables_mix_packed_and_escaped_steps() {
    let bytes = [
        &[0xff][..],
        &encode(0, 1),
        &encode(2 * 300, 1),
        &[4 << 3 | 1, 0xff],
        &encode(2 * 40, 1),
        &encode(3, 1),
        &[0, 9],
    ];
    assert_eq!(parse_line_table(Stream::new(&bytes.concat(), 21)), [(0, 300), (4, 301), (44, 299)]);
}

#[test]
fn classes_have_their_names_as_java_writes_them() {
    let names =
        ["I", "[I", "[[Lcom/shop/Cart;", "Lamp", "[La/B$$Lambda$3;"].map(classes::to_java_name);
    assert_eq!(names, ["I", "int[]", "com.shop.Cart[][]", "Lamp", "a.B$$Lambda[]"]);
}

#[test]
fn guest_functions_keep_their_name_from_run_to_run() {
    let read = |name| jvmci::parse_guest_name(name).map(|code| (code.guest.unwrap(), code.tier));
    for name in ["total#2", "total <split-1f2e>#2", "total<OSR@4b1c>#2"] {
        assert_eq!(read(name), Some(("total".to_owned(), "truffle tier 2")));
    }
    assert_eq!(read("#secret#1"), Some(("#secret".to_owned(), "truffle tier 1")));
    assert_eq!(read("HotSpotCompilation-7"), None);
}

#[test]
fn relocations_pass_over_their_data() {
    // A call after 5 bytes, a prefix with one word that looks like a call, and a call 7 further on.
    for (release, words) in
        [(17, [0x2005, 0xf801, 0x2001, 0x4c07]), (21, [0x1005, 0x7c01, 0x1001, 0x2707u16])]
    {
        let table = words.map(u16::to_le_bytes).concat();
        assert_eq!(
            code_stats::parse_relocations(&table, release).collect::<Vec<_>>(),
            [(2, 5), (4, 12)]
        );
    }
}

proptest! {
    #![proptest_config(create_seeded_config(512))]

    #[test]
    fn fields_are_read_back_past_their_optional_parts(fields in vec((any::<[u16; 2]>(), any::<u32>(), 0..32u32), 0..20), noise: Vec<u8>) {
        let mut numbers = vec![fields.len() as u32, 0];
        for &([name, signature], offset, flags) in &fields {
            numbers.extend([name.into(), signature.into(), offset, 1, flags]);
            numbers.extend([0, 2, 4].into_iter().filter(|bit| flags >> bit & 1 == 1));
        }
        let bytes: Vec<_> = numbers.into_iter().flat_map(|number| encode(number, 1)).collect();
        let expected = fields.into_iter().map(|([name, signature], offset, _)| Field { name, signature, offset, access: 1 });
        prop_assert_eq!(classes::read_fields_in_stream(Stream::new(&bytes, 21)), Some(expected.collect()));
        let decoded = classes::read_fields_in_stream(Stream::new(&noise, 21)).unwrap_or_default();
        prop_assert!(decoded.len().max(classes::read_fields_in_slots(&noise).len()) <= noise.len() / 5);
        prop_assert!(code_stats::parse_relocations(&noise, 21).is_sorted_by_key(|(_, offset)| offset));
    }

    #[test]
    fn a_space_is_walked_everywhere_but_in_its_gaps(mut gaps in vec((10..90u64, 0..30u64), 0..6)) {
        gaps.sort();
        let gaps: Vec<_> = gaps.into_iter().map(|(start, len)| Address(start)..Address(start + len)).collect();
        let parts = shapes::subtract_ranges(&(Address(10)..Address(80)), &gaps);
        for address in (0..120).map(Address) {
            let is_used = (10..80).contains(&address.0) && !gaps.iter().any(|gap| gap.contains(&address));
            prop_assert_eq!(parts.iter().filter(|part| part.contains(&address)).count(), usize::from(is_used));
        }
    }

    #[test]
    fn marks_lead_to_the_next_living_object(bits: u64, from in 0..64u64) {
        let marks = Marks { part: Address(0)..Address(512), shift: 3, bits: bits.to_le_bytes().into() };
        let next = (from + u64::from((bits >> from).trailing_zeros())).min(64);
        prop_assert_eq!(marks.find_next_live(Address(8 * from)), Address(8 * next));
    }

    #[test]
    fn numbers_are_read_back_with_and_without_the_bias(numbers in vec((any::<u32>(), 0..32u32), 0..20), biased: bool) {
        let numbers: Vec<_> = numbers.into_iter().map(|(number, shift)| number >> shift).collect();
        let bytes: Vec<_> = numbers.iter().flat_map(|&number| encode(number, biased.into())).collect();
        let mut stream = Stream::new(&bytes, if biased { 21 } else { 17 });
        prop_assert_eq!(std::iter::from_fn(|| stream.read_unsigned()).collect::<Vec<_>>(), numbers);
    }

    #[test]
    fn any_bytes_give_positions_inside_the_method(code in vec(prop_oneof![any::<u8>(), 153..172u8, Just(0)], 0..200), lines: Vec<u8>) {
        let len = code.len() as u32;
        let body = Body::new(code, parse_line_table(Stream::new(&lines, 21)), &opcodes());
        for bci in 0..len + 2 {
            for (from, to, _) in [body.get_position(bci, true), body.within(bci / 2..bci), body.find_running_instruction(GOTO, bci), body.within(bci..u32::MAX)].into_iter().filter_map(range) {
                prop_assert!(from < to && to <= len);
            }
        }
    }
}
