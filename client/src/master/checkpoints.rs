//! When a master checkpoints, and what the SDK stores beside its data.
//!
//! An agent keeps each outcome until a durable checkpoint accounts for it. So the last checkpoint
//! and the agents together always tell the next attempt of every task that ran.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    limits::{Invalid, require},
    v1::Checkpoint,
};
use prost::Message;

const FORMAT: u32 = 1;
/// Tasks that ended this recently run again if their node dies together with the master.
const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Message)]
pub(super) struct Saved {
    #[prost(uint32, tag = 1)]
    pub format: u32,
    /// The master's own.
    #[prost(bytes = "vec", tag = 2)]
    pub data: Vec<u8>,
    /// How many of each container's outcomes `data` accounts for.
    #[prost(btree_map = "uint64, uint64", tag = 3)]
    pub received: BTreeMap<u64, u64>,
}

#[derive(Default)]
pub(super) struct Checkpoints {
    /// The master takes checkpoints. If it does not, outcomes are acknowledged at once.
    pub used: bool,
    due: Option<Duration>,
    serial: u64,
    /// What the checkpoint on its way accounts for.
    storing: Option<BTreeMap<u64, u64>>,
}

impl Saved {
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let saved = Self::decode(bytes)
            .map_err(|error| Invalid(format!("the checkpoint is unreadable: {error}")))?;
        require(saved.format == FORMAT, || {
            format!("the checkpoint has format {}; this master reads {FORMAT}", saved.format)
        })?;
        Ok(saved)
    }
}

impl Checkpoints {
    pub fn soon(&mut self, now: Duration) {
        self.due.get_or_insert(now + INTERVAL);
    }

    pub fn hurry(&mut self, now: Duration) {
        self.due = Some(now);
    }

    /// When the next may be taken: one is stored at a time.
    pub fn due(&self) -> Option<Duration> {
        self.due.filter(|_| self.used && self.storing.is_none())
    }

    pub fn take(&mut self, saved: Saved) -> Checkpoint {
        let saved = Saved { format: FORMAT, ..saved };
        self.serial += 1;
        let checkpoint = Checkpoint { serial: self.serial, data: saved.encode_to_vec() };
        (self.due, self.storing) = (None, Some(saved.received));
        checkpoint
    }

    /// The outcomes that the checkpoint with this serial has made safe.
    pub fn stored(&mut self, serial: u64) -> BTreeMap<u64, u64> {
        self.storing.take_if(|_| serial == self.serial).unwrap_or_default()
    }

    /// The stream broke, so the checkpoint on its way may never be stored.
    pub fn start_over(&mut self, now: Duration) {
        if self.storing.take().is_some() {
            self.hurry(now);
        }
    }
}
