//! Bringing a reducer its section of every map's output, as one sorted stream.
//!
//! Small sections come many to an answer, and are merged to disk whenever they fill their memory.
//! A large one is read a chunk ahead of a merge: the last merge if it is on this node, where it
//! lasts as long as the reducer does, and otherwise one that puts it on this node's disk.

use std::{
    collections::BTreeSet,
    env,
    io::{self, Read},
    mem,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use clew_client::KeptFiles;
use clew_proto::{
    AppId, kept,
    v1::{KeptData, KeptPiece},
};
use tokio::task::JoinHandle;

use super::{Context, tick};
use crate::{
    counters::{INPUT_RECORDS, REDUCERS},
    engine::{Cursor, Damaged, Merge, Pile, Record, Source},
    lock,
    proto::{Holder, ReduceWork, Run},
};

/// How many nodes are fetched from at once.
const FETCHERS: usize = 4;
/// The most large sections that the last merge reads from this node, and that an earlier one reads
/// from any.
const NEAR_SECTIONS: usize = 256;
const FAR_SECTIONS: usize = 8;
const SMALL_SECTIONS: usize = 2048;

pub struct Shuffle {
    context: &'static Context,
    partition: u32,
    /// Every map's run, with the place of its node among the holders.
    maps: Vec<(usize, Run)>,
    nodes: Vec<KeptFiles>,
    /// The places of the nodes at which a read has failed. Files go missing by the disk, so all of
    /// such a node's count as lost: finding them one at a time would take a run for each.
    failed: Mutex<BTreeSet<usize>>,
}

/// What has been fetched so far.
struct Haul {
    small: Vec<Cursor>,
    small_bytes: usize,
    near: Vec<Cursor>,
    pile: Pile,
}

/// A large section, or the rest of one.
struct Download {
    shuffle: Arc<Shuffle>,
    map: usize,
    chunk: Bytes,
    /// Of the next chunk, and how much is left from there.
    offset: u64,
    rest: u64,
    next: Option<JoinHandle<Result<Vec<KeptData>>>>,
}

/// The reducer's records.
pub struct Records {
    merge: Merge,
    context: &'static Context,
    count: u64,
    unmetered: u64,
}

impl Shuffle {
    pub fn new(context: &'static Context, work: &ReduceWork) -> Arc<Self> {
        let connect = |holder: &Holder| {
            let (node, secret) =
                (holder.node.clone().unwrap_or_default(), context.config.secret.clone());
            KeptFiles::new(&work.ca, node, AppId(context.app), secret)
        };
        let holders = work.holders.iter().enumerate();
        let maps =
            holders.flat_map(|(node, holder)| holder.maps.iter().map(move |run| (node, *run)));
        let (maps, nodes) = (maps.collect(), work.holders.iter().map(connect).collect());
        Arc::new(Self { context, partition: work.partition, maps, nodes, failed: Mutex::default() })
    }

    pub fn gather(self: &Arc<Self>, work: &ReduceWork) -> Result<Records> {
        let own_node = env::var(clew_proto::env::NODE)?;
        let haul =
            Haul { small: Vec::new(), small_bytes: 0, near: Vec::new(), pile: Pile::new(1, tick) };
        // Each reducer begins at another node, so that none has them all at once.
        let nodes =
            (0..self.nodes.len()).map(|turn| (turn + self.partition as usize) % self.nodes.len());
        let (haul, nodes) = (Mutex::new(haul), Mutex::new(nodes));
        let fetcher = || {
            while let Some(node) = { lock(&nodes).next() }.filter(|_| lock(&self.failed).is_empty())
            {
                let is_near =
                    work.holders[node].node.as_ref().is_some_and(|it| it.name == own_node);
                self.fetch_from(node, is_near, &haul)?;
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let others =
                Vec::from_iter((1..FETCHERS.min(self.nodes.len())).map(|_| scope.spawn(fetcher)));
            others
                .into_iter()
                .fold(fetcher(), |all, other| all.and(other.join().expect("it does not panic")))
        })?;
        let Haul { small, near, pile, .. } = haul.into_inner().expect("no holder panics");
        self.context.meter.note(REDUCERS, "spilled records", pile.written);
        let merge = Merge::new([small, near, pile.cursors(0)].into_iter().flatten().collect())?;
        Ok(Records { merge, context: self.context, count: 0, unmetered: 0 })
    }

    /// The maps for want of whose output the reducer met `error`, if that was the cause.
    pub fn lost(&self, error: &anyhow::Error) -> Vec<Run> {
        let damaged = error.downcast_ref::<Damaged>().and_then(|damaged| damaged.origin);
        let failed = lock(&self.failed);
        let gone = self.maps.iter().filter(|(node, _)| failed.contains(node));
        gone.chain(damaged.map(|map| &self.maps[map])).map(|&(_, run)| run).collect()
    }

    fn fetch_from(self: &Arc<Self>, node: usize, is_near: bool, haul: &Mutex<Haul>) -> Result<()> {
        let [mut next, end] =
            [node, node + 1].map(|node| self.maps.partition_point(|it| it.0 < node));
        let (meter, mut far) = (&self.context.meter, Vec::new());
        while next < end {
            let maps = next..end.min(next + kept::PIECES);
            for KeptData { data, rest } in self.context.link.runtime.block_on(self.read(maps, 0))? {
                let (map, length) = (next, data.len());
                next += 1;
                meter.expect(length as u64 + rest);
                meter.note(REDUCERS, "input bytes", length as u64 + rest);
                let download = Download {
                    shuffle: self.clone(),
                    map,
                    chunk: data,
                    offset: length as u64,
                    rest,
                    next: None,
                };
                let cursor = Cursor::new(download, Some(map));
                if rest == 0 {
                    lock(haul).add_small(
                        cursor,
                        length,
                        self.context.config.sort_buffer_bytes as usize,
                    )?;
                } else if is_near && lock(haul).near.len() < NEAR_SECTIONS {
                    lock(haul).near.push(cursor);
                } else {
                    far.push(cursor);
                }
                if far.len() == FAR_SECTIONS || next == end && !far.is_empty() {
                    // Outside the lock, as this is the transfer itself.
                    let mut own = Pile::new(1, tick);
                    own.add_merged(mem::take(&mut far))?;
                    lock(haul).pile.absorb(own)?;
                }
            }
        }
        Ok(())
    }

    /// Reads from these maps, all of one node.
    async fn read(&self, maps: std::ops::Range<usize>, offset: u64) -> Result<Vec<KeptData>> {
        let (node, first) = self.maps[maps.start];
        let piece = |&(_, Run { container, task }): &_| KeptPiece {
            container,
            task: self.context.config.first_task + task,
            section: self.partition,
            offset,
        };
        let pieces = Vec::from_iter(self.maps[maps].iter().map(piece));
        self.context.meter.tick();
        self.nodes[node].read(&pieces, self.chunk_bytes()).await.map_err(|error| {
            lock(&self.failed).insert(node);
            anyhow!("cannot fetch the output of map {}: {error}", first.task)
        })
    }

    /// Each section that is being read holds two chunks. Together they take the sort buffer's memory.
    fn chunk_bytes(&self) -> u32 {
        let sections = self.maps.len().min(NEAR_SECTIONS) + FETCHERS * FAR_SECTIONS;
        (self.context.config.sort_buffer_bytes / (2 * sections as u64)).clamp(16 << 10, 1 << 20)
            as u32
    }
}

impl Haul {
    fn add_small(&mut self, cursor: Cursor, bytes: usize, memory: usize) -> Result<()> {
        self.small.extend((bytes > 0).then_some(cursor));
        // A section is in memory as it came, and a block of it once more.
        self.small_bytes += 2 * bytes;
        if self.small_bytes > memory || self.small.len() == SMALL_SECTIONS {
            self.small_bytes = 0;
            self.pile.add_merged(mem::take(&mut self.small))?;
        }
        Ok(())
    }
}

impl Download {
    fn fetch_ahead(&mut self) {
        if self.rest > 0 && self.next.is_none() {
            let (shuffle, map, offset) = (self.shuffle.clone(), self.map, self.offset);
            let runtime = &self.shuffle.context.link.runtime;
            self.next =
                Some(runtime.spawn(async move { shuffle.read(map..map + 1, offset).await }));
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fetch_ahead();
        if let Some(next) = self.next.take_if(|_| self.chunk.is_empty()) {
            let answer =
                self.shuffle.context.link.runtime.block_on(next)?.map_err(io::Error::other)?;
            self.chunk = answer.into_iter().next().unwrap_or_default().data;
            // If it ends early, the file is another than it was. That must not look like its end.
            self.rest =
                (self.rest.checked_sub(self.chunk.len() as u64).filter(|_| !self.chunk.is_empty()))
                    .ok_or(io::ErrorKind::UnexpectedEof)?;
            self.offset += self.chunk.len() as u64;
            self.fetch_ahead();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

impl Source for Records {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.context.meter.tick();
        let Some((key, value)) = self.merge.next()? else { return Ok(None) };
        // With the two lengths, as a short record is stored.
        self.unmetered += (2 + key.len() + value.len()) as u64;
        self.count += 1;
        if self.count.is_multiple_of(64) {
            self.context.meter.advance(mem::take(&mut self.unmetered));
        }
        Ok(Some((key, value)))
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        self.context.meter.note(REDUCERS, INPUT_RECORDS, self.count);
    }
}
