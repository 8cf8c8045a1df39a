//! Finished apps and their logs, out of the store.
//!
//! They are in [`pack`]s at a [`Location`]. The store keeps only the catalog, which says which packs
//! count, and each ResourceManager has an index of them. The `keeper` moves apps there. This file
//! answers for them; at every moment an app is in the leader's core or in its index, so a caller
//! asks the core first.

mod archive;
mod block;
mod config;
mod gather;
mod index;
mod keeper;
mod location;
mod pack;
#[cfg(test)]
mod tests;

mod generated {
    tonic::include_proto!("clew.history");
}

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, ErrorKind},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use clew_net::{Credentials, TokenSigner};
use clew_proto::{
    AppId, plural,
    v1::{
        AppStatus, ClusterStatus, HistoryStatus, LogChunk, LogCursor, LogRequest, app_status::State,
    },
};
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};
use tonic::Status;

pub(crate) use self::archive::Shelved;
use self::{
    archive::{Archive, Frames},
    generated::{Contents, Entry, IndexState, IndexedApp, IndexedPack, Span},
    index::Snapshot,
};
pub use self::{config::HistoryConfig, generated::Details, location::Location, pack::PackWriter};
use crate::{
    Config, Error,
    search::{PAGE_BYTES, Scope, Search, Tally},
};

/// Further reads wait their turn, so a location that hangs cannot take every blocking thread.
const INDEX_READS: usize = 4;
const LOCATION_READS: usize = 16;
/// For a turn and the read.
const READ_PATIENCE: Duration = Duration::from_secs(20);
/// For a new leader's index to catch up. The caller is then told to try again.
const INDEX_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct History(Arc<Shared>);

struct Shared {
    config: HistoryConfig,
    dir: PathBuf,
    ca: String,
    tokens: TokenSigner,
    /// `None` if finished apps stay in the store.
    archive: Option<Arc<Archive>>,
    standing: watch::Sender<Standing>,
    index_reads: Arc<Semaphore>,
    location_reads: Arc<Semaphore>,
}

#[derive(Clone, Default)]
struct Standing {
    /// The index has every app that has left the core, which are in the packs below `packs`.
    complete: bool,
    packs: u64,
    index: IndexState,
    trouble: Option<String>,
}

/// One call's place in an app's logs.
pub(crate) struct LogReader {
    history: History,
    /// Away during a read.
    frames: Option<Frames>,
    task: Option<u64>,
    /// By container, how far the caller has read.
    read: HashMap<u64, (u64, u64)>,
}

impl History {
    /// It touches nothing yet.
    pub fn new(config: &Config, credentials: &Credentials) -> Result<Self, Error> {
        let location = config.history_location()?.map(Location::new).transpose();
        let location = location.map_err(Error::History)?;
        if location.is_none() && config.history.enabled {
            tracing::warn!("there is no history, as [etcd] needs a shared history.location");
        }
        Ok(Self(Arc::new(Shared {
            config: config.history.clone(),
            dir: config.dir.clone(),
            ca: credentials.ca.clone(),
            tokens: credentials.token_signer()?,
            archive: location.map(|location| Archive::new(location, &config.dir).into()),
            standing: watch::Sender::default(),
            index_reads: Semaphore::new(INDEX_READS).into(),
            location_reads: Semaphore::new(LOCATION_READS).into(),
        })))
    }

    /// `dropped` finished apps have had to make room in the store.
    pub fn describe(&self, cluster: &mut ClusterStatus, dropped: u64) {
        let Standing { index, trouble, .. } = &*self.0.standing.borrow();
        cluster.problems.extend(trouble.iter().map(|why| format!("the history is failing: {why}")));
        let Some(archive) = &self.0.archive else { return };
        let location = archive.location.url.to_string();
        if index.lost > 0 {
            let packs = plural(index.lost, "pack");
            cluster.problems.push(format!("{packs} in {location} could not be read; see the log"));
        }
        if dropped > 0 {
            let apps = plural(dropped, "finished app");
            cluster.problems.push(format!(
                "{apps} passed limits.finished_apps before reaching the history, and had to go"
            ));
        }
        for (&state, &count) in index.apps.iter().filter(|&(_, &count)| count > 0) {
            let name = State::try_from(state).unwrap_or_default().as_str_name().to_lowercase();
            *cluster.apps.entry(name).or_default() += count;
        }
        cluster.history =
            Some(HistoryStatus { location, apps: index.apps.values().sum(), bytes: index.bytes });
    }

    pub async fn find(&self, id: AppId) -> Result<Option<Shelved>, Status> {
        Ok(self.read_index(move |index| Shelved::find(index, id)).await?.flatten())
    }

    pub async fn search(&self, search: Search) -> Result<Vec<AppStatus>, Status> {
        if !search.has_ended_apps() {
            return Ok(Vec::new());
        }
        let found = self.read_index(move |index| index.search(&search, PAGE_BYTES));
        Ok(found.await?.unwrap_or_default())
    }

    /// Of the apps in `scope`, other than those that the core has `counted`.
    pub async fn usage(&self, scope: Scope, counted: BTreeSet<AppId>) -> Result<Tally, Status> {
        Ok(self.read_index(move |index| index.usage(&scope, &counted)).await?.unwrap_or_default())
    }

    pub async fn details(&self, app: Shelved) -> Result<Details, Status> {
        let read = move |archive: &Archive| archive.frames(&app, |it| it.details)?.next();
        Ok(self.read(&self.0.location_reads, read).await?.unwrap_or_default())
    }

    pub async fn logs(&self, app: Shelved, request: LogRequest) -> Result<LogReader, Status> {
        let part: fn(&Entry) -> _ =
            if request.masters { |it| it.masters_logs } else { |it| it.tasks_logs };
        let frames = self.read(&self.0.location_reads, move |it| it.frames(&app, part)).await?;
        let read =
            request.cursors.iter().map(|it| (it.container, (it.segment, it.offset))).collect();
        Ok(LogReader { history: self.clone(), frames: Some(frames), task: request.task, read })
    }

    /// `None` if no app has moved.
    async fn read_index<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> index::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Status> {
        let mut standing = self.0.standing.subscribe();
        let settled = standing.wait_for(|it| it.complete || it.trouble.is_some());
        timeout(INDEX_PATIENCE, settled).await.map(drop).ok();
        let Standing { complete, packs, index, trouble } = standing.borrow().clone();
        let unready = || {
            let left = plural(packs.saturating_sub(index.next), "pack");
            Status::unavailable(format!("the history is being indexed, with {left} to go"))
        };
        if !complete {
            return Err(trouble.map_or_else(unready, |why| failing(io::Error::other(why))));
        } else if packs == 0 {
            return Ok(None);
        }
        // An index that was opened anew may have been emptied.
        let whole = move |it: &Snapshot| (it.state()?.next >= packs).then(|| read(it)).transpose();
        let found = self.read(&self.0.index_reads, |archive| archive.read(whole)).await?;
        found.map(Some).ok_or_else(unready)
    }

    async fn read<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        read: impl FnOnce(&Archive) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let archive = self.0.archive.clone().expect("only an archive has packs");
        let done = async {
            let turn = turns.clone().acquire_owned().await;
            spawn_blocking(move || (read(&archive), turn).0).await?
        };
        let late = |_| Err(io::Error::other("it does not answer"));
        timeout(READ_PATIENCE, done).await.unwrap_or_else(late).map_err(failing)
    }
}

impl LogReader {
    pub async fn next(&mut self) -> Result<Option<LogChunk>, Status> {
        while let Some(mut frames) = self.frames.take() {
            let read = move |_: &Archive| Ok(frames.next::<LogChunk>()?.map(|it| (it, frames)));
            let next = self.history.read(&self.history.0.location_reads, read).await?;
            let Some((mut chunk, frames)) = next else { break };
            self.frames = Some(frames);
            let LogCursor { container, segment, offset } = chunk.next.unwrap_or_default();
            chunk.records.retain(|record| self.task.is_none_or(|task| task == record.task));
            let new = self.read.get(&container).is_none_or(|&read| read < (segment, offset));
            if new && !chunk.records.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

/// Never UNAVAILABLE, which would send the caller looking for another leader.
fn failing(error: io::Error) -> Status {
    let message = format!("the history is failing: {error}");
    match error.kind() {
        ErrorKind::InvalidData => Status::data_loss(message),
        _ => Status::failed_precondition(message),
    }
}
