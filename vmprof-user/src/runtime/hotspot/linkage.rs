//! What a method's invokes and field accesses were linked to when they ran.
//!
//! The constant pool cache (`cpCache.hpp`; `resolvedMethodEntry.hpp` and `resolvedFieldEntry.hpp`
//! from JDK 22) has the targets, and the method's profile (`methodData.hpp`) has the receivers.

use super::bytecode::Operation;
use super::layout::{CacheEntries, Layout};
use super::linkage_layout::LinkageLayout;
use crate::arch::{Address, Memory, read_at};

const INVOKEVIRTUAL: u8 = 182;
const INVOKEINTERFACE: u8 = 185;
const INVOKEDYNAMIC: u8 = 186;
const ACC_NATIVE: u16 = 0x100;
/// `DataLayout` tags: counter, virtual call, call type and virtual call type data.
const CALL_PROFILE_TAGS: [u8; 4] = [2, 5, 10, 11];
const MAX_PROFILE_BYTES: u64 = 64 << 10;
/// The call count and two rows of receiver and count. JVMCI builds of JDK 9 to 21 have one more
/// cell before the rows, which leaves out only the last count.
const RECEIVER_CELLS: usize = 5;
/// `Method::itable_index_max`: the `_vtable_index` of an interface's first method.
const FIRST_ITABLE_INDEX: i64 = -10;
const MAX_INTERFACES: u64 = 64;
/// No class is at a lower address, so a smaller cell is a count.
const MIN_CLASS_ADDRESS: u64 = 1 << 24;

/// How an invoke selects its target.
#[derive(Debug, PartialEq)]
enum Binding {
    Direct(Address),
    Vtable(u16),
    /// With the interface's method.
    Itable(Address),
}

/// Reads the linkage of the methods of one VM.
pub struct Linkage<'a> {
    pub layout: &'a Layout,
    pub offsets: &'a LinkageLayout,
    pub memory: &'a dyn Memory,
}

impl Linkage<'_> {
    /// Returns the profile of `method`, which is empty if it has none.
    pub fn read_profile(&self, method: Address) -> Vec<u8> {
        let read = || {
            let profile = self.memory.read_pointer(method + self.offsets.method_data)?;
            let size =
                u64::from(self.memory.read_value::<u32>(profile + self.offsets.profile_size)?);
            self.memory
                .read_bytes(profile + self.offsets.profile_start, size.min(MAX_PROFILE_BYTES))
        };
        read().unwrap_or_default()
    }

    /// Whether a compiler may replace the bytecode of `method` with code of its own.
    pub fn is_intrinsic(&self, method: Address) -> bool {
        self.memory.read_value::<u8>(method + self.offsets.intrinsic_id).is_some_and(|id| id != 0)
    }

    /// Returns the length of the bytecode of `method`.
    pub fn read_code_size(&self, method: Address) -> Option<u16> {
        let const_method = self.memory.read_pointer(method + self.layout.method.const_method)?;
        self.memory.read_value(const_method + self.layout.method.code_size)
    }

    /// Whether `method` is declared `native`.
    pub fn is_native(&self, method: Address) -> bool {
        let flags = self.memory.read_value::<u16>(method + self.offsets.access_flags);
        flags.is_some_and(|flags| flags & ACC_NATIVE != 0)
    }

    /// Returns the byte offset of the field that `access` reads or writes, if it has ever run.
    pub fn read_field_offset(&self, cache: Address, access: Operation) -> Option<u32> {
        let entries = self.layout.pool.field_entries.as_ref()?;
        let entry = self.find_entry(entries, cache, access)?;
        // `ResolvedFieldEntry::_field_offset` or `ConstantPoolCacheEntry::_f2`
        let offset = if entries.array.is_some() { 8 } else { 16 };
        self.memory.read_value(entry + offset).filter(|&offset| offset != 0)
    }

    /// Returns the methods that `invoke` has called, given its method's `cache` and `profile`.
    pub fn find_callees(&self, cache: Address, profile: &[u8], invoke: Operation) -> Vec<Address> {
        // Its operand indexes another table, and its target is a chain of method handles.
        if invoke.opcode == INVOKEDYNAMIC {
            return Vec::new();
        }
        let cells = find_call_profile(profile, invoke.bci);
        let receivers = match &cells {
            Some(cells) if cells.iter().all(|&cell| cell == 0) => return Vec::new(),
            // The count is of the receivers that found no row. With any, the site is megamorphic,
            // and its rows do not say what was inlined in this context.
            Some(cells) if cells[0] == 0 => &cells[1..],
            _ => &[][..],
        };
        let Some((binding, pool_index)) = self.read_binding(cache, invoke) else {
            return Vec::new();
        };
        let select = |class| match binding {
            Binding::Direct(method) => Some(method),
            Binding::Vtable(index) => self.read_vtable(class, index),
            Binding::Itable(method) => self.read_itable(class, method),
        };
        let classes = receivers.iter().filter(|&&cell| cell >= MIN_CLASS_ADDRESS && cell % 8 == 0);
        let mut callees: Vec<_> = classes.filter_map(|&class| select(Address(class))).collect();
        callees.dedup();
        if callees.is_empty() {
            callees.extend(match binding {
                Binding::Direct(method) => Some(method),
                // With no receiver profiled, a compiler inlines only what is not overridden.
                _ => self.read_declared_class(cache, pool_index).and_then(select),
            });
        }
        callees
    }

    fn find_entry(
        &self,
        entries: &CacheEntries,
        cache: Address,
        user: Operation,
    ) -> Option<Address> {
        let array =
            entries.array.map_or(Some(cache), |array| self.memory.read_pointer(cache + array))?;
        Some(array + entries.first + entries.size.wrapping_mul(user.cache_index.into()))
    }

    fn read_binding(&self, cache: Address, invoke: Operation) -> Option<(Binding, u16)> {
        let entries = self.layout.pool.method_entries.as_ref()?;
        let entry =
            self.memory.read_bytes(self.find_entry(entries, cache, invoke)?, entries.size)?;
        let binding = if entries.array.is_some() {
            decode_resolved_entry(&entry, invoke.opcode)
        } else {
            decode_cache_entry(&entry, invoke.opcode)
        };
        binding.zip(read_at(&entry, entries.pool_index))
    }

    fn read_declared_class(&self, cache: Address, pool_index: u16) -> Option<Address> {
        let pool = self.memory.read_pointer(cache + self.offsets.cache_pool)?;
        let slot = |index: u16| pool + self.layout.pool.header_size + 8 * u64::from(index);
        let class_slot = slot(self.memory.read_value(slot(pool_index))?);
        let Some(classes) = self.offsets.resolved_classes else {
            return self.memory.read_pointer(class_slot);
        };
        // The elements of an `Array<Klass*>` follow its padded length.
        let index = u64::from(self.memory.read_value::<u16>(class_slot)?);
        self.memory.read_pointer(self.memory.read_pointer(pool + classes)? + 8 + 8 * index)
    }

    fn read_vtable(&self, class: Address, index: u16) -> Option<Address> {
        let method =
            self.memory.read_pointer(class + self.offsets.vtable_start + 8 * u64::from(index))?;
        // An inherited default method has an itable index instead.
        let own_index =
            i64::from(self.memory.read_value::<i32>(method + self.offsets.vtable_index)?);
        (own_index == i64::from(index) || own_index <= FIRST_ITABLE_INDEX).then_some(method)
    }

    /// The itable follows the vtable, and starts with pairs of an interface and its methods' offset.
    fn read_itable(&self, class: Address, method: Address) -> Option<Address> {
        let const_method = self.memory.read_pointer(method + self.layout.method.const_method)?;
        let pool = self.memory.read_pointer(const_method + self.layout.method.pool)?;
        let interface = self.memory.read_pointer(pool + self.layout.pool.holder)?;
        let vtable_index = self.memory.read_value::<i32>(method + self.offsets.vtable_index)?;
        let index = u64::try_from(FIRST_ITABLE_INDEX - i64::from(vtable_index)).ok()?;
        let vtable_length = self.memory.read_value::<u32>(class + self.offsets.vtable_length)?;
        let itable = class + self.offsets.vtable_start + 8 * u64::from(vtable_length);
        let mut pairs = (0..MAX_INTERFACES).map_while(|pair| {
            self.memory.read_value::<[u64; 2]>(itable + 16 * pair).filter(|pair| pair[0] != 0)
        });
        let [_, offset] = pairs.find(|pair| pair[0] == interface.0)?;
        self.memory.read_pointer(class + u64::from(offset as u32) + 8 * index)
    }
}

/// Returns the count and any receiver cells of the call at `bci`. A header has its tag in byte 0
/// and its bytecode index in bytes 2 and 3; the lengths of the entries depend on flags and release.
fn find_call_profile(profile: &[u8], bci: u32) -> Option<Vec<u64>> {
    let words = profile.as_chunks::<8>().0;
    let header = words.iter().position(|&[tag, _, low, high, ..]| {
        CALL_PROFILE_TAGS.contains(&tag) && u32::from(u16::from_le_bytes([low, high])) == bci
    })?;
    let has_receivers = matches!(words[header][0], 5 | 11);
    let cells = words[header + 1..].iter().take(if has_receivers { RECEIVER_CELLS } else { 1 });
    Some(cells.map(|&cell| u64::from_le_bytes(cell)).collect())
}

/// Decodes a `ConstantPoolCacheEntry`. Returns `None` if no invoke has resolved it.
fn decode_cache_entry(entry: &[u8], opcode: u8) -> Option<Binding> {
    const IS_VFINAL: u64 = 1 << 20;
    const IS_FORCED_VIRTUAL: u64 = 1 << 23;
    const HAS_LOCAL_SIGNATURE: u64 = 1 << 25;
    let [indices, f1, f2, flags]: [u64; 4] = read_at(entry, 0)?;
    if !matches!(opcode, INVOKEVIRTUAL | INVOKEINTERFACE) || flags & HAS_LOCAL_SIGNATURE != 0 {
        Address(f1).non_null().map(Binding::Direct)
    } else if flags & IS_VFINAL != 0 {
        Address(f2).non_null().map(Binding::Direct)
    } else if opcode == INVOKEINTERFACE && flags & IS_FORCED_VIRTUAL == 0 {
        Address(f2).non_null().map(Binding::Itable)
    } else {
        ((indices >> 24) as u8 != 0).then_some(Binding::Vtable(f2 as u16))
    }
}

/// Decodes a `ResolvedMethodEntry`. Returns `None` if no invoke has resolved it.
fn decode_resolved_entry(entry: &[u8], opcode: u8) -> Option<Binding> {
    const IS_VFINAL: u8 = 1;
    let [_, flags, _, virtual_opcode]: [u8; 4] = read_at(entry, 20)?;
    match read_at::<Address>(entry, 0)?.non_null() {
        Some(method) if opcode == INVOKEINTERFACE && flags & IS_VFINAL == 0 => {
            Some(Binding::Itable(method))
        }
        Some(method) => Some(Binding::Direct(method)),
        None => read_at(entry, 8).filter(|_| virtual_opcode != 0).map(Binding::Vtable),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::testing::create_seeded_config;

    const INVOKESTATIC: u8 = 184;

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        #[test]
        fn both_entry_formats_give_the_same_bindings(method in 1..u64::MAX, index: u16) {
            let (address, slot) = (Address(method), u64::from(index));
            for (opcode, cache_entry, resolved_entry, expected) in [
                (INVOKESTATIC, [184 << 16, method, 0, 0], [method, 0, 0], Some(Binding::Direct(address))),
                (INVOKEVIRTUAL, [182 << 24, 0, method, 1 << 20], [method, 0, 1 << 40], Some(Binding::Direct(address))),
                (INVOKEVIRTUAL, [182 << 24, 0, slot, 0], [0, slot, 182 << 56], Some(Binding::Vtable(index))),
                (INVOKEINTERFACE, [185 << 16, 8, method, 0], [method, 8, 0], Some(Binding::Itable(address))),
                (INVOKEVIRTUAL, [slot, 0, 0, 0], [0, 0, slot], None),
                (INVOKEINTERFACE, [slot, 0, 0, 0], [0, 0, slot], None),
            ] {
                prop_assert_eq!(&decode_cache_entry(cache_entry.as_bytes(), opcode), &expected);
                prop_assert_eq!(decode_resolved_entry(resolved_entry.as_bytes(), opcode), expected);
            }
        }

        #[test]
        fn call_profiles_are_found_by_bytecode_index(bci in 1..u16::MAX, count: u16, noise: Vec<u8>) {
            let (bci, count) = (u64::from(bci), u64::from(count));
            let jump = [3 | (bci - 1) << 16, count, 24];
            let calls = [2 | bci << 16, count, 5 | (bci + 1) << 16, 0, 1 << 35, count, 0, 0];
            let profile = [jump.as_bytes(), calls.as_bytes()].concat();
            prop_assert_eq!(find_call_profile(&profile, bci as u32), Some(vec![count]));
            let receivers = vec![0, 1 << 35, count, 0, 0];
            prop_assert_eq!(find_call_profile(&profile, bci as u32 + 1), Some(receivers));
            let cells = find_call_profile(&noise, bci as u32).unwrap_or_default();
            prop_assert!(cells.len() <= RECEIVER_CELLS);
        }
    }
}
