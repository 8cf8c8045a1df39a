//! A leader's writes: fenced, cut to etcd's limits, and followed by compaction.

use std::collections::BTreeSet;

use tokio::sync::mpsc;

use super::{
    FENCE, LEADER, RECORDS,
    client::{AGREE, Client},
    pb::{
        CompactionRequest, Compare, Delete, Operation, Put, TxnRequest,
        compare::{Operand, Relation, Target},
        kv_client::KvClient,
        operation::Kind,
    },
};
use crate::{
    records::{Change, Write},
    store::{Job, StoreError},
};

/// By default etcd takes 128 operations and 1.5 MiB in a transaction. One goes to the fence.
const OPERATIONS: usize = 127;
const BYTES: usize = 1280 << 10;
/// About what etcd spends on a revision of a key, besides its value.
const OVERHEAD_BYTES: usize = 256;
/// After each so many, the revisions from before the previous time are dropped. Standbys that lag
/// by less need not load everything again.
const COMPACT_BYTES: usize = 2 << 20;

pub struct Writes<'a> {
    client: &'a Client,
    prefix: &'a str,
    /// The revision that created the leader's key, which names the term.
    term: i64,
    /// Rises with every try of a transaction.
    serial: u64,
    compaction: Option<Compaction>,
    revision: i64,
}

struct Compaction {
    mark: i64,
    bytes_since: usize,
}

impl<'a> Writes<'a> {
    pub fn new(client: &'a Client, prefix: &'a str, term: i64, compact: bool) -> Self {
        let compaction = compact.then_some(Compaction { mark: term, bytes_since: 0 });
        Self { client, prefix, term, serial: 0, compaction, revision: term }
    }

    /// Until the leader resigns, or finds that it has been replaced.
    pub async fn serve(mut self, mut jobs: mpsc::Receiver<Job>) {
        while let Some(job) = jobs.recv().await {
            match self.commit(&job.changes).await {
                Ok(false) => return,
                result => drop(job.done.send(result.map(drop))),
            }
            self.compact().await;
        }
    }

    /// False if the term is over.
    async fn commit(&mut self, mut changes: &[Change]) -> Result<bool, StoreError> {
        while !changes.is_empty() {
            let (first, rest) = changes.split_at(fitting(changes));
            if !self.transact(first).await? {
                return Ok(false);
            }
            changes = rest;
        }
        Ok(true)
    }

    /// The leader's key shuts out earlier leaders. The fence shuts out this leader's own earlier
    /// tries, which a slow member could otherwise apply on top of later ones.
    async fn transact(&mut self, changes: &[Change]) -> Result<bool, StoreError> {
        let (client, prefix) = (self.client, self.prefix);
        let response = client.call(AGREE, async |link| {
            self.serial += 1;
            let serial = self.serial.to_be_bytes().to_vec();
            let fence = Compare {
                relation: Relation::Less.into(),
                target: Target::Value.into(),
                key: key(prefix, FENCE),
                operand: Some(Operand::Value(serial.clone())),
            };
            let writes = changes.iter().flatten().map(|write| operation(prefix, write));
            KvClient::new(link)
                .txn(TxnRequest {
                    compare: vec![created_at(key(prefix, LEADER), self.term), fence],
                    success: writes.chain([put(key(prefix, FENCE), serial, 0)]).collect(),
                })
                .await
        });
        let response = response.await?.into_inner();
        self.revision = response.header.unwrap_or_default().revision;
        if let Some(compaction) = &mut self.compaction {
            compaction.bytes_since += OVERHEAD_BYTES + changes.iter().map(size).sum::<usize>();
        }
        Ok(response.succeeded)
    }

    async fn compact(&mut self) {
        let due = self.compaction.as_mut().filter(|it| it.bytes_since >= COMPACT_BYTES);
        let Some(compaction) = due else { return };
        let request = CompactionRequest { revision: compaction.mark };
        *compaction = Compaction { mark: self.revision, bytes_since: 0 };
        let compacted =
            self.client.call(AGREE, async |link| KvClient::new(link).compact(request).await);
        // Somebody else may have compacted further already.
        if let Err(error) = compacted.await {
            tracing::debug!("cannot compact: {error}");
        }
    }
}

/// How many of the changes go into the next transaction, which may not name a key twice.
fn fitting(changes: &[Change]) -> usize {
    let (mut keys, mut bytes) = (BTreeSet::new(), 0);
    let fits = changes.iter().take_while(|&change| {
        bytes += size(change);
        change.iter().all(|write| keys.insert(&write.key))
            && keys.len() <= OPERATIONS
            && bytes <= BYTES
    });
    fits.count().max(1)
}

fn size(change: &Change) -> usize {
    change.iter().map(|write| OVERHEAD_BYTES + write.value.as_ref().map_or(0, Vec::len)).sum()
}

fn operation(prefix: &str, write: &Write) -> Operation {
    let key = format!("{prefix}{RECORDS}{}", write.key).into_bytes();
    match &write.value {
        Some(value) => put(key, value.clone(), 0),
        None => Operation { kind: Some(Kind::Delete(Delete { key })) },
    }
}

pub fn key(prefix: &str, name: &str) -> Vec<u8> {
    format!("{prefix}{name}").into_bytes()
}

pub fn put(key: Vec<u8>, value: Vec<u8>, lease: i64) -> Operation {
    Operation { kind: Some(Kind::Put(Put { key, value, lease })) }
}

/// A key that does not exist was created at 0.
pub fn created_at(key: Vec<u8>, revision: i64) -> Compare {
    Compare {
        relation: Relation::Equal.into(),
        target: Target::Create.into(),
        key,
        operand: Some(Operand::CreateRevision(revision)),
    }
}
