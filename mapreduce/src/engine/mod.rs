//! Sorting and merging records in bounded memory. Keys are ordered as bytes, and by nothing else.

mod buffer;
mod lines;
mod merge;
mod pile;
mod sorter;
mod spill;

use anyhow::Result;
pub use lines::Lines;
pub use merge::Merge;
pub use pile::Pile;
pub use sorter::Sorter;
pub use spill::{Cursor, Damaged};

/// A key and a value.
pub type Record<'a> = (&'a [u8], &'a [u8]);

/// Records, each of which lasts until the next is read.
pub trait Source: Send {
    fn next(&mut self) -> Result<Option<Record<'_>>>;
}

pub trait Sink {
    /// Records with the same `group` go to the same reducer.
    fn put_in(&mut self, group: &[u8], key: &[u8], value: &[u8]) -> Result<()>;

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put_in(key, key, value)
    }
}

/// A combiner or a reducer, which takes sorted records.
pub trait Stage: Send {
    fn run(&mut self, records: &mut dyn Source, out: &mut dyn Sink) -> Result<()>;
}

/// Gives a record's reducer, from its group and its key.
pub type Partition<'a> = &'a (dyn Fn(&[u8], &[u8]) -> usize + Sync);

/// Called for each block that is written, so that a long merge does not pass for a hang.
pub type Tick = fn();

/// A key's first eight bytes, as a number that orders as they do.
#[inline]
fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(start) => u64::from_be_bytes(*start),
        None => (0..).zip(key).fold(0, |sum, (at, &byte)| sum | u64::from(byte) << (56 - 8 * at)),
    }
}
