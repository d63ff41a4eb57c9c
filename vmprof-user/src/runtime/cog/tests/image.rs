//! Builds the memory of a small Cog VM: variables, code zone, stack pages and heap.

use std::ops::Range;

use foldhash::HashMap;

use super::super::layout::Symbols;
use crate::arch::{Address, FakeMemory};

const START: u64 = 0x1_0000;
const GENERATORS: u64 = START + 0x400;
pub const INTERPRETER: u64 = GENERATORS + 0x4000;
pub const ZONE: u64 = 0x1_5000;
const FIRST_ENTRY: u64 = ZONE + 0x40;
pub const PAGES: u64 = 0x1_6000;
pub const NIL: u64 = PAGES + 0x2000;
const END: u64 = NIL + 0x2000;

pub const CHECKED_ENTRY: u64 = 48;
pub const UNCHECKED_ENTRY: u64 = 64;
const FIRST_CASE_END: u64 = 72;
const CASE_SIZE: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// The type numbers of a method, a closed PIC and an open PIC.
    pub types: [u32; 3],
    pub is_sista: bool,
    /// It has only SistaV1, and no flag for bytecodes that embed a block.
    pub is_new_pharo: bool,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub release: Release,
    pub bytes: Vec<u8>,
    symbols: HashMap<&'static str, Range<Address>>,
    next_object: u64,
    next_entry: u64,
    class_page: u64,
    classes: u32,
}

impl Symbols for Image {
    fn list_symbol_ranges(&self, name: &str) -> Vec<Range<Address>> {
        self.symbols.get(name).cloned().into_iter().collect()
    }

    fn list_labels(&self, function: &Range<Address>) -> Vec<(Address, String)> {
        vec![(function.start + 0x20, "LcommonSend".to_owned())]
    }
}

pub fn integer(value: i64) -> u64 {
    (value << 3 | 1) as u64
}

impl Image {
    pub fn new(release: Release) -> Self {
        let mut image = Self {
            release,
            bytes: vec![0; (END - START) as usize],
            symbols: HashMap::default(),
            next_object: NIL,
            next_entry: FIRST_ENTRY,
            class_page: 0,
            classes: 40,
        };
        image.pointers(&[]);
        image.class_page = image.pointers(&[NIL; 64]);
        let (class_table, special_objects) =
            (image.pointers(&[image.class_page]), image.scheduler());
        let names = ["ceSend0Args", "ceReturnToInterpreterTrampoline"];
        let [send, back] = names.map(|name| image.text(&format!("{name}\0")) + 8);
        let trampolines = image.pointers(&[send, ZONE, back, ZONE + 0x20]) + 8;
        image.define("trampolineAddresses", trampolines, 32);
        image.define("interpret", INTERPRETER, 0x40);
        for (name, value) in [
            ("codeBase", ZONE),
            ("methodZoneBase", FIRST_ENTRY),
            ("mzFreeStart", FIRST_ENTRY),
            ("limitAddress", PAGES),
            ("trampolineTableIndex", 4),
            ("ceReturnToInterpreterTrampoline", ZONE + 0x20),
            ("stackBasePlus1", PAGES - 7),
            ("pages", NIL),
            ("bytesPerPage", 0x1000),
            ("framePointer", PAGES),
            ("CStackPointer", END),
            ("nilObj", NIL),
            ("oldSpaceStart", NIL),
            ("hiddenRootsObj", class_table),
            ("specialObjectsOop", special_objects),
            ("classNameIndex", 6),
            ("thisClassIndex", 5),
            ("metaclassNumSlots", 6),
            ("cmEntryOffset", CHECKED_ENTRY),
            ("cmNoCheckEntryOffset", UNCHECKED_ENTRY),
            ("firstCPICCaseOffset", FIRST_CASE_END),
            ("cPICCaseSize", CASE_SIZE),
        ] {
            image.set(name, value);
        }
        let zeros = "statCodeCompactionCount compactionInProgress statCheckForEvents statScavenges \
            statFullGCs gcMode stackPointer instructionPointer method newMethod \
            eden freeStart pastSpace pastSpaceStart";
        zeros.split(' ').for_each(|name| image.set(name, 0));
        image.describe_bytecodes();
        image
    }

    pub fn memory(&self) -> FakeMemory {
        FakeMemory { start: Address(START), bytes: self.bytes.clone() }
    }

    /// The indexes of the bytes that say anything.
    pub fn used(&self) -> Vec<usize> {
        let parts = [START..GENERATORS, ZONE..self.next_entry, NIL - 0x100..self.next_object];
        parts.into_iter().flatten().map(|address| (address - START) as usize).collect()
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[(address - START) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn write_words(&mut self, address: u64, words: &[u64]) {
        self.write(address, zerocopy::IntoBytes::as_bytes(words));
    }

    fn define(&mut self, name: &'static str, address: u64, size: u64) {
        self.symbols.entry(name).or_insert(Address(address)..Address(address + size));
    }

    pub fn set(&mut self, name: &'static str, value: u64) {
        self.define(name, START + 8 * self.symbols.len() as u64, 8);
        self.write_words(self.symbols[name].start.0, &[value]);
    }

    fn describe_bytecodes(&mut self) {
        let mapped = if self.release.is_new_pharo { 8 } else { 16 };
        let v3 = |opcode| match opcode {
            120..=125 => [1, 4],
            131 => [2, mapped],
            143 => [4, 8],
            176.. => [1, mapped],
            _ => [1, 0],
        };
        let sista = |opcode| match opcode {
            88..=94 => [1, 4],
            96..=175 => [1, mapped],
            234 => [2, mapped],
            224..=247 => [2, 0],
            248.. => [3, 0],
            _ => [1, 0],
        };
        let first_set = (0..=255u8).map(v3).filter(|_| !self.release.is_new_pharo);
        let rows: Vec<[u8; 2]> = first_set.chain((0..=255u8).map(sista)).collect();
        self.define("generatorTable", GENERATORS, 32 * rows.len() as u64);
        for (row, index) in rows.iter().zip(0..) {
            self.write(GENERATORS + 32 * index + 26, row);
        }
    }

    fn scheduler(&mut self) -> u64 {
        let (class, _) = self.class("Process");
        let name = self.text("cashier");
        let process = self.pointers(&[NIL, NIL, integer(40), NIL, name]);
        self.write(process, &class.to_le_bytes()[..3]);
        let scheduler = self.pointers(&[NIL, process]);
        let binding = self.pointers(&[NIL, scheduler]);
        self.pointers(&[NIL, NIL, NIL, binding])
    }

    fn object(&mut self, format: u64, body: &[u8]) -> u64 {
        const BYTE_SYMBOL: u64 = 63;
        let (address, slots) = (self.next_object, body.len().div_ceil(8) as u64);
        let format = format + 8 * slots - body.len() as u64;
        self.write_words(address, &[slots << 56 | format << 24 | BYTE_SYMBOL]);
        self.write(address + 8, body);
        self.next_object += 8 + 8 * slots.max(1);
        self.set("endOfMemory", self.next_object);
        address
    }

    pub fn pointers(&mut self, slots: &[u64]) -> u64 {
        self.object(1, zerocopy::IntoBytes::as_bytes(slots))
    }

    pub fn text(&mut self, text: &str) -> u64 {
        self.object(16, text.as_bytes())
    }

    /// Its index and its object.
    pub fn class(&mut self, name: &str) -> (u32, u64) {
        let name = self.text(name);
        let class = self.pointers(&[NIL, NIL, NIL, NIL, NIL, NIL, name]);
        self.classes += 1;
        self.write_words(self.class_page + 8 + 8 * u64::from(self.classes), &[class]);
        if self.classes == 41 {
            let symbol = self.text("ByteSymbol");
            let symbol = self.pointers(&[NIL, NIL, NIL, NIL, NIL, NIL, symbol]);
            self.write_words(self.class_page + 8 + 8 * 63, &[symbol]);
        }
        (self.classes, class)
    }

    pub fn compiled_code(&mut self, literals: &[u64], bytecodes: &[u8]) -> u64 {
        let is_alternate = self.release.is_sista && !self.release.is_new_pharo;
        let header = integer(literals.len() as i64) | u64::from(is_alternate) << 63;
        let words = [&[header], literals].concat();
        self.object(24, &[zerocopy::IntoBytes::as_bytes(&words[..]), bytecodes].concat())
    }

    /// `bits` is the type and the stack check, and `references` the three words after the size.
    fn entry(&mut self, size: u16, bits: u32, references: [u64; 3]) -> u64 {
        let start = self.next_entry;
        self.next_entry += u64::from(size);
        self.set("mzFreeStart", self.next_entry);
        self.write_words(start + 8, &[u64::from(size) << 32 | u64::from(bits)]);
        self.write_words(start + 16, &references);
        start
    }

    /// `map` is each entry's kind and distance. The first is the stack check.
    pub fn compile(&mut self, code: u64, map: &[(u8, u8)]) -> u64 {
        const SIZE: u16 = 256;
        let header = crate::arch::read_at(&self.bytes, code + 8 - START).unwrap();
        let stack_check = UNCHECKED_ENTRY as u32 + u32::from(map[0].1);
        let start =
            self.entry(SIZE, stack_check << 20 | self.release.types[0] << 8, [code, header, NIL]);
        let map: Vec<_> = map.iter().rev().map(|(kind, distance)| kind << 5 | distance).collect();
        self.write(start + u64::from(SIZE) - map.len() as u64, &map);
        self.write_words(code + 8, &[start]);
        start
    }

    pub fn open_pic(&mut self, selector: u64) -> u64 {
        self.entry(96, self.release.types[2] << 8, [0, 0, selector])
    }

    /// With a case for `first`, whose class is at the send site, and one for `class`.
    pub fn closed_pic(&mut self, selector: u64, first: u64, (class, second): (u32, u64)) -> u64 {
        let start = self.entry(176, 2 << 20 | self.release.types[1] << 8, [0, 0, selector]);
        let second_end = start + FIRST_CASE_END + 5 * CASE_SIZE;
        self.link(start + FIRST_CASE_END, first + UNCHECKED_ENTRY);
        self.link(second_end, second + UNCHECKED_ENTRY);
        self.write(second_end - 10, &class.to_le_bytes());
        start
    }

    /// Points the call or jump that ends at `end` to `target`.
    pub fn link(&mut self, end: u64, target: u64) {
        self.write(end - 4, &(target.wrapping_sub(end) as u32).to_le_bytes());
    }
}
