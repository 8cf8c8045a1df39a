//! The layout of a file that a task leaves for its node to keep. `kept.proto` describes it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

/// In a task's work directory.
pub const FILE_NAME: &str = "clew.keep";
/// Of one answer's data, and of the pieces in one request.
pub const ANSWER_BYTES: u32 = 2 << 20;
pub const PIECES: usize = 1000;

const MARK: &[u8; 4] = b"kep1";
const LOCK_BYTES: usize = 64;
const TAIL_BYTES: usize = LOCK_BYTES + 8;

/// What follows the sections, which end at `ends`. `lock` is the secret's SHA-256.
pub fn trailer(ends: &[u64], lock: &str) -> Vec<u8> {
    let mut bytes = Vec::from_iter(ends.iter().flat_map(|end| end.to_le_bytes()));
    bytes.extend([lock.as_bytes(), &(ends.len() as u32).to_le_bytes(), MARK].concat());
    bytes
}

/// Where a section is, if the file has it, and has this lock.
pub fn locate(file: &File, lock: &str, section: u32) -> io::Result<Range<u64>> {
    let damaged = || io::Error::from(io::ErrorKind::InvalidData);
    let tail_at = file.metadata()?.len().checked_sub(TAIL_BYTES as u64).ok_or_else(damaged)?;
    let mut tail = [0; TAIL_BYTES];
    file.read_exact_at(&mut tail, tail_at)?;
    let ([.., count, mark], _) = tail.as_chunks() else { unreachable!("it has room for both") };
    let count = u32::from_le_bytes(*count);
    let sound = mark == MARK && tail.starts_with(lock.as_bytes()) && section < count;
    let table = tail_at.checked_sub(8 * u64::from(count)).filter(|_| sound).ok_or_else(damaged)?;

    let end_of = |section: u32| {
        let mut end = [0; 8];
        file.read_exact_at(&mut end, table + 8 * u64::from(section))?;
        io::Result::Ok(u64::from_le_bytes(end))
    };
    let range = section.checked_sub(1).map_or(Ok(0), end_of)?..end_of(section)?;
    if range.start <= range.end && range.end <= table { Ok(range) } else { Err(damaged()) }
}
