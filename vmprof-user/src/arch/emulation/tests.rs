use proptest::prelude::*;

use super::super::memory::FakeMemory;
use super::super::registers::Register;
use super::*;
use crate::testing::create_seeded_config;

const CODE: Address = Address(0x1000);
const STACK: Address = Address(0x8000);
const CALLER: Address = Address(0xca11);
const CALLERS_FP: Address = Address(0xf00d);

fn memory(code: &[u8]) -> FakeMemory {
    FakeMemory { start: CODE, bytes: [code, &[0xcc; 4096]].concat() }
}

#[test]
fn a_function_that_drops_any_number_of_arguments_leads_to_its_caller() {
    // leave; pop rcx; lea rsp, [rsp + 8 * rbx]; push rcx; ret
    let memory = memory(&[0xc9, 0x59, 0x48, 0x8d, 0x24, 0xdc, 0x51, 0xc3]);
    let bytes = [0xdead, CALLERS_FP.0, CALLER.0].map(u64::to_le_bytes).concat();
    let mut registers = Registers::at(CODE);
    registers.set(Register::SP, Some(STACK));
    registers.set(Register::FP, Some(STACK + 8));

    let path = find_path(&memory, CODE, CODE..CODE + 64, |_| false);
    let stack = StackCopy { start: STACK, bytes: &bytes, segments: &[] };
    let caller = path.find_caller(&registers, &stack).unwrap();
    assert_eq!((caller.pc, caller.sp(), caller.fp()), (CALLER, Some(STACK + 24), Some(CALLERS_FP)));
    assert!(caller.sp_may_be_low);
}

#[test]
fn every_instruction_of_a_function_leads_to_its_caller() {
    let (top, fp) = (STACK + 0x48, STACK + 0x40);
    // Each instruction, with the stack pointer and frame pointer before it runs.
    let function: [(&[u8], Address, Address); 11] = [
        (&[0x55], top, CALLERS_FP),                          // push rbp
        (&[0x48, 0x89, 0xe5], fp, CALLERS_FP),               // mov rbp, rsp
        (&[0x48, 0x83, 0xec, 0x18], fp, fp),                 // sub rsp, 24
        (&[0x48, 0x83, 0xe4, 0xf0], STACK + 0x28, fp),       // and rsp, -16
        (&[0x50], STACK + 0x20, fp),                         // again: push rax
        (&[0xe8, 0x00, 0x10, 0x00, 0x00], STACK + 0x18, fp), // call elsewhere
        (&[0x58], STACK + 0x18, fp),                         // pop rax
        (&[0x75, 0xf7], STACK + 0x20, fp),                   // jne again
        (&[0xc9], STACK + 0x20, fp),                         // leave
        (&[0x77, 0x01], top, CALLERS_FP),                    // ja past the end
        (&[0xc3], top, CALLERS_FP),                          // ret
    ];
    let memory = memory(&function.map(|(bytes, ..)| bytes).concat());
    let mut pc = CODE;
    for (bytes, sp, frame_pointer) in function {
        let mut words = [0xdead_u64; 10];
        words[9] = CALLER.0;
        if sp <= fp {
            words[8] = CALLERS_FP.0;
        }
        let stack = words.map(u64::to_le_bytes).concat();
        let mut registers = Registers::at(pc);
        registers.set(Register::SP, Some(sp));
        registers.set(Register::FP, Some(frame_pointer));

        let path = find_path(&memory, pc, CODE..CODE + 64, |_| false);
        let caller = path
            .run(&registers, &StackCopy { start: STACK, bytes: &stack, segments: &[] })
            .find_caller()
            .unwrap();
        assert_eq!(path.end, PathEnd::Return);
        assert_eq!(
            (caller.pc, caller.sp(), caller.fp()),
            (CALLER, Some(top + 8), Some(CALLERS_FP)),
            "at {pc:?}"
        );
        pc = pc + bytes.len() as u64;
    }
}

#[test]
fn only_the_end_of_a_call_is_a_return_address() {
    let memory =
        memory(&[[0x90; 8].as_slice(), &[0xe8, 1, 2, 3, 4], &[0x41, 0xff, 0xd2], &[0x90]].concat());
    let ends: Vec<_> = (8..=17).filter(|&offset| follows_call(&memory, CODE + offset)).collect();
    assert_eq!(ends, [13, 16]);
}

proptest! {
    #![proptest_config(create_seeded_config(512))]

    #[test]
    fn any_bytes_give_a_bounded_path(code: Vec<u8>, stack: Vec<u8>, sp: u64, fp: u64) {
        let path = find_path(&memory(&code), CODE, CODE..CODE + code.len() as u64, |_| false);
        prop_assert!(path.len <= code.len());
        let mut registers = Registers::at(CODE);
        registers.set(Register::SP, Some(Address(sp)));
        registers.set(Register::FP, Some(Address(fp)));
        let ahead = path.run(&registers, &StackCopy { start: Address(sp), bytes: &stack, segments: &[] });
        prop_assert!(ahead.find_caller().is_none_or(|caller| !caller.interrupted));
    }
}
