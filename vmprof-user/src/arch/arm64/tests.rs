use proptest::collection::vec;
use proptest::prelude::*;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Operand};

use super::super::instruction::Effect::*;
use super::super::instruction::RegisterOffset;
use super::super::memory::FakeMemory;
use super::fields::LR;
use super::*;
use crate::testing::create_seeded_config;

const CODE: Address = Address(0x41_0ff0);
const FP: Register = Register(29);

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn effects(word: u32) -> Vec<Effect> {
    let mut effects = Vec::new();
    Arm64 { start: CODE, word }.append_effects(&mut effects);
    effects
}

#[test]
fn prologues_and_epilogues_have_their_effects() {
    let (x8, x20) = (Register(8), Register(20));
    let cases: [(u32, &str, &[Effect]); 11] = [
        (
            0xa9bf_7bfd,
            "stp x29, x30, [sp, #-0x10]!",
            &[
                Store(RegisterOffset(SP, -16), Some(FP)),
                Store(RegisterOffset(SP, -8), Some(LR)),
                Set(SP, RegisterOffset(SP, -16)),
            ],
        ),
        (
            0xa8c1_7bfd,
            "ldp x29, x30, [sp], #0x10",
            &[
                Load(FP, RegisterOffset(SP, 0)),
                Load(LR, RegisterOffset(SP, 8)),
                Set(SP, RegisterOffset(SP, 16)),
            ],
        ),
        (
            0xa940_7bbd,
            "ldp x29, x30, [x29]",
            &[Load(LR, RegisterOffset(FP, 8)), Load(FP, RegisterOffset(FP, 0))],
        ),
        (0x9100_03fd, "mov x29, sp", &[Set(FP, RegisterOffset(SP, 0))]),
        (0xd140_07ff, "sub sp, sp, #0x1, lsl #12", &[Set(SP, RegisterOffset(SP, -4096))]),
        (
            0x927c_ee9f,
            "and sp, x20, #0xfffffffffffffff0",
            &[Set(SP, RegisterOffset(x20, 0)), And(SP, -16)],
        ),
        (0xf85f_83a8, "ldur x8, [x29, #-0x8]", &[Load(x8, RegisterOffset(FP, -8))]),
        (0xaa08_03f4, "mov x20, x8", &[Set(x20, RegisterOffset(x8, 0))]),
        (0xcb28_63ff, "sub sp, sp, x8", &[Forget(SP)]),
        (0xd65f_0100, "ret x8", &[Set(LR, RegisterOffset(x8, 0))]),
        (0xd503_233f, "paciasp", &[]),
    ];
    for (word, text, expected) in cases {
        assert_eq!(effects(word), expected, "{text}");
    }
}

#[test]
fn a_far_jump_has_a_target() {
    // adrp x8, +1 page; add x8, x8, 0x40; br x8; br x8
    let memory = FakeMemory {
        start: CODE,
        bytes: bytes(&[0xb000_0008, 0x9101_0108, 0xd61f_0100, 0xd61f_0100]),
    };
    let targets = Arm64::decode(&memory.bytes, CODE)
        .skip(2)
        .map(|instruction| instruction.resolve_far_jump(&memory));
    assert_eq!(targets.collect::<Vec<_>>(), [Some(Address(0x41_1040)), None]);
}

#[test]
fn plt_entries_are_found_with_and_without_branch_protection() {
    let (page, load, add) = (0x9000_0010, 0xf940_0e11, 0x9100_6210);
    let (authenticate, nop) = (0xd503_219f, 0xd503_201f);
    let code = bytes(&[page, load, add, BR_X17, BTI_C, page, load, add, authenticate, BR_X17, nop]);
    let table = PltCode { bytes: &code, start: CODE, entry_size: 0 };
    for offset in 0..code.len() {
        let expected = match offset {
            0..16 => Some((0..16, Address(0x41_0018))),
            16..40 => Some((16..40, Address(0x41_1018))),
            _ => None,
        };
        assert_eq!(Arm64::decode_plt_entry(&table, offset), expected, "at {offset}");
    }
}

/// The flow that an instruction's name implies.
fn flow_of(name: &str, decoded: &a64::Instruction) -> Flow {
    let target = decoded.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(offset) => Some(CODE.offset(offset)),
        _ => None,
    });
    match (name, target) {
        ("b" | "b.al" | "b.nv" | "bc.al" | "bc.nv", Some(target)) => Flow::Jump(target),
        ("cbz" | "cbnz" | "tbz" | "tbnz", Some(target)) => Flow::Branch(target),
        (_, Some(target)) if name.contains('.') => Flow::Branch(target),
        _ if name.starts_with("bl") => Flow::Call(target),
        _ if name.starts_with("ret") => Flow::Return,
        ("brk" | "hlt" | "hvc" | "smc" | "dcps1" | "dcps2" | "dcps3", _) => Flow::Trap,
        ("udf" | "drps", _) => Flow::Undefined,
        _ if name.starts_with("br") => Flow::ComputedJump(general(&decoded.operands[0])),
        _ => Flow::Next,
    }
}

fn general(operand: &Operand) -> Option<Register> {
    match *operand {
        Operand::Register(_, 31) | Operand::RegisterPair(_, 31) => None,
        Operand::Register(_, number)
        | Operand::RegisterOrSP(_, number)
        | Operand::RegisterPair(_, number) => Some(Register(number as u8)),
        _ => None,
    }
}

/// By the convention that the first operand is the result, and by the `!` of a stepped base.
fn written_by(name: &str, decoded: &a64::Instruction) -> [Option<Register>; 3] {
    const ONLY_READ: [&str; 9] = ["st", "ccm", "cb", "tb", "br", "ret", "rmif", "setf", "sys"];
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let operand = |index: usize| general(&decoded.operands[index]);
    let base = decoded.operands.iter().find_map(|operand| match *operand {
        Operand::RegPreIndex(_, 0, _) | Operand::RegPostIndex(_, 0) => None,
        Operand::RegPreIndex(base, _, true)
        | Operand::RegPostIndex(base, _)
        | Operand::RegPostIndexReg(base, _) => Some(Register(base as u8)),
        _ => None,
    });
    let is_atomic = starts(&["swp", "ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum"]);
    let first = !is_atomic && !starts(&ONLY_READ) || starts(&["stx", "stlx"]);
    let second = is_atomic || starts(&["ldp", "ldnp", "ldxp", "ldaxp"]);
    [operand(0).filter(|_| first), operand(1).filter(|_| second), base]
}

/// The full decoder accepts some unallocated words, and swaps the operands of two conversions.
fn is_misread(word: u32, name: &str) -> bool {
    match name {
        "invalid" | "scvtf" | "ucvtf" => true,
        "udf" => word > 0xffff,
        "smov" | "umov" => word >> 22 & 3 != 0,
        "autiasppc" | "autibsppc" => word & 31 != 31,
        _ => false,
    }
}

proptest! {
    #![proptest_config(create_seeded_config(500))]

    #[test]
    fn flow_and_written_registers_agree_with_a_full_decoder(words in vec(any::<u32>(), 1000)) {
        for word in words {
            let (own, effects) = (Arm64 { start: CODE, word }, effects(word));
            let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())) else { continue };
            let name = decoded.opcode.to_string();
            if is_misread(word, &name) {
                continue;
            }
            prop_assert_eq!(own.flow(), flow_of(&name, &decoded), "{:#x} {}", word, decoded);
            let expected = written_by(&name, &decoded);
            for register in expected.into_iter().flatten().filter(|_| !own.flow().is_call()) {
                prop_assert!(effects.iter().any(|effect| effect.writes_register(register)), "{:#x} {}: {:?}", word, decoded, effects);
            }
            // To forget too much would only lose a stack, but these two are needed for every one.
            for register in [SP, FP].into_iter().filter(|register| effects.iter().any(|effect| effect.writes_register(*register))) {
                let is_second_of_pair = name.starts_with("casp");
                prop_assert!(expected.contains(&Some(register)) || is_second_of_pair, "{:#x} {}: {:?}", word, decoded, effects);
            }
        }
    }

    #[test]
    fn any_plt_gives_only_entries_that_hold_the_offset(
        words in vec(prop_oneof![any::<u32>(), Just(BR_X17), Just(BTI_C), Just(0x9000_0010), Just(0xf940_0e11)], 0..64),
        start: u64,
    ) {
        let code = bytes(&words);
        let table = PltCode { bytes: &code, start: Address(start & !3), entry_size: 0 };
        for offset in 0..code.len() {
            let entry = Arm64::decode_plt_entry(&table, offset);
            prop_assert!(entry.is_none_or(|(range, _)| range.contains(&offset) && range.end <= code.len()));
        }
    }
}

#[test]
fn loads_and_stores_give_their_memory_access() {
    let access = |has_index, displacement, size, is_store| {
        Some(MemoryAccess { base: Some(Register(1)), has_index, displacement, size, is_store })
    };
    for (word, text, expected) in [
        (0xb940_0c20, "ldr w0, [x1, #0xc]", access(false, 12, 4, false)),
        (0xf900_0820, "str x0, [x1, #0x10]", access(false, 16, 8, true)),
        (0xf840_c020, "ldur x0, [x1, #0xc]", access(false, 12, 8, false)),
        (0x3862_6820, "ldrb w0, [x1, x2]", access(true, 0, 1, false)),
        (0xf940_0be0, "ldr x0, [sp, #0x10]", None),
        (0x9100_4020, "add x0, x1, #0x10", None),
    ] {
        assert_eq!(Arm64 { start: CODE, word }.get_memory_access(), expected, "{text}");
    }
}
