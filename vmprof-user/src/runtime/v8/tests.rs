//! The decoders, on bytes that V8 would never write. Real V8s are in the end-to-end tests.

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::literals::LiteralPolicy;
use super::builtins::Opcodes;
use super::bytecode::decode;
use super::classes::Classes;
use super::heap::StringChunk;
use super::layout::{Layout, Symbols};
use super::names::is_redacted;
use super::object_size::{Size, SizeRule};
use super::script::{Lines, format_script_label};
use super::tables::{Lengths, Positions};
use crate::arch::{Address, FakeMemory};
use crate::testing::create_seeded_config;

fn append(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn refusal(tagged_size: u8, version: &str) -> String {
    let mut bytes = [u64::from(tagged_size), 0x1010].map(u64::to_le_bytes).concat();
    bytes.extend(version.bytes().chain([0; 256]));
    let symbols =
        [("Builtins_Abort", 0), ("v8dbg_TaggedSize", 0x1000), (super::layout::VERSION, 0x1008)];
    let symbols =
        Symbols(symbols.map(|(name, at)| (name.to_owned(), Address(at)..Address(at + 8))).into());
    Layout::new(&symbols, &FakeMemory { start: Address(0x1000), bytes }).err().unwrap().to_string()
}

#[test]
fn a_build_that_is_not_known_is_refused_with_its_reason() {
    assert!(refusal(4, "13.6.233").contains("pointer compression"));
    assert!(refusal(8, "15.1.7").contains("its version is 15.1.7"));
    assert!(refusal(8, "13.6.233").contains("no constant v8dbg_type_Map"));
}

/// Returns the class of the function whose parameters are `(x)`.
fn find_class(source: &str) -> Option<&str> {
    let name = Classes::scan(source.as_bytes()).find_class(source.find("(x)")? as u32)?;
    source.get(name.start as usize..name.end as usize)
}

#[test]
fn only_direct_members_have_a_class() {
    for (source, expected) in [
        ("class A { m(x) {} }", Some("A")),
        ("class A extends mix({ b() {} }) { m(x) {} }", Some("A")),
        ("class A extends mix({ b(x) {} }) {}", None),
        ("class A extends class B { m(x) {} } {}", Some("B")),
        ("class A extends class B {} { m(x) {} }", Some("A")),
        ("class A { m() { return class { n(x) {} } } }", None),
        ("class A { m() { class B {} } n(x) {} }", Some("A")),
        ("class A { field = { m(x) {} } }", None),
        ("class A {} function f(x) {}", None),
        ("exports.A = class extends B { m(x) {} }", Some("A")),
        ("module.exports = class { m(x) {} }", None),
        ("a = { class: 1, b: { m(x) {} } }", None),
        ("a.class\nb\n{ function f(x) {} }", None),
        ("A.prototype = { m(x) {} }", Some("A")),
        ("A.prototype.m = async function* m(x) {}", Some("A")),
        ("A.prototype.m = wrap(function m(x) {})", None),
        ("A.prototype.m = function () {}; function f(x) {}", None),
        ("A.prototype.a.b = function m(x) {}", None),
        ("class A { m(x) {} } }", None),
    ] {
        assert_eq!(find_class(source), expected, "{source}");
    }
}

#[test]
fn script_labels_keep_common_file_names_apart() {
    for (name, is_file, expected) in [
        ("/app/cart.js", true, "cart.js"),
        ("/app/routes/index.js", true, "routes/index.js"),
        ("/app/node_modules/a/node_modules/b/lib/util.js", true, "b/lib/util.js"),
        ("node:internal/util", true, "node:internal/util"),
        ("(eval)", false, "(eval)#000000ff"),
    ] {
        assert_eq!(format_script_label(name, is_file, 255), expected);
    }
}

#[test]
fn function_names_from_string_literals_are_redacted() {
    for name in ["", "total", "get size", "#count", "Cart.<computed>", "<static_initializer>"] {
        assert!(!is_redacted(name, LiteralPolicy::Redact), "{name}");
    }
    for name in ["GET /users", "get a b", "handlers.sk-123"] {
        assert!(
            is_redacted(name, LiteralPolicy::Redact) && !is_redacted(name, LiteralPolicy::Keep)
        );
    }
}

/// Statements with brackets, quotes and slashes that must not change the nesting.
const STATEMENTS: [&str; 12] = [
    "a = '}\\'' + \"class B {\";",
    "a = /[/}]\\/'/g;",
    "a = b / c; d = '/}';",
    "a = b++ / (c / 2);",
    "a = (b) / [c / 2];",
    "a = b.return / (c / 2);",
    "if (a) /}/.test(b);",
    "return /\"/;",
    "a = `} ${ { b: `${c}{` }.b } $ \\` '`;",
    "// } '\n",
    "/* } \" */",
    "class B { n() {} }",
];

proptest! {
    #![proptest_config(create_seeded_config(256))]

    #[test]
    fn no_statement_hides_a_class(statements in vec(prop::sample::select(&STATEMENTS[..]), 0..8)) {
        let body = statements.concat();
        let source = format!("{body} class A {{ n() {{ {body} }} m(x) {{}} }} {body}");
        prop_assert_eq!(find_class(&source), Some("A"));
    }

    #[test]
    fn class_names_are_inside_any_source(
        parts in vec(prop::sample::select(&["class ", "A", ".prototype", "extends ", "=", "{", "}", "(", ")", "`", "${", "/", "*", "\\", "'", "\n"][..]), 0..40),
        offset in 0..200u32,
    ) {
        let source = parts.concat();
        let name = Classes::scan(source.as_bytes()).find_class(offset);
        prop_assert!(name.is_none_or(|name| !name.is_empty() && name.end as usize <= source.len()));
    }

    #[test]
    fn positions_come_back_as_they_were_written(entries in vec((0..5000u64, 0..1i64 << 46), 0..200), has_low_flags: bool, offset in 0..500_000u32) {
        let (mut bytes, mut expected, mut last) = (Vec::new(), Vec::new(), (-1, 0));
        for (step, position) in entries {
            let change = position - last.1;
            append(&mut bytes, (step << 1 | 1) << u8::from(has_low_flags));
            append(&mut bytes, (change << 1 ^ change >> 63) as u64);
            last = (last.0 + step as i64, position);
            expected.push(last);
        }
        let table = Positions::new(bytes, has_low_flags);
        let holding = expected.iter().rfind(|(start, _)| *start <= offset.into());
        prop_assert_eq!(table.find_at(offset).map(|position| position.0 as i64), holding.map(|pair| pair.1));
        prop_assert_eq!(table.list_entries().map(|(at, position)| (at, position.0 as i64)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn object_sizes_are_aligned_and_positive_for_any_header(length: u32, low_bits in 0..2u32, kind in 0..300u16, words in 0..3u8, class in 0..6usize) {
        let mut layout = Layout { major: 13, descriptors: 24, bytecode_data: 54, ..Layout::default() };
        let classes = ["ByteArray", "BytecodeArray", "PropertyArray", "DescriptorArray", "ArrayList", "ScopeInfo"];
        layout.types.class_names.insert(kind, classes[class].to_owned());
        (layout.types.fixed_array, layout.types.contexts, layout.types.fillers) = (200, [220, 230], [240, 241]);
        let header = [0, 0, low_bits, length].map(u32::to_le_bytes).concat();
        let size = SizeRule::select(&layout, kind, words).measure(&header);
        prop_assert!(size.is_none_or(|(Size::Exact(size) | Size::AtLeast(size))| size >= 8 && size % 8 == 0));
        if words == 0 && kind == 40 {
            prop_assert_eq!(size, Some(Size::Exact((23 + u64::from(length)) & !7)));
        }
    }

    #[test]
    fn each_byte_of_baseline_code_belongs_to_its_bytecode(lengths in vec(0..4usize, 0..200)) {
        let table = Lengths::new(lengths.iter().map(|&len| len as u8).collect());
        let parts = lengths.iter().enumerate().flat_map(|(part, &len)| vec![part.checked_sub(1); len]);
        for (expected, offset) in parts.chain([None]).zip(0..) {
            prop_assert_eq!(table.find_bytecode(offset), expected);
        }
    }

    #[test]
    fn any_table_gives_no_more_entries_than_it_has_bytes(bytes: Vec<u8>, offset: u32) {
        prop_assert!(Lengths::new(bytes.clone()).find_bytecode(offset).is_none_or(|index| index < bytes.len()));
        let table = Positions::new(bytes, false);
        prop_assert!(table.list_entries().count() <= table.bytes.len() / 2);
    }

    #[test]
    fn steps_tile_the_start_of_any_bytecode(bytes in vec(0..9u8, 0..200), lengths in vec(0..7u8, 0..30)) {
        let opcodes = Opcodes { names: vec!["Op".into(); 8], lengths };
        let mut end = 0;
        for step in decode(&bytes, &opcodes) {
            prop_assert!(step.start == end && step.len > 0);
            end += u32::from(step.len);
        }
        prop_assert!(end as usize <= bytes.len());
    }

    #[test]
    fn lines_are_the_same_however_a_script_is_split(text in vec(prop::sample::select(&b"a\r\n"[..]), 0..60), split: prop::sample::Index) {
        let (first, second) = text.split_at(split.index(text.len() + 1));
        let mut lines = Lines::default();
        lines.add(StringChunk::Latin1(first));
        lines.add(StringChunk::Utf16(&second.iter().map(|&second| second.into()).collect::<Vec<_>>()));
        let plain = String::from_utf8(text.clone()).unwrap().replace("\r\n", "\n").replace('\r', "\n");
        let expected = (plain.matches('\n').count() as u32, plain.rsplit('\n').next().unwrap().len() as u32);
        prop_assert_eq!(lines.locate(text.len() as u32), Some(expected));
    }
}
