//! Reading an app's segments into chunks of whole records. It blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    mem,
    ops::Bound,
    path::{Path, PathBuf},
};

use clew_launcher::layout::Segment;
use clew_proto::{
    ContainerId,
    v1::{LogChunk, LogCursor, LogRecord, LogRequest, log_record::Entry},
};
use prost::Message;

use super::library::Changes;

/// What one read takes from the disk, give or take a record.
const CHUNK_BYTES: usize = 1 << 20;
/// A length above this is garbage.
const RECORD_BYTES: usize = 2 << 20;
/// The longest varint.
const PREFIX_BYTES: usize = 10;
/// Of one read, so that the first of many small logs do not wait for the last.
const CONTAINERS_PER_READ: usize = 256;

const OVER_CAP: &str = "the log was over its cap";
const DAMAGED: &str = "the log is damaged here, as after a crash";

pub(super) struct Reader {
    dir: PathBuf,
    masters: bool,
    task: Option<u64>,
    places: BTreeMap<ContainerId, Place>,
    /// The containers that may have more to read. They take turns, in the order of their ids.
    behind: BTreeSet<ContainerId>,
    last_turn: Option<ContainerId>,
    relist: bool,
}

/// How far one container's log has been read.
#[derive(Default)]
struct Place {
    segment: u64,
    offset: u64,
    /// The later segments that have been seen.
    ahead: BTreeSet<u64>,
    /// That of the last record.
    task: u64,
}

/// The records at the start of some bytes.
struct Run {
    records: Vec<LogRecord>,
    bytes: usize,
    rest: Rest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Nothing,
    /// A record has begun, and takes at least this many bytes in all.
    Partial(usize),
    Garbage,
}

/// What one container's turn yields.
#[derive(Default)]
struct Turn {
    records: Vec<LogRecord>,
    bytes: usize,
    more: bool,
}

impl Reader {
    pub fn new(dir: PathBuf, request: &LogRequest) -> Self {
        let places = request.cursors.iter().map(|&LogCursor { container, segment, offset }| {
            (ContainerId(container), Place { segment, offset, ..Place::default() })
        });
        Self {
            dir,
            masters: request.masters,
            task: request.task,
            places: places.collect(),
            behind: BTreeSet::new(),
            last_turn: None,
            relist: true,
        }
    }

    pub fn note(&mut self, changes: &Changes) {
        self.behind.extend(&changes.grown);
        self.relist |= changes.relist;
    }

    pub fn is_caught_up(&self) -> bool {
        self.behind.is_empty() && !self.relist
    }

    /// About one chunk's worth. `live` must have been taken before the call: the log of any other
    /// container is then known to be whole.
    pub fn read(&mut self, live: &BTreeSet<ContainerId>) -> io::Result<Vec<LogChunk>> {
        if mem::take(&mut self.relist) {
            self.list()?;
        }
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        for _ in 0..CONTAINERS_PER_READ {
            let Some(container) = self.next_turn().filter(|_| bytes < CHUNK_BYTES) else { break };
            self.last_turn = Some(container);
            let place = self.places.entry(container).or_default();
            let before = (place.segment, place.offset);
            let log = Log { dir: &self.dir, container, master: self.masters };
            let mut turn = place.advance(&log, live.contains(&container))?;
            if !turn.more {
                self.behind.remove(&container);
            }
            bytes += turn.bytes;
            turn.records.retain(|record| self.task.is_none_or(|task| task == record.task));
            // A move to the next segment is news even without a record: a task may wait on it.
            if !turn.records.is_empty() || before.0 != place.segment {
                let (segment, offset) = (place.segment, place.offset);
                let next = Some(LogCursor { container: container.0, segment, offset });
                chunks.push(LogChunk { records: turn.records, next });
            }
        }
        Ok(chunks)
    }

    fn next_turn(&self) -> Option<ContainerId> {
        let after = self.last_turn.map_or(Bound::Unbounded, Bound::Excluded);
        self.behind.range((after, Bound::Unbounded)).next().or(self.behind.first()).copied()
    }

    fn list(&mut self) -> io::Result<()> {
        for entry in if_present(fs::read_dir(&self.dir))?.into_iter().flatten() {
            let segment = entry?.file_name().to_str().and_then(Segment::parse);
            if let Some(segment) = segment.filter(|segment| segment.master == self.masters) {
                let place = self.places.entry(segment.container).or_default();
                if segment.number > place.segment {
                    place.ahead.insert(segment.number);
                }
                self.behind.insert(segment.container);
            }
        }
        Ok(())
    }
}

/// One container's segments.
struct Log<'a> {
    dir: &'a Path,
    container: ContainerId,
    master: bool,
}

impl Log<'_> {
    fn path(&self, number: u64) -> PathBuf {
        Segment { container: self.container, master: self.master, number }.path(self.dir)
    }

    fn open(&self, number: u64) -> io::Result<Option<File>> {
        if_present(File::open(self.path(number)))
    }
}

impl Place {
    fn advance(&mut self, log: &Log<'_>, live: bool) -> io::Result<Turn> {
        // Before reading: only a segment that was complete by then has been read to its end.
        let successor = self.segment.saturating_add(1);
        if self.ahead.is_empty() && successor > self.segment && fs::exists(log.path(successor))? {
            self.ahead.insert(successor);
        }
        let Some(file) = log.open(self.segment)? else { return self.cross_gap(log, live) };
        let length = file.metadata()?.len();
        let Run { mut records, bytes, rest } = read_run(&file, self.offset, length)?;
        self.task = records.last().map_or(self.task, |record| record.task);
        self.offset += bytes as u64;

        let complete = !live || !self.ahead.is_empty();
        let (damaged, unread) = match rest {
            Rest::Nothing => (false, self.offset < length),
            Rest::Partial(needed) if self.offset + needed as u64 <= length => (false, true),
            Rest::Partial(_) => (complete, false),
            Rest::Garbage => (true, false),
        };
        if damaged {
            records.push(cut(self.task, DAMAGED));
            self.offset = length;
        }
        if unread || self.ahead.is_empty() {
            return Ok(Turn { records, bytes, more: unread });
        }
        // If that one has been dropped, the next turn finds the gap.
        self.move_to(successor);
        Ok(Turn { records, bytes, more: true })
    }

    /// The segment is missing. A dropped segment held only the output of the task that was running,
    /// so the first record after the gap names the task.
    fn cross_gap(&mut self, log: &Log<'_>, live: bool) -> io::Result<Turn> {
        while let Some(&next) = self.ahead.first() {
            let Some(file) = log.open(next)? else {
                self.ahead.pop_first();
                continue;
            };
            let run = read_run(&file, 0, file.metadata()?.len())?;
            let task = match run.records.first() {
                Some(record) => record.task,
                None if live && self.ahead.len() == 1 && run.rest != Rest::Garbage => break,
                None => self.task,
            };
            self.move_to(next);
            return Ok(Turn { records: vec![cut(task, OVER_CAP)], bytes: run.bytes, more: true });
        }
        Ok(Turn::default())
    }

    fn move_to(&mut self, segment: u64) {
        (self.segment, self.offset) = (segment, 0);
        self.ahead.remove(&segment);
    }
}

/// Reads a chunk's worth from `offset`, and more if its first record needs it.
fn read_run(mut file: &File, offset: u64, length: u64) -> io::Result<Run> {
    let available = length.saturating_sub(offset) as usize;
    let mut read = |limit: usize| {
        let mut bytes = Vec::with_capacity(available.min(limit));
        if available > 0 {
            file.seek(SeekFrom::Start(offset))?;
            file.take(available.min(limit) as u64).read_to_end(&mut bytes)?;
        }
        io::Result::Ok(parse(&bytes))
    };
    match read(CHUNK_BYTES)? {
        Run { bytes: 0, rest: Rest::Partial(needed), .. } if needed <= available => read(needed),
        run => Ok(run),
    }
}

fn parse(bytes: &[u8]) -> Run {
    let (mut records, mut unparsed) = (Vec::new(), bytes);
    let rest = loop {
        match split_record(unparsed) {
            Ok((record, after)) => {
                records.push(record);
                unparsed = after;
            }
            Err(rest) => break rest,
        }
    };
    Run { records, bytes: bytes.len() - unparsed.len(), rest }
}

fn split_record(bytes: &[u8]) -> Result<(LogRecord, &[u8]), Rest> {
    let mut body = bytes;
    let length = match prost::decode_length_delimiter(&mut body) {
        Ok(length @ 1..=RECORD_BYTES) => length,
        Err(_) if bytes.is_empty() => return Err(Rest::Nothing),
        Err(_) if bytes.len() < PREFIX_BYTES => return Err(Rest::Partial(bytes.len() + 1)),
        // That includes 0: a power cut may leave a file's last blocks as zeros.
        Ok(_) | Err(_) => return Err(Rest::Garbage),
    };
    let partial = Rest::Partial(bytes.len() - body.len() + length);
    let (body, after) = body.split_at_checked(length).ok_or(partial)?;
    let record = LogRecord::decode(body).ok().filter(|record| record.entry.is_some());
    Ok((record.ok_or(Rest::Garbage)?, after))
}

fn cut(task: u64, why: &str) -> LogRecord {
    LogRecord { task, entry: Some(Entry::Cut(why.to_owned())) }
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests;
