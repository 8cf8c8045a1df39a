//! Where records are kept, and who may write them.
//!
//! Each kind of store runs on a thread of its own, so neither a slow disk nor a busy core holds
//! the other up. It offers a [`Term`] whenever this process becomes the leader.

mod backup;
mod embedded;
mod etcd;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use tokio::sync::{mpsc, oneshot};

pub use self::{
    backup::{Contents, backup, restore},
    etcd::check as check_etcd,
};
use crate::{
    Config, Error,
    records::{CatalogRecord, Change, FileKey, Records},
    trust::Book,
};

/// Why a store could not be read or written, in words for an admin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

pub struct Store {
    terms: mpsc::Receiver<Result<Term, StoreError>>,
    view: View,
    thread: thread::JoinHandle<()>,
}

/// A spell of leadership.
pub struct Term {
    /// Everything that earlier leaders made durable.
    pub records: Records,
    pub writer: Writer,
}

/// The right to write. Dropping it resigns.
pub struct Writer(mpsc::Sender<Job>);

struct Job {
    changes: Vec<Change>,
    done: oneshot::Sender<Result<(), StoreError>>,
}

/// What a standby knows.
#[derive(Clone, Default)]
pub struct View(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    leader: Option<String>,
    /// Absent while it is not being kept up to date.
    records: Option<Records>,
    trouble: Option<StoreError>,
}

/// The thread's end of a [`Store`].
type Offers = mpsc::Sender<Result<Term, StoreError>>;

impl Store {
    /// Opens the store and stands for election as the ResourceManager at `address`.
    pub fn open(config: &Config, address: &str) -> Result<Self, Error> {
        let (offers, terms) = mpsc::channel(1);
        let view = View::default();
        let work: Box<dyn FnOnce() + Send> = match &config.etcd {
            None => {
                let store = embedded::Embedded::new(&config.dir);
                Box::new(move || store.serve(&offers))
            }
            Some(etcd) => {
                let candidate = etcd::Candidate::new(config, etcd, address, view.clone())?;
                Box::new(move || candidate.serve(&offers))
            }
        };
        let thread = thread::Builder::new().name("store".into()).spawn(work);
        let thread =
            thread.map_err(|error| StoreError(format!("cannot start its thread: {error}")))?;
        Ok(Self { terms, view, thread })
    }

    /// Waits until this process leads. An error is one that waiting cannot cure.
    pub async fn lead(&mut self) -> Result<Term, StoreError> {
        self.terms.recv().await.unwrap_or_else(|| Err(StoreError("it has closed".into())))
    }

    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// Leaves the election, and waits until another process can take over.
    pub async fn close(self, writer: Option<Writer>) {
        // In this order, or the thread would stand again.
        drop(self.terms);
        drop(writer);
        let joined = tokio::task::spawn_blocking(move || self.thread.join()).await;
        assert!(matches!(joined, Ok(Ok(()))), "the store's thread panicked");
    }
}

impl Term {
    fn new(records: Records) -> (Self, mpsc::Receiver<Job>) {
        let (writer, jobs) = mpsc::channel(1);
        (Self { records, writer: Writer(writer) }, jobs)
    }
}

impl Writer {
    /// Makes the changes durable, in order. After an error any number of them, from the first on,
    /// may be or may yet become durable, but never on top of a later commit.
    pub fn commit(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let jobs = self.0.clone();
        async move {
            let (done, result) = oneshot::channel();
            // A job that is not taken drops `done`.
            let _ = jobs.send(Job { changes, done }).await;
            drop(jobs);
            let deposed = |_| Err(StoreError("this ResourceManager no longer leads".into()));
            result.await.unwrap_or_else(deposed)
        }
    }

    /// Completes when the term is over.
    pub async fn deposed(&self) {
        self.0.closed().await;
    }
}

impl View {
    pub fn leader(&self) -> Option<String> {
        self.seen().leader.clone()
    }

    /// Why the store cannot be followed at the moment.
    pub fn trouble(&self) -> Option<StoreError> {
        self.seen().trouble.clone()
    }

    pub(crate) fn set_trouble(&self, trouble: Option<StoreError>) {
        self.seen().trouble = trouble;
    }

    pub fn needed_files(&self) -> Option<BTreeSet<FileKey>> {
        let seen = self.seen();
        seen.records.as_ref().filter(|_| seen.trouble.is_none()).map(Records::needed_files)
    }

    pub(crate) fn catalog(&self) -> Option<CatalogRecord> {
        self.seen().records.as_ref()?.catalog.clone()
    }

    /// `None` unless this process stands by and has a copy.
    pub(crate) fn read_book<T>(&self, read: impl FnOnce(&Book) -> T) -> Option<T> {
        self.seen().records.as_ref().map(|records| read(&records.trust))
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("no holder panics")
    }
}

/// Where `config` keeps its records, for people.
pub fn describe(config: &Config) -> String {
    match &config.etcd {
        None => "redb".into(),
        Some(etcd) => format!("etcd at {}", etcd.endpoints.join(", ")),
    }
}
