//! Carries one task's stdout and stderr to its container's log.

use std::{
    io::{self, PipeReader, PipeWriter, Read},
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use clew_proto::{
    limits::STDERR_TAIL_BYTES,
    v1::{Exit, log_record::Entry},
};
use nix::poll::PollFd;
use rustix::io::{ioctl_fionbio, ioctl_fionread};

use crate::{
    container::Container,
    error::{Context, Result},
    identity::User,
    log::Log,
    wake::readable_if,
};

/// Output waits this long for more, so that a short task's whole log is one write.
const LINGER: Duration = Duration::from_millis(5);
const STDERR: usize = 1;

pub struct Output<'a> {
    container: &'a Container,
    log: &'a mut Log,
    pipes: [Pipe; 2],
    bytes: u64,
    stderr_tail: Vec<u8>,
    /// When [`Self::flush`] is next needed.
    pub due: Option<Instant>,
    /// The segment that we have asked to drop. The pipes are not read meanwhile.
    held_by: Option<u64>,
}

struct Pipe {
    reader: PipeReader,
    /// Kept open, or each exit would wake us once for the pipes and again for the process.
    writer: PipeWriter,
    used: bool,
}

impl<'a> Output<'a> {
    pub fn new(container: &'a Container, log: &'a mut Log, user: User) -> Result<Self> {
        let pipe = || io::pipe().map(|(reader, writer)| Pipe { reader, writer, used: false });
        // Only a pipe's owner can open it again as /dev/stdout.
        let pipes = user.act(|| io::Result::Ok([pipe()?, pipe()?])).cannot("make a pipe")?;
        Ok(Self {
            container,
            log,
            pipes,
            bytes: 0,
            stderr_tail: Vec::new(),
            due: None,
            held_by: None,
        })
    }

    pub fn writers(&self) -> [BorrowedFd<'_>; 2] {
        self.pipes.each_ref().map(|pipe| pipe.writer.as_fd())
    }

    pub fn readers(&self) -> [PollFd<'_>; 2] {
        self.pipes.each_ref().map(|pipe| readable_if(self.held_by.is_none(), &pipe.reader))
    }

    /// Reads from the pipes that are `ready`, and writes what has waited long enough.
    pub fn pump(&mut self, ready: [bool; 2], now: Instant) {
        for stream in (0..2).filter(|&stream| ready[stream]) {
            self.read(stream, self.waiting(stream));
            self.due.get_or_insert(now + LINGER);
        }
        if self.due.is_some_and(|due| due <= now || self.has_full_batch()) {
            self.flush();
            self.hold_if_full();
        }
    }

    /// Takes the NodeManager's answer to a full log.
    pub fn drop_segment(&mut self, number: u64) {
        if self.held_by == Some(number) {
            self.log.drop_excess();
            self.hold_if_full();
        }
    }

    /// Writes all that is left, cap or no cap, and tells `exit` about it.
    pub fn finish(mut self, exit: &mut Exit) {
        for stream in 0..2 {
            // No more than is there now: the task may have passed its pipe to someone else.
            let mut left = self.waiting(stream);
            while let read @ 1.. = self.read(stream, left) {
                left -= read;
                if self.has_full_batch() {
                    self.flush();
                }
            }
        }
        if self.bytes > 0 {
            self.log.push(Entry::Ended(exit.succeeded()));
        }
        self.flush();
        if self.held_by.is_some() {
            self.container.log_full(None);
        }
        exit.output_bytes = self.bytes;
        if !exit.succeeded() {
            exit.stderr_tail = text_tail(&self.stderr_tail);
        }
    }

    fn waiting(&self, stream: usize) -> usize {
        ioctl_fionread(&self.pipes[stream].reader).expect("a pipe knows what it holds") as usize
    }

    /// Makes one record of at most `bytes`, and returns its size.
    fn read(&mut self, stream: usize, bytes: usize) -> usize {
        if bytes == 0 {
            return 0;
        }
        let pipe = &mut self.pipes[stream];
        if !std::mem::replace(&mut pipe.used, true) {
            // The task can open the reading end too, and empty the pipe before us.
            ioctl_fionbio(&pipe.reader, true).expect("a pipe can be non-blocking");
        }
        let mut text = vec![0; bytes.min(self.log.record_bytes())];
        let Ok(read @ 1..) = pipe.reader.read(&mut text) else { return 0 };
        text.truncate(read);
        self.bytes += read as u64;
        if stream == STDERR {
            self.stderr_tail.extend(&text[read.saturating_sub(STDERR_TAIL_BYTES)..]);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        self.log.push(if stream == STDERR { Entry::Stderr(text) } else { Entry::Stdout(text) });
        read
    }

    fn has_full_batch(&self) -> bool {
        self.log.unwritten_bytes() >= self.log.record_bytes()
    }

    fn flush(&mut self) {
        self.due = None;
        if self.log.flush() {
            self.container.log_grew();
        }
    }

    fn hold_if_full(&mut self) {
        let excess = self.log.excess();
        if excess != self.held_by {
            self.held_by = excess;
            self.container.log_full(excess);
        }
    }
}

/// Replacement characters are longer than the bytes they stand for, so it is cut once more.
fn text_tail(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_TAIL_BYTES))..].to_owned()
}
