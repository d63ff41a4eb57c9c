//! The runtime on zones and heaps that the tests build. `tests/e2e/cog` runs it on real VMs.

mod image;

use std::sync::Arc;

use proptest::prelude::*;

use self::image::{CHECKED_ENTRY, INTERPRETER, Image, NIL, PAGES, Release, ZONE};
use super::super::api::{Runtime, StackBuilder};
use super::super::frames::{FrameInfo, FrameQueue};
use super::Cog;
use crate::arch::{Address, Memory, Register, Registers, StackCopy};
use crate::binary::UnwindResult;
use crate::process::RawSample;
use crate::profile::PicCase;
use crate::testing::create_seeded_config;

const STACK_CHECK: u8 = 5;
const SEND: u8 = 7;
/// Of the two sends in `Cart>>total`.
const RETURN_OFFSETS: [u64; 2] = [100, 152];
const FP: u64 = NIL - 0x80;

fn releases() -> impl Iterator<Item = Release> {
    let numberings = [[2, 4, 5], [5, 2, 3], [6, 2, 3]].into_iter();
    numberings
        .flat_map(|types| {
            [false, true].map(|is_sista| Release { types, is_sista, is_new_pharo: false })
        })
        .chain([Release { types: [2, 3, 4], is_sista: true, is_new_pharo: true }])
}

/// `Cart class>>check` is interpreted, and runs its block, which sends `total`, which sends `price`.
#[derive(Clone, Debug)]
struct Shop {
    image: Image,
    check: u64,
    total: u64,
    closed_pic: u64,
}

impl Shop {
    fn new(release: Release) -> Self {
        let mut image = Image::new(release);
        let [price, round, total, check] =
            ["price", "round", "total", "check"].map(|text| image.text(text));
        let [cart, book, lamp] = ["Cart", "Book", "Lamp"].map(|name| image.class(name));
        let metaclass = image.pointers(&[NIL, NIL, NIL, NIL, NIL, cart.1]);
        let [in_cart, in_book, in_lamp, in_metaclass] =
            [cart.1, book.1, lamp.1, metaclass].map(|class| image.pointers(&[NIL, class]));
        let either =
            |v3: &'static [u8], sista: &'static [u8]| if release.is_sista { sista } else { v3 };

        let [of_book, of_lamp] = [in_book, in_lamp].map(|class| {
            let method = image.compiled_code(&[price, class], either(&[112, 124], &[76, 92]));
            image.compile(method, &[(STACK_CHECK, 16)])
        });
        // SistaV1's second send has an extension, and the map needs a long step to get to it.
        let sends = either(&[112, 208, 131, 1, 124], &[76, 128, 224, 0, 234, 8, 92]);
        let method = image.compiled_code(&[price, round, total, in_cart], sends);
        let sender = image.compile(method, &[(STACK_CHECK, 16), (SEND, 20), (0, 1), (SEND, 20)]);
        let closed_pic = image.closed_pic(price, of_book, (lamp.0, of_lamp));
        image.link(sender + RETURN_OFFSETS[0], closed_pic + CHECKED_ENTRY);
        image.write(sender + RETURN_OFFSETS[0] - 9, &book.0.to_le_bytes());
        image.open_pic(round);

        let with_block = either(&[143, 0, 0, 3, 112, 208, 125, 124], &[249, 0, 0, 92]);
        let check = image.compiled_code(&[total, check, in_metaclass], with_block);
        let (block, send) = match release.is_sista {
            true => {
                let block = image.compiled_code(&[total, check], &[76, 128, 94]);
                image.write_words(check + 16, &[block]);
                (block, block + 8 + 25)
            }
            false => (check, check + 8 + 37),
        };

        // Each frame: its saved pc or its values, its context, method, caller's frame and return address.
        let (back, base) = (ZONE + 0x20, NIL - 0x20);
        image.write_words(FP - 24, &[sender + RETURN_OFFSETS[0], NIL, sender, base, back]);
        image.write_words(base - 32, &[send, 0, NIL, block, 0, 0, NIL, NIL]);
        Self { image, check, total: sender, closed_pic }
    }

    fn attach(&self) -> anyhow::Result<Cog> {
        Cog::new(&self.image, Arc::new(self.image.memory()), Default::default())
    }

    /// Walks a sample taken of `self` at `pc`, and gives its frames, leaf first.
    fn sample(&self, cog: &mut Cog, pc: u64, sp: u64) -> (Vec<String>, UnwindResult) {
        let memory: &dyn Memory = &self.image.memory();
        let (capture_spec, mut captured_words) = (cog.get_capture_spec(), Vec::<u64>::new());
        for watch in &capture_spec.watch[..capture_spec.watch_len as usize] {
            let base =
                captured_words.get((watch.base as usize).wrapping_sub(1)).copied().unwrap_or(0);
            captured_words.push(memory.read_value(Address(base) + watch.offset).unwrap_or(0));
        }
        let mut registers = Registers::at(Address(pc));
        registers.set(Register::SP, Some(Address(sp)));
        registers.set(Register::FP, Some(Address(FP)));
        let bytes = &memory.read_bytes(Address(PAGES), NIL - PAGES).unwrap();
        let stack = StackCopy { start: Address(PAGES), bytes, segments: &[] };
        let sample = RawSample {
            captured_words: &captured_words,
            ..RawSample::of(registers.clone(), stack)
        };

        let (mut frames, mut stack) = (FrameQueue::default(), Vec::new());
        let mut builder =
            StackBuilder { frames: &mut frames, stack: &mut stack, native_addresses: &[] };
        let unwind_result = cog.unwind_frame(&sample, &mut registers, &mut builder);
        let frames = frames.take();
        let mut lines: Vec<_> = stack.iter().map(|id| describe(&frames[id.index()])).collect();
        lines.extend(
            cog.read_task(&sample).map(|task| format!("{} at {}", task.name, task.priority)),
        );
        (lines, unwind_result)
    }
}

/// The name, and the bytecodes that the position covers.
fn describe(frame: &FrameInfo) -> String {
    let FrameInfo::Generated(frame) = frame else { return "(moved)".to_owned() };
    let (function, position) = &frame.scopes[0];
    let listing = function.bytecode.as_ref().and_then(|read| read());
    let covered =
        listing.iter().flat_map(|bytecode| &bytecode.instructions).filter(|instruction| {
            position
                .and_then(|position| position.bytecodes)
                .is_some_and(|range| (range.from..range.to).contains(&instruction.index))
        });
    let words = [function.function.name.clone()]
        .into_iter()
        .chain(covered.map(|instruction| instruction.text.clone()));
    words.collect::<Vec<_>>().join("; ")
}

#[test]
fn the_zone_is_listed_in_each_numbering_and_bytecode_set() {
    for release in releases() {
        let shop = Shop::new(release);
        let mut zone = shop.attach().unwrap().list_code_zone().unwrap();
        zone.sort_by_key(|constituent| constituent.start);
        let names: Vec<_> = zone.iter().map(|constituent| &*constituent.name).collect();
        assert_eq!(names[..2], ["ceSend0Args", "ceReturnToInterpreterTrampoline"], "{release:?}");
        assert_eq!(
            names[2..],
            ["Book>>price", "Lamp>>price", "Cart>>total", "PIC price", "PIC round"]
        );
        let second = if release.is_sista { 44 } else { 42 };
        let [first_return, second_return] = RETURN_OFFSETS.map(|offset| shop.total + offset);
        assert_eq!(zone[4].map, [(first_return, 41), (second_return, second)]);
        let case =
            |class: &str| PicCase { class: Some(class.into()), target: format!("{class}>>price") };
        assert_eq!(zone[5].cases, [case("Book"), case("Lamp")]);
        assert_eq!(zone[6].cases, []);
    }
}

#[test]
fn a_stack_runs_from_a_pic_through_compiled_and_interpreted_frames() {
    for release in releases() {
        let shop = Shop::new(release);
        let (frames, unwind_result) =
            shop.sample(&mut shop.attach().unwrap(), shop.closed_pic + 60, FP - 24);
        let expected = [
            "PIC price",
            "Cart>>total; send: price",
            "[] in Cart class>>check; send: total",
            "cashier at 40",
        ];
        assert_eq!(
            (frames, unwind_result),
            (expected.map(String::from).to_vec(), UnwindResult::Root),
            "{release:?}"
        );

        let (frames, _) = shop.sample(&mut shop.attach().unwrap(), shop.total + 90, FP - 16);
        assert_eq!(frames[0], "Cart>>total; self; send: price");
        let (frames, _) = shop.sample(&mut shop.attach().unwrap(), shop.total + 160, FP - 16);
        assert_eq!(frames[0], "Cart>>total; returnTop");
    }
}

#[test]
fn a_sample_in_the_interpreter_goes_to_its_method_or_else_to_its_label() {
    let mut shop = Shop::new(releases().next().unwrap());
    let leaf =
        |shop: &Shop| shop.sample(&mut shop.attach().unwrap(), INTERPRETER + 0x28, NIL).0.remove(0);
    assert_eq!(leaf(&shop), "commonSend");
    shop.image.set("method", shop.check);
    shop.image.set("instructionPointer", shop.check + 8 + 39);
    assert_eq!(leaf(&shop), "Cart class>>check; returnTop");
}

#[test]
fn code_is_not_symbolized_from_a_zone_that_was_compacted_since() {
    let sampled = Shop::new(releases().next().unwrap());
    for (variable, value) in [("statCodeCompactionCount", 1), ("compactionInProgress", 1)] {
        let mut later = sampled.clone();
        later.image.set(variable, value);
        let (frames, _) =
            sampled.sample(&mut later.attach().unwrap(), sampled.closed_pic + 60, FP - 24);
        assert_eq!(frames[..2], ["(moved)", "(moved)"]);
    }
}

#[test]
fn the_census_and_the_shapes_count_what_was_built() {
    for release in releases() {
        let mut cog = Shop::new(release).attach().unwrap();
        let code_stats = cog.create_code_stats_job().unwrap()();
        let value = |name| code_stats.iter().find(|value| value.name == name).unwrap().value;
        assert_eq!(["jit", "polymorphic", "megamorphic"].map(value), [3, 1, 0]);
        let walk = cog.walk_heap(&mut |_, _| {}).unwrap();
        let process = walk.shapes.iter().find(|shape| shape.name == "Process").unwrap();
        assert_eq!((process.objects, process.bytes, process.references.field_bytes), (1, 48, 40));
        assert_eq!((walk.overlapped, walk.skipped_bytes), (false, 0));
    }
}

fn damaged_shop() -> impl Strategy<Value = Shop> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(8), Just(0xff)];
    let changes = proptest::collection::vec((any::<prop::sample::Index>(), byte), 1..24);
    (prop::sample::select(releases().collect::<Vec<_>>()), changes).prop_map(
        |(release, changes)| {
            let mut shop = Shop::new(release);
            let used = shop.image.used();
            changes
                .into_iter()
                .for_each(|(index, byte)| shop.image.bytes[*index.get(&used)] = byte);
            shop
        },
    )
}

proptest! {
    #![proptest_config(create_seeded_config(600))]

    #[test]
    fn damaged_memory_gives_bounded_stacks(shop in damaged_shop(), offset in 0..1200u64) {
        if let Ok(mut cog) = shop.attach() {
            prop_assert!(shop.sample(&mut cog, ZONE + offset, FP - 24).0.len() < 200);
            prop_assert!(cog.read_counters().len() < 20);
            prop_assert!(cog.create_code_stats_job().unwrap()().len() < 10);
        }
    }

    #[test]
    fn any_bytes_decode_to_steps_that_follow_each_other(bytes: Vec<u8>, alternate: bool) {
        let cog = Shop::new(releases().next().unwrap()).attach().unwrap();
        let mut next = 0;
        for step in cog.unwinder.vm.descriptors.decode(&bytes, 0, alternate) {
            prop_assert!(step.bytes.start == next && step.bytes.contains(&step.pc));
            next = step.bytes.end;
        }
        prop_assert!(next as usize <= bytes.len());
    }
}

proptest! {
    // Each listing waits for the VM to show that it is past any compaction.
    #![proptest_config(create_seeded_config(60))]

    #[test]
    fn damaged_memory_gives_shapes_that_fit_in_it(mut shop in damaged_shop()) {
        // Or each walk would wait for the collection to end.
        shop.image.set("gcMode", 0);
        if let Ok(walk) = shop.attach().and_then(|mut cog| cog.walk_heap(&mut |_, _| {})) {
            let bytes = walk.shapes.iter().map(|shape| shape.bytes).sum::<u64>();
            prop_assert!(bytes <= shop.image.bytes.len() as u64);
        }
    }

    #[test]
    fn damaged_memory_gives_a_bounded_zone(shop in damaged_shop()) {
        if let Ok(cog) = shop.attach() {
            let zone = super::constituents::list(&cog.unwinder.vm, &cog.unwinder.trampolines);
            prop_assert!(zone.is_none_or(|zone| zone.len() < 1200));
        }
    }
}
