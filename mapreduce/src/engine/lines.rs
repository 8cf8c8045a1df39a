//! Lines of any bytes. As in Hadoop, one ends at LF, CRLF or CR.

use std::io::Read;

use anyhow::{Result, ensure};
use clew_proto::Bytes;

use crate::RECORD_BYTES;

/// The buffer starts small, for the many inputs that are, and doubles while reads fill it.
const FIRST_BYTES: usize = 8 << 10;
const USUAL_BYTES: usize = 256 << 10;

pub struct Lines<R> {
    source: R,
    buffer: Vec<u8>,
    /// What of the buffer is unread.
    start: usize,
    end: usize,
    /// Of the source, before the buffer.
    dropped: u64,
    ended: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: vec![0; FIRST_BYTES], start: 0, end: 0, dropped: 0, ended: false }
    }

    /// Where the next line starts.
    pub fn position(&self) -> u64 {
        self.dropped + self.start as u64
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let mut searched = 0;
        let (length, ending) = loop {
            let unread = &self.buffer[self.start..self.end];
            let length = memchr::memchr2(b'\n', b'\r', &unread[searched..]).map(|at| searched + at);
            match length.map(|length| (length, &unread[length..])) {
                Some((length, [b'\r', b'\n', ..])) => break (length, 2),
                // An LF may follow.
                Some((length, [b'\r'])) if !self.ended => searched = length,
                Some((length, _)) => break (length, 1),
                None if !self.ended => searched = unread.len(),
                None if unread.is_empty() => return Ok(None),
                None => break (unread.len(), 0),
            }
            self.refill()?;
        };
        self.start += length + ending;
        Ok(Some(&self.buffer[self.start - ending - length..][..length]))
    }

    fn refill(&mut self) -> Result<()> {
        let (size, was_full) = (self.buffer.len(), self.end == self.buffer.len());
        self.buffer.copy_within(self.start..self.end, 0);
        (self.dropped, self.start, self.end) = (self.position(), 0, self.end - self.start);
        if self.end == size || was_full && size < USUAL_BYTES {
            ensure!(
                self.end < RECORD_BYTES,
                "a line is longer than {}",
                Bytes(RECORD_BYTES as u64)
            );
            self.buffer.resize(2 * size, 0);
        }
        let count = self.source.read(&mut self.buffer[self.end..])?;
        (self.end, self.ended) = (self.end + count, count == 0);
        Ok(())
    }
}
