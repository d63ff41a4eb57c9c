//! ELF files: their symbols, PLT, unwind tables and DWARF.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use vmprof::arch::{CopiedMemory, FileAddress};
use vmprof::binary::{ModuleCache, NativeUnwindRule};

use crate::Parser;
use crate::sample::{self, CODE};

pub const ELF: Parser = Parser { seeds, read };

const SOURCE: &str = r#"
int puts(const char *);
static inline int inner(const char *text) { return puts(text) * 3; }
int outer(const char *text) { return inner(text) + inner(text + 1); }
int mangled(int size) __asm__("_ZNSt6vectorIiSaIiEE9push_backERKi");
int mangled(int size) { char text[size]; *text = 0; return puts(text); }
__asm__(".globl bare\n.type bare, %function\nbare: nop\nret");
"#;

/// Small libraries, with no padding for a change to be lost in.
fn seeds() -> Vec<Vec<u8>> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.c"), SOURCE).unwrap();
    let build = |flags: &str| {
        let common = "-O2 -shared -fPIC -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro a.c";
        let mut compiler = Command::new("cc");
        compiler.args(common.split(' ')).args(flags.split(' ')).current_dir(&directory);
        assert!(compiler.status().unwrap().success());
        fs::read(directory.path().join("a.out")).unwrap()
    };
    ["-g", "-gdwarf-4 -gz", "-s", "-g -fno-asynchronous-unwind-tables"].map(build).into()
}

fn read(bytes: &[u8]) -> bool {
    // The vDSO is the one binary that is loaded from memory.
    let mapping = sample::mapping(bytes.len(), 0, "[vdso]");
    let memory = CopiedMemory { start: CODE, bytes: bytes.to_vec() };
    let root = Arc::new(sample::empty_root().1);
    let Some(loaded) = ModuleCache::default().load(&mapping, &sample::process(), &memory, &root)
    else {
        return false;
    };
    let (module, mut is_named) = (&loaded.module, false);
    vmprof::runtime::detect_runtime(module);
    loaded.list_symbol_ranges("outer").iter().for_each(|function| _ = loaded.list_labels(function));
    let dwarf = module.read_dwarf();
    let starts = [".plt", ".text"].into_iter().filter_map(|name| module.find_section_range(name));
    let around =
        |start: u64| (0..160).step_by(7).map(move |value| FileAddress(start.wrapping_add(value)));
    for address in starts.flat_map(|section| around(section.start.0)) {
        if let Some(function) = module.find_function(address) {
            assert!(function.range.contains(&address));
            assert!(
                module
                    .read_machine_code(&function.range)
                    .is_none_or(|machine_code| machine_code.len() <= bytes.len())
            );
            is_named |= function.name.is_some();
        }
        dwarf.iter().for_each(|dwarf| _ = dwarf.find_frames(address));
        let sample = sample::at(loaded.to_process_address(address), 0, bytes);
        let rule = NativeUnwindRule::find(&loaded, &memory, &sample.registers);
        rule.unwind(&mut sample.registers.clone(), &sample);
    }
    is_named
}
