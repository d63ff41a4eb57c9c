//! What is compiled when: tiers, PICs and eviction.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use vmprof_export::{Constituent, Counter, Export, Kind};

use crate::compiler::{self, Tier};
use crate::heap::{self, CLASSES, Object};
use crate::interpreter;
use crate::machine::{Service, Table};
use crate::program::{FILE, INSTRUCTION_BYTES, OPS, Program};
use crate::zone::Zone;

/// The calls after which a method leaves the interpreter, and the baseline tier.
const HOT_CALLS: [u64; 2] = [50, 5000];

static COMPILATIONS: AtomicU64 = AtomicU64::new(0);
pub static COMPACTIONS: AtomicU64 = AtomicU64::new(0);
static PIC_MISSES: AtomicU64 = AtomicU64::new(0);
/// By tier.
static METHODS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; _];
static ZONE_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Vm {
    pub program: Program,
    pub zone: Zone,
    pub scene: Vec<&'static Object>,
    /// The code that runs the program.
    pub start: usize,
    interpreter_entry: usize,
    /// By method.
    tiers: Vec<Tier>,
    /// By site: each class and its method.
    cases: Vec<Vec<(usize, usize)>>,
    /// It is interpreted until the next safepoint.
    evicted: Option<usize>,
}

fn described(kind: Kind, name: &str) -> Constituent<'_> {
    Constituent::new(kind, name, 0, 0)
}

impl Vm {
    pub fn new(mut export: Export) -> Self {
        let program = Program::assemble();
        let scene = heap::populate(&mut export);
        publish_counters(&mut export, &program);
        let mut zone = Zone::new(export);
        for (op, name) in OPS {
            let handler = Constituent { opcode: op as u8, ..described(Kind::Handler, name) };
            Table::Handlers.set(op as usize, zone.add_fixed(&interpreter::handler(op), handler));
        }
        let mut trampoline = |name, code| zone.add_fixed(&code, described(Kind::Trampoline, name));
        let interpreter_entry = trampoline("interpreter entry", interpreter::entry());
        let start = trampoline("start trampoline", compiler::start_trampoline());
        let tick = trampoline("tick trampoline", compiler::tick_trampoline());
        let miss = trampoline("miss trampoline", compiler::miss_trampoline());
        Table::Trampolines.set(Service::Tick as usize, tick);
        Table::Trampolines.set(Service::Miss as usize, miss);
        (0..program.selectors.len()).for_each(|site| Table::Sites.set(site, miss));
        for (index, &object) in scene.iter().enumerate() {
            Table::Scene.set(index, std::ptr::from_ref(object).expose_provenance());
        }
        for (index, method) in program.methods.iter().enumerate() {
            let start = method.bytecode.as_ptr().expose_provenance();
            Table::Bytecodes.set(index, start);
            Table::Entries.set(index, interpreter_entry);
            let entry = |value| method.map_entry(value * INSTRUCTION_BYTES, value, 1);
            zone.export.add(&Constituent {
                file: FILE,
                map: &(0..method.lines.len()).map(entry).collect::<Vec<_>>(),
                ..Constituent::new(Kind::Bytecode, method.name, start, method.bytecode.len())
            });
        }
        let tiers = vec![Tier::Interpreter; program.methods.len()];
        let cases = vec![Vec::new(); program.selectors.len()];
        let vm =
            Self { program, zone, scene, start, interpreter_entry, tiers, cases, evicted: None };
        vm.take_stock();
        vm
    }

    pub fn promote_hot_methods(&mut self) {
        for method in 0..self.tiers.len() {
            let calls = Table::Calls.word(method).load(Ordering::Relaxed);
            if HOT_CALLS.get(self.tiers[method] as usize).is_some_and(|&hot| calls >= hot) {
                self.promote(method);
            }
        }
    }

    /// `None` if it is at the top. Calls that are running go on in their old tier.
    pub fn promote(&mut self, method: usize) -> Option<Tier> {
        self.tiers[method] = self.tiers[method].next()?;
        self.compile(method);
        Some(self.tiers[method])
    }

    pub fn recompile_evicted(&mut self) {
        if let Some(method) = self.evicted.take() {
            self.compile(method);
        }
    }

    fn compile(&mut self, index: usize) {
        let (method, tier) = (&self.program.methods[index], self.tiers[index]);
        let description =
            Constituent { file: FILE, tier: tier.name(), ..described(Kind::Method, method.name) };
        self.zone.add(&compiler::compile(method, tier), description, (Table::Entries, index));
        COMPILATIONS.fetch_add(1, Ordering::Relaxed);
        self.take_stock();
    }

    /// Gives the method, and a PIC with one more case to the site.
    pub fn miss(&mut self, class: usize, site: usize) -> usize {
        let selector = self.program.selectors[site];
        let method = self.program.find(&format!("{}.{selector}", CLASSES[class].name));
        let method = method.expect("every class understands every selector");
        self.cases[site].push((class, method));
        let names = |&(class, method): &(usize, usize)| {
            [CLASSES[class].name, self.program.methods[method].name]
        };
        let (pairs, name): (Vec<_>, _) =
            (self.cases[site].iter().map(names).collect(), format!("PIC {selector}"));
        let tier = if pairs.len() == 1 { "monomorphic" } else { "polymorphic" };
        let description = Constituent { tier, pairs: &pairs, ..described(Kind::Pic, &name) };
        self.zone.add(&compiler::pic(&self.cases[site]), description, (Table::Sites, site));
        PIC_MISSES.fetch_add(1, Ordering::Relaxed);
        method
    }

    /// Evicts the oldest code first, so that all the rest moves.
    pub fn compact(&mut self, return_addresses: &[&Cell<usize>]) {
        if let Some(link) = self.zone.entries.iter().find_map(|entry| entry.link) {
            self.zone.unlink(link);
            match link {
                (Table::Entries, method) => {
                    Table::Entries.set(method, self.interpreter_entry);
                    self.evicted = Some(method);
                }
                (_, site) => {
                    let miss = Table::Trampolines.word(Service::Miss as usize);
                    Table::Sites.set(site, miss.load(Ordering::Relaxed) as usize);
                    self.cases[site].clear();
                }
            }
        }
        self.zone.compact(return_addresses);
        COMPACTIONS.fetch_add(1, Ordering::Relaxed);
        self.take_stock();
    }

    fn take_stock(&self) {
        for (tier, methods) in METHODS.iter().enumerate() {
            let count =
                self.tiers.iter().filter(|&&other_tier| other_tier as usize == tier).count();
            methods.store(count as u64, Ordering::Relaxed);
        }
        let bytes = self.zone.entries.iter().map(|entry| entry.range.len() as u64).sum();
        ZONE_BYTES.store(bytes, Ordering::Relaxed);
    }
}

fn publish_counters(export: &mut Export, program: &Program) {
    export.counter(&Counter::events("code", "compilations"), &COMPILATIONS);
    export.counter(&Counter::events("code", "compactions"), &COMPACTIONS);
    export.counter(&Counter::events("code", "PIC misses"), &PIC_MISSES);
    export.counter(&Counter::level("code", "code zone", "bytes"), &ZONE_BYTES);
    for tier in [Tier::Interpreter, Tier::Baseline, Tier::Optimized] {
        export.counter(&Counter::in_code("methods", tier.name(), "count"), &METHODS[tier as usize]);
    }
    for (index, method) in program.methods.iter().enumerate() {
        let calls =
            Counter { method: method.name, ..Counter::events("calls", "unoptimized calls") };
        export.counter(&calls, Table::Calls.word(index));
    }
}
