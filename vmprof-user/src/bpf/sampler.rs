//! Loads the BPF programs, tells them their targets, and drains their ring.
//!
//! Everything in the kernel hangs on file descriptors and nothing is pinned, so it all goes when
//! vmprof does, however that happens.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use aya::programs::raw_trace_point::RawTracePointLinkId;
use aya::programs::{
    Iter, PerfEvent, Program, ProgramError, ProgramFd, RawTracePoint, RawTracePointRunOptions,
    TestRun,
};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vmprof_common::{
    DropCounter, Event, MAX_WAITERS, RecordHeader, SampleHeader, SegmentHeader, Settings,
    SymbolText, WakeupRecord, kind,
};
use zerocopy::{FromBytes, IntoBytes};

use super::maps::{OffCpuThreadMap, Targets};
use super::{btf, kernel_check, preflight};
use crate::arch::{Address, Segment};

/// Built from `vmprof-ebpf` by `cargo xtask build-ebpf`.
static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/sampler.bpf.o"));

/// At 997 Hz it is 2 MiB for each CPU, which lasts 200 ms with stacks of the usual size.
const RING_BYTES_PER_HERTZ: u64 = 2 << 10;
/// With few CPUs, the ring must still outlast the attaching to a VM that has just started.
const SPARE_BYTES_PER_HERTZ: u64 = 20 << 10;
const SPARE_BYTES: RangeInclusive<u64> = 2 << 20..=8 << 20;
const MAX_RING_BYTES: u64 = 128 << 20;
/// The rate that waits count as. A sweep puts every blocked thread into the ring at once.
const RATE_OF_WAITS: u32 = 997;
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Each program is named for its tracepoint.
const LIFECYCLE_TRACEPOINTS: [&str; 3] =
    ["sched_process_fork", "sched_process_exec", "sched_process_exit"];
const SWITCH: &str = "sched_switch";
const KERNEL_SYMBOL: &str = "kernel_symbol";

/// The second argument of the `kernel_symbol` program.
enum KernelQuery {
    Symbol,
    Code,
}

pub enum Message<'a> {
    /// With its stack bytes.
    Sample(&'a SampleHeader, &'a [u8], &'a [Segment]),
    Wakeup(&'a WakeupRecord),
    Exit {
        pid: u32,
        cpu_nanos: u64,
    },
    /// A process that is no target has called `exec`.
    UntrackedExec(u32),
}

#[derive(Clone, Copy, Default)]
pub struct Features {
    pub follows_children: bool,
    pub reports_untracked_exec: bool,
    pub times_waits: bool,
}

pub struct Sampler {
    pub program: ProgramFd,
    ring: RingBuf<MapData>,
    /// By time and thread, until their sample arrives.
    segments: BTreeMap<(u64, u32), Vec<Segment>>,
    lost: PerCpuArray<MapData, u64>,
    lost_before: [u64; DropCounter::KINDS as usize],
    symbol: Array<MapData, SymbolText>,
    switch: Option<RawTracePointLinkId>,
    logger: EbpfLogger<&'static dyn log::Log>,
    loaded: Ebpf,
}

impl Sampler {
    pub fn load(
        cpus: usize,
        rate: u32,
        features: Features,
    ) -> Result<(Self, Targets, OffCpuThreadMap)> {
        preflight::check_privileges()?;
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc; mount it")?.ino();
        let rate = u64::from(rate.max(if features.times_waits { RATE_OF_WAITS } else { 0 }));
        let spare = (SPARE_BYTES_PER_HERTZ * rate).clamp(*SPARE_BYTES.start(), *SPARE_BYTES.end());
        let ring_bytes = (RING_BYTES_PER_HERTZ * rate * cpus as u64)
            .clamp(spare, MAX_RING_BYTES)
            .next_power_of_two();
        let settings = Settings {
            pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace },
            ring_bytes,
            follows_children: features.follows_children.into(),
            reports_untracked_exec: features.reports_untracked_exec.into(),
            offsets: btf::read_kernel_offsets()?,
        };
        Self::load_with(&settings, features.times_waits).map_err(|error| {
            log::debug!("{error:?}");
            let cause = error.root_cause().to_string();
            anyhow!(
                "Linux {} refused the sampler: {}; check that it has the BPF features of Linux 5.15, \
                 and for kernel lockdown, a seccomp filter or a user namespace, and run with \
                 RUST_LOG=debug for details",
                kernel_check::get_release(),
                cause.lines().next().unwrap_or_default()
            )
        })
    }

    fn load_with(
        settings: &Settings,
        times_waits: bool,
    ) -> Result<(Self, Targets, OffCpuThreadMap)> {
        let log_level = log::max_level() as u8;
        let mut loaded = create_loader_without_btf()?
            .override_global("SETTINGS", settings.as_bytes(), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SAMPLES", settings.ring_bytes as u32)
            .map_max_entries("WAITERS", if times_waits { MAX_WAITERS } else { 1 })
            .load(OBJECT)?;
        let timer = get_program::<PerfEvent>(&mut loaded, "sample")?;
        timer.load()?;
        let timer = timer.fd()?.try_clone()?;
        for name in LIFECYCLE_TRACEPOINTS {
            let hook = get_program::<RawTracePoint>(&mut loaded, name)?;
            hook.load()?;
            hook.attach(name)?;
        }
        get_program::<RawTracePoint>(&mut loaded, KERNEL_SYMBOL)?.load()?;
        if times_waits {
            get_program::<RawTracePoint>(&mut loaded, SWITCH)?.load()?;
            get_program::<Iter>(&mut loaded, "sweep")?.load("task", &Btf::from_sys_fs()?)?;
        }
        let logger = EbpfLogger::init(&mut loaded)?;
        let mut map = |name| loaded.take_map(name).context("no map");
        let (targets, waiters) = (map("TARGETS")?.try_into()?, map("WAITERS")?.try_into()?);
        let sampler = Self {
            program: timer,
            ring: map("SAMPLES")?.try_into()?,
            segments: BTreeMap::new(),
            lost: map("LOST")?.try_into()?,
            lost_before: Default::default(),
            symbol: map("SYMBOL")?.try_into()?,
            switch: None,
            logger,
            loaded,
        };
        Ok((sampler, Targets(targets), OffCpuThreadMap(waiters)))
    }

    /// While it is on, every context switch of the machine passes through the sampler.
    pub fn enable_off_cpu(&mut self, is_on: bool) -> Result<()> {
        let hook = get_program::<RawTracePoint>(&mut self.loaded, SWITCH)?;
        self.switch.take().map(|link| hook.detach(link)).transpose()?;
        self.switch = is_on.then(|| hook.attach(SWITCH)).transpose()?;
        Ok(())
    }

    /// Has each blocked thread whose wait has no stack yet put into the ring.
    pub fn scan_blocked_threads(&mut self) -> Result<()> {
        let sweep = get_program::<Iter>(&mut self.loaded, "sweep")?;
        let link = sweep.attach()?;
        let mut walk = sweep.take_link(link)?.into_file()?;
        // The kernel pauses a walk that writes nothing after a million tasks.
        match std::io::copy(&mut walk, &mut std::io::sink()) {
            Err(error) if error.kind() != std::io::ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// The function at a kernel address, and the offset into it.
    pub fn find_kernel_symbol(&mut self, address: u64) -> Option<(Box<str>, u32)> {
        let text = self.query_kernel(address, KernelQuery::Symbol)?;
        let (name, rest) =
            CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.split_once("+0x")?;
        Some((name.into(), u32::from_str_radix(rest.split_once('/')?.0, 16).ok()?))
    }

    /// Fails if sampling could deadlock the running kernel.
    pub fn check_kernel(&mut self) -> Result<()> {
        kernel_check::check_usercopy_deadlock(&mut |range| self.read_kernel_code(range))
    }

    fn read_kernel_code(&mut self, range: Range<u64>) -> Option<Vec<u8>> {
        let mut code = Vec::new();
        for address in range.clone().step_by(size_of::<SymbolText>()) {
            let chunk = self.query_kernel(address, KernelQuery::Code)?;
            // A failed read leaves only zeros.
            code.extend(Some(chunk).filter(|chunk| chunk.iter().any(|&byte| byte != 0))?);
        }
        code.truncate((range.end - range.start) as usize);
        Some(code)
    }

    fn query_kernel(&mut self, address: u64, query: KernelQuery) -> Option<SymbolText> {
        let mut options = RawTracePointRunOptions::default();
        options.args[..2].copy_from_slice(&[address, query as u64]);
        get_program::<RawTracePoint>(&mut self.loaded, KERNEL_SYMBOL)
            .ok()?
            .test_run(options)
            .ok()?;
        self.symbol.get(&0, 0).ok()
    }

    /// Signalled when the ring is filling up, or holds a sample of a new program.
    pub fn get_backlog_signal(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Hands over what happened up to `time`.
    pub fn drain(&mut self, time: u64, mut handle: impl FnMut(Message)) {
        while let Some(record) = self.ring.next() {
            let Ok((stamp, _)) = RecordHeader::ref_from_prefix(&record) else { continue };
            if stamp.time > time {
                // Dropping it would take it out of the ring.
                std::mem::forget(record);
                break;
            }
            let key = (stamp.time, stamp.tid);
            match stamp.kind {
                kind::SEGMENT => {
                    let segment = SegmentHeader::ref_from_prefix(&record).map(|(header, bytes)| {
                        Segment { start: Address(header.address), bytes: bytes.to_vec() }
                    });
                    self.segments.entry(key).or_default().extend(segment);
                }
                kind::WOKEN => {
                    _ = WakeupRecord::ref_from_bytes(&record)
                        .map(|record| handle(Message::Wakeup(record)))
                }
                kind::EXIT => {
                    let cpu_nanos = Event::ref_from_bytes(&record).map_or(0, |event| event.value);
                    handle(Message::Exit { pid: stamp.pid, cpu_nanos });
                }
                kind::UNTRACKED_EXEC => handle(Message::UntrackedExec(stamp.pid)),
                _ => {
                    let segments = self.segments.remove(&key).unwrap_or_default();
                    if let Ok((header, stack)) = SampleHeader::ref_from_prefix(&record) {
                        handle(Message::Sample(header, stack, &segments));
                    }
                }
            }
        }
        // What is left after so long belongs to samples that were lost.
        self.segments.retain(|&(taken, _), _| taken + 1_000_000_000 > time);
        self.logger.flush();
    }

    /// Since the last call.
    pub fn take_lost(&mut self, drop_counter: DropCounter) -> Result<u64> {
        let counts =
            self.lost.get(&(drop_counter as u32), 0).context("cannot read the sampler's losses")?;
        let total: u64 = counts.iter().sum();
        Ok(total - std::mem::replace(&mut self.lost_before[drop_counter as usize], total))
    }
}

/// aya parses the kernel's BTF if it can open it. That takes 30 ms and 20 MB, and the object has no
/// relocations that need it. No other thread opens anything before a capture has begun.
fn create_loader_without_btf<'a>() -> Result<EbpfLoader<'a>> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit })?;
    let loader = EbpfLoader::new();
    setrlimit(Resource::Nofile, limit)?;
    Ok(loader)
}

fn get_program<'a, T>(loaded: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(loaded.program_mut(name).context("no program")?.try_into()?)
}
