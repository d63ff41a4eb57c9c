use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use proptest::prelude::*;

use super::cfi::CfiRule;
use super::dwarf::SourceFrame;
use super::*;
use crate::arch::{Address, FileAddress, Register, Registers, StackCopy};
use crate::process::Root;
use crate::testing::{create_seeded_config, generate_damaged};

const SOURCE: &str = "
int puts(const char *);
static inline int inner(const char *text) { return puts(text) * 3; }
int outer(const char *text) { return inner(text) + inner(text + 1); }
__asm__(\".globl bare\\n.type bare, @function\\nbare: pause\\nret\\nnop\\nnop\");
";

/// A small library, with no padding for damage to be lost in.
fn library() -> Vec<u8> {
    library_with("")
}

fn library_with(flags: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.c"), SOURCE).unwrap();
    let words = "-O2 -g -shared -fPIC -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro a.c";
    assert!(
        Command::new("cc")
            .args(words.split(' ').chain(flags.split_whitespace()))
            .current_dir(&directory)
            .status()
            .unwrap()
            .success()
    );
    fs::read(directory.path().join("a.out")).unwrap()
}

fn open(bytes: &[u8]) -> Option<Module> {
    let mut file: File = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, bytes).unwrap();
    Module::open(file, "/liba.so".into(), Arc::new(Root::open(Path::new("/")).unwrap()))
}

fn addresses() -> impl Iterator<Item = FileAddress> {
    (0x200..0x480).map(FileAddress)
}

#[test]
fn functions_plt_entries_and_bare_assembly_are_symbolized_within_their_bounds() {
    let module = open(&library()).unwrap();
    let name = |address| Some(module.find_function(address)?.name?.name);
    let size = |requested: &str| {
        addresses().filter(|&address| name(address).as_deref() == Some(requested)).count()
    };
    assert_eq!((size("bare"), size("puts@plt")), (3, 16));
    assert!(size("outer") > 16);
}

/// Gives how many of the addresses that it tries are in inlined code.
fn compare_with_addr2line(path: &Path) -> usize {
    let root = Arc::new(Root::open(Path::new("/")).unwrap());
    let module = Module::open(File::open(path).unwrap(), path.to_owned(), root.clone()).unwrap();
    let elf = elf::Elf::parse(File::open(path).unwrap()).unwrap();
    let elf = debug_file::find(&elf, path, &root).map_or(elf, |file| file.elf);
    let section = |id: gimli::SectionId| {
        Ok::<_, ()>(elf.read_section(id.name()).map(|section| section.bytes))
    };
    let sections = gimli::DwarfSections::load(section).unwrap();
    let sections = sections.borrow(|section| {
        gimli::EndianSlice::new(section.as_deref().unwrap_or_default(), gimli::LittleEndian)
    });
    let oracle = addr2line::Context::from_dwarf(sections).unwrap();
    let dwarf = module.read_dwarf().expect("install the debug symbols");

    let (text, mut random) =
        (module.find_section_range(".text").unwrap(), fastrand::Rng::with_seed(1));
    let is_inlined = |&address: &u64| {
        let (mut found, mut expected) =
            (oracle.find_frames(address).skip_all_loads().unwrap(), Vec::new());
        while let Some(frame) = found.next().unwrap() {
            let (file, line) =
                frame.location.map_or((None, None), |location| (location.file, location.line));
            let name = frame.function.map(|function| Name::demangle(&function.name));
            expected.insert(0, SourceFrame { name, file: file.map(str::to_owned), line });
        }
        assert_eq!(dwarf.find_frames(FileAddress(address)), expected, "at {address:#x}");
        expected.len() > 1
    };
    std::iter::repeat_with(|| random.u64(text.start.0..text.end.0))
        .take(3000)
        .filter(is_inlined)
        .count()
}

/// It has thousands of units, in compressed sections.
#[test]
fn the_c_librarys_dwarf_reads_as_addr2line_reads_it() {
    let maps = fs::read("/proc/self/maps").unwrap();
    let libc =
        crate::process::maps::parse(&maps).find(|mapping| mapping.path().ends_with("libc.so.6"));
    assert!(compare_with_addr2line(libc.unwrap().path()) > 100);
}

#[test]
fn so_does_dwarf_with_references_between_units_or_with_no_index() {
    for (flags, change) in [
        ("-flto", "--compress-debug-sections=zstd"),
        ("-gdwarf-4", "--remove-section=.debug_aranges"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, library_with(flags)).unwrap();
        assert!(Command::new("objcopy").arg(change).arg(file.path()).status().unwrap().success());
        assert!(compare_with_addr2line(file.path()) > 100, "{flags}");
    }
}

proptest! {
    #![proptest_config(create_seeded_config(400))]

    #[test]
    fn a_damaged_binary_gives_only_functions_that_hold_the_address(bytes in generate_damaged(library(), 40)) {
        let Some(module) = open(&bytes) else { return Ok(()) };
        let (dwarf, stack) = (module.read_dwarf(), StackCopy { start: Address(0), bytes: &bytes, segments: &[] });
        for address in addresses().step_by(3) {
            if let Some(function) = module.find_function(address) {
                prop_assert!(function.range.contains(&address));
                prop_assert!(module.read_machine_code(&function.range).is_none_or(|code| code.len() <= bytes.len()));
            }
            prop_assert!(dwarf.as_ref().is_none_or(|dwarf| dwarf.find_frames(address).len() <= 256));
            let mut registers = Registers::at(Address(address.0));
            registers.set(Register::SP, Some(Address(64)));
            match module.get_cfi().and_then(|cfi| Some((cfi, cfi.find_rule(address)?))) {
                Some((_, CfiRule::Offsets(offsets))) => drop(offsets.unwind(&mut registers, &stack)),
                Some((cfi, _)) => drop(cfi.evaluate(address, &registers, &stack)),
                None => {}
            }
        }
    }

    #[test]
    fn a_damaged_name_stays_bounded(name in generate_damaged(b"_ZNSt6vectorIS_IiSaIiEESaIS1_EE9push_backERKS1_".to_vec(), 4)) {
        prop_assert!(Name::demangle(&name).name.len() <= 16_384);
    }
}
