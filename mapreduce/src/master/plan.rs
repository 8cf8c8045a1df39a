//! A job's tasks, and what each is to do.

use std::ops::Range;

use crate::{
    proto::{Config, Job, Piece, Split, Splits},
    submit::Codec,
};

/// The sample is this many pieces of the input, each of this size for every 64 reducers.
const SAMPLE_PIECES: u64 = 32;
const SAMPLE_PIECE_BYTES: u64 = 128 << 10;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sample,
    Map,
    Reduce,
}

pub struct Plan {
    pub job: Job,
    pub config: Config,
    pub splits: Splits,
    /// The cluster's.
    pub ca: String,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Sample, Self::Map, Self::Reduce];

    pub fn name(self) -> &'static str {
        ["sample", "map", "reduce"][self as usize]
    }
}

impl Plan {
    pub fn new(mut job: Job, splits: Splits, ca: String) -> Self {
        Self { config: job.config.take().unwrap_or_default(), job, splits, ca }
    }

    pub fn tasks(&self, kind: Kind) -> Range<u64> {
        let (maps, reducers) = (self.splits.splits.len() as u64, u64::from(self.config.reducers));
        let samples = self.config.total_order && reducers > 1 && maps > 0;
        match kind {
            Kind::Map => 0..maps,
            Kind::Reduce => maps..maps + reducers,
            Kind::Sample => maps + reducers..maps + reducers + u64::from(samples),
        }
    }

    pub fn count(&self, kind: Kind) -> u64 {
        self.tasks(kind).end - self.tasks(kind).start
    }

    pub fn kind(&self, task: u64) -> Kind {
        Kind::ALL.into_iter().find(|&kind| self.tasks(kind).contains(&task)).unwrap_or(Kind::Sample)
    }

    /// Whether a straggler of this kind gets a second run.
    pub fn speculates(&self, kind: Kind) -> bool {
        match kind {
            Kind::Sample => false,
            Kind::Map => self.job.speculate_maps,
            Kind::Reduce => self.job.speculate_reducers,
        }
    }

    /// The kind of task that writes the job's output.
    pub fn last_kind(&self) -> Kind {
        if self.config.reducers == 0 { Kind::Map } else { Kind::Reduce }
    }

    /// The part of the output that the task writes, if any.
    pub fn part(&self, task: u64) -> Option<u64> {
        let writers = self.tasks(self.last_kind());
        writers.contains(&task).then(|| task - writers.start)
    }

    pub fn split(&self, task: u64) -> Option<&Split> {
        self.splits.splits.get(task as usize)
    }

    /// As in "map 3".
    pub fn describe(&self, task: u64) -> String {
        let kind = self.kind(task);
        format!("{} {}", kind.name(), task - self.tasks(kind).start)
    }

    /// Short pieces, at even distances through the input.
    pub fn sample(&self) -> Split {
        let all = || self.splits.splits.iter().flat_map(|split| &split.pieces);
        let stride = all().map(|piece| piece.length).sum::<u64>().div_ceil(SAMPLE_PIECES);
        let length = stride.min(SAMPLE_PIECE_BYTES * u64::from(self.config.reducers.div_ceil(64)));
        let (mut pieces, mut skip) = (Vec::new(), 0);
        for piece in all() {
            while skip < piece.length {
                // A compressed file can be read only from its start.
                let offset = if Codec::of(&piece.url).is_some() { 0 } else { piece.offset + skip };
                pieces.push(Piece {
                    offset,
                    length: length.min(piece.length - skip),
                    ..piece.clone()
                });
                skip += stride;
            }
            skip -= piece.length;
        }
        // If every file is empty. With no piece at all, the mapper would be given its number.
        if pieces.is_empty() {
            pieces.extend(all().next().cloned());
        }
        Split { pieces, ..Split::default() }
    }
}

#[test]
fn the_sample_of_empty_files_is_an_empty_file() {
    let empty = Piece { url: "file:///empty".into(), ..Piece::default() };
    let split = Split { pieces: vec![empty], ..Split::default() };
    let splits = Splits { splits: vec![split.clone(); 2], ..Splits::default() };
    assert_eq!(Plan::new(Job::default(), splits, String::new()).sample(), split);
}
