//! Process identity. A PID is not enough: containers repeat PIDs, and the kernel reuses them.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::{Id, Process, Profile};

/// Equal for all entries of one process: under each of its titles, and in each file of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey {
    pub pid: u32,
    instance: u64,
}

impl Profile {
    /// Returns the identity of the process that `process` is an entry of.
    pub fn get_process_key(&self, process: Id<Process>) -> ProcessKey {
        let instance = self.instances.get(&process.index()).copied().unwrap_or_default();
        ProcessKey { pid: self.processes[process].pid, instance }
    }

    /// Returns a label for each process entry: `41`, or `41.2` for the second process with PID 41.
    pub fn get_pid_labels(&self) -> Vec<String> {
        let (mut ordinals, mut counts) = (HashMap::default(), HashMap::<u32, u32>::default());
        let format_label = |(id, _)| {
            let key = self.get_process_key(id);
            let ordinal = *ordinals.entry(key).or_insert_with(|| {
                *counts.entry(key.pid).and_modify(|count| *count += 1).or_insert(1)
            });
            if ordinal == 1 { key.pid.to_string() } else { format!("{}.{ordinal}", key.pid) }
        };
        self.processes.iter().map(format_label).collect()
    }

    /// Migrates format versions 1 and 2, which have one entry for each process and no instances.
    pub(super) fn derive_instances(&mut self) {
        let mut repeat_counts = HashMap::<_, u32>::default();
        for (id, process) in self.processes.iter() {
            let container = self.origins.get(&id.index()).map(|origin| &origin.container);
            let description = (&self.host.name, container, process.pid, &process.command);
            let repeat_count = repeat_counts.entry(description).or_default();
            *repeat_count += 1;
            let hasher = foldhash::quality::FixedState::default();
            self.instances.insert(id.index(), hasher.hash_one((description, *repeat_count)));
        }
    }
}
