//! Amounts of memory, CPU and named resources.

use std::fmt;

use crate::{Bytes, Cpus, v1::Resources};

impl Resources {
    pub fn new(memory_mib: u64, cpu_millis: u64) -> Self {
        Self { memory_mib, cpu_millis, ..Self::default() }
    }

    pub fn memory_bytes(&self) -> u64 {
        Bytes::mib(self.memory_mib).0
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", Bytes::mib(self.memory_mib), Cpus(self.cpu_millis))?;
        self.named.iter().try_for_each(|(name, count)| write!(f, ", {name}={count}"))
    }
}
