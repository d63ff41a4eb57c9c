//! Names, from a class's constant pool.

use super::layout::{CacheEntries, SourceFile};
use super::vm::Vm;
use crate::arch::{Address, Memory, read_at};

const MAX_NAME_BYTES: u64 = 2048;
const UTF8_TAG: u8 = 1;
/// Most symbols fit, so that their length and text take one read.
const TYPICAL_SYMBOL_BYTES: u64 = 128;

pub struct ConstantPool<'a> {
    vm: &'a Vm,
    memory: &'a dyn Memory,
    address: Address,
    header: Vec<u8>,
}

impl<'a> ConstantPool<'a> {
    pub fn read(vm: &'a Vm, memory: &'a dyn Memory, address: Address) -> Option<Self> {
        Some(Self {
            vm,
            memory,
            address,
            header: memory.read_bytes(address, vm.layout.pool.header_size)?,
        })
    }

    /// Interpreter frames keep this pointer too.
    pub fn get_cache(&self) -> Option<Address> {
        read_at(&self.header, self.vm.layout.pool.cache)
    }

    fn get_holder(&self) -> Option<Address> {
        read_at(&self.header, self.vm.layout.pool.holder)
    }

    fn read_slot(&self, index: u16) -> Option<u64> {
        self.memory
            .read_value(self.address + self.vm.layout.pool.header_size + u64::from(index) * 8)
    }

    /// A slot that holds the indexes of two others.
    fn read_pair(&self, index: u16) -> Option<(u16, u16)> {
        self.read_slot(index).map(|slot| (slot as u16, (slot >> 16) as u16))
    }

    pub fn read_text(&self, index: u16) -> Option<String> {
        read_symbol_name(self.vm, self.memory, Address(self.read_slot(index)?))
    }

    /// Returns the last UTF-8 constant that starts with `prefix`, whatever its length.
    pub fn find_text(&self, prefix: &str) -> Option<String> {
        // An `Array<u1>` is an `int` length and then the bytes.
        let tags: Address = read_at(&self.header, self.vm.layout.pool.tags)?;
        let length = u16::try_from(self.memory.read_value::<u32>(tags)?).ok()?;
        let tags = self.memory.read_bytes(tags + 4, length.into())?;
        let indexes = (0..length).zip(tags).rev().filter(|&(_, tag)| tag == UTF8_TAG);
        let mut symbols = indexes.filter_map(|(index, _)| self.read_slot(index).map(Address));
        let read = |address, max_bytes| read_symbol(self.vm, self.memory, address, max_bytes);
        let has_prefix = |address: &Address| {
            read(*address, prefix.len() as u64).is_some_and(|start| start == prefix)
        };
        read(symbols.find(has_prefix)?, u16::MAX.into())
    }

    fn read_class_name(&self, class: Address) -> Option<String> {
        read_symbol_name(
            self.vm,
            self.memory,
            self.memory.read_pointer(class + self.vm.layout.pool.class_name)?,
        )
    }

    pub fn read_holder_name(&self) -> Option<String> {
        self.read_class_name(self.get_holder()?).map(|name| normalize_class_name(&name))
    }

    pub fn read_source_file(&self) -> Option<String> {
        let index = match self.vm.layout.pool.source_file {
            SourceFile::InPool(offset) => read_at(&self.header, offset)?,
            SourceFile::InClass(offset) => self.memory.read_value(self.get_holder()? + offset)?,
        };
        self.read_text(Some(index).filter(|&index| index != 0)?)
    }

    pub fn resolve_class(&self, index: u16) -> Option<String> {
        let name = match (self.vm.layout.release, self.read_slot(index)?) {
            (8, unresolved) if unresolved & 1 == 1 => {
                read_symbol_name(self.vm, self.memory, Address(unresolved - 1))
            }
            (8, class) => self.read_class_name(Address(class)),
            _ => self.read_text(self.read_pair(index)?.1),
        };
        name.map(|name| normalize_class_name(&name))
    }

    pub fn resolve_method(&self, cache_index: u16) -> Option<String> {
        self.resolve_member(self.vm.layout.pool.method_entries.as_ref()?, cache_index)
    }

    pub fn resolve_field(&self, cache_index: u16) -> Option<String> {
        self.resolve_member(self.vm.layout.pool.field_entries.as_ref()?, cache_index)
    }

    fn resolve_member(&self, entries: &CacheEntries, cache_index: u16) -> Option<String> {
        let cache = self.get_cache()?;
        let array =
            entries.array.map_or(Some(cache), |offset| self.memory.read_pointer(cache + offset))?;
        let entry = array + entries.first + entries.size.wrapping_mul(cache_index.into());
        let (class, name_and_type) =
            self.read_pair(self.memory.read_value(entry + entries.pool_index)?)?;
        Some(format!(
            "{}.{}",
            self.resolve_class(class)?,
            self.read_text(self.read_pair(name_and_type)?.0)?
        ))
    }
}

pub fn read_symbol_name(vm: &Vm, memory: &dyn Memory, address: Address) -> Option<String> {
    read_symbol(vm, memory, address, MAX_NAME_BYTES)
}

fn read_symbol(vm: &Vm, memory: &dyn Memory, address: Address, max_bytes: u64) -> Option<String> {
    let layout = &vm.layout.pool;
    let mut bytes = memory.read_up_to(address, TYPICAL_SYMBOL_BYTES)?;
    let len = u64::from(read_at::<u16>(&bytes, layout.symbol_len)?).min(max_bytes);
    let end = layout.symbol_body.checked_add(len)?;
    if end > bytes.len() as u64 {
        bytes = memory.read_bytes(address, end)?;
    }
    let text = bytes.get(layout.symbol_body as usize..end as usize)?;
    Some(simd_cesu8::mutf8::decode_lossy(text).into_owned())
}

pub const LAMBDA_MARK: &str = "$$Lambda";

/// The name as Java writes it, without the address and serial number that change from run to run.
pub fn normalize_class_name(internal: &str) -> String {
    let name = internal.split_once("+0x").map_or(internal, |(name, _address)| name);
    let name = match name.rsplit_once("$$Lambda$") {
        Some((host, serial)) if serial.bytes().all(|byte| byte.is_ascii_digit()) => {
            &name[..host.len() + LAMBDA_MARK.len()]
        }
        _ => name,
    };
    name.replace('/', ".")
}

#[cfg(test)]
mod tests {
    use super::normalize_class_name;

    #[test]
    fn generated_classes_keep_their_name_from_run_to_run() {
        for (internal, stable) in [
            ("com/shop/Cart$Line", "com.shop.Cart$Line"),
            ("a/B$$Lambda$17", "a.B$$Lambda"),
            ("a/B$$Lambda$17+0x0000000800c03000", "a.B$$Lambda"),
            ("a/B$$Lambda+0x00007f2c34001200", "a.B$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x0000000800c01400", "java.lang.invoke.LambdaForm$MH"),
        ] {
            assert_eq!(normalize_class_name(internal), stable);
        }
    }
}
