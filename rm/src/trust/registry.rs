//! The book while this process leads: changed one step at a time, each stored before it counts.

use std::{collections::BTreeSet, convert::Infallible, fs, io, sync::Arc, time::Duration};

use clew_net::not_leader;
use clew_proto::{
    Now,
    v1::{Founding, Roster},
};
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use super::{Book, book::Decision};
use crate::{
    Config, Error,
    records::{Change, Records},
    store::Writer,
};

/// In a ResourceManager's credentials: an encoded [`Founding`].
pub const FOUNDING_FILE: &str = "founding";
/// Further callers wait their turn.
const WAITING_JOBS: usize = 64;

/// Gives the change to store, and what to tell of how that went.
type Job = Box<dyn FnOnce(&Book) -> (Change, Report) + Send>;
type Report = Box<dyn FnOnce(Result<(), Status>) + Send>;

pub struct Registry {
    address: String,
    renew_after: Duration,
    founding: Founding,
    term: watch::Sender<Option<Arc<Term>>>,
}

/// The book's present state, as calls need it.
pub struct Term {
    pub roster: Roster,
    /// The nodes on whose hosts ResourceManagers run.
    pub managers: BTreeSet<String>,
    jobs: mpsc::Sender<Job>,
}

/// `None` while this process does not lead.
pub type Terms = watch::Receiver<Option<Arc<Term>>>;

/// Ends the term when it is dropped.
struct Resignation<'a>(&'a Registry);

impl Registry {
    pub fn new(config: &Config, address: &str) -> Result<Self, Error> {
        let path = config.credentials.join(FOUNDING_FILE);
        let founding = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Founding::default()),
            read => read.and_then(|bytes| Ok(Founding::decode(bytes.as_slice())?)),
        };
        Ok(Self {
            address: address.to_owned(),
            renew_after: config.access.renew_after(),
            founding: founding.map_err(|error| Error::Read(path, error))?,
            term: watch::Sender::default(),
        })
    }

    pub(super) fn terms(&self) -> Terms {
        self.term.subscribe()
    }

    /// Adds to a new leader's records what `clew init` left. The change must be made durable.
    pub fn found(&self, records: &mut Records) -> Change {
        let change = records.trust.found(&self.founding, Now::real().unix_ms);
        apply(records, &change);
        change
    }

    /// Begins a term at once, which lasts until the future is dropped.
    pub fn lead<'a>(
        &'a self,
        book: Book,
        writer: &'a Writer,
    ) -> impl Future<Output = Infallible> + 'a {
        let (jobs, mut waiting) = mpsc::channel::<Job>(WAITING_JOBS);
        self.publish(&book, &jobs);
        let resignation = Resignation(self);
        let mut records = Records { trust: book, ..Records::default() };
        async move {
            let _until_dropped = resignation;
            loop {
                let job = waiting.recv().await.expect("`jobs` is a sender");
                let (change, report) = job(&records.trust);
                let mut stored = Ok(());
                if !change.is_empty() {
                    stored = writer.commit(vec![change.clone()]).await;
                    if stored.is_ok() {
                        apply(&mut records, &change);
                        self.publish(&records.trust, &jobs);
                    }
                }
                report(stored.map_err(|trouble| {
                    Status::unavailable(format!(
                        "the store has not confirmed the change, so repeat it: {trouble}"
                    ))
                }));
            }
        }
    }

    fn publish(&self, book: &Book, jobs: &mpsc::Sender<Job>) {
        let mut roster = book.roster(Now::real().unix_ms);
        roster.renew_after_ms = self.renew_after.as_millis() as u64;
        if !roster.resourcemanagers.contains(&self.address) {
            roster.resourcemanagers.push(self.address.clone());
        }
        let managers = book.managers().map(|member| member.name.clone()).collect();
        self.term.send_if_modified(|term| {
            // Every node is sent a new roster, and most changes do not touch it.
            let changed = term.as_ref().is_none_or(|old| old.roster != roster);
            *term = Some(Arc::new(Term { roster, managers, jobs: jobs.clone() }));
            changed
        });
    }
}

impl Term {
    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Book) -> Decision<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(|book| {
            let (change, result) = match decide(book) {
                Ok((change, value)) => (change, Ok(value)),
                Err(refusal) => (Change::new(), Err(refusal)),
            };
            (change, Box::new(|stored| drop(answer.send(stored.and(result)))))
        });
        // A job that is dropped, as at the end of a term, drops its answer.
        let _ = self.jobs.send(job).await;
        answered.await.unwrap_or_else(|_| Err(not_leader(None)))
    }
}

impl Drop for Resignation<'_> {
    fn drop(&mut self) {
        self.0.term.send_replace(None);
    }
}

fn apply(records: &mut Records, change: &Change) {
    change.iter().for_each(|write| records.apply(&write.key, write.value.as_deref()));
}
