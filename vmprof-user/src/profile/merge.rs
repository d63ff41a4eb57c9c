//! Several captures as one profile.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::*;

impl Profile {
    /// Appends `later`, as if it had begun when this capture ended.
    pub fn merge(&mut self, later: Profile) -> Result<()> {
        let (rate, other_rate) = (self.start.rate, later.start.rate);
        ensure!(
            rate == other_rate,
            "samples taken at {rate} Hz and at {other_rate} Hz cannot be added up; \
             report on each capture by itself"
        );
        ensure!(
            self.host.architecture == later.host.architecture,
            "the captures are from different kinds of CPU; report on each kind by itself"
        );
        let functions = self.merge_functions(later.functions);
        let function = |id: Id<Function>| functions[id.index()];
        let (processes, threads) = (self.processes.len(), self.threads.len());
        let (codes, frames, stacks) = (self.codes.len(), self.frames.len(), self.stacks.len());
        let (counters, elapsed) = (self.counters.len(), self.progress.micros);

        self.processes.extend(later.processes);
        self.origins
            .extend(later.origins.into_iter().map(|(id, identity)| (id + processes, identity)));
        self.instances.extend(
            later.instances.into_iter().map(|(index, instance)| (index + processes, instance)),
        );
        for mut thread in later.threads {
            thread.process = thread.process.after(processes);
            self.threads.push(thread);
        }
        for code in later.codes {
            self.codes.push(Code { function: function(code.function), ..code });
        }
        for mut frame in later.frames {
            frame.code = frame.code.after(codes);
            frame.scopes.iter_mut().for_each(|scope| scope.function = function(scope.function));
            self.frames.push(frame);
        }
        for Stack { caller, frame } in later.stacks {
            let caller = caller.stack().map_or(caller, |id| Caller::Stack(id.after(stacks)));
            self.stacks.push(Stack { caller, frame: frame.after(frames) });
        }
        let moved = |sample: Sample| Sample {
            micros: sample.micros.saturating_add(elapsed),
            thread: sample.thread.after(threads),
            stack: sample.stack.after(stacks),
            ..sample
        };
        self.samples.extend(later.samples.into_iter().map(moved));
        if let Some(waits) = later.waits {
            self.waits.get_or_insert_default().extend(waits.into_iter().map(moved));
        }
        for counter in later.counters {
            self.counters.push(Counter { process: counter.process.after(processes), ..counter });
        }
        self.readings.extend(later.readings.into_iter().map(|reading| CounterSample {
            counter: reading.counter.after(counters),
            micros: reading.micros.saturating_add(elapsed),
            ..reading
        }));
        self.bytecodes
            .extend(later.bytecodes.into_iter().map(|(id, bytecode)| (function(id), bytecode)));
        self.machine_codes
            .extend(later.machine_codes.into_iter().map(|(id, bytes)| (id.after(codes), bytes)));
        self.progress = CaptureStatus {
            micros: elapsed.saturating_add(later.progress.micros),
            lost: self.progress.lost.saturating_add(later.progress.lost),
            finished: self.progress.finished && later.progress.finished,
        };
        later.notes.into_iter().try_for_each(|note| self.apply(Record::Note(note)))
    }

    /// Returns the id that each of `others` has here.
    fn merge_functions(&mut self, others: Table<Function>) -> Vec<Id<Function>> {
        let known: HashMap<_, _> =
            self.functions.iter().map(|(id, function)| (function, id)).collect();
        let found: Vec<_> = others.values().map(|other| known.get(other).copied()).collect();
        let pairs = others.into_iter().zip(found);
        // A method has one function with inlines, whatever each capture listed.
        let inlining = self.functions.iter().filter(|(_, function)| !function.inlines().is_empty());
        let inlining: HashMap<_, _> =
            inlining.map(|(id, function)| (function.to_base(), id)).collect();
        let merge_function = |(other, id): (Function, Option<_>)| {
            if !other.inlines().is_empty()
                && let Some(&id) = inlining.get(&other.to_base())
            {
                self.functions[id].add_inlines(other.inlines().iter().map(String::as_str));
                return id;
            }
            id.unwrap_or_else(|| self.functions.push(other))
        };
        pairs.map(merge_function).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_inlines_are_joined() {
        let [mut first, second] = ["Cart.price", "Cart.tax"].map(|inlined| {
            let mut function =
                Function::new("Cart.total", FunctionKind::Method, CodeCategory::Generated);
            let mut profile = Profile::default();
            profile.functions.push(function.clone());
            function.add_inlines([inlined]);
            profile.functions.push(function);
            profile
        });
        first.merge(second).unwrap();
        let names: Vec<_> = first.functions.values().map(|function| &function.name).collect();
        assert_eq!(names, ["Cart.total", "Cart.total (+ inlined price, tax)"]);
    }
}
