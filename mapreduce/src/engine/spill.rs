//! A spill: a file of sorted records, in a section for each reducer.
//!
//! A section is a series of blocks. A block is its length and its CRC-32, 32 bits each in
//! little-endian order, and then whole records. A record is the lengths of its key and its value,
//! as varints, and then their bytes.

use std::{
    fs::File,
    io::{self, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use anyhow::Result;
use prost::encoding::{decode_varint, encode_varint};
use tempfile::{NamedTempFile, TempPath};

use super::{Record, Source, Tick, prefix};
use crate::RECORD_BYTES;

const BLOCK_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 8;

/// A section is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("sorted records are damaged")]
pub struct Damaged {
    /// As given to [`Cursor::new`].
    pub origin: Option<usize>,
}

pub struct SpillWriter {
    file: NamedTempFile,
    block: Vec<u8>,
    written: u64,
    ends: Vec<u64>,
    tick: Tick,
}

/// It is deleted when it is dropped, but stays readable through its cursors.
pub struct Spill {
    pub file: Arc<File>,
    pub path: TempPath,
    /// Of each section.
    pub ends: Vec<u64>,
}

/// Reads a section. It is at no record until it has advanced.
pub struct Cursor {
    source: Box<dyn Read + Send>,
    origin: Option<usize>,
    block: Vec<u8>,
    key: Range<usize>,
    /// Of the value, and so of the record.
    end: usize,
}

struct Section {
    file: Arc<File>,
    rest: Range<u64>,
}

impl SpillWriter {
    /// In the temporary directory, which for a task is its work directory.
    pub fn new(tick: Tick) -> io::Result<Self> {
        let (file, block) = (NamedTempFile::new()?, vec![0; HEADER_BYTES]);
        Ok(Self { file, block, written: 0, ends: Vec::new(), tick })
    }

    /// Sections come in order, and those that are left out are empty.
    #[inline]
    pub fn put(&mut self, section: usize, (key, value): Record<'_>) -> io::Result<()> {
        if self.ends.len() < section {
            self.end_sections(section)?;
        }
        encode_varint(key.len() as u64, &mut self.block);
        encode_varint(value.len() as u64, &mut self.block);
        self.block.extend_from_slice(key);
        self.block.extend_from_slice(value);
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub fn put_all(&mut self, section: usize, mut records: impl Source) -> Result<u64> {
        let mut count = 0;
        while let Some(record) = records.next()? {
            self.put(section, record)?;
            count += 1;
        }
        Ok(count)
    }

    pub fn finish(mut self, sections: usize) -> io::Result<Spill> {
        self.end_sections(sections)?;
        let (file, path) = self.file.into_parts();
        Ok(Spill { file: Arc::new(file), path, ends: self.ends })
    }

    fn end_sections(&mut self, count: usize) -> io::Result<()> {
        self.end_block()?;
        self.ends.resize(count, self.written);
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        let (header, records) = self.block.split_at_mut(HEADER_BYTES);
        if !records.is_empty() {
            let fields = [records.len() as u32, crc32fast::hash(records)];
            header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
            self.file.write_all(&self.block)?;
            self.written += self.block.len() as u64;
            self.block.truncate(HEADER_BYTES);
            (self.tick)();
        }
        Ok(())
    }
}

impl Spill {
    pub fn section(&self, number: usize) -> Cursor {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        Cursor::new(Section { file: self.file.clone(), rest: start..self.ends[number] }, None)
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.rest.start)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}

impl Cursor {
    pub fn new(source: impl Read + Send + 'static, origin: Option<usize>) -> Self {
        Self { source: Box::new(source), origin, block: Vec::new(), key: 0..0, end: 0 }
    }

    /// Moves to the next record, and gives the [`prefix`] of its key.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<u64>> {
        if self.end == self.block.len() && !self.read_block()? {
            return Ok(None);
        }
        let mut rest = &self.block[self.end..];
        let (key, value) = (decode_varint(&mut rest)?, decode_varint(&mut rest)?);
        let start = self.block.len() - rest.len();
        self.key = start..start + key as usize;
        self.end = self.key.end + value as usize;
        Ok(Some(prefix(self.key())))
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.block[self.key.clone()]
    }

    #[inline]
    pub fn record(&self) -> Record<'_> {
        (self.key(), &self.block[self.key.end..self.end])
    }

    fn read_block(&mut self) -> Result<bool> {
        let origin = self.origin;
        let cut_short = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Damaged { origin }.into(),
            _ => anyhow::Error::from(error),
        };
        let mut header = [[0; 4]; 2];
        let got = self.source.read(header.as_flattened_mut()).map_err(cut_short)?;
        if got == 0 {
            return Ok(false);
        }
        self.source.read_exact(&mut header.as_flattened_mut()[got..]).map_err(cut_short)?;
        let [length, sum] = header.map(u32::from_le_bytes);
        if !(1..=2 * BLOCK_BYTES + RECORD_BYTES).contains(&(length as usize)) {
            return Err(Damaged { origin }.into());
        }
        self.block.resize(length as usize, 0);
        // One long record must not hold its memory for the rest of a merge.
        self.block.shrink_to(2 * BLOCK_BYTES);
        self.source.read_exact(&mut self.block).map_err(cut_short)?;
        self.end = 0;
        if crc32fast::hash(&self.block) == sum { Ok(true) } else { Err(Damaged { origin }.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Merge;

    #[test]
    fn any_changed_byte_and_any_cut_within_a_block_is_noticed() {
        let mut writer = SpillWriter::new(|| ()).unwrap();
        writer.put(0, (b"key", b"value")).unwrap();
        let whole = std::fs::read(&writer.finish(1).unwrap().path).unwrap();
        let read = |bytes: Vec<u8>| {
            let mut merge = Merge::new(vec![Cursor::new(io::Cursor::new(bytes), Some(7))])?;
            anyhow::Ok(merge.next()?.is_some())
        };
        assert!(read(whole.clone()).unwrap());
        for at in 0..whole.len() {
            let changed = [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
            for bytes in [changed, whole[..at.max(1)].to_vec()] {
                assert_eq!(read(bytes).unwrap_err().downcast::<Damaged>().unwrap().origin, Some(7));
            }
        }
    }

    #[test]
    fn a_source_that_says_it_was_cut_between_blocks_is_damaged() {
        struct Cut;
        impl Read for Cut {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
        }
        let error = Cursor::new(Cut, Some(7)).advance().unwrap_err();
        assert_eq!(error.downcast::<Damaged>().unwrap().origin, Some(7));
    }
}
