//! A store's records in one file, to keep or to move to another store. Staged files are not in it.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use clew_net::{sha256, write_durably};
use clew_proto::plural;
use prost::Message;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Store, StoreError, embedded::Embedded, etcd};
use crate::{
    Config, Error,
    records::{Backup, Change, Key, Records, Write},
};

const HEADER: &[u8] = b"clew backup 1\n";
const ANY_HEADER: &[u8] = b"clew backup ";
const CHECKSUM_BYTES: usize = 64;
/// The cluster may have gone on after its backup. Nodes and users remember the epochs and app ids
/// of that time, so a restored cluster skips this far ahead.
const SKIPPED_EPOCHS: u64 = 1000;
const SKIPPED_APPS: u64 = 10_000_000;
const ELECTION: Duration = Duration::from_secs(10);

/// What a backup holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    pub apps: u64,
    pub nodes: u64,
}

/// Writes the store's records to `to`. etcd can be read while the cluster runs; redb only while
/// its ResourceManager is stopped.
pub async fn backup(config: &Config, to: &Path) -> Result<Contents, Error> {
    config.check()?;
    let backup = read_store(config).await?;
    if backup.records.is_empty() {
        return Err(StoreError("it is empty; check the config's dir or etcd.prefix".into()).into());
    }
    let (to, contents) = (to.to_owned(), Contents::of(&backup));
    blocking(move || write_file(&backup, &to).map_err(|error| Error::Write(to, error))).await?;
    Ok(contents)
}

/// Fills an empty store, which no ResourceManager may be using, from the backup at `from`.
pub async fn restore(config: &Config, from: &Path) -> Result<Contents, Error> {
    config.check()?;
    let refuse = |why: &str| Error::Restore(from.to_owned(), why.to_owned());
    let path = from.to_owned();
    let bytes =
        blocking(move || read_file(&path).map_err(|error| Error::Read(path, error))).await?;
    let backup = parse(&bytes).map_err(refuse)?;
    let (contents, changes) = (Contents::of(&backup), changes(backup).map_err(refuse)?);
    let in_use = "the store is not empty; use a new directory or etcd prefix, and start no \
                  ResourceManager on it before restoring";
    if !read_store(config).await?.records.is_empty() {
        return Err(refuse(in_use));
    }

    // It writes as the leader, so no ResourceManager sees half of it.
    let mut store = Store::open(config, "restore")?;
    let (result, writer) = match timeout(ELECTION, store.lead()).await {
        Ok(Ok(term)) if term.records.is_empty() => {
            (term.writer.commit(changes).await.map_err(Error::from), Some(term.writer))
        }
        Ok(Ok(term)) => (Err(refuse(in_use)), Some(term.writer)),
        Ok(Err(failure)) => (Err(failure.into()), None),
        Err(_) => (Err(store.view().trouble().map_or_else(|| refuse(in_use), Error::from)), None),
    };
    store.close(writer).await;
    result.map(|()| contents)
}

impl Contents {
    fn of(backup: &Backup) -> Self {
        let keys = || backup.records.keys().filter_map(|key| Key::parse(key));
        Self {
            apps: keys().filter(|key| matches!(key, Key::App(_))).count() as u64,
            nodes: keys().filter(|key| matches!(key, Key::Node(_))).count() as u64,
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} and {}", plural(self.apps, "app"), plural(self.nodes, "node"))
    }
}

async fn read_store(config: &Config) -> Result<Backup, Error> {
    let config = config.clone();
    blocking(move || {
        let mut backup = Backup::default();
        let keep = |key: &str, value: &[u8]| drop(backup.records.insert(key.into(), value.into()));
        match (&config.etcd, Embedded::new(&config.dir)) {
            (Some(etcd), _) => etcd::read(etcd, keep)?,
            (None, mut embedded) if embedded.exists() => embedded.read(keep)?,
            (None, _) => {}
        }
        Ok(backup)
    })
    .await
}

fn write_file(backup: &Backup, path: &Path) -> io::Result<()> {
    let is_backup =
        || Ok::<_, io::Error>(path.is_file() && read_file(path)?.starts_with(ANY_HEADER));
    if path.symlink_metadata().is_ok_and(|old| old.len() > 0 || !old.is_file()) && !is_backup()? {
        return Err(io::Error::other("something that is not a backup is there"));
    }
    let mut content = [HEADER, &backup.encode_to_vec()].concat();
    content.extend(sha256(&content).into_bytes());
    // Only its owner can read it: submissions hold users' environments.
    write_durably(path, &content)
}

/// Of a file that is no backup, which may be huge, it reads only the start.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(HEADER.len() as u64).read_to_end(&mut bytes)?;
    if bytes == HEADER {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<Backup, &'static str> {
    if !bytes.starts_with(ANY_HEADER) {
        return Err("it is not a file that `clew cluster backup` wrote");
    } else if !bytes.starts_with(HEADER) {
        return Err("it is in a newer format; restore it with the release that wrote it");
    }
    let (content, sum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_BYTES));
    let body = content.strip_prefix(HEADER).filter(|_| sha256(content).as_bytes() == sum);
    body.and_then(|body| Backup::decode(body).ok()).ok_or("it is damaged or cut short")
}

/// The cluster's record comes last, as no ResourceManager leads a store that lacks it.
fn changes(mut backup: Backup) -> Result<Vec<Change>, &'static str> {
    let (mut records, key) = (Records::default(), Key::Cluster.to_string());
    records.apply(&key, backup.records.remove(&key).as_deref());
    let mut cluster = records.cluster.ok_or("this release cannot read its record \"cluster\"")?;
    cluster.epoch += SKIPPED_EPOCHS;
    cluster.last_app += SKIPPED_APPS;
    let writes = backup.records.into_iter().map(|(key, value)| Write { key, value: Some(value) });
    Ok(writes.chain([Key::Cluster.put(&cluster)]).map(|write| vec![write]).collect())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.expect("the work does not panic")
}
