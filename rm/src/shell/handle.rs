//! How a service reaches the task that owns the core.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use clew_net::not_leader;
use clew_proto::v1::{AppStatus, MasterNews, NodeOrders};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::{
    cluster::{Caller, Cluster, Event, Peer, Reply, Request, StreamId},
    records::FileKey,
    store::View,
};

/// Messages that a peer may leave unread before it loses its stream.
const OUTBOX: usize = 1024;
/// For a stream's first report.
const REGISTRATION: Duration = Duration::from_secs(30);

pub type Answer<T> = oneshot::Sender<Result<T, Status>>;
pub type Sender<T> = mpsc::Sender<Result<T, Status>>;
pub type Receiver<T> = ReceiverStream<Result<T, Status>>;
/// The latest that a watcher has been told. It starts as `None`.
pub type Watched = Option<Result<Arc<AppStatus>, Status>>;
type Query = Box<dyn FnOnce(Result<&Cluster, Status>) + Send>;

pub enum Input {
    Query(Query),
    Call { caller: Caller, request: Request, answer: Answer<Reply> },
    Open { peer: Peer, outlet: Outlet, answer: Answer<StreamId> },
    Event(Event),
}

/// The core's end of a stream. Dropping it ends the stream.
pub struct Outlet {
    pub sink: Sink,
    _hang_up: oneshot::Sender<()>,
}

pub enum Sink {
    Node(Sender<NodeOrders>),
    Master(Sender<MasterNews>),
    Watcher(watch::Sender<Watched>),
}

#[derive(Clone)]
pub struct Handle {
    inbox: mpsc::Sender<Input>,
    pub view: View,
}

impl Input {
    pub fn refuse(self, status: Status) {
        match self {
            Self::Query(query) => query(Err(status)),
            Self::Call { answer, .. } => drop(answer.send(Err(status))),
            Self::Open { answer, .. } => drop(answer.send(Err(status))),
            // Its stream ended with the term.
            Self::Event(_) => {}
        }
    }
}

impl Handle {
    pub fn new(capacity: usize, view: View) -> (Self, mpsc::Receiver<Input>) {
        let (inbox, inputs) = mpsc::channel(capacity);
        (Self { inbox, view }, inputs)
    }

    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Cluster) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(|answer| Input::Query(Box::new(|core| drop(answer.send(core.and_then(query))))))
            .await
    }

    pub async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        self.ask(|answer| Input::Call { caller, request, answer }).await
    }

    pub async fn tell(&self, event: Event) {
        // It is dropped at the end of a term, like any other.
        let _ = self.inbox.send(Input::Event(event)).await;
    }

    /// The staged files that apps need, if this process can tell.
    pub async fn needed_files(&self) -> Option<BTreeSet<FileKey>> {
        let as_leader = self.query(|core| Ok(core.needed_files())).await;
        as_leader.ok().or_else(|| self.view.needed_files())
    }

    /// Connects a node or a master to the core.
    pub async fn converse<In: Send + 'static, Out>(
        &self,
        peer: Peer,
        mut reports: Streaming<In>,
        sink: fn(Sender<Out>) -> Sink,
        event: fn(StreamId, Box<In>) -> Event,
    ) -> Result<Receiver<Out>, Status> {
        let (sender, receiver) = mpsc::channel(OUTBOX);
        let inbox = self.inbox.clone();
        let read = move |stream| async move {
            let mut next = timeout(REGISTRATION, reports.message()).await.unwrap_or(Ok(None));
            while let Ok(Some(report)) = next {
                let _ = inbox.send(Input::Event(event(stream, Box::new(report)))).await;
                next = reports.message().await;
            }
            next.err().into_iter().for_each(|status| tracing::debug!(%status, "a stream broke"));
        };
        self.open(peer, sink(sender), read).await?;
        Ok(ReceiverStream::new(receiver))
    }

    /// Opens a stream, which lasts until either `attend` completes or the core hangs up.
    pub async fn open<F: Future<Output = ()> + Send>(
        &self,
        peer: Peer,
        sink: Sink,
        attend: impl FnOnce(StreamId) -> F + Send + 'static,
    ) -> Result<(), Status> {
        let (_hang_up, hung_up) = oneshot::channel();
        let (opened, result) = oneshot::channel();
        let this = self.clone();
        // In a task of its own, so that a call which is cancelled half way still closes its stream.
        tokio::spawn(async move {
            let outlet = Outlet { sink, _hang_up };
            let stream = this.ask(|answer| Input::Open { peer, outlet, answer }).await;
            let _ = opened.send(stream.clone().map(drop));
            let Ok(stream) = stream else { return };
            tokio::select! {
                () = attend(stream) => drop(this.inbox.send(Input::Event(Event::Closed(stream))).await),
                _ = hung_up => {}
            }
        });
        result.await.unwrap_or_else(|_| Err(not_leader(None)))
    }

    /// See [`Request::Confirm`].
    async fn ask<T>(&self, input: impl FnOnce(Answer<T>) -> Input) -> Result<T, Status> {
        let result = self.send(input).await;
        if result.as_ref().is_err_and(|refusal| refusal.code() == Code::NotFound) {
            let (caller, request) = (Caller::default(), Request::Confirm);
            self.send(|answer| Input::Call { caller, request, answer }).await?;
        }
        result
    }

    async fn send<T>(&self, input: impl FnOnce(Answer<T>) -> Input) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        // An input that is dropped, as at the end of a term, drops its answer.
        let _ = self.inbox.send(input(answer)).await;
        answered.await.unwrap_or_else(|_| Err(not_leader(None)))
    }
}
