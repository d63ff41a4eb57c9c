//! A process and its threads as the profile lists them: one entry for each title and each thread
//! name. Each interval lists them anew.

use foldhash::HashMap;

use super::thread_name::{NameChange, ThreadName};
use crate::process::{Process, RawSample, monotonic_nanos};
use crate::profile::{self, Id, Record, ServiceIdentity, Thread};
use crate::runtime::{Runtime, Task};
use crate::symbolize::Batch;

/// How many earlier titles or names keep their entries for reuse. Later ones get new entries.
const MAX_CACHED_ENTRIES: usize = 256;
/// A program with fewer samples before it calls `exec` only launched the next one.
const MIN_PROGRAM_SAMPLES: u64 = 20;

/// A thread's id, and the task that it was running if its language has them.
pub type ThreadKey = (u32, Option<Task>);

type ProcessId = Id<profile::Process>;

#[derive(Default)]
struct ThreadState {
    name: ThreadName,
    /// The entry for the current name, and the process entry that it belongs to.
    current: Option<(ProcessId, Id<Thread>)>,
    ids: HashMap<(ProcessId, String), Id<Thread>>,
}

pub struct ProcessMetadata {
    /// Of the current title.
    id: Option<ProcessId>,
    ids_by_title: HashMap<String, ProcessId>,
    /// Since the current entry was created.
    sample_count: u64,
    instance: u64,
    pub description: profile::Process,
    pub origin: Option<ServiceIdentity>,
    threads: HashMap<ThreadKey, ThreadState>,
}

impl ProcessMetadata {
    /// `instance` tells the process from others with the same `pid`.
    pub fn new(pid: u32, instance: u64, command: String) -> Self {
        Self {
            id: None,
            ids_by_title: HashMap::default(),
            sample_count: 0,
            instance,
            description: profile::Process { pid, command, runtimes: Vec::new() },
            origin: None,
            threads: HashMap::default(),
        }
    }

    /// It is listed now if it has not been yet.
    pub fn get_id(&mut self, batch: &mut Batch) -> ProcessId {
        self.id.unwrap_or_else(|| self.describe(batch))
    }

    /// Writes the current entry, in place of any earlier description of it.
    pub fn describe(&mut self, batch: &mut Batch) -> ProcessId {
        let id = *self.id.get_or_insert_with(|| batch.numbers.allocate_process());
        batch.records.push(Record::Process(id, self.description.clone()));
        batch.records.push(Record::Instance(id, self.instance));
        batch.records.extend(self.origin.clone().map(|origin| Record::Origin(id, origin)));
        id
    }

    /// Threads that the last interval did not list are evicted.
    pub fn begin_interval(&mut self) {
        self.id = None;
        self.sample_count = 0;
        self.ids_by_title.clear();
        self.threads.retain(|_, thread| {
            thread.current = None;
            !std::mem::take(&mut thread.ids).is_empty()
        });
    }

    /// Call after `exec`, before the new program is described.
    pub fn begin_program(&mut self) {
        self.ids_by_title.clear();
        if self.sample_count >= MIN_PROGRAM_SAMPLES {
            self.id = None;
            self.sample_count = 0;
        }
    }

    /// Attributes later samples to `title`.
    pub fn set_title(&mut self, title: String, batch: &mut Batch) {
        if title == self.description.command {
            return;
        }
        let old_title = std::mem::replace(&mut self.description.command, title);
        if let Some(old_id) = self.id.filter(|_| self.sample_count > 0) {
            if self.ids_by_title.len() >= MAX_CACHED_ENTRIES {
                self.ids_by_title.clear();
            }
            self.ids_by_title.insert(old_title, old_id);
            self.id = self.ids_by_title.get(&self.description.command).copied();
            self.sample_count = self.id.is_some().into();
        }
        self.describe(batch);
    }

    /// Returns the sampled thread, and updates its name.
    pub fn identify(
        &mut self,
        sample: &RawSample,
        mut runtime: Option<&mut Box<dyn Runtime>>,
        process: Option<&Process>,
        batch: &mut Batch,
    ) -> ThreadKey {
        self.sample_count += 1;
        let key = (sample.tid, runtime.as_mut().and_then(|runtime| runtime.read_task(sample)));
        if key.1.is_some() {
            return key;
        }
        let thread = self.threads.entry(key.clone()).or_default();
        let read_runtime_name = || {
            let name = runtime.and_then(|runtime| runtime.read_thread_name(sample));
            // Once the thread has ended, a later one may have its stack.
            let is_alive =
                |_: &String| process.is_some_and(|process| process.has_thread(sample.tid));
            (name.filter(is_alive), monotonic_nanos())
        };
        match (thread.name.update(sample.time, sample.comm, read_runtime_name), thread.current) {
            (NameChange::Corrected, Some((process, id))) => {
                let name = thread.name.text.clone();
                thread.ids.retain(|_, cached| *cached != id);
                thread.ids.insert((process, name.clone()), id);
                let entry = Thread { process, tid: sample.tid, name, priority: None };
                batch.records.push(Record::Thread(id, entry));
            }
            (NameChange::Renamed, _) => thread.current = None,
            _ => {}
        }
        key
    }

    /// Returns the entry for the thread's current name, and lists it if it is new.
    pub fn get_thread(&mut self, key: &ThreadKey, batch: &mut Batch) -> Id<Thread> {
        let process = self.get_id(batch);
        let current = self.threads.get(key).and_then(|thread| thread.current);
        if let Some((_, id)) = current.filter(|(owner, _)| *owner == process) {
            return id;
        }
        let (thread, (tid, task)) = (self.threads.entry(key.clone()).or_default(), key);
        if thread.ids.len() >= MAX_CACHED_ENTRIES {
            thread.ids.clear();
        }
        let name = task.as_ref().map_or(&thread.name.text, |task| &task.name);
        let id = *thread.ids.entry((process, name.clone())).or_insert_with(|| {
            let (id, priority) =
                (batch.numbers.allocate_thread(), task.as_ref().map(|task| task.priority));
            let entry = Thread { process, tid: *tid, name: name.clone(), priority };
            batch.records.push(Record::Thread(id, entry));
            id
        });
        thread.current = Some((process, id));
        id
    }
}
