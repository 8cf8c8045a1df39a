//! What is stored, under which keys, and how it is read back. `records.proto` gives the values.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use clew_proto::{AppId, v1::Submission};
use prost::Message;

pub use self::generated::*;
use crate::trust::Book;

mod generated {
    tonic::include_proto!("clew.records");
}

/// The first byte of every value. New fields do not raise it; a change that an older release
/// would misread does.
pub const FORMAT: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Cluster,
    Queues,
    Catalog,
    Node(String),
    App(AppId),
    Submission(AppId),
    Checkpoint(AppId),
    Reservation(AppId),
    Moved(AppId),
    Member(String),
    Token(String),
}

/// A new value for a key, or its deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

/// Writes that become durable together or not at all. One fits in an etcd request.
pub type Change = Vec<Write>;

/// A staged file, as its owner's name and its SHA-256.
pub type FileKey = (String, String);

/// The whole store, decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    pub cluster: Option<ClusterRecord>,
    pub queues: Option<QueuesRecord>,
    pub nodes: BTreeMap<String, NodeRecord>,
    pub apps: BTreeMap<AppId, AppRecord>,
    pub submissions: BTreeMap<AppId, Submission>,
    pub checkpoints: BTreeMap<AppId, CheckpointRecord>,
    pub reservations: BTreeMap<AppId, ReservationRecord>,
    pub catalog: Option<CatalogRecord>,
    pub moved: BTreeMap<AppId, MovedRecord>,
    pub trust: Book,
    /// Why each key that could not be read could not.
    pub unreadable: BTreeMap<String, String>,
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let app = |id: &str| id.parse().ok();
        match text.split_once('/') {
            None if text == "cluster" => Some(Self::Cluster),
            None if text == "queues" => Some(Self::Queues),
            None if text == "catalog" => Some(Self::Catalog),
            Some(("node", name)) => Some(Self::Node(name.to_owned())),
            Some(("app", id)) => app(id).map(Self::App),
            Some(("submission", id)) => app(id).map(Self::Submission),
            Some(("checkpoint", id)) => app(id).map(Self::Checkpoint),
            Some(("reservation", id)) => app(id).map(Self::Reservation),
            Some(("moved", id)) => app(id).map(Self::Moved),
            Some(("member", name)) => Some(Self::Member(name.to_owned())),
            Some(("token", id)) => Some(Self::Token(id.to_owned())),
            _ => None,
        }
    }

    pub fn app(&self) -> Option<AppId> {
        match self {
            Self::App(id) | Self::Submission(id) | Self::Checkpoint(id) => Some(*id),
            _ => None,
        }
    }

    pub fn put(&self, record: &impl Message) -> Write {
        let mut value = Vec::with_capacity(1 + record.encoded_len());
        value.push(FORMAT);
        record.encode(&mut value).expect("a Vec grows");
        Write { key: self.to_string(), value: Some(value) }
    }

    pub fn delete(&self) -> Write {
        Write { key: self.to_string(), value: None }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "cluster"),
            Self::Queues => write!(f, "queues"),
            Self::Node(name) => write!(f, "node/{name}"),
            Self::App(id) => write!(f, "app/{id}"),
            Self::Submission(id) => write!(f, "submission/{id}"),
            Self::Checkpoint(id) => write!(f, "checkpoint/{id}"),
            Self::Reservation(id) => write!(f, "reservation/{id}"),
            Self::Catalog => write!(f, "catalog"),
            Self::Moved(id) => write!(f, "moved/{id}"),
            Self::Member(name) => write!(f, "member/{name}"),
            Self::Token(id) => write!(f, "token/{id}"),
        }
    }
}

impl Records {
    /// Takes in a key's new value, or its deletion.
    pub fn apply(&mut self, key: &str, value: Option<&[u8]>) {
        let read = match Key::parse(key) {
            Some(Key::Cluster) => set(&mut self.cluster, value),
            Some(Key::Queues) => set(&mut self.queues, value),
            Some(Key::Node(name)) => replace(&mut self.nodes, name, value),
            Some(Key::App(id)) => replace(&mut self.apps, id, value),
            Some(Key::Submission(id)) => replace(&mut self.submissions, id, value),
            Some(Key::Checkpoint(id)) => replace(&mut self.checkpoints, id, value),
            Some(Key::Reservation(id)) => replace(&mut self.reservations, id, value),
            Some(Key::Catalog) => set(&mut self.catalog, value),
            Some(Key::Moved(id)) => replace(&mut self.moved, id, value),
            Some(Key::Member(name)) => replace(&mut self.trust.members, name, value),
            Some(Key::Token(id)) => replace(&mut self.trust.tokens, id, value),
            None if value.is_some() => Err("this release knows no such key".to_owned()),
            None => Ok(()),
        };
        match read {
            Ok(()) => self.unreadable.remove(key),
            Err(reason) => self.unreadable.insert(key.to_owned(), reason),
        };
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Raises the epoch for a new leader, beyond `seen` too. The leader must make the returned
    /// change durable before it acts.
    ///
    /// Without the cluster record, epochs and app ids could repeat, so it alone is never set aside.
    pub fn raise_epoch(&mut self, seen: u64) -> Result<Change, String> {
        let mut cluster = match self.cluster {
            Some(cluster) => cluster,
            None if self.is_empty() => ClusterRecord::default(),
            None => {
                let reason = self.unreadable.get(&Key::Cluster.to_string());
                return Err(reason.map_or("it is missing", String::as_str).to_owned());
            }
        };
        cluster.epoch = cluster.epoch.max(seen) + 1;
        self.cluster = Some(cluster);
        Ok(vec![Key::Cluster.put(&cluster)])
    }

    /// The staged files of the apps that have not ended.
    pub fn needed_files(&self) -> BTreeSet<FileKey> {
        let owned = |(id, submission)| Some(files_of(&self.apps.get(id)?.user, submission));
        self.submissions.iter().filter_map(owned).flatten().collect()
    }
}

pub(crate) fn files_of(user: &str, submission: &Submission) -> impl Iterator<Item = FileKey> {
    let of_master = submission.master.iter().flat_map(|master| &master.files);
    submission.files.iter().chain(of_master).map(|file| (user.to_owned(), file.sha256.clone()))
}

fn set<V: Message + Default>(slot: &mut Option<V>, value: Option<&[u8]>) -> Result<(), String> {
    *slot = None;
    value.map(decode).transpose().map(|record| *slot = record)
}

fn replace<K: Ord, V: Message + Default>(
    map: &mut BTreeMap<K, V>,
    key: K,
    value: Option<&[u8]>,
) -> Result<(), String> {
    map.remove(&key);
    if let Some(value) = value {
        map.insert(key, decode(value)?);
    }
    Ok(())
}

fn decode<V: Message + Default>(value: &[u8]) -> Result<V, String> {
    match value.split_first() {
        Some((&FORMAT, body)) => V::decode(body).map_err(|error| error.to_string()),
        Some((other, _)) => Err(format!("it is in format {other}; this release reads {FORMAT}")),
        None => Err("it is empty".into()),
    }
}
