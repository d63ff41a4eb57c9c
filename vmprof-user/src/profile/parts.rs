//! A profile seen one process at a time, or by its waits.

use std::collections::BTreeMap;

use super::{Filtered, Id, Process, Profile, Sample};

impl Profile {
    /// Makes the waits its samples, for a view that shows only one kind of time.
    pub(super) fn select_off_cpu(&mut self) {
        self.samples = self.waits.take().unwrap_or_default();
        self.samples.sort_by_key(|wait| wait.micros);
        self.is_off_cpu = true;
    }

    /// Whether a filter has left it in.
    pub fn includes_process(&self, process: Id<Process>) -> bool {
        let chosen = self.filtered.as_ref().and_then(|filtered| filtered.processes.as_ref());
        chosen.is_none_or(|keys| keys.contains(&self.get_process_key(process)))
    }

    /// Narrows the profile to each sampled process in turn, the busiest first. `visit` also gets the
    /// process's entry at its last sample, and its label from [`Self::get_pid_labels`].
    pub fn split<E>(
        mut self,
        mut visit: impl FnMut(&Self, &Process, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let (has_waits, labels) = (self.waits.is_some(), self.get_pid_labels());
        let keys: Vec<_> =
            self.threads.values().map(|thread| self.get_process_key(thread.process)).collect();
        let kinds = [std::mem::take(&mut self.samples), self.waits.take().unwrap_or_default()];
        let mut parts = BTreeMap::<_, (_, [Vec<Sample>; 2])>::new();
        for (kind, samples) in kinds.into_iter().enumerate() {
            for sample in samples {
                let process = self.threads[sample.thread].process;
                let part = parts.entry(keys[sample.thread.index()]);
                let part = part.or_insert_with(|| (process, Default::default()));
                part.0 = process;
                part.1[kind].push(sample);
            }
        }
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|(_, (_, [samples, _]))| std::cmp::Reverse(samples.len()));
        let earlier = self.filtered.take().unwrap_or_default();
        for (key, (process, [samples, waits])) in parts {
            self.samples = samples;
            self.waits = has_waits.then_some(waits);
            let left_out = earlier.samples_left_out.get(&key).map(|&count| (key, count));
            self.filtered = Some(Filtered {
                options: format!("{} --process {}", earlier.options, key.pid)
                    .trim_start()
                    .to_owned(),
                samples_left_out: left_out.into_iter().collect(),
                processes: Some([key].into()),
            });
            visit(&self, &self.processes[process], &labels[process.index()])?;
        }
        Ok(())
    }
}
