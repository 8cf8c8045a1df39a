//! Finding the ranges of keys that give each reducer an equal share.

use anyhow::Result;

use super::{Input, MapStage};
use crate::engine::Sink;

const KEYS: usize = 100_000;
/// Of all boundaries together, which go into the master's checkpoint. A longer key is cut, and
/// then still lies between the same reducers.
const BOUNDARY_BYTES: usize = 400 << 10;
const KEY_BYTES: usize = 256;

/// Every `stride`th key that a mapper has put.
struct Sample {
    keys: Vec<Vec<u8>>,
    key_bytes: usize,
    seen: u64,
    stride: u64,
}

/// The least key of each reducer but the first.
pub fn boundaries(
    mapper: &mut dyn MapStage,
    input: &mut Input<'_>,
    reducers: u32,
) -> Result<Vec<Vec<u8>>> {
    let reducers = reducers as usize;
    let key_bytes = KEY_BYTES.min(BOUNDARY_BYTES / reducers);
    let mut sample = Sample { keys: Vec::new(), key_bytes, seen: 0, stride: 1 };
    input.explain(|input| mapper.run(input, &mut sample))?;
    sample.keys.sort_unstable();
    let least = |reducer| sample.keys.get(reducer * sample.keys.len() / reducers).cloned();
    Ok((1..reducers).map(|reducer| least(reducer).unwrap_or_default()).collect())
}

impl Sink for Sample {
    fn put_in(&mut self, _: &[u8], key: &[u8], _: &[u8]) -> Result<()> {
        if self.seen.is_multiple_of(self.stride) {
            self.keys.push(key[..key.len().min(self.key_bytes)].to_vec());
        }
        self.seen += 1;
        if self.keys.len() == 2 * KEYS {
            self.keys = std::mem::take(&mut self.keys).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        Ok(())
    }
}
