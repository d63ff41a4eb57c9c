//! Writes a jitdump's records, from `perf`'s specification. The end-to-end tests use it too.

/// `flags` is 1 if the times are the CPU's counter's.
pub fn header(flags: u64) -> Vec<u8> {
    let words = [0x4a69_5444, 1, 40, 62, 0, 1].map(u32::to_le_bytes).concat();
    [words, longs(&[0, flags])].concat()
}

pub fn record(kind: u32, time: u64, body: &[u8]) -> Vec<u8> {
    let words = [kind, 16 + body.len() as u32].map(u32::to_le_bytes).concat();
    [&words, &longs(&[time]), body].concat()
}

pub fn load(time: u64, start: u64, name: &str, code: &[u8]) -> Vec<u8> {
    let fields = longs(&[0, start, start, code.len() as u64, 0]);
    record(0, time, &[&fields, name.as_bytes(), &[0], code].concat())
}

pub fn moved(time: u64, from: u64, to: u64, size: u64) -> Vec<u8> {
    record(1, time, &longs(&[0, to, from, to, size, 0]))
}

/// Each entry is an offset, a line and a file.
pub fn lines(start: u64, entries: &[(u64, u64, &str)]) -> Vec<u8> {
    let mut body = longs(&[start, entries.len() as u64]);
    for (offset, line, file) in entries {
        body.extend([&longs(&[start + offset, *line]), file.as_bytes(), &[0]].concat());
    }
    record(2, 0, &body)
}

/// For 23 bytes of code that has 24 bytes of its own on the stack, from offset 4 up to offset 22.
/// On arm64 it has 32, up to offset 16.
pub fn unwind() -> Vec<u8> {
    let (common, rules) = match cfg!(target_arch = "aarch64") {
        false => (b"\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0", b"\0\x44\x0e\x20\x52\x0e\x08\0"),
        true => (b"\x04\x78\x1e\x01\x1b\x0c\x1f\0\0\0\0\0", b"\0\x41\x0e\x20\x43\x0e\0\0"),
    };
    let function = [20, 28, -56, 23].map(i32::to_le_bytes).concat();
    let eh_frame = [&b"\x14\0\0\0\0\0\0\0\x01zR\0"[..], common, &function, rules].concat();
    let index = [0; 20];
    let sizes = longs(&[(eh_frame.len() + index.len()) as u64, index.len() as u64, 0]);
    record(4, 0, &[&sizes, &eh_frame, &index[..]].concat())
}

fn longs(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
