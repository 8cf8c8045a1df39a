//! The core's surroundings: one task that owns it, and services that talk to that task.

mod apps;
mod handle;
mod inside;
mod services;
mod term;

use std::{mem, path::PathBuf, pin::pin, sync::Arc};

use clew_net::{Credentials, TokenSigner, not_leader};
use clew_proto::Now;
use clew_scheduler::QueueConfig;
use tokio::{net::TcpListener, sync::mpsc};
use tonic::Status;

use self::{apps::Apps, handle::Input, term::Leadership};
pub use self::{handle::Handle, inside::Inside};
use crate::{
    Config, Error,
    cluster::{Cluster, Settings},
    files::{FileService, Shelf, Sizes},
    history::History,
    records::CatalogRecord,
    store::{self, Store, StoreError, Term, View, Writer},
    trust::{Book, Gate, Registry, TrustService},
};

/// Inputs that may wait for the core. Beyond that, peers are held up by flow control.
const INBOX: usize = 1024;
/// Among the credentials, once their cluster has a store. Leading it from an empty one would stop
/// every container, undo every revocation, and give new apps the ids and logs of old ones.
pub const STORE_MARK_FILE: &str = "has-store";

/// Serves until `stop`, then resigns so that a standby takes over at once. Calls `ready` once it
/// listens and, without etcd, leads. `beside` starts any other servers of the process.
pub async fn run(
    config: Config,
    beside: impl FnOnce(Inside),
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    config.check()?;
    let credentials = Credentials::load(&config.credentials)?;
    let (tokens, queues) = (credentials.token_signer()?, read_queues(&config)?);
    let listening = async {
        let listener = TcpListener::bind(config.listen).await?;
        Ok((listener.local_addr()?, listener))
    };
    let (bound, listener) = listening.await.map_err(|error| Error::Listen(config.listen, error))?;
    let address = match &config.advertise {
        Some(address) => address.clone(),
        None if bound.ip().is_unspecified() => {
            let host = nix::unistd::gethostname().unwrap_or_default();
            format!("{}:{}", host.display(), bound.port())
        }
        None => bound.to_string(),
    };
    let (all, own) = (config.limits.staged_files.0, config.limits.staged_files_per_user.0);
    let shelf = Shelf::open(&config.dir, Sizes { all, own });
    let shelf = Arc::new(shelf.map_err(|error| Error::Write(config.dir.clone(), error))?);
    let store = Store::open(&config, &address)?;

    let (core, inbox) = Handle::new(INBOX, store.view());
    let registry = Registry::new(&config, &address)?;
    let gate = Gate::new(&config, credentials.tokens.clone(), core.clone(), &registry);
    let trust = TrustService::new(&config, &address, gate.clone(), core.clone())?;
    beside(Inside {
        address: address.clone(),
        credentials: credentials.clone(),
        tokens: Arc::new(credentials.token_signer()?),
        gate: gate.clone(),
    });
    let files = FileService { shelf, gate, core: core.clone() };
    let apps = Apps { core, history: History::new(&config, &credentials)? };
    let routes = services::routes(apps.clone(), files.clone(), trust.clone());
    let (timeouts, limits) = (config.timeouts.clone(), config.limits.clone());
    let settings = Settings { address, store: store::describe(&config), timeouts, limits };
    let store_mark = config.credentials.join(STORE_MARK_FILE);
    let mut shell = Shell {
        settings,
        queues,
        tokens,
        registry,
        apps,
        inbox,
        store,
        store_mark,
        writer: None,
        seen_epoch: 0,
    };

    let result = tokio::select! {
        served = clew_net::serve(listener, &credentials, routes) => served.map_err(Error::from),
        failure = shell.serve(config.etcd.is_some(), ready) => Err(failure.into()),
        never = files.age_out(config.timeouts.staged_file) => never,
        never = trust.renew(&credentials) => never,
        () = stop => Ok(()),
    };
    // Callers that are still connected must not wait for an answer.
    drop(shell.inbox);
    shell.store.close(shell.writer).await;
    result
}

/// Finds what would keep [`run`] from starting, short of its port and its store.
pub fn check(config: &Config) -> Result<(), Error> {
    config.check()?;
    Credentials::load(&config.credentials)?.token_signer()?;
    config.etcd.iter().try_for_each(store::check_etcd)?;
    config.web.iter().try_for_each(|web| web.https().map(drop))?;
    read_queues(config).map(drop)
}

fn read_queues(config: &Config) -> Result<QueueConfig, Error> {
    let Some(path) = &config.queues else { return Ok(QueueConfig::default()) };
    QueueConfig::parse(&clew_config::read(path)?)
        .map_err(|error| Error::Queues(path.clone(), error))
}

struct Shell {
    settings: Settings,
    queues: QueueConfig,
    tokens: TokenSigner,
    registry: Registry,
    apps: Apps,
    inbox: mpsc::Receiver<Input>,
    store: Store,
    store_mark: PathBuf,
    /// Set while this process leads.
    writer: Option<Writer>,
    /// The highest epoch that a node has named.
    seen_epoch: u64,
}

/// The store's records, in the hands of those who keep them during a term.
struct Inheritance {
    cluster: Cluster,
    book: Book,
    catalog: Result<Option<CatalogRecord>, String>,
}

impl Shell {
    /// Stands by and leads in turn, until the store proves unusable.
    async fn serve(&mut self, may_stand_by: bool, ready: impl FnOnce()) -> StoreError {
        let mut ready = Some(ready);
        loop {
            if may_stand_by {
                ready.take().into_iter().for_each(|ready| ready());
            }
            let cluster = match self.take_over(may_stand_by).await {
                Ok(cluster) => cluster,
                Err(failure) => return failure,
            };
            let (Some(Inheritance { cluster, book, catalog }), Some(writer)) =
                (cluster, &self.writer)
            else {
                continue;
            };
            let registry = self.registry.lead(book, writer);
            let history = self.apps.history.lead(catalog, cluster.epoch(), &self.apps.core, writer);
            ready.take().into_iter().for_each(|ready| ready());
            tracing::info!(epoch = cluster.epoch(), "leading");
            for problem in cluster.cluster_status().problems {
                tracing::warn!("{problem}");
            }
            let leadership = Leadership::new(cluster, writer, &self.tokens);
            let seen = tokio::select! {
                seen = leadership.run(&mut self.inbox, &self.settings.timeouts) => seen,
                never = registry => match never {},
                never = history => match never {},
            };
            self.seen_epoch = self.seen_epoch.max(seen);
            tracing::warn!("no longer leading");
        }
    }

    /// Waits for a term and raises the epoch. `None` means that the term ended first.
    async fn take_over(&mut self, may_stand_by: bool) -> Result<Option<Inheritance>, StoreError> {
        self.writer = None;
        let view = self.store.view();
        // A lone ResourceManager is about to lead, so its callers do better to wait.
        let Term { mut records, writer } = if may_stand_by {
            tokio::select! {
                term = turning_away(&mut self.inbox, &view, self.store.lead()) => term?,
                never = self.apps.history.stand_by(&view) => match never {},
            }
        } else {
            self.store.lead().await?
        };
        let writer = self.writer.insert(writer);
        if records.is_empty() && self.store_mark.exists() {
            return Err(StoreError(format!(
                "{} is empty, but this cluster has had a store; check `dir` and [etcd], restore a \
                 backup, or make a new cluster",
                self.settings.store
            )));
        }
        let mut change = records.raise_epoch(self.seen_epoch).map_err(|reason| {
            StoreError(format!(
                "its record \"cluster\" cannot be read: {reason}; run the release that wrote it, \
                 or restore a backup into an empty store"
            ))
        })?;
        change.extend(self.registry.found(&mut records));
        let mut raised = writer.commit(vec![change.clone()]).await;
        while let Err(trouble) = raised {
            tracing::error!("cannot begin to lead: {trouble}");
            view.set_trouble(Some(trouble));
            let pause = tokio::time::timeout(self.settings.timeouts.heartbeat, writer.deposed());
            if turning_away(&mut self.inbox, &view, pause).await.is_ok() {
                return Ok(None);
            }
            raised =
                turning_away(&mut self.inbox, &view, writer.commit(vec![change.clone()])).await;
        }
        view.set_trouble(None);
        if !self.store_mark.exists()
            && let Err(error) = clew_net::write_durably(&self.store_mark, &[])
        {
            tracing::warn!("cannot write {}: {error}", self.store_mark.display());
        }
        let scheduler = clew_scheduler::build(&self.queues);
        let (book, catalog) = (mem::take(&mut records.trust), records.take_catalog());
        let cluster = Cluster::recover(Now::real(), self.settings.clone(), scheduler, records);
        Ok(Some(Inheritance { cluster, book, catalog }))
    }
}

/// Points callers to the leader until `work` is done.
async fn turning_away<T>(
    inbox: &mut mpsc::Receiver<Input>,
    view: &View,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done,
            Some(input) = inbox.recv() => input.refuse(match view.trouble() {
                None => not_leader(view.leader().as_deref()),
                Some(trouble) => Status::unavailable(format!(
                    "this ResourceManager cannot lead, as its store is failing: {trouble}"
                )),
            }),
        }
    }
}
