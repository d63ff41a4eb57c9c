//! Symbolizes a kernel address, or copies the machine code there. Printing all of `/proc/kallsyms`
//! would take the kernel 40 ms.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use vmprof_common::SymbolText;

#[map]
static SYMBOL: Array<SymbolText> = Array::with_max_entries(1, 0);

static FORMAT: [u8; 4] = *b"%pS\0";

/// Fills `SYMBOL` with the symbol at the address in argument 0, or with the bytes at that address
/// if argument 1 is nonzero. It is attached to nothing: user space runs it.
#[raw_tracepoint]
fn kernel_symbol(context: RawTracePointContext) -> u32 {
    let (Some(text), mut address) = (SYMBOL.get_ptr_mut(0), context.arg::<u64>(0)) else {
        return 0;
    };
    let (format, size) = (FORMAT.as_ptr().cast(), size_of::<SymbolText>() as u32);
    if context.arg::<u64>(1) != 0 {
        // SAFETY: the helper checks the source, and is given the size of the destination.
        unsafe { helper::bpf_probe_read_kernel(text.cast(), size, address as *const _) };
        return 0;
    }
    // SAFETY: the helper is given the sizes of the text and of the one argument.
    unsafe { helper::bpf_snprintf(text.cast(), size, format, &raw mut address, 8) };
    0
}
