//! The offsets of the few kernel fields that the sampler reads, from the kernel's own BTF.
//!
//! One pass that decodes a few structures: aya does not give out members, and a general parser
//! would add tens of milliseconds to every start.

use anyhow::{Context, Result, anyhow};
use vmprof_common::KernelOffsets;

use crate::arch::read_at;
use crate::profile::Architecture;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const MAX_NESTING: u32 = 8;

pub fn read_kernel_offsets() -> Result<KernelOffsets> {
    let bytes = read_vmlinux()?;
    Btf::parse(&bytes).and_then(|btf| btf.find_offsets()).context(
        "this kernel's BTF lacks a field that the sampler reads; vmprof needs Linux 5.15 or later",
    )
}

/// Returns the offset of one kernel field, given as a path such as `task_struct.mm`.
pub fn find_kernel_offset(path: &str) -> Option<u64> {
    Btf::parse(&read_vmlinux().ok()?)?.find_offset(path)
}

fn read_vmlinux() -> Result<Vec<u8>> {
    std::fs::read(PATH).map_err(|error| {
        anyhow!("cannot read {PATH}: {error}; vmprof needs a kernel with CONFIG_DEBUG_INFO_BTF")
    })
}

pub struct Btf<'a> {
    strings: &'a [u8],
    /// By id, less one.
    types: Vec<BtfType<'a>>,
    /// Indexes into `types`.
    structures: Vec<usize>,
}

struct BtfType<'a> {
    name: u32,
    kind: u32,
    data: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [_, header_len, types_at, types_len, strings_at, strings_len] =
            read_at::<[u32; 6]>(bytes, 0)?;
        let part =
            |at: u32, len: u32| bytes.get(header_len as usize + at as usize..)?.get(..len as usize);
        let (mut rest, mut types) = (part(types_at, types_len)?, Vec::new());
        while let Some([name, info, _]) = read_at::<[u32; 3]>(rest, 0) {
            let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
            let len = match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                STRUCT | UNION | 15 | 19 => 12 * count,
                6 | 13 => 8 * count,
                2 | 7..=12 | 16 | 18 => 0,
                // Nothing after an unknown kind can be found, but what came before may do.
                _ => break,
            };
            let data;
            (data, rest) = rest.get(12..)?.split_at_checked(len)?;
            types.push(BtfType { name, kind, data });
        }
        let structures = (0..types.len()).filter(|&index| types[index].kind == STRUCT).collect();
        Some(Self { strings: part(strings_at, strings_len)?, types, structures })
    }

    fn find_offsets(&self) -> Option<KernelOffsets> {
        let (thread_pointer, pc) = match Architecture::HOST {
            Architecture::X86_64 => ("task_struct.thread.fsbase", "pt_regs.ip"),
            Architecture::Arm64 => ("task_struct.thread.uw.tp_value", "pt_regs.pc"),
        };
        Some(KernelOffsets {
            task_state: self.find_offset("task_struct.__state")?,
            task_on_cpu: self.find_offset("task_struct.on_cpu")?,
            task_mm: self.find_offset("task_struct.mm")?,
            task_tid: self.find_offset("task_struct.pid")?,
            task_pid: self.find_offset("task_struct.tgid")?,
            task_leader: self.find_offset("task_struct.group_leader")?,
            task_ids: self.find_offset("task_struct.thread_pid")?,
            task_comm: self.find_offset("task_struct.comm")?,
            task_run_time: self.find_offset("task_struct.se.sum_exec_runtime")?,
            task_signal: self.find_offset("task_struct.signal")?,
            task_thread_pointer: self.find_offset(thread_pointer)?,
            signal_living_threads: self.find_offset("signal_struct.live")?,
            signal_run_time: self.find_offset("signal_struct.sum_sched_runtime")?,
            ids_level: self.find_offset("pid.level")?,
            ids_numbers: self.find_offset("pid.numbers")?,
            namespace_inode: self.find_offset("pid_namespace.ns.inum")?,
            mm_start_stack: self.find_offset("mm_struct.start_stack")?,
            mm_end_code: self.find_offset("mm_struct.end_code")?,
            mm_executable_pages: self.find_offset("mm_struct.exec_vm")?,
            event_registers: self.find_offset("bpf_perf_event_data_kern.regs")?,
            registers_pc: self.find_offset(pc)?,
            registers_sp: self.find_offset("pt_regs.sp")?,
        })
    }

    /// Of a path such as `task_struct.se.sum_exec_runtime`.
    pub fn find_offset(&self, path: &str) -> Option<u64> {
        let mut names = path.split('.');
        let name = names.next()?;
        let mut structures = self.structures.iter().map(|&index| &self.types[index]);
        let owner = structures.find(|btf_type| self.is_named(btf_type.name, name))?;
        let step = |(offset, owner), name| {
            let (within, member) = self.find_member(self.types.get(owner)?, name, 0)?;
            Some((offset + within, member))
        };
        let first = self.find_member(owner, names.next()?, 0)?;
        Some(names.try_fold(first, step)?.0)
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// Its offset and the index of its type. Looks into anonymous members too.
    fn find_member(&self, owner: &BtfType, requested: &str, depth: u32) -> Option<(u64, usize)> {
        if !matches!(owner.kind, STRUCT | UNION) || depth >= MAX_NESTING {
            return None;
        }
        owner.data.chunks(12).find_map(|member| {
            let [name, type_id, bits] = read_at::<[u32; 3]>(member, 0)?;
            let (offset, index) =
                (u64::from(bits & 0xff_ffff) / 8, type_id.wrapping_sub(1) as usize);
            if name != 0 {
                return self.is_named(name, requested).then_some((offset, index));
            }
            let (within, index) = self.find_member(self.types.get(index)?, requested, depth + 1)?;
            Some((offset + within, index))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::testing::{create_seeded_config, generate_damaged};

    fn example() -> Vec<u8> {
        let strings = "\0task_struct\0flags\0mm\0thread\0thread_struct\0fsbase\0mm_struct\0start_stack\0end_code\0";
        let name = |name: &str| strings.find(&format!("\0{name}\0")).unwrap() as u32 + 1;
        let of = |members: u32| STRUCT << 24 | members;
        let types = [
            [name("task_struct"), of(3), 0],
            [name("flags"), 0, 8],
            [name("mm"), 0, 16],
            [name("thread"), 2, 800],
            [name("thread_struct"), of(1), 0],
            [name("fsbase"), 0, 40],
            [name("mm_struct"), of(1), 0],
            [0, 4, 64],
            [0, of(2), 0],
            [name("start_stack"), 0, 0],
            [name("end_code"), 0, 64],
        ];
        let types_len = size_of_val(&types) as u32;
        let header = [0x1_eb9f, 24, 0, types_len, types_len, strings.len() as u32];
        [header.as_bytes(), types.as_bytes(), strings.as_bytes()].concat()
    }

    #[test]
    fn finds_members_of_nested_and_anonymous_structures() {
        let bytes = example();
        let btf = Btf::parse(&bytes).unwrap();
        let paths = ["task_struct.mm", "task_struct.thread.fsbase", "mm_struct.end_code"];
        assert_eq!(paths.map(|path| btf.find_offset(path)), [2, 105, 16].map(Some));
    }

    proptest! {
        #![proptest_config(create_seeded_config(512))]

        #[test]
        fn damage_gives_no_offsets_or_small_ones(bytes in generate_damaged(example(), 4)) {
            let offset = Btf::parse(&bytes).and_then(|btf| btf.find_offset("mm_struct.end_code"));
            prop_assert!(offset.is_none_or(|offset| offset < 1 << 32));
        }
    }
}
