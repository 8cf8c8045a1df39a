//! A container's log: numbered segments of whole records, made when there is something to write.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    mem,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use clew_proto::v1::{LogRecord, log_record::Entry};
use prost::Message;

use crate::{
    error::{Context, warn_if_failed},
    identity::User,
    layout::Segment,
};

const SEGMENTS_PER_CAP: u64 = 8;
const RECORD_BYTES: u64 = 64 << 10;

pub struct Log {
    dir: PathBuf,
    owner: User,
    cap: u64,
    /// The segment being written, which may not exist yet.
    segment: Segment,
    file: Option<File>,
    length: u64,
    /// It also holds output of an earlier task.
    shared: bool,
    /// The finished segments that hold only the running task's output, with their lengths.
    own: VecDeque<(u64, u64)>,
    task: u64,
    unwritten: Vec<u8>,
    /// Owed since a write failed.
    cut: Option<LogRecord>,
}

impl Log {
    pub fn new(dir: PathBuf, owner: User, first: Segment, cap: u64) -> Self {
        let (own, unwritten) = Default::default();
        let (file, cut) = (None, None);
        Self {
            dir,
            owner,
            cap,
            segment: first,
            file,
            length: 0,
            shared: false,
            own,
            task: 0,
            unwritten,
            cut,
        }
    }

    pub fn start_task(&mut self, task: u64) {
        self.task = task;
        self.shared = self.length > 0;
        self.own.clear();
    }

    /// The most output to put in one record, and to gather before a flush.
    pub fn record_bytes(&self) -> usize {
        RECORD_BYTES.min(self.cap / SEGMENTS_PER_CAP) as usize
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten.len()
    }

    pub fn push(&mut self, entry: Entry) {
        let record = LogRecord { task: self.task, entry: Some(entry) };
        record.encode_length_delimited(&mut self.unwritten).expect("a Vec grows");
    }

    /// Says whether it tried to write. What cannot be written is dropped, and marked later.
    pub fn flush(&mut self) -> bool {
        let mut records = mem::take(&mut self.unwritten);
        if let Some(cut) = &self.cut {
            records.splice(..0, cut.encode_length_delimited_to_vec());
        }
        if records.is_empty() {
            return false;
        }
        match self.append(&records) {
            Ok(()) => self.cut = None,
            Err(error) => {
                self.mend(&records);
                if self.cut.is_none() {
                    tracing::warn!("cannot write the log of {}: {error}", self.segment.container);
                    let why = Entry::Cut(format!("the log could not be written: {error}"));
                    self.cut = Some(LogRecord { task: self.task, entry: Some(why) });
                }
            }
        }
        true
    }

    /// The segment that must go before the running task may print more.
    pub fn excess(&self) -> Option<u64> {
        let finished: u64 = self.own.iter().map(|(_, length)| length).sum();
        let &(oldest, _) = self.own.front()?;
        (finished + self.length > self.cap).then_some(oldest)
    }

    pub fn drop_excess(&mut self) {
        if let Some((number, _)) = self.own.pop_front() {
            let path = Segment { number, ..self.segment }.path(&self.dir);
            warn_if_failed(self.owner.act(|| fs::remove_file(&path)).cannot_at("remove", &path));
        }
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if self.length >= self.cap / SEGMENTS_PER_CAP {
            self.finish_segment();
        }
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(self.owner.act(|| {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
                let path = self.segment.path(&self.dir);
                File::options().append(true).create_new(true).mode(0o600).open(path)
            })?),
        };
        file.write_all(records)?;
        self.length += records.len() as u64;
        Ok(())
    }

    /// Takes back the part of a record that a failed write left. The whole ones before it stay,
    /// as a reader may be past them already.
    fn mend(&mut self, records: &[u8]) {
        let Some(file) = &self.file else { return };
        let mended = file.metadata().and_then(|now| {
            let written = now.len().saturating_sub(self.length) as usize;
            self.length += whole_records(&records[..written.min(records.len())]) as u64;
            file.set_len(self.length)
        });
        if mended.is_err() {
            self.finish_segment();
        }
    }

    fn finish_segment(&mut self) {
        if !mem::take(&mut self.shared) {
            self.own.push_back((self.segment.number, self.length));
        }
        self.segment.number += 1;
        (self.file, self.length) = (None, 0);
    }
}

/// The length of the whole records at the start of `bytes`.
fn whole_records(bytes: &[u8]) -> usize {
    let (mut rest, mut whole) = (bytes, 0);
    while LogRecord::decode_length_delimited(&mut rest).is_ok() {
        whole = bytes.len() - rest.len();
    }
    whole
}

#[cfg(test)]
mod tests {
    use clew_proto::ContainerId;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const CAP: u64 = 1024;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn each_task_keeps_its_tail_within_the_cap(tasks in vec(vec(1..128usize, 1..60), 1..5)) {
            let dir = tempfile::tempdir().unwrap();
            let first = Segment { container: ContainerId(1), master: false, number: 0 };
            let mut log = Log::new(dir.path().into(), User::Launcher, first, CAP);
            for (task, writes) in tasks.iter().enumerate() {
                log.start_task(task as u64);
                for &size in writes {
                    log.push(Entry::Stdout(vec![b'x'; size]));
                    log.flush();
                    while log.excess().is_some() {
                        log.drop_excess();
                    }
                }
            }
            let mut kept = vec![Vec::new(); tasks.len()];
            for number in 0..=log.segment.number {
                let bytes = fs::read(Segment { number, ..first }.path(dir.path()));
                let mut rest = bytes.as_deref().unwrap_or_default();
                while !rest.is_empty() {
                    let record = LogRecord::decode_length_delimited(&mut rest).unwrap();
                    let Some(Entry::Stdout(text)) = record.entry else { panic!("{record:?}") };
                    kept[record.task as usize].push(text.len());
                }
            }
            for (writes, kept) in tasks.iter().zip(kept) {
                let (written, held) = (writes.iter().sum::<usize>(), kept.iter().sum::<usize>());
                prop_assert_eq!(kept.last(), writes.last());
                prop_assert!((written.min(512)..CAP as usize + 256).contains(&held));
            }
        }
    }
}
