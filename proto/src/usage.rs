//! Sums of what apps and tasks take.

use std::time::Duration;

use crate::v1::{Allotment, Resources, Usage, UsageRow};

impl Usage {
    /// Adds the figures of a task that ran after those counted so far.
    pub fn add(&mut self, task: Self) {
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.peak_memory_bytes = self.peak_memory_bytes.max(task.peak_memory_bytes);
        self.cpu_micros = sum(self.cpu_micros, task.cpu_micros);
        self.read_bytes = sum(self.read_bytes, task.read_bytes);
        self.written_bytes = sum(self.written_bytes, task.written_bytes);
    }
}

impl Allotment {
    pub fn hold(&mut self, amount: &Resources, span: Duration) {
        self.memory_mib_seconds += amount.memory_mib as f64 * span.as_secs_f64();
        self.cpu_seconds += amount.cpu_millis as f64 / 1000.0 * span.as_secs_f64();
    }
}

impl UsageRow {
    /// Adds the other's figures, whatever its user and queue.
    pub fn add(&mut self, other: &Self) {
        self.apps += other.apps;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.killed += other.killed;
        self.used_cpu_seconds += other.used_cpu_seconds;
        let (sum, more) =
            (self.allotted.get_or_insert_default(), other.allotted.unwrap_or_default());
        sum.containers += more.containers;
        sum.memory_mib_seconds += more.memory_mib_seconds;
        sum.cpu_seconds += more.cpu_seconds;
    }
}
