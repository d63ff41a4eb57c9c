//! Files that grow in pieces of any size, files that are damaged, and each writer's names.

mod records;

use std::fs::File;
use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::frames::GeneratedFrame;
use super::super::literals::LiteralPolicy;
use super::format::Format;
use super::jitdump::Jitdump;
use super::perf_map::PerfMap;
use super::*;
use crate::arch::{FakeMemory, Register, StackCopy};
use crate::process::monotonic_nanos;
use crate::profile::{FunctionTag, Position};
use crate::testing::{create_seeded_config, generate_damaged};

const NO_MEMORY: FakeMemory = FakeMemory { start: Address(0), bytes: Vec::new() };

struct Followed {
    producer: File,
    listing: JitSymbolFile,
    frames: FrameQueue,
}

impl Followed {
    fn new<F: Format + Default + 'static>(bytes: &[u8]) -> Self {
        let producer = tempfile::tempfile().unwrap();
        let listing = JitSymbolFile::new(
            producer.try_clone().unwrap(),
            Box::<F>::default(),
            0,
            LiteralPolicy::Redact,
        );
        let mut followed = Self { producer, listing, frames: FrameQueue::default() };
        followed.append(bytes);
        followed
    }

    fn append(&mut self, bytes: &[u8]) {
        self.producer.write_all(bytes).unwrap();
        self.listing.poll(monotonic_nanos(), &NO_MEMORY, &mut self.frames);
    }

    /// The name, file and position that a sample would get.
    fn sample(
        &mut self,
        address: u64,
        time: u64,
    ) -> Option<(String, Option<String>, Option<Position>)> {
        let owner = self.listing.find_owner(Address(address), time)?;
        let code = self.listing.get_code(owner, &NO_MEMORY, &mut self.frames)?;
        code.last_sampled = time;
        let offset = (Address(address) - owner.start) as u32;
        code.adopt_frame(offset, Id::at(0), &mut self.frames);
        let (function, position) = self.last_renamed().unwrap().scopes.remove(0);
        Some((function.function.name.clone(), function.function.file.clone(), position))
    }

    fn last_renamed(&mut self) -> Option<GeneratedFrame> {
        match self.frames.take().pop()? {
            FrameInfo::Renamed(_, frame) => Some(frame),
            _ => None,
        }
    }

    /// With a `~` if it is approximate.
    fn name(&mut self, address: u64, time: u64) -> Option<String> {
        let (name, _, position) = self.sample(address, time)?;
        Some(name + if position.is_some_and(|position| !position.exact) { "~" } else { "" })
    }
}

const PERF_MAP: &[u8] =
    b"\xef\xbb\xbf1000 10 py::first:a.py\n0x1010 0x10 with  spaces \r\n1020 10 bad \xff\n\
    1030 0 empty\n1030 ffffffffffffffff wraps\n1030 10\nnonsense\n\n 1040\t10\ttabs\n1050 10 half";

fn jitdump() -> Vec<u8> {
    let lines = records::lines(0x1000, &[(4, 7, "a.my"), (9, 3, "other.my"), (18, 8, "a.my")]);
    [
        records::header(0),
        lines,
        records::unwind(),
        records::load(20, 0x1000, "first", &[0x90; 23]),
        records::record(77, 0, &[1; 9]),
        records::moved(40, 0x1000, 0x1020, 23),
        records::load(50, 0x1000, "second", &[0xc3; 8]),
        records::load(10, 0x1040, "early", &[0xc3; 8]),
    ]
    .concat()
}

fn in_pieces<F: Format + Default + 'static>(mut bytes: &[u8], sizes: &[usize]) -> Followed {
    let mut followed = Followed::new::<F>(b"");
    for &size in sizes {
        followed.append(bytes.split_off(..size.min(bytes.len())).unwrap());
    }
    followed.append(bytes);
    followed
}

/// Whatever it names, it names within the code, and it steps over it without a panic.
fn use_all(mut followed: Followed) {
    let bytes = [7; 64];
    let stack = StackCopy { start: Address(0x9000), bytes: &bytes, segments: &[] };
    for address in (0x1000..0x1060).map(Address) {
        followed.sample(address.0, 30);
        let Some(owner) = followed.listing.find_owner(address, 60) else { continue };
        assert!(address - owner.start < owner.entry.size.into());
        let mut registers = Registers::at(address);
        registers.set(Register::SP, Some(stack.start));
        if let Some(code) = followed.listing.get_code(owner, &NO_MEMORY, &mut followed.frames) {
            code.unwind(owner.start, &mut registers, &stack, &NO_MEMORY);
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(128))]

    #[test]
    fn every_good_line_is_used_however_the_map_grows(sizes in vec(0..40usize, 0..12)) {
        let mut map = in_pieces::<PerfMap>(PERF_MAP, &sizes);
        let names = [0x100f, 0x1010, 0x1020, 0x1030, 0x1040, 0x1050].map(|value| map.name(value, monotonic_nanos()));
        let expected = ["first", "with  spaces", "bad \u{fffd}", "", "tabs", "half"];
        prop_assert_eq!(names.map(Option::unwrap_or_default), expected);
    }

    #[test]
    fn a_jitdump_is_applied_by_time_however_it_grows(sizes in vec(0..90usize, 0..12)) {
        let mut dump = in_pieces::<Jitdump>(&jitdump(), &sizes);
        let samples = [(0x1000, 15), (0x1000, 30), (0x1000, 45), (0x1000, 55), (0x1020, 30), (0x1020, 45), (0x1040, 15)];
        let names = samples.map(|(address, time)| dump.name(address, time).unwrap_or_default());
        prop_assert_eq!(names, ["", "first", "", "second", "", "first", "early"]);
        let pc_cache = [0x1020, 0x1024, 0x1029, 0x1032].map(|value| dump.sample(value, 60).unwrap());
        prop_assert_eq!(pc_cache[0].1.as_deref(), Some("a.my"));
        prop_assert_eq!(pc_cache.map(|pc_cache| pc_cache.2.and_then(|position| position.line)), [None, Some(7), None, Some(8)]);
    }

    #[test]
    fn a_damaged_perf_map_is_survived(bytes in generate_damaged(PERF_MAP.to_vec(), 8)) {
        use_all(Followed::new::<PerfMap>(&bytes));
    }

    #[test]
    fn a_damaged_jitdump_is_survived(bytes in generate_damaged(jitdump(), 8)) {
        use_all(Followed::new::<Jitdump>(&bytes));
    }

    #[test]
    fn damaged_v8_debug_record_gives_bounded_lines(
        bytes in generate_damaged(records::lines(0x1000, &[(0x40, 3, "a.js"), (0x48, 9, "b.js")]), 6)
    ) {
        let parsed = jitdump_lines::parse_lines(&bytes, 32, jitdump_lines::Dialect::V8);
        prop_assert!(parsed.is_none_or(|(_, lines)| lines.len() <= bytes.len() / 17));
    }

    #[test]
    fn any_name_gets_a_label(
        name in "(py::|\\[JIT\\] |JSC-FTL: |JS:|\\$|JIT\\$|a \\[b\\] )([é:@#$/()\\[\\] 1*]|::){0,12}"
    ) {
        prop_assert!(!names::parse_symbol(&name, LiteralPolicy::Redact).function.name.is_empty());
    }
}

#[test]
fn unterminated_line_is_used_and_corrected_unless_cut_at_buffer_size() {
    let mut map = Followed::new::<PerfMap>(b"1000 10 hal");
    assert_eq!(map.name(0x1000, monotonic_nanos()).unwrap(), "hal");
    map.append(b"f-written\n");
    assert_eq!(map.last_renamed().unwrap().code.function.function.name, "half-written");
    assert_eq!(map.name(0x1000, 0).unwrap(), "half-written");
    let cut = format!("{:>4096}", "2000 10 cut");
    assert_eq!(Followed::new::<PerfMap>(cut.as_bytes()).name(0x2000, monotonic_nanos()), None);
}

#[test]
fn v8_and_llvm_lines_lose_their_bias_and_v8_names_may_hold_nuls() {
    use jitdump_lines::{Dialect, parse_lines};
    let (own, other) =
        ("\x10\0\0\0\0\0\0\0freed---/app/cart.js", "\x20\0\0\0\0\0\0\0freed---/app/util.js");
    let record = records::lines(0x1000, &[(0x40, 3, own), (0x48, 9, other), (0x50, 5, own)]);
    let expected = vec![(0, Some(3)), (8, None), (16, Some(5))];
    assert_eq!(parse_lines(&record, 32, Dialect::V8), Some((String::new(), expected)));
    let llvm = Dialect::from_path("/root/.debug/jit/llvm-IR-jit-20270108-a1/jit-7.dump".as_ref());
    let record = records::lines(0x1000, &[(0x44, 3, "a.jl")]);
    assert_eq!(parse_lines(&record, 32, llvm), Some(("a.jl".to_owned(), vec![(4, Some(3))])));
}

#[test]
fn a_reused_address_makes_both_names_approximate_but_a_repeated_one_does_not() {
    let mut map = Followed::new::<PerfMap>(b"1000 10 old\n2000 10 same\n");
    let before = monotonic_nanos();
    assert_eq!(map.name(0x1000, before).unwrap(), "old");
    map.append(b"");
    map.append(b"1000 10 new\n2008 10 same\n");
    assert!(!map.last_renamed().unwrap().scopes[0].1.unwrap().exact);
    let names = [(0x1000, before), (0x1000, monotonic_nanos()), (0x2008, monotonic_nanos())];
    assert_eq!(names.map(|(at, time)| map.name(at, time).unwrap()), ["old~", "new~", "same"]);
}

#[test]
fn a_record_that_comes_too_late_marks_the_samples_that_it_would_have_named() {
    let mut dump = Followed::new::<Jitdump>(&jitdump());
    assert_eq!(dump.name(0x1040, 100).unwrap(), "early");
    dump.append(&records::load(90, 0x1040, "late", &[0xc3]));
    assert_eq!([80, 100].map(|time| dump.name(0x1040, time).unwrap()), ["early~", "late"]);
}

#[test]
fn a_long_line_is_cut_and_a_rewritten_map_is_read_again() {
    let line = format!("1000 10 {} 3000 10 inside\n2000 10 next\n", "x".repeat(1 << 20));
    let mut map = Followed::new::<PerfMap>(line.as_bytes());
    assert!((4096..4200).contains(&map.name(0x1000, monotonic_nanos()).unwrap().len()));
    assert_eq!(
        (map.name(0x2000, monotonic_nanos()).unwrap(), map.name(0x3000, monotonic_nanos())),
        ("next".into(), None)
    );
    map.producer.set_len(0).unwrap();
    std::io::Seek::rewind(&mut map.producer).unwrap();
    map.append(b"3000 10 again\n");
    assert_eq!(
        (map.name(0x3000, monotonic_nanos()).unwrap(), map.name(0x2000, monotonic_nanos())),
        ("again".into(), None)
    );
}

#[test]
fn a_bad_record_or_a_huge_file_stops_the_reading_with_its_cause() {
    let mut dump = Followed::new::<Jitdump>(&[jitdump(), vec![0; 16]].concat());
    assert!(dump.listing.failure.as_ref().unwrap().to_string().ends_with("has a length of 0"));
    assert_eq!(dump.name(0x1040, 60).unwrap(), "early");
    let mut map = Followed::new::<PerfMap>(b"");
    map.producer.set_len(3 << 30).unwrap();
    map.append(b"");
    assert!(map.listing.failure.unwrap().to_string().contains("2 GiB"));
}

#[test]
fn each_writers_names_are_classed() {
    let table = "\
        py::Cart.total:/app/cart.py => Cart.total|/app/cart.py|Method|interpreter
        [JIT] block in <main>@/app/a.rb:31 => block in <main> a.rb:31|/app/a.rb|Method|yjit
        zjit::-@@/app/a.rb:2 => -@ a.rb:2|/app/a.rb|Method|zjit
        zjit::ZJIT entry trampoline => ZJIT entry trampoline||Stub|
        JSC-FTL: hot#BAnwMZ => hot#BAnwMZ||Method|ftl
        JSC-Baseline: #BAnwMZ => (anonymous)#BAnwMZ||Method|baseline
        JSC-InlineCache: GetById => GetById||Pic|inline cache
        JSC-Thunk: charAt => Thunk: charAt||Stub|
        JS:*total /app/c.js:3:15 => total c.js:3:15|/app/c.js|Method|turbofan
        JS:*total /my app/c d.js:3:15 => total c d.js:3:15|/my app/c d.js|Method|turbofan
        JS:o*get size /app/c.js:3:15 => get size c.js:3:15|/app/c.js|Method|turbofan
        JS:o+' node:fs:3:15 => (anonymous) node:fs:3:15|node:fs|Method|maglev
        JS:~open evalmachine.<anonymous>:1:9 => open evalmachine.<anonymous>:1:9|evalmachine.<anonymous>|Method|interpreter
        JS:~f data:text/javascript,key = '/x':1:9 => f data:<26 chars>:1:9|data:<26 chars>|Method|interpreter
        RegExp:^secret$ => (regular expression <8 chars>)||Method|regexp
        JSC-YarrJIT: /secret/ => (regular expression <8 chars>)||Method|regexp
        Builtin:GlobalEncodeURIComponent => GlobalEncodeURIComponent||Stub|
        Builtin:KeyedStoreICTrampoline => KeyedStoreICTrampoline||Pic|inline cache
        BytecodeHandler:Add => Add||Interpreter|interpreter
        Builtin:LoadIC_Megamorphic => LoadIC_Megamorphic||Pic|megamorphic
        int64 [Shop] Shop.Cart::Total(int32)[OptimizedTier1OSR] => Shop.Cart.Total(int32)||Method|osr
        instance class [Lib]A [Lib] List`1[B]::Add(!0[])[QuickJitted] => List`1[B].Add(!0[])||Method|tier0
        stub ReportStubBlock<VSD_ResolveStub> => ReportStubBlock<VSD_ResolveStub>||Pic|megamorphic
        $cart:total/2-CodeInfoPrologue => cart:total/2||Method|jit
        $global::apply_fun_shared => global::apply_fun_shared||Stub|
        TRACE-2$total$14 => total||Method|trace
        wasm[0]::array_to_wasm_trampoline[1] => wasm[0]::array_to_wasm_trampoline[1]||Stub|
        core::fmt::write => core::fmt::write||Method|jit";
    for (text, expected) in table.lines().map(|line| line.trim().split_once(" => ").unwrap()) {
        let names::ParsedSymbol { function, tier, .. } =
            names::parse_symbol(text, LiteralPolicy::Redact);
        let class = match &function.tag {
            Some(FunctionTag::Dispatch(state)) => state,
            _ => tier.unwrap_or_default(),
        };
        let [signature, file] = [function.signature, function.file].map(Option::unwrap_or_default);
        assert_eq!(
            format!("{}{signature}|{file}|{:?}|{class}", function.name, function.kind),
            expected
        );
    }
}
