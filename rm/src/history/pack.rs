//! A pack is one file that holds some finished apps and never changes: the line `clew history 1`,
//! a frame of [`Contents`], and a body of further frames.
//!
//! A frame is its length in four bytes, little-endian, and then one message, compressed with zstd
//! and its checksum.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write},
    path::Path,
};

use clew_proto::v1::AppStatus;
use prost::Message;
use zstd::bulk::Compressor;

use super::{Contents, Details, Entry, Span};
use crate::search::abridged;

const HEADER: &[u8; 15] = b"clew history 1\n";
const ANY_HEADER: &[u8] = b"clew history ";
const LENGTH_BYTES: u64 = 4;
/// Of a message, compressed or not. More than that is damage.
const MESSAGE_BYTES: u64 = 64 << 20;
const ZSTD_LEVEL: i32 = 1;

/// Turns messages into frames.
pub struct Framer(Compressor<'static>);

/// A pack in the making. Its body waits in a file with no name.
pub struct PackWriter {
    framer: Framer,
    body: BufWriter<File>,
    contents: Contents,
}

/// What the start of a pack says.
pub struct Head {
    pub contents: Contents,
    pub body_offset: u64,
}

impl Framer {
    pub fn new() -> io::Result<Self> {
        let mut compressor = Compressor::new(ZSTD_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self(compressor))
    }

    /// Gives the size of the frame.
    pub fn write(&mut self, to: &mut dyn Write, message: &impl Message) -> io::Result<u64> {
        let packed = self.0.compress(&message.encode_to_vec())?;
        to.write_all(&(packed.len() as u32).to_le_bytes())?;
        to.write_all(&packed)?;
        Ok(LENGTH_BYTES + packed.len() as u64)
    }
}

/// The next message, and the size of its frame. Damage is [`ErrorKind::InvalidData`].
pub fn read_frame<M: Message + Default>(from: &mut dyn Read) -> io::Result<(M, u64)> {
    let length = read_exactly(from, LENGTH_BYTES)?.try_into().expect("it has four bytes");
    let length = u64::from(u32::from_le_bytes(length));
    if length > MESSAGE_BYTES {
        return Err(damaged("a frame is too long"));
    }
    let (packed, mut plain) = (read_exactly(from, length)?, Vec::new());
    let decoder = zstd::Decoder::with_buffer(packed.as_slice())?;
    decoder.take(MESSAGE_BYTES).read_to_end(&mut plain).map_err(damaged)?;
    Ok((M::decode(plain.as_slice()).map_err(damaged)?, LENGTH_BYTES + length))
}

fn read_exactly(from: &mut dyn Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(count).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == count { Ok(bytes) } else { Err(damaged("it is cut short")) }
}

fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged: {how}"))
}

impl Head {
    pub fn read(pack: &mut dyn Read) -> io::Result<Self> {
        match read_exactly(pack, HEADER.len() as u64)? {
            header if header == HEADER => {}
            header if header.starts_with(ANY_HEADER) => {
                return Err(io::Error::other(
                    "it is in a newer format; run the release that wrote it",
                ));
            }
            _ => return Err(damaged("its first line is not a pack's")),
        }
        let (contents, bytes) = read_frame(pack)?;
        Ok(Self { contents, body_offset: HEADER.len() as u64 + bytes })
    }
}

impl PackWriter {
    pub fn new(scratch_dir: &Path) -> io::Result<Self> {
        let body = BufWriter::new(tempfile::tempfile_in(scratch_dir)?);
        Ok(Self { framer: Framer::new()?, body, contents: Contents::default() })
    }

    pub fn body_bytes(&self) -> u64 {
        self.contents.body_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.contents.entries.is_empty()
    }

    /// Each of the logs is a series of frames.
    pub fn add(
        &mut self,
        details: &Details,
        masters_logs: &mut dyn Read,
        tasks_logs: &mut dyn Read,
    ) -> io::Result<()> {
        let sizes = [
            io::copy(masters_logs, &mut self.body)?,
            io::copy(tasks_logs, &mut self.body)?,
            self.framer.write(&mut self.body, details)?,
        ];
        let [masters_logs, tasks_logs, span] = sizes.map(|bytes| {
            self.contents.body_bytes += bytes;
            Some(Span { offset: self.contents.body_bytes - bytes, bytes })
        });
        let summary = details.status.clone().map(abridged);
        self.contents.entries.push(Entry { summary, masters_logs, tasks_logs, details: span });
        Ok(())
    }

    pub(super) fn write_to(mut self, pack: &mut dyn Write) -> io::Result<()> {
        let summaries = self.contents.entries.iter().flat_map(|entry| &entry.summary);
        self.contents.sealed_ms = summaries.map(AppStatus::ended_ms).max().unwrap_or_default();
        pack.write_all(HEADER)?;
        self.framer.write(pack, &self.contents)?;
        self.body.seek(SeekFrom::Start(0))?;
        io::copy(self.body.get_mut(), pack).map(drop)
    }
}
