//! A map's output: a bounded buffer that is spilled in the background, and merged at the end.

use std::{
    io::Write,
    mem,
    path::Path,
    sync::mpsc,
    thread::{self, Scope},
};

use anyhow::{Result, anyhow, ensure};
use clew_proto::kept;

use super::{Partition, Pile, Sink, Stage, Tick, buffer::Buffer, spill::Spill};

/// The buffer is spilled when it is this many fifths full. The map goes on in the rest meanwhile.
const SPILL_FIFTHS: usize = 4;

#[derive(Clone, Copy)]
pub struct Sorter<'a> {
    pub capacity: usize,
    pub partitions: usize,
    pub partition: Partition<'a>,
    pub tick: Tick,
}

/// One spill, with a section for each partition.
pub struct Sorted {
    spill: Spill,
    /// Records: those that the map put, and those written to disk in every pass.
    pub put: u64,
    pub spilled: u64,
}

/// Takes the map's records, and hands each full buffer to the thread that spills.
struct Filler<'a> {
    sorter: Sorter<'a>,
    folds: bool,
    buffer: Buffer,
    /// When to wait for the spill in progress, or to begin the next.
    limit: usize,
    spilling: bool,
    full: mpsc::SyncSender<Buffer>,
    spilt: mpsc::Receiver<()>,
    put: u64,
}

/// Takes a combiner's records. They are sorted again, as nothing says that it keeps their order.
struct Refiller<'a> {
    sorter: Sorter<'a>,
    buffer: Buffer,
    pile: &'a mut Pile,
}

impl Sorter<'_> {
    /// Sorts whatever `map` puts.
    pub fn sort(
        self,
        combiner: Option<&mut dyn Stage>,
        map: impl FnOnce(&mut dyn Sink) -> Result<()>,
    ) -> Result<Sorted> {
        thread::scope(|scope| self.sort_in(scope, combiner, map))
    }

    fn sort_in<'s>(
        self,
        scope: &'s Scope<'s, '_>,
        mut combiner: Option<&'s mut (dyn Stage + '_)>,
        map: impl FnOnce(&mut dyn Sink) -> Result<()>,
    ) -> Result<Sorted>
    where
        Self: 's,
    {
        let ((full, buffers), (done, spilt)) = (mpsc::sync_channel(0), mpsc::channel());
        let folds = combiner.is_some();
        let spiller = scope.spawn(move || {
            let mut pile = Pile::new(self.partitions, self.tick);
            for buffer in buffers {
                self.spill(buffer, combiner.as_deref_mut(), &mut pile)?;
                done.send(()).ok();
            }
            anyhow::Ok(pile)
        });
        let (buffer, limit) = (Buffer::new(self.capacity, folds)?, self.spill_at());
        let mut filler =
            Filler { sorter: self, folds, buffer, limit, spilling: false, full, spilt, put: 0 };
        let mapped = map(&mut filler);
        let Filler { buffer, full, put, .. } = filler;
        if mapped.is_ok() && buffer.bytes() > 0 {
            full.send(buffer).ok();
        }
        drop(full);
        // A spill that failed is why the map did.
        let mut pile = spiller.join().map_err(|_| anyhow!("the combiner panicked"))??;
        mapped?;
        let spill = pile.take_whole()?;
        Ok(Sorted { spill, put, spilled: pile.written })
    }

    fn spill(
        self,
        mut buffer: Buffer,
        combiner: Option<&mut (dyn Stage + '_)>,
        pile: &mut Pile,
    ) -> Result<()> {
        buffer.sort();
        let Some(combiner) = combiner else { return pile.add(|writer| buffer.write(writer)) };
        let mut combined =
            Refiller { sorter: self, buffer: Buffer::new(self.capacity, false)?, pile };
        combiner.run(&mut buffer.reader(), &mut combined)?;
        combined.spill()
    }

    fn spill_at(&self) -> usize {
        self.capacity * SPILL_FIFTHS / 5
    }

    #[inline]
    fn push(&self, buffer: &mut Buffer, group: &[u8], key: &[u8], value: &[u8]) -> Result<()> {
        let partition = (self.partition)(group, key);
        ensure!(
            partition < self.partitions,
            "the partitioner chose reducer {partition} of {}",
            self.partitions
        );
        buffer.push(partition, key, value)
    }
}

impl Filler<'_> {
    #[cold]
    fn make_room(&mut self) -> Result<()> {
        let failed = || anyhow!("a spill failed");
        if mem::take(&mut self.spilling) {
            self.spilt.recv().map_err(|_| failed())?;
            self.limit = self.sorter.spill_at();
        }
        if self.buffer.bytes() >= self.limit {
            let full =
                mem::replace(&mut self.buffer, Buffer::new(self.sorter.capacity, self.folds)?);
            self.full.send(full).map_err(|_| failed())?;
            (self.spilling, self.limit) = (true, self.sorter.capacity - self.sorter.spill_at());
        }
        Ok(())
    }
}

impl Sink for Filler<'_> {
    fn put_in(&mut self, group: &[u8], key: &[u8], value: &[u8]) -> Result<()> {
        self.sorter.push(&mut self.buffer, group, key, value)?;
        self.put += 1;
        if self.buffer.bytes() >= self.limit { self.make_room() } else { Ok(()) }
    }
}

impl Refiller<'_> {
    fn spill(&mut self) -> Result<()> {
        self.buffer.sort();
        self.pile.add(|writer| self.buffer.write(writer))?;
        self.buffer.clear();
        Ok(())
    }
}

impl Sink for Refiller<'_> {
    fn put_in(&mut self, group: &[u8], key: &[u8], value: &[u8]) -> Result<()> {
        self.sorter.push(&mut self.buffer, group, key, value)?;
        if self.buffer.bytes() >= self.sorter.capacity / 4 { self.spill() } else { Ok(()) }
    }
}

impl Sorted {
    /// Leaves it for the node to keep, under the secret of which `lock` is the SHA-256. Gives its size.
    pub fn keep(self, lock: &str) -> Result<u64> {
        let Spill { file, path, ends } = self.spill;
        (&*file).write_all(&kept::trailer(&ends, lock))?;
        path.persist(Path::new(kept::FILE_NAME))?;
        Ok(ends.last().copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::engine::{Merge, Source};

    /// Gives its records back in reverse.
    struct Reverser;

    impl Stage for Reverser {
        fn run(&mut self, records: &mut dyn Source, out: &mut dyn Sink) -> Result<()> {
            let mut all = Vec::new();
            while let Some((key, value)) = records.next()? {
                all.push((key.to_vec(), value.to_vec()));
            }
            all.iter().rev().try_for_each(|(key, value)| out.put(key, value))
        }
    }

    #[test]
    fn the_merge_after_the_last_record_shows_that_it_moves() {
        static TICKS: AtomicU64 = AtomicU64::new(0);
        let tick = || _ = TICKS.fetch_add(1, Relaxed);
        let sorter = Sorter { capacity: 1 << 20, partitions: 1, partition: &|_, _| 0, tick };
        let map = |out: &mut dyn Sink| (0..10).try_for_each(|key| out.put(&[key], &[0; 1 << 20]));
        // Each record is a block, which is spilled and then merged.
        assert_eq!(sorter.sort(None, map).unwrap().spilled, 20);
        assert_eq!(TICKS.load(Relaxed), 20);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Keys of few letters, with NUL and the highest byte, tie often and deep.
        #[test]
        fn each_section_has_its_records_in_order(
            records in vec((0..20_usize, vec(prop::sample::select(vec![0, 1, 255]), 0..4), 0..2_u8), 0..600),
            capacity in (4..16).prop_map(|bits| 1_usize << bits),
            partitions in 1..4_usize,
            combine in any::<bool>(),
        ) {
            let keyed = |(shared, end, value): &(usize, Vec<u8>, u8)| ([vec![255; *shared], end.clone()].concat(), vec![*value]);
            let records: Vec<_> = records.iter().map(keyed).collect();
            let partition = |group: &[u8], _: &[u8]| group.len() % partitions;
            let mut reverser = Reverser;
            let combiner = combine.then_some(&mut reverser as &mut dyn Stage);
            let map = |out: &mut dyn Sink| records.iter().try_for_each(|(key, value)| out.put(key, value));
            let sorted = Sorter { capacity, partitions, partition: &partition, tick: || () }.sort(combiner, map).unwrap();

            for section in 0..partitions {
                let (mut merge, mut found) = (Merge::new(vec![sorted.spill.section(section)]).unwrap(), Vec::new());
                while let Some((key, value)) = merge.next().unwrap() {
                    found.push((key.to_vec(), value.to_vec()));
                }
                prop_assert!(found.is_sorted_by_key(|(key, _)| key));
                let mut expected = Vec::from_iter(records.iter().filter(|it| partition(&it.0, &[]) == section).cloned());
                expected.sort();
                found.sort();
                prop_assert_eq!(found, expected);
            }
        }
    }
}
