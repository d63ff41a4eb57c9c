//! The reader against the real writer, in this process, with a plain list as the oracle.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::collection::vec;
use proptest::prelude::*;
use vmprof_export::{Constituent as Exporting, Counter, Export, FrameRule, Id, Kind, MapEntry};

use super::super::frames::FrameQueue;
use super::symbolized_code::SymbolizedCode;
use super::symbolizer;
use super::*;
use crate::arch::{CopiedMemory, Register, StackCopy};
use crate::process::Process;
use crate::profile::CounterKind;
use crate::testing::{create_seeded_config, generate_damaged};

fn own_memory() -> Arc<dyn Memory> {
    Process::open(std::process::id()).unwrap().open_memory().unwrap()
}

fn reader(export: &Export) -> ExportRuntime {
    ExportRuntime::new(
        Log::open(own_memory(), Address(export.header_address())).unwrap(),
        AttachOptions::default(),
    )
}

fn head(export: &Export) -> u64 {
    own_memory().read_value::<Header>(Address(export.header_address())).unwrap().head.into_inner()
}

fn method(name: &str, start: usize) -> Exporting<'_> {
    Exporting::new(Kind::Method, name, start, 16)
}

fn name_at(zone: &Zone, address: usize, position: u64) -> Option<String> {
    let [name, ..] =
        zone.find_entry(Address(address as u64), position)?.0.parse_description().parse_strings();
    name
}

const PLACES: usize = 12;

/// A VM with a few places for code, whose log goes round every few dozen changes.
struct Model {
    export: Export,
    pc_cache: [Option<(Id, String)>; PLACES],
    added: usize,
}

impl Model {
    fn new() -> Self {
        Self { export: Export::new("model", 4096), pc_cache: Default::default(), added: 0 }
    }

    fn change(&mut self, place: usize, other: usize) {
        match self.pc_cache[place].take() {
            None => {
                self.added += 1;
                let name = format!("m{}{}", self.added, "_".repeat(5 * other));
                let id = self.export.add(&method(&name, 16 * place)).unwrap();
                self.pc_cache[place] = Some((id, name));
            }
            Some((id, _)) if other == place || self.pc_cache[other].is_some() => {
                self.export.free(id)
            }
            Some((id, name)) => {
                self.export.moved(id, 16 * other);
                self.pc_cache[other] = Some((id, name));
            }
        }
    }

    fn names(&self) -> Vec<Option<String>> {
        self.pc_cache.iter().map(|pc_cache| Some(pc_cache.as_ref()?.1.clone())).collect()
    }
}

fn names_at(zone: &Zone, position: u64) -> Vec<Option<String>> {
    (0..PLACES).map(|place| name_at(zone, 16 * place + 3, position)).collect()
}

proptest! {
    #![proptest_config(create_seeded_config(64))]

    #[test]
    fn a_sample_sees_state_of_its_time_or_nothing(
        bursts in vec(vec((0..PLACES, 0..PLACES), 0..150), 1..8)
    ) {
        let mut model = Model::new();
        let mut zone = reader(&model.export).zone;
        for burst in bursts {
            let (before, mut samples) = (head(&model.export), Vec::new());
            for (place, other) in burst {
                model.change(place, other);
                samples.push((head(&model.export), model.names()));
            }
            let kept_up = head(&model.export) - before < 3000;
            // Samples from different CPUs are not quite in order.
            samples.chunks_mut(3).for_each(<[_]>::reverse);
            for (head, names) in samples {
                let seen = zone.seek(head).map(|position| names_at(&zone, position));
                prop_assert!(seen == Some(names) || seen.is_none() && !kept_up);
            }
            for zone in [&mut zone, &mut reader(&model.export).zone] {
                let position = zone.seek(head(&model.export)).unwrap();
                prop_assert_eq!(names_at(zone, position), model.names());
                prop_assert!(!zone.saw_garbage);
            }
        }
    }

    #[test]
    fn a_damaged_export_is_survived(image in generate_damaged(image(), 6), word in any::<u64>()) {
        let memory = Arc::new(CopiedMemory { start: IMAGE, bytes: image });
        let Ok(log) = Log::open(memory, IMAGE) else { return Ok(()) };
        let mut runtime = ExportRuntime::new(log, AttachOptions::default());
        runtime.zone.replay_to_end();
        let bytes = [word, IMAGE.0, 0x2004, word].map(u64::to_le_bytes).concat();
        let stack = StackCopy { start: Address(0x9000), bytes: &bytes, segments: &[] };
        let (position, mut frames) = (runtime.zone.log.fetched, FrameQueue::default());
        for pc in 0x1000..0x1020 {
            let mut registers = Registers::at(Address(pc));
            (0..16).for_each(|byte| registers.set(Register(byte), Some(stack.start)));
            let zone = &mut runtime.zone;
            let stepped = Unwinder { zone, position, stack: &stack, frames: &mut frames }.unwind_frame(&mut registers);
            prop_assert!(stepped.is_none() || runtime.zone.find_entry(Address(pc), position).is_some());
        }
        prop_assert!(runtime.read_counters().len() <= 4 && runtime.zone.replayed.living.len() <= 4);
        runtime.zone.replayed.living.values().for_each(|zone_entry| _ = symbolizer::create_constituent(zone_entry));
    }
}

const IMAGE: Address = Address(0x1000);

/// A header, with its log right behind it.
fn image() -> Vec<u8> {
    static VALUE: AtomicU64 = AtomicU64::new(0);
    let mut export = Export::new("image", 4096);
    let map = [MapEntry::new(0, 0..2, 1), MapEntry { method: 1, ..MapEntry::new(0, 2..4, 2) }];
    let bytecode = vmprof_export::Location::stack(6, 16);
    let frames = [FrameRule::FRAMELESS, FrameRule { bytecode, ..FrameRule::FRAME_POINTER.at(4) }];
    let pairs = [["inner", "file"]];
    let id = export.add(&Exporting { map: &map, frames: &frames, pairs: &pairs, ..method("f", 0) });
    export.add(&Exporting { map: &map, ..Exporting::new(Kind::Bytecode, "f", 0x2000, 16) });
    export.add(&method("traced", 0x1010));
    export.counter(&Counter::events("group", "name"), &VALUE);
    export.moved(id.unwrap(), 0x1000);
    let (memory, address) = (own_memory(), Address(export.header_address()));
    let mut header: Header = memory.read_value(address).unwrap();
    let log = memory.read_bytes(Address(header.log), head(&export)).unwrap();
    header.log = IMAGE.0 + size_of::<Header>() as u64;
    [zerocopy::IntoBytes::as_mut_bytes(&mut header), &log[..]].concat()
}

/// Lets the VM run on in the middle of each read.
struct Racing(Mutex<(Model, fastrand::Rng)>, Arc<dyn Memory>);

impl Memory for Racing {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        let (model, random) = &mut *self.0.lock().unwrap();
        let (first, second) = buffer.split_at_mut(buffer.len() / 16 * 8);
        self.1.read(address, first)?;
        let most = random.choice([1, 1, 10, 200]).unwrap();
        (0..random.usize(..most))
            .for_each(|_| model.change(random.usize(..PLACES), random.usize(..PLACES)));
        self.1.read(address + first.len() as u64, second)
    }
}

#[test]
fn a_log_that_is_overwritten_during_a_read_is_never_misread() {
    let model = Model::new();
    let header = Address(model.export.header_address());
    let racing = Arc::new(Racing(Mutex::new((model, fastrand::Rng::with_seed(1))), own_memory()));
    let mut zone = Zone::new(Log::open(racing.clone(), header).unwrap(), AttachOptions::default());
    let mut known = 0;
    for round in 0..2000 {
        racing.0.lock().unwrap().0.change(round % PLACES, round / 7 % PLACES);
        let (head, names) = racing
            .0
            .lock()
            .map(|mutex_guard| (head(&mutex_guard.0.export), mutex_guard.0.names()))
            .unwrap();
        if let Some(position) = zone.seek(head) {
            assert_eq!(names_at(&zone, position), names);
            known += 1;
        }
    }
    assert!((200..1900).contains(&known) && !zone.saw_garbage, "{known}");
}

#[test]
fn nothing_is_known_while_code_is_being_moved_and_times_stand_in_for_positions() {
    let mut export = Export::new("", 4096);
    let id = export.add(&method("f", 0x100)).unwrap();
    let before = monotonic_nanos();
    export.begin_moves();
    export.moved(id, 0x200);
    let (during, position) = (monotonic_nanos(), head(&export));
    export.end_moves();
    let mut zone = reader(&export).zone;
    let mut seen = |time, address| zone.seek_time(time).map(|value| name_at(&zone, address, value));
    assert_eq!(seen(before, 0x100), Some(Some("f".to_owned())));
    assert_eq!(seen(during, 0x200), None);
    assert_eq!(seen(monotonic_nanos(), 0x100), Some(None));
    assert_eq!(seen(monotonic_nanos(), 0x200), Some(Some("f".to_owned())));
    assert_eq!((seen(before, 0x100), zone.seek(position)), (None, None));
}

#[test]
fn inlined_methods_and_code_without_bytecode_get_their_own_positions() {
    let mut export = Export::new("", 4096);
    let map = [
        MapEntry::new(2, 0..1, 10),
        MapEntry::new(2, 1..3, 11),
        MapEntry::new(4, 3..5, 12),
        MapEntry { method: 1, ..MapEntry::new(4, 7..8, 40) },
        MapEntry::new(8, 0..0, 0),
    ];
    export.add(&Exporting { map: &map, pairs: &[["in\0ner", "b"]], ..method("outer", 0x100) });
    let mut zone = reader(&export).zone;
    assert!(zone.replay_to_end());
    let entry = zone.replayed.living.values().next().unwrap().clone();
    let named = SymbolizedCode::get_or_create(&entry, &mut zone);
    let lines = |offset| {
        let scopes = named.find_scopes(offset).into_iter();
        let text = scopes.map(|(info, at)| {
            format!("{}:{}", info.function.name, at.and_then(|position| position.line).unwrap_or(0))
        });
        text.collect::<Vec<_>>().join(";")
    };
    assert_eq!([1, 3, 7, 8].map(lines), ["outer:0", "outer:11", "outer:12;in ner:40", "outer:0"]);
}

#[test]
fn a_full_log_refuses_more_and_says_so() {
    let mut export = Export::new("", 4096);
    let ids: Vec<_> = (0..100).map_while(|value| export.add(&method("f", 16 * value))).collect();
    assert_eq!(ids.len(), 2048 / 56);
    export.free(ids[0]);
    export.free(ids[0]);
    assert!(export.add(&method("g", 0)).is_some() && export.add(&method("h", 0)).is_none());
    export.moved(ids[0], 0x5000);
    let mut runtime = reader(&export);
    assert_eq!(
        runtime.list_code_zone().unwrap().iter().map(|constituent| constituent.start).max(),
        Some(16 * 35)
    );
    assert!(runtime.list_warnings()[0].starts_with("2 descriptions found no room"));
}

#[test]
fn counters_and_shapes_are_read_in_place_until_they_are_freed() {
    static VALUES: [AtomicU64; 3] = [const { AtomicU64::new(5) }; 3];
    let mut export = Export::new("", 4096);
    let sends = Counter { method: "f", ..Counter::events("sites", "sends") };
    export.counter(&sends, &VALUES[0]);
    export.counter(&sends, &VALUES[1]);
    let heap = export.counter(&Counter::level("memory", "heap", "bytes"), &VALUES[2]).unwrap();
    let totals: &vmprof_export::Shape = Box::leak(Box::default());
    export.shape("Point", totals);
    let mut runtime = reader(&export);
    assert!(runtime.walk_heap(&mut |_, _| {}).unwrap().shapes.is_empty());

    VALUES[0].store(7, Ordering::Relaxed);
    totals.objects.store(3, Ordering::Relaxed);
    totals.primitives.array_used.store(48, Ordering::Relaxed);
    let [point] = &runtime.walk_heap(&mut |_, _| {}).unwrap().shapes[..] else { panic!() };
    assert_eq!((&*point.name, point.objects, point.primitives.array_used_bytes), ("Point", 3, 48));
    let mut counters = || {
        runtime.next_counting = 0;
        let all = runtime.read_counters().into_iter();
        all.map(|value| {
            (value.group, value.name, value.unit, value.kind, value.method, value.value)
        })
        .collect::<Vec<_>>()
    };
    let sends = ("sites", "sends", "count", CounterKind::Dynamic, Some("f"), 12);
    assert_eq!(counters(), [sends, ("memory", "heap", "bytes", CounterKind::Level, None, 5)]);
    export.free(heap);
    assert_eq!(counters(), [sends]);
}
