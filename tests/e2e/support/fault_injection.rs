//! Fault injection: a runtime reads a real VM through memory that corrupts reads at random.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use vmprof::arch::{Address, Mapping, Memory, Register, Registers, StackCopy, read_at};
use vmprof::binary::{ModuleCache, UnwindResult};
use vmprof::process::{Process, RawSample, monotonic_nanos};
use vmprof::runtime::{FrameInfo, FrameQueue, Runtime, StackBuilder};
use vmprof::unwind::AddressSpace;
use vmprof_tests::Workload;

const SEED_COUNT: u64 = 60;
/// V8's code keeps a pointer into its isolate in r13.
const V8_ROOT_REGISTER: Register = Register(13);

/// The number of decoded frames that have a source position, by tier.
pub type FrameCounts = BTreeMap<&'static str, usize>;

struct CorruptingMemory {
    inner: Arc<dyn Memory>,
    random: Mutex<fastrand::Rng>,
    /// One read in this many is corrupted.
    fault_period: AtomicU32,
}

impl Memory for CorruptingMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        self.inner.read(address, buffer)?;
        let mut random = self.random.lock().unwrap();
        if !buffer.is_empty() && random.u32(..self.fault_period.load(Ordering::Relaxed)) == 0 {
            let start = random.usize(..buffer.len());
            let end = buffer.len().min(start + random.usize(1..=8));
            match random.u8(..4) {
                0 => return None,
                1 => buffer[start..end].fill(0xff),
                2 => buffer[start..end].fill(0),
                _ => random.fill(&mut buffer[start..end]),
            }
        }
        Some(())
    }

    fn list_mappings(&self) -> Vec<Mapping> {
        self.inner.list_mappings()
    }
}

/// The top of a blocked thread's stack.
struct Stack {
    sp: Address,
    bytes: Vec<u8>,
}

impl Stack {
    /// Reads at most `length` bytes of the thread `tid`. Returns `None` if it is running.
    fn read(tid: u32, memory: &dyn Memory, length: u64) -> Option<Self> {
        let syscall = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let digits = syscall.split_whitespace().nth_back(1)?.strip_prefix("0x")?;
        let sp = Address(u64::from_str_radix(digits, 16).ok()?);
        let mut lengths = (1..=length).rev().step_by(256);
        Some(Self { sp, bytes: lengths.find_map(|length| memory.read_bytes(sp, length))? })
    }

    /// Returns each word with its address.
    fn list_words(&self) -> Vec<(Address, Address)> {
        let offsets = (0..self.bytes.len() as u64).step_by(8);
        offsets
            .filter_map(|offset| Some((self.sp + offset, read_at(&self.bytes, offset)?)))
            .collect()
    }

    /// Creates registers at `pc` that all point into this stack.
    fn create_random_registers(&self, pc: Address, random: &mut fastrand::Rng) -> Registers {
        let mut registers = Registers::at(pc);
        for register in 0..Register::COUNT {
            let offset = 8 * random.u64(..self.bytes.len() as u64 / 8);
            registers.set(Register(register), Some(self.sp + offset));
        }
        registers.interrupted = random.bool();
        registers
    }

    fn create_sample(&self, registers: &Registers) -> RawSample<'_> {
        RawSample {
            time: monotonic_nanos(),
            pid: 1,
            tid: 1,
            comm: b"",
            image: Default::default(),
            executable_pages: 0,
            registers: registers.clone(),
            stack: StackCopy { start: self.sp, bytes: &self.bytes, segments: &[] },
            captured_words: &[],
            kernel: &[],
        }
    }
}

/// Unwinds from `registers` while the runtime owns the code. `is_generated` overrides that at first.
fn unwind(
    runtime: &mut dyn Runtime,
    stack: &Stack,
    mut registers: Registers,
    is_generated: bool,
    frames: &mut FrameQueue,
) {
    let sample = stack.create_sample(&registers);
    assert!(runtime.read_thread_name(&sample).is_none_or(|name| name.len() <= 4096));
    let mut builder = StackBuilder { frames, stack: &mut Vec::new(), native_addresses: &[] };
    for depth in 0..20 {
        let is_owned = is_generated && depth == 0 || runtime.owns_pc(registers.pc);
        if !is_owned
            || runtime.unwind_frame(&sample, &mut registers, &mut builder) != UnwindResult::Caller
        {
            break;
        }
    }
}

/// Checks the bounds of each generated frame, adds to `counts`, and returns the number of frames.
fn check_frames(mut frames: FrameQueue, counts: &mut FrameCounts) -> usize {
    let mut frame_count = 0;
    for frame in frames.take() {
        let FrameInfo::Generated(frame) = frame else { continue };
        assert!((1..=256).contains(&frame.scopes.len()));
        let machine_code = (frame.code.machine_code)();
        assert!(machine_code.is_none_or(|code| code.len() == frame.code.size as usize));
        let (function, position) = &frame.scopes[0];
        let listing = function.bytecode.as_ref().and_then(|read| read());
        assert!(listing.is_none_or(|listing| listing.instructions.len() <= listing.bytes.len()));
        if let Some(tier) = frame.code.tier.filter(|_| position.is_some()) {
            *counts.entry(tier).or_default() += 1;
        }
        frame_count += 1;
    }
    frame_count
}

fn open_address_space(workload: &Workload) -> AddressSpace {
    let process = Process::open(workload.pid()).unwrap();
    AddressSpace::open(&process, &mut ModuleCache::default()).unwrap()
}

/// Returns `None` if a fault failed the attach. Later faults have a period from `fault_periods`.
fn attach_with_faults(
    space: &AddressSpace,
    random: &mut fastrand::Rng,
    fault_periods: Range<u32>,
) -> Option<Box<dyn Runtime>> {
    let (kind, library) = space.find_vm().unwrap();
    // Faults are rare at first, or no attach would succeed.
    let memory = Arc::new(CorruptingMemory {
        inner: space.memory.clone(),
        random: random.fork().into(),
        fault_period: 300.into(),
    });
    let runtime = (kind.attach)(library, memory.clone(), Default::default()).ok()?;
    memory.fault_period.store(random.u32(fault_periods), Ordering::Relaxed);
    Some(runtime)
}

/// Unwinds from random addresses in the code zone, over the real stacks of blocked threads.
pub fn assert_survives_corrupted_reads(workload: &Workload) {
    let space = open_address_space(workload);
    let zone = space.attach(Default::default()).unwrap().1.unwrap().list_code_zone().unwrap();
    let tasks = fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap().flatten();
    let tids = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
    let stacks: Vec<_> = tids.filter_map(|tid| Stack::read(tid, &*space.memory, 3000)).collect();

    let mut frame_count = 0;
    for seed in 0..SEED_COUNT {
        let mut random = fastrand::Rng::with_seed(seed);
        let Some(mut runtime) = attach_with_faults(&space, &mut random, 2..100) else { continue };
        assert!(
            runtime.list_code_zone().map_or(true, |corrupted| corrupted.len() < 100 * zone.len())
        );
        let mut frames = FrameQueue::default();
        for _ in 0..1500 {
            let (code, stack) = (random.choice(&zone).unwrap(), random.choice(&stacks).unwrap());
            let pc = Address(code.start + random.u64(..=u64::from(code.size)));
            let registers = stack.create_random_registers(pc, &mut random);
            unwind(&mut *runtime, stack, registers, false, &mut frames);
        }
        frame_count += check_frames(frames, &mut FrameCounts::new());
    }
    assert!(frame_count > 1000, "only {frame_count} frames were decoded");
}

/// Unwinds the JavaScript frames of node's blocked main thread, and random addresses in heap code.
///
/// V8 decodes either only if the root register leads to an isolate, and bytecode only if the frame
/// pointer leads to its closure, which random registers never do.
pub fn unwind_v8_frames_with_faults(workload: &Workload) -> FrameCounts {
    let space = open_address_space(workload);
    let mut reliable = space.attach(Default::default()).unwrap().1.unwrap();
    let mut zone = reliable.list_code_zone().unwrap();
    zone.retain(|code| !reliable.owns_pc(Address(code.start)));
    let stack = Stack::read(workload.pid(), &*space.memory, 16 << 10).unwrap();
    let words = stack.list_words();
    let code_mapping = Address(zone[0].start)..Address(zone[0].start);
    // A C++ callee has saved the root register, or has the isolate as an argument.
    let mut candidates = words.iter().flat_map(|&(_, word)| [word, word + 128]);
    let root = candidates.find(|&root| {
        let mut registers = Registers::at(Address(0));
        registers.set(V8_ROOT_REGISTER, Some(root));
        reliable.claims_frame(&stack.create_sample(&registers), &registers, &code_mapping)
    });
    assert!(root.is_some(), "no word on the stack points to the isolate");
    // Saved frame pointers, each followed by its return address.
    let links = words.array_windows().filter(|[(slot, fp), _]| *fp - *slot < 4096);
    let links: Vec<_> = links.collect();

    let mut counts = FrameCounts::new();
    for seed in 0..SEED_COUNT {
        let mut random = fastrand::Rng::with_seed(seed);
        let Some(mut runtime) = attach_with_faults(&space, &mut random, 10..300) else { continue };
        let mut frames = FrameQueue::default();
        for _ in 0..300 {
            let &[(slot, fp), (_, return_address)] = *random.choice(&links).unwrap();
            let code = random.choice(&zone).unwrap();
            let random_pc = Address(code.start + random.u64(..=u64::from(code.size)));
            let mut registers = stack.create_random_registers(random_pc, &mut random);
            if random.bool() {
                registers.return_to(return_address, slot + 16, Some(fp));
            }
            registers.set(V8_ROOT_REGISTER, root);
            unwind(&mut *runtime, &stack, registers, true, &mut frames);
        }
        check_frames(frames, &mut counts);
    }
    counts
}

/// Reads the shapes and the counters.
pub fn assert_shapes_survive_corrupted_reads(workload: &Workload) {
    let (space, mut walk_count) = (open_address_space(workload), 0);
    // A fault in a required field ends a walk, and which read that is differs from run to run.
    for seed in 0..400 {
        if seed >= 20 && walk_count >= 3 {
            break;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let Some(mut runtime) = attach_with_faults(&space, &mut random, 20..5000) else { continue };
        assert!(runtime.read_counters().len() < 100);
        assert!(runtime.create_code_stats_job().is_none_or(|code_stats| code_stats().len() < 100));
        let Ok(walk) = runtime.walk_heap(&mut |_, _| {}) else { continue };
        assert!(walk.shapes.iter().all(|shape| shape.objects <= shape.bytes));
        walk_count += usize::from(walk.shapes.len() > 10);
    }
    assert!(walk_count >= 3, "only {walk_count} walks found more than 10 shapes");
}
