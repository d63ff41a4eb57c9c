//! The entries of the code zone, as bytes: their header, their map and a closed PIC's cases.

use super::heap;
use super::layout::Layout;
use crate::arch::{Address, read_at};

pub const HEADER_BYTES: u64 = 40;
pub const BLOCK_HEADER_BYTES: u32 = 16;
const FREE: u32 = 1;
const MAX_CASES: u64 = 6;

const HAS_BYTECODE_PC: u8 = 5;
const SEND: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    Free,
    Method,
    ClosedPic,
    OpenPic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub kind: EntryKind,
    pub size: u32,
    /// Zero in a method with no frame. A closed PIC keeps its number of cases here.
    pub stack_check: u32,
    /// Where the code that chooses among its embedded blocks begins; zero if it has none.
    pub block_dispatch: u32,
    pub method: Address,
    pub method_header: Address,
    pub selector: Address,
}

impl Header {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (bits, [size, block_dispatch]) =
            (read_at::<u32>(bytes, 8)?, read_at::<[u16; 2]>(bytes, 12)?);
        let [method, method_header, selector] = read_at(bytes, 16)?;
        let stack_check = bits >> 20;
        // Releases number the types differently, but for free entries. The content tells them apart.
        let kind = match bits >> 8 & 7 {
            0 => return None,
            FREE => EntryKind::Free,
            _ if heap::decode_small_integer(method_header).is_some() => EntryKind::Method,
            _ if stack_check > 0 => EntryKind::ClosedPic,
            _ => EntryKind::OpenPic,
        };
        let header = Self {
            kind,
            size: size.into(),
            stack_check,
            block_dispatch: block_dispatch.into(),
            method,
            method_header,
            selector,
        };
        (u64::from(size) >= HEADER_BYTES).then_some(header)
    }
}

/// The entries that lie whole in `zone` from `offset` on, with their offsets.
pub fn list_entries(zone: &[u8], offset: u32) -> impl Iterator<Item = (u32, Header)> {
    let at = |offset: u32| {
        let header = Header::decode(zone.get(offset as usize..)?)?;
        ((offset + header.size) as usize <= zone.len()).then_some((offset, header))
    };
    std::iter::successors(at(offset), move |(offset, header)| {
        at((offset + header.size).next_multiple_of(8))
    })
}

/// An offset in a method's machine code that belongs to a bytecode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PcMapEntry {
    pub offset: u32,
    pub is_send: bool,
}

/// The map lies backwards at the end of the entry. Its first such offset is the stack check.
pub fn map(entry: &[u8], stack_check: u32) -> Vec<PcMapEntry> {
    let (mut offset, mut pc_cache) = (None, Vec::new());
    for &byte in entry.iter().rev().take_while(|&&byte| byte != 0) {
        let (kind, distance) = (byte >> 5, u32::from(byte & 31));
        offset = match (offset, kind) {
            (None, HAS_BYTECODE_PC) => Some(stack_check),
            // Kind 1 refines the send before it.
            (None, _) | (_, 1) => continue,
            (Some(offset), 0) => Some(offset + 32 * distance),
            (Some(offset), _) => Some(offset + distance),
        };
        pc_cache.extend(
            offset
                .filter(|_| kind >= HAS_BYTECODE_PC)
                .map(|offset| PcMapEntry { offset, is_send: kind == SEND }),
        );
    }
    pc_cache
}

/// The offset and the stack check, if it has a frame, of the embedded block that begins at `pc`.
pub fn find_block(entry: &[u8], pc: u32) -> Option<(u32, Option<u32>)> {
    let is_header = |&offset: &u32| {
        read_at::<[u16; 2]>(entry, offset.into())
            .is_some_and(|values| values.map(u32::from) == [offset, pc])
    };
    let offset = (HEADER_BYTES as u32..entry.len() as u32).step_by(8).find(is_header)?;
    let stack_check = read_at::<u32>(entry, u64::from(offset) + 8)? >> 20;
    Some((offset, (stack_check > 0).then_some(offset + stack_check)))
}

/// Where the call or jump that ends at `end` goes.
pub fn read_call_target(entry: &[u8], start: Address, end: u64) -> Option<Address> {
    Some((start + end).offset(read_at::<i32>(entry, end.checked_sub(4)?)?.into()))
}

/// The class index that a linked send loads before its call.
pub fn read_class_at_send(entry: &[u8], return_offset: u32) -> Option<u32> {
    read_at(entry, u64::from(return_offset).checked_sub(9)?)
}

/// Each case's class index and target. The first case's class is at the send site.
pub fn read_pic_cases(
    entry: &[u8],
    start: Address,
    count: u32,
    layout: &Layout,
) -> Vec<(Option<u32>, Address)> {
    let case = |number| match number {
        1 => Some((None, read_call_target(entry, start, layout.first_case_end)?)),
        _ => {
            let end = layout.first_case_end + (MAX_CASES + 1 - number) * layout.case_size;
            Some((read_at(entry, end.checked_sub(10)?), read_call_target(entry, start, end)?))
        }
    };
    (1..=u64::from(count).min(MAX_CASES)).filter_map(case).collect()
}
