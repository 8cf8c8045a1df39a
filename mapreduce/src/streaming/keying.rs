//! From a line to a record, and back.
//!
//! A record is the line that the next program will read, cut after its key. If keys are sorted by
//! fields, its key is instead one whose bytes sort that way, and its value is the whole line.

use anyhow::Result;

use super::fields::{append_sortable, nth_separator, select};
use crate::{
    engine::{Record, Sink},
    proto::{Cut, KeyField, Streaming},
};

#[derive(Clone, Default)]
pub struct Keying {
    cut: Cut,
    /// What follows the key in the next program's lines.
    separator: Vec<u8>,
    field_separator: Vec<u8>,
    partition_by: Vec<KeyField>,
    sort_by: Vec<KeyField>,
    /// Reused for each record: its line with the next separator, its group, and its sortable key.
    scratch: [Vec<u8>; 3],
}

impl Keying {
    pub fn plain(cut: Cut, separator: &[u8]) -> Self {
        Self { cut, separator: separator.to_vec(), ..Self::default() }
    }

    pub fn for_shuffle(job: &Streaming, cut: Cut, separator: &[u8]) -> Self {
        Self {
            field_separator: job.key_field_separator.clone(),
            partition_by: job.partition_by.clone(),
            sort_by: job.sort_by.clone(),
            ..Self::plain(cut, separator)
        }
    }

    /// A line with too few separators is all key.
    #[inline]
    pub fn put(&mut self, line: &[u8], out: &mut dyn Sink) -> Result<()> {
        let mut line = line;
        let (Cut { separator, fields }, [joined, group, sortable]) = (&self.cut, &mut self.scratch);
        let end = nth_separator(line, separator, *fields);
        if let Some(end) = end.filter(|_| *separator != self.separator) {
            joined.clear();
            [&line[..end], &self.separator, &line[end + separator.len()..]]
                .iter()
                .for_each(|it| joined.extend(*it));
            line = joined;
        }
        let (key, rest) = line.split_at(end.unwrap_or(line.len()));
        let field = |which| select(key, &self.field_separator, which);
        group.clear();
        self.partition_by.iter().for_each(|which| group.extend(field(which)));
        let group = if self.partition_by.is_empty() { key } else { &group[..] };
        if self.sort_by.is_empty() {
            return out.put_in(group, key, rest);
        }
        sortable.clear();
        self.sort_by.iter().for_each(|which| append_sortable(field(which), which, sortable));
        // So that equal keys are neighbours, whatever fields they tie in.
        sortable.extend(key);
        out.put_in(group, sortable, line)
    }

    /// The record's line, in two parts.
    #[inline]
    pub fn line<'a>(&self, (key, value): Record<'a>) -> [&'a [u8]; 2] {
        if self.sort_by.is_empty() { [key, value] } else { [value, &[]] }
    }
}
