//! Records in memory, and their sorting.

use std::{hash::Hasher, io};

use anyhow::{Result, ensure};
use clew_proto::Bytes;
use memmap2::{Advice, MmapMut};
use prost::encoding::{decode_varint, encode_varint};
use rustc_hash::FxHasher;

use super::{Record, Source, prefix, spill::SpillWriter};
use crate::RECORD_BYTES;

/// How far ahead of its turn a record is touched, as each is far in memory from the last.
const LOOKAHEAD: usize = 32;
/// Few enough to stay in a core's cache.
const RECENT_SLOTS: usize = 1 << 17;
const REPEATS_BYTES: usize = size_of::<u32>();

pub struct Buffer {
    /// Address space for a full buffer and one more record. Only what is written takes memory.
    records: MmapMut,
    used: usize,
    entries: Vec<Entry>,
    /// Empty unless it folds. By a record's hash: more of that hash, and the latest such record's offset.
    recent: Vec<[u32; 2]>,
}

/// Sorting compares these, and seldom looks at a record.
#[derive(Clone, Copy)]
struct Entry {
    /// The partition in 24 bits, then eight bytes of the key, and in 8 bits how many of those the
    /// key has; or 9 if it goes on.
    order: [u32; 3],
    offset: u32,
}

/// A sorted buffer's records.
pub struct Reader<'a> {
    buffer: &'a Buffer,
    next: usize,
    current: Record<'a>,
    repeats: u32,
}

impl Entry {
    const GOES_ON: u32 = 9;

    /// `rest` is what of the key has not been compared yet.
    #[inline]
    fn new(partition: u32, rest: &[u8], offset: u32) -> Self {
        let length = (rest.len() as u32).min(Self::GOES_ON);
        let order =
            u128::from(partition) << 72 | u128::from(prefix(rest)) << 8 | u128::from(length);
        Self { order: [(order >> 64) as u32, (order >> 32) as u32, order as u32], offset }
    }

    #[inline]
    fn rank(&self) -> u128 {
        let [high, middle, low] = self.order.map(u128::from);
        high << 64 | middle << 32 | low
    }

    fn partition(&self) -> u32 {
        self.order[0] >> 8
    }

    fn goes_on(&self) -> bool {
        self.order[2] & 0xff == Self::GOES_ON
    }
}

impl Buffer {
    /// One that `folds` stores a record that it has lately seen as a count, before the first. Jobs
    /// that count put little else, and so have far less to sort.
    pub fn new(capacity: usize, folds: bool) -> io::Result<Self> {
        let records = MmapMut::map_anon(capacity + RECORD_BYTES + 2 * size_of::<Entry>())?;
        // Advice that a kernel without huge pages refuses.
        records.advise(Advice::HugePage).ok();
        let slots = if folds { (capacity / 256).next_power_of_two().min(RECENT_SLOTS) } else { 0 };
        Ok(Self { records, used: 0, entries: Vec::new(), recent: vec![[0; 2]; slots] })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.used + size_of_val(&*self.entries)
    }

    /// It must not be over its capacity yet.
    #[inline]
    pub fn push(&mut self, partition: usize, key: &[u8], value: &[u8]) -> Result<()> {
        let size = key.len() + value.len();
        ensure!(
            size <= RECORD_BYTES,
            "a record takes {}; the limit is {}",
            Bytes(size as u64),
            Bytes(RECORD_BYTES as u64)
        );
        if !self.recent.is_empty() && self.fold(key, value) {
            return Ok(());
        }
        self.entries.push(Entry::new(partition as u32, key, self.used as u32));
        let (whole, mut rest) = (self.records.len(), &mut self.records[self.used..]);
        encode_varint(key.len() as u64, &mut rest);
        encode_varint(value.len() as u64, &mut rest);
        rest[..key.len()].copy_from_slice(key);
        rest[key.len()..size].copy_from_slice(value);
        self.used = whole - rest.len() + size;
        Ok(())
    }

    /// Counts the record as a repeat, or else makes room for the count of a new one.
    #[inline]
    fn fold(&mut self, key: &[u8], value: &[u8]) -> bool {
        let mut hasher = FxHasher::default();
        [key, value].into_iter().for_each(|bytes| hasher.write(bytes));
        let (hash, mask) = (hasher.finish(), self.recent.len() - 1);
        let (tag, slot) = ((hash >> 32) as u32, &mut self.recent[hash as usize & mask]);
        let [known, offset] = *slot;
        if known == tag
            && offset > 0
            && record(&self.records, offset) == (key, value)
            && let Some(more) = repeats(&self.records, offset).checked_add(1)
        {
            self.records[offset as usize - REPEATS_BYTES..][..REPEATS_BYTES]
                .copy_from_slice(&more.to_ne_bytes());
            return true;
        }
        self.records[self.used..][..REPEATS_BYTES].fill(0);
        self.used += REPEATS_BYTES;
        *slot = [tag, self.used as u32];
        false
    }

    /// By eight bytes of the keys at a time, going deeper only among those that still tie.
    pub fn sort(&mut self) {
        let mut unsorted = vec![(0..self.entries.len(), 0)];
        while let Some((range, depth)) = unsorted.pop() {
            let (mut start, entries) = (range.start, &mut self.entries[range]);
            let rest = |entry: &Entry| &record(&self.records, entry.offset).0[depth..];
            if depth > 0 && entries.len() < 16 {
                entries.sort_unstable_by_key(rest);
                continue;
            }
            if depth > 0 {
                entries
                    .iter_mut()
                    .for_each(|it| *it = Entry::new(it.partition(), rest(it), it.offset));
            }
            entries.sort_unstable_by_key(Entry::rank);
            for tie in entries.chunk_by(|a, b| a.order == b.order) {
                if tie.len() > 1 && tie[0].goes_on() {
                    unsorted.push((start..start + tie.len(), depth + 8));
                }
                start += tie.len();
            }
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { buffer: self, next: 0, current: (&[], &[]), repeats: 0 }
    }

    pub fn write(&self, writer: &mut SpillWriter) -> Result<u64> {
        assert!(self.recent.is_empty(), "a folded buffer is for a combiner");
        for (at, entry) in self.entries.iter().enumerate() {
            writer.put(entry.partition() as usize, self.get(at))?;
        }
        Ok(self.entries.len() as u64)
    }

    pub fn clear(&mut self) {
        self.used = 0;
        self.entries.clear();
        self.recent.fill([0; 2]);
    }

    /// For reading in order. Loads that are issued together wait for memory together.
    #[inline]
    fn get(&self, at: usize) -> Record<'_> {
        if at.is_multiple_of(LOOKAHEAD) {
            let ahead = self.entries[at..].iter().take(LOOKAHEAD).map(|it| it.offset as usize);
            std::hint::black_box(ahead.fold(0, |sum, offset| sum ^ self.records[offset]));
        }
        record(&self.records, self.entries[at].offset)
    }
}

#[inline]
fn repeats(records: &[u8], offset: u32) -> u32 {
    u32::from_ne_bytes(*records[..offset as usize].last_chunk().expect("`fold` left room"))
}

#[inline]
fn record(records: &[u8], offset: u32) -> Record<'_> {
    let mut rest = &records[offset as usize..];
    let [key, value] =
        [(); 2].map(|()| decode_varint(&mut rest).expect("`push` wrote it") as usize);
    rest[..key + value].split_at(key)
}

impl Source for Reader<'_> {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if self.repeats > 0 {
            self.repeats -= 1;
            return Ok(Some(self.current));
        }
        let Buffer { records, entries, recent, .. } = self.buffer;
        let Some(entry) = entries.get(self.next) else { return Ok(None) };
        self.current = self.buffer.get(self.next);
        self.repeats = if recent.is_empty() { 0 } else { repeats(records, entry.offset) };
        self.next += 1;
        Ok(Some(self.current))
    }
}
