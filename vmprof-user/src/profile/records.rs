//! A profile taken apart into records again.

use super::*;

/// Keeps each record far below the size limit of a file's chunk.
const ENTRIES_PER_RECORD: usize = 1000;

impl Profile {
    /// Applied in this order, they give the same profile.
    pub fn to_records(&self) -> impl Iterator<Item = Record> {
        let samples = encode_relative(&self.samples).map(|(sample, _)| sample);
        let waits = self.waits.iter().flat_map(|waits| {
            [Record::Waits(Vec::new())]
                .into_iter()
                .chain(split_into_records(encode_relative(waits), Record::Waits))
        });
        [Record::Start(self.start), Record::Host(self.host.clone())]
            .into_iter()
            .chain(self.processes.iter().map(|(id, process)| Record::Process(id, process.clone())))
            .chain(
                self.origins
                    .iter()
                    .map(|(id, identity)| Record::Origin(Id::at(*id), identity.clone())),
            )
            .chain(
                self.instances
                    .iter()
                    .map(|(index, instance)| Record::Instance(Id::at(*index), *instance)),
            )
            .chain(self.threads.iter().map(|(id, thread)| Record::Thread(id, thread.clone())))
            .chain(split_into_records(self.functions.values().cloned(), Record::Functions))
            .chain(split_into_records(self.codes.values().cloned(), Record::Codes))
            .chain(split_into_records(self.frames.values().cloned(), Record::Frames))
            .chain(split_into_records(
                self.stacks.iter().map(|(id, stack)| EncodedStack::new(id, *stack)),
                Record::Stacks,
            ))
            .chain(split_into_records(samples, Record::Samples))
            .chain(waits)
            .chain(self.counters.values().cloned().map(Record::Counter))
            .chain(self.readings.iter().copied().map(Record::Reading))
            .chain(
                self.bytecodes.iter().map(|(id, bytecode)| Record::Bytecode(*id, bytecode.clone())),
            )
            .chain(
                self.machine_codes
                    .iter()
                    .map(|(id, bytes)| Record::MachineCode(*id, bytes.clone())),
            )
            .chain(self.notes.iter().cloned().map(Record::Note))
            .chain([Record::Progress(self.progress)])
    }
}

fn encode_relative(samples: &[Sample]) -> impl Iterator<Item = (EncodedSample, u32)> {
    let mut previous = 0;
    samples.iter().map(move |&Sample { micros, thread, stack, weight_nanos, count }| {
        let micros_since_previous = micros.wrapping_sub(std::mem::replace(&mut previous, micros));
        let micros_since_previous = micros_since_previous as i64;
        (EncodedSample { micros_since_previous, thread, stack, weight_nanos }, count)
    })
}

fn split_into_records<T>(
    mut entries: impl Iterator<Item = T>,
    record: fn(Vec<T>) -> Record,
) -> impl Iterator<Item = Record> {
    std::iter::from_fn(move || {
        let list: Vec<_> = entries.by_ref().take(ENTRIES_PER_RECORD).collect();
        (!list.is_empty()).then(|| record(list))
    })
}
