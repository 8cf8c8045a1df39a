//! A map's lines.

use std::{
    io::{self, Read},
    vec,
};

use anyhow::{Context as _, Result, bail};
use clew_storage::Url;

use super::Context;
use crate::{
    counters::{INPUT_RECORDS, MAPS},
    engine::Lines,
    proto::{Piece, Split},
    submit::Codec,
};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Input<'a> {
    context: &'a Context,
    pieces: vec::IntoIter<Piece>,
    /// The latest that was begun.
    current: Piece,
}

/// One piece's lines.
pub struct InputFile<'a> {
    pub piece: Piece,
    lines: PieceLines<Box<dyn Read + Send + 'a>>,
    context: &'a Context,
    count: u64,
}

struct PieceLines<R> {
    lines: Lines<R>,
    /// No line of the piece starts further on.
    last_start: u64,
    at_file_start: bool,
}

/// A file's bytes as they are stored, up to the size that it had when the job was planned.
struct Stored<'a> {
    source: io::Take<Box<dyn Read + Send>>,
    context: &'a Context,
    /// Of the piece's own.
    uncounted: u64,
}

impl<'a> Input<'a> {
    pub fn new(context: &'a Context, split: Split) -> Self {
        context.meter.expect(split.pieces.iter().map(|piece| piece.length).sum());
        let pieces = if split.pieces.is_empty() { vec![Piece::default()] } else { split.pieces };
        Self { context, pieces: pieces.into_iter(), current: Piece::default() }
    }

    /// Has an error of `work` say where in the input it was.
    pub fn explain(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(self).with_context(|| match &self.current {
            Piece { url, .. } if url.is_empty() => format!("in map {}", self.context.number),
            Piece { url, offset, length, .. } => {
                format!("in {url}, bytes {offset} to {}", offset + length)
            }
        })
    }

    pub fn next_file(&mut self) -> Result<Option<InputFile<'a>>> {
        let Some(piece) = self.pieces.next() else { return Ok(None) };
        self.current = piece.clone();
        let (context, codec) = (self.context, Codec::of(&piece.url));
        let lines = if piece.file_bytes == 0 {
            let text =
                if piece.url.is_empty() { context.number.to_string() } else { String::new() };
            PieceLines::new(Box::new(io::Cursor::new(text)) as Box<dyn Read + Send>, 0, u64::MAX)?
        } else {
            let url: Url = piece.url.parse()?;
            let source = context
                .folder
                .storage
                .at("read", &url, |store, path| store.read(path, piece.offset))?;
            let source = source.take(piece.file_bytes - piece.offset);
            let stored = Stored { source, context, uncounted: piece.length };
            let whole = codec.is_some() && piece.length == piece.file_bytes;
            PieceLines::new(
                decode(codec, stored)?,
                piece.offset,
                if whole { u64::MAX } else { piece.length },
            )?
        };
        Ok(Some(InputFile { piece, lines, context, count: 0 }))
    }
}

fn decode<'a>(codec: Option<Codec>, stored: Stored<'a>) -> io::Result<Box<dyn Read + Send + 'a>> {
    Ok(match codec {
        None => Box::new(stored),
        Some(Codec::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
        Some(Codec::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(stored)),
        Some(Codec::Zstd) => Box::new(zstd::Decoder::new(stored)?),
    })
}

impl InputFile<'_> {
    #[inline]
    pub fn next_line(&mut self) -> Result<Option<&[u8]>> {
        self.context.meter.tick();
        let line = self.lines.next()?;
        self.count += u64::from(line.is_some());
        Ok(line)
    }
}

impl Drop for InputFile<'_> {
    fn drop(&mut self) {
        self.context.meter.note(MAPS, INPUT_RECORDS, self.count);
    }
}

impl<R: Read> PieceLines<R> {
    /// `source` is at the piece's offset.
    fn new(source: R, offset: u64, length: u64) -> Result<Self> {
        let mut lines = Lines::new(source);
        // Whole or not, that line is the last of the piece before.
        if offset > 0 {
            lines.next()?;
        }
        Ok(Self { lines, last_start: length, at_file_start: offset == 0 })
    }

    #[inline]
    fn next(&mut self) -> Result<Option<&[u8]>> {
        if self.lines.position() > self.last_start {
            return Ok(None);
        }
        let (line, first) = (self.lines.next()?, std::mem::take(&mut self.at_file_start));
        match line.filter(|_| first) {
            Some([0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                bail!(
                    "the file is in UTF-16, whose lines cannot be split as bytes; save it as UTF-8"
                )
            }
            Some(line) => Ok(Some(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line))),
            None => Ok(line),
        }
    }
}

impl Read for Stored<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if count == 0 && self.source.limit() > 0 && !buffer.is_empty() {
            return Err(io::Error::other("the file has shrunk since the job began"));
        }
        let own = self.uncounted.min(count as u64);
        self.uncounted -= own;
        self.context.meter.advance(own);
        self.context.meter.note(MAPS, "input bytes", own);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives one byte at a time, so that every place is the end of a read.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    #[test]
    fn each_line_is_read_once_at_every_split_size() {
        let long = "x".repeat(300);
        let text = format!("\u{feff}first\r\n\r\n{long}\r\nold mac\r\runix\n\n\u{feff}last");
        let expected = ["first", "", &long, "old mac", "", "unix", "", "\u{feff}last"];
        for size in 1..=text.len() {
            let mut found = Vec::new();
            for offset in (0..text.len()).step_by(size) {
                let mut lines = PieceLines::new(
                    Trickle(&text.as_bytes()[offset..]),
                    offset as u64,
                    size as u64,
                )
                .unwrap();
                while let Some(line) = lines.next().unwrap() {
                    found.push(String::from_utf8(line.to_vec()).unwrap());
                }
            }
            assert_eq!(found, expected, "in splits of {size}");
        }
    }

    #[test]
    fn utf_16_is_refused() {
        let refusal = PieceLines::new(&b"\xff\xfea\0\n\0"[..], 0, 6).unwrap().next().unwrap_err();
        assert!(refusal.to_string().contains("UTF-16"));
    }

    #[test]
    fn a_line_without_end_is_refused() {
        let refusal = PieceLines::new(io::repeat(0), 0, 1).unwrap().next().unwrap_err();
        assert_eq!(refusal.to_string(), "a line is longer than 64 MiB");
    }
}
