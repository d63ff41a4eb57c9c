//! Measures what each kind of event costs a VM: `cargo run --release --example event_cost`.

use std::hint::black_box;

use vmprof_export::{Constituent, Export, FrameRule, Kind, MapEntry};

const ALIVE: usize = 500;
const BATCH: usize = 200;
const ROUNDS: usize = 5000;

/// CPU time, so that a busy machine does not inflate the mean.
#[expect(unsafe_code, reason = "the standard library has no CPU clock")]
fn cpu_nanos() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// In nanoseconds for each event.
fn timed(batch: impl FnOnce()) -> f64 {
    let start = cpu_nanos();
    batch();
    (cpu_nanos() - start) as f64 / BATCH as f64
}

fn main() {
    println!(
        "ns for each event, as the median batch and the mean, with {ALIVE} other methods alive"
    );
    println!("{:>12} {:>12} {:>12} {:>12}", "map entries", "add", "move", "free");
    for entries in [0, 16, 64] {
        let mut export = Export::new("event_cost", Export::USUAL_LOG_BYTES);
        let map: Vec<_> = (0..entries)
            .map(|value| MapEntry::new(value as usize, value..value + 1, value))
            .collect();
        let method = Constituent {
            file: "src/shop/cart.my",
            tier: "baseline",
            map: &map,
            frames: &[FrameRule::FRAMELESS, FrameRule::FRAME_POINTER.at(4)],
            ..Constituent::new(Kind::Method, "shop.Cart.total", 0x1000, 256)
        };
        let mut add = || export.add(black_box(&method)).expect("the log has room");
        (0..ALIVE).for_each(|_| _ = add());

        let mut ids = Vec::with_capacity(BATCH);
        let mut costs = [(); 3].map(|()| Vec::new());
        for _ in 0..ROUNDS {
            costs[0].push(timed(|| {
                ids.extend((0..BATCH).flat_map(|_| export.add(black_box(&method))))
            }));
            assert_eq!(ids.len(), BATCH, "the log is full");
            costs[1].push(timed(|| ids.iter().for_each(|&id| export.moved(id, 0x2000))));
            costs[2].push(timed(|| ids.drain(..).for_each(|id| export.free(id))));
        }
        let [add, moved, free] = costs.map(|mut costs| {
            costs.sort_by(f64::total_cmp);
            format!("{:.0} / {:.0}", costs[ROUNDS / 2], costs.iter().sum::<f64>() / ROUNDS as f64)
        });
        println!("{entries:>12} {add:>12} {moved:>12} {free:>12}");
    }
}
