//! What a search looks at, for a run of app ids, packed so tightly that a million apps can be
//! scanned for any mix of conditions. A block is a series of rows, from the highest id down.

use std::iter;

/// The ids of one block.
pub const IDS: u64 = 256;
const FIXED_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row<'a> {
    /// The id's place in the block.
    pub slot: u8,
    pub state: u8,
    /// Stands for its user and queue.
    pub account: u32,
    pub submitted_ms: u64,
    /// In lower case.
    pub name: &'a [u8],
}

pub fn rows(mut block: &[u8]) -> impl Iterator<Item = Row<'_>> {
    iter::from_fn(move || {
        let (fixed, rest) = block.split_first_chunk::<FIXED_BYTES>()?;
        let [slot, state, n0, n1, a0, a1, a2, a3, time @ ..] = *fixed;
        let name;
        (name, block) = rest.split_at_checked(u16::from_le_bytes([n0, n1]).into())?;
        let (account, submitted_ms) =
            (u32::from_le_bytes([a0, a1, a2, a3]), u64::from_le_bytes(time));
        Some(Row { slot, state, account, submitted_ms, name })
    })
}

/// The block with `row`, or nothing, in that slot.
pub fn with(block: &[u8], slot: u8, row: Option<Row<'_>>) -> Vec<u8> {
    let bytes_from = |lowest: u16| {
        let above = rows(block).take_while(|row| u16::from(row.slot) >= lowest);
        above.map(|row| FIXED_BYTES + row.name.len()).sum::<usize>()
    };
    let mut changed = block[..bytes_from(u16::from(slot) + 1)].to_vec();
    if let Some(Row { state, account, submitted_ms, name, .. }) = row {
        changed.extend([slot, state]);
        changed.extend((name.len() as u16).to_le_bytes());
        changed.extend(account.to_le_bytes());
        changed.extend(submitted_ms.to_le_bytes());
        changed.extend(name);
    }
    changed.extend(&block[bytes_from(slot.into())..]);
    changed
}
