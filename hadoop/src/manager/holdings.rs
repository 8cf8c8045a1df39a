//! The containers whose ends a master has not acknowledged. They are checkpointed, since a YARN
//! master that registers again does not say what it holds, nor which ends it has missed.

use std::{collections::BTreeMap, mem};

use clew_proto::v1::Checkpoint;
use prost::Message;

use crate::wire::{Held, held::Entry};

const FORMAT: u32 = 1;
/// How many containers fit in a checkpoint. The ends of any further ones can be lost in a failover.
const SAVED: usize = 60_000;

#[derive(Clone, Default)]
pub struct Holdings {
    containers: BTreeMap<u64, Holding>,
    /// That of the latest checkpoint.
    serial: u64,
    /// The leader has not stored that checkpoint yet.
    in_flight: bool,
    /// Something has changed since.
    stale: bool,
}

#[derive(Clone, Copy)]
pub struct Holding {
    pub attempt: u32,
    /// YARN's exit status.
    end: Option<i32>,
    /// False for an earlier attempt's, until the master is known to have been given it. The next
    /// session must find it anew.
    known: bool,
}

impl Holdings {
    /// What an earlier session of this attempt held.
    pub fn recall(checkpoint: &[u8], attempt: u32) -> Self {
        let own = |held: &Held| (held.format, held.attempt) == (FORMAT, attempt);
        let (held, mut id) = (Held::decode(checkpoint).ok().filter(own).unwrap_or_default(), 0_u64);
        let containers = held.entries.into_iter().map(|Entry { step, attempt, end }| {
            id = id.wrapping_add(step);
            (id, Holding { attempt, end, known: true })
        });
        Self { containers: containers.collect(), ..Self::default() }
    }

    /// For a new session, whose checkpoints come after `serial`.
    pub fn resume(mut self, serial: u64) -> Self {
        self.containers.retain(|_, holding| holding.known);
        Self { serial, in_flight: false, ..self }
    }

    pub fn get(&self, id: u64) -> Option<Holding> {
        self.containers.get(&id).copied()
    }

    /// Those whose ends the leader is to tell of.
    pub fn running(&self) -> Vec<u64> {
        let running = self.containers.iter().filter(|(_, it)| it.known && it.end.is_none());
        running.map(|(&id, _)| id).collect()
    }

    pub fn ended(&self) -> impl Iterator<Item = (u64, i32)> {
        self.containers.iter().filter_map(|(&id, holding)| Some((id, holding.end?)))
    }

    pub fn add(&mut self, id: u64, attempt: u32, known: bool) {
        self.containers.entry(id).or_insert(Holding { attempt, end: None, known });
        self.stale |= known;
    }

    pub fn end(&mut self, id: u64, status: i32) {
        self.containers.entry(id).and_modify(|holding| holding.end = Some(status));
        self.stale = true;
    }

    /// The master has heard of the container's end.
    pub fn forget(&mut self, id: u64) {
        self.containers.remove(&id);
        self.stale = true;
    }

    /// The master has heard that it inherited the container.
    pub fn mark_known(&mut self, id: u64) {
        self.containers.entry(id).and_modify(|holding| holding.known = true);
        self.stale = true;
    }

    /// The next checkpoint to store: one at a time, and only if something has changed.
    pub fn checkpoint(&mut self, attempt: u32) -> Option<Checkpoint> {
        if self.in_flight || !mem::take(&mut self.stale) {
            return None;
        }
        (self.serial, self.in_flight) = (self.serial + 1, true);
        let (known, mut last) = (self.containers.iter().filter(|(_, it)| it.known), 0);
        let entries = known.take(SAVED).map(|(&id, &Holding { attempt, end, .. })| Entry {
            step: id - mem::replace(&mut last, id),
            attempt,
            end,
        });
        let data = Held { format: FORMAT, attempt, entries: entries.collect() }.encode_to_vec();
        Some(Checkpoint { serial: self.serial, data })
    }

    pub fn stored(&mut self, serial: u64) {
        self.in_flight &= serial < self.serial;
    }
}
