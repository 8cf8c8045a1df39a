//! Turning the log records of tasks that run side by side into output that can be mixed.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use clew_proto::v1::{LogRecord, log_record::Entry};

/// A longer line is passed on in pieces.
const LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// Whole lines, unless it is the last of the task or the app has only one.
    Text { task: u64, stream: Stream, bytes: Vec<u8> },
    /// Some of a task's output is gone.
    Cut { task: u64, reason: String },
}

#[derive(Default)]
pub(crate) struct Lines {
    /// Only one task prints, so nothing need be held back.
    pub alone: bool,
    pub drop_repeats: bool,
    pub ready: VecDeque<Output>,
    /// By container, stream and task.
    unfinished: BTreeMap<(u64, Stream, u64), Vec<u8>>,
    /// The tasks that printed and succeeded, a bit each.
    succeeded: BTreeMap<u64, u64>,
}

impl Lines {
    pub fn push(&mut self, container: u64, LogRecord { task, entry }: LogRecord) {
        let (word, bit) = (task / 64, 1 << (task % 64));
        let repeat =
            self.drop_repeats && self.succeeded.get(&word).is_some_and(|bits| bits & bit != 0);
        match entry {
            Some(Entry::Ended(succeeded)) => {
                for stream in [Stream::Stdout, Stream::Stderr] {
                    let rest =
                        self.unfinished.remove(&(container, stream, task)).filter(|_| !repeat);
                    self.emit(task, stream, rest.unwrap_or_default());
                }
                *self.succeeded.entry(word).or_default() |= if succeeded { bit } else { 0 };
            }
            _ if repeat => {}
            Some(Entry::Stdout(bytes)) => self.text((container, Stream::Stdout, task), bytes),
            Some(Entry::Stderr(bytes)) => self.text((container, Stream::Stderr, task), bytes),
            Some(Entry::Cut(reason)) => {
                self.flush_where(|from| from == container);
                self.ready.push_back(Output::Cut { task, reason });
            }
            // Written by a later release.
            None => {}
        }
    }

    /// How many tasks have been read to a successful end.
    pub fn succeeded(&self) -> u64 {
        self.succeeded.values().map(|bits| u64::from(bits.count_ones())).sum()
    }

    /// Passes on the unfinished lines of some containers.
    pub fn flush_where(&mut self, container: impl Fn(u64) -> bool) {
        for ((_, stream, task), bytes) in
            self.unfinished.extract_if(.., |key, _| container(key.0)).collect::<Vec<_>>()
        {
            self.emit(task, stream, bytes);
        }
    }

    fn text(&mut self, key @ (_, stream, task): (u64, Stream, u64), mut bytes: Vec<u8>) {
        let whole = if self.alone {
            Some(bytes.len())
        } else {
            bytes.iter().rposition(|&b| b == b'\n').map(|at| at + 1)
        };
        let mut line = self.unfinished.remove(&key).unwrap_or_default();
        let mut rest = bytes.split_off(whole.unwrap_or(bytes.len()));
        if line.is_empty() {
            line = bytes;
        } else {
            line.extend(bytes);
        }
        if whole.is_none() && line.len() < LINE_BYTES {
            rest = mem::take(&mut line);
        }
        self.emit(task, stream, line);
        if !rest.is_empty() {
            self.unfinished.insert(key, rest);
        }
    }

    fn emit(&mut self, task: u64, stream: Stream, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.ready.push_back(Output::Text { task, stream, bytes });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn record(task: u64, entry: Entry) -> LogRecord {
        LogRecord { task, entry: Some(entry) }
    }

    fn texts(lines: Lines) -> Vec<(u64, Vec<u8>)> {
        let text = |output| match output {
            Output::Text { task, bytes, .. } => (task, bytes),
            cut => panic!("{cut:?}"),
        };
        lines.ready.into_iter().map(text).collect()
    }

    #[test]
    fn a_task_that_succeeded_is_not_printed_again() {
        let mut lines = Lines { drop_repeats: true, ..Lines::default() };
        for (container, text, succeeded) in
            [(1, "failed\n", false), (2, "worked\n", true), (3, "again\n", true)]
        {
            lines.push(container, record(70, Entry::Stdout(text.into())));
            lines.push(container, record(70, Entry::Ended(succeeded)));
        }
        assert_eq!(lines.succeeded(), 1);
        assert_eq!(texts(lines), [(70, "failed\n".into()), (70, "worked\n".into())]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn mixed_tasks_keep_their_bytes_and_whole_lines(writes in vec((0..3u64, "[ab\n]{0,6}"), 0..40)) {
            let mut lines = Lines::default();
            for (task, text) in &writes {
                lines.push(*task, record(*task, Entry::Stdout(text.clone().into())));
            }
            (0..3).for_each(|task| lines.push(task, record(task, Entry::Ended(true))));
            let pieces = texts(lines);
            for task in 0..3 {
                let own: Vec<_> = pieces.iter().filter(|piece| piece.0 == task).map(|piece| piece.1.clone()).collect();
                let written: String = writes.iter().filter(|write| write.0 == task).map(|write| &*write.1).collect();
                prop_assert_eq!(own.concat(), written.into_bytes());
                prop_assert!(own.iter().rev().skip(1).all(|piece| piece.ends_with(b"\n")));
            }
        }
    }
}
