//! The `Agent` service: it checks credentials and passes the streams on.

use std::{path::Path, sync::Arc};

use clew_net::{Audit, Deed, MasterCaller, Origin, Pace, TokenVerifier, UserCaller};
use clew_proto::{
    limits::QUEUED_TASK_BYTES,
    v1::{
        ContainerNews, ContainerOrders, Empty, Listener, LogChunk, LogRequest, Roster,
        agent_server::{Agent, AgentServer},
        kept_server::KeptServer,
    },
};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming, metadata::MetadataMap, service::Routes};

use super::{Inbox, Input, Trust, kept::KeptService};
use crate::{
    accounts, blocking,
    logs::{Library, Visit},
    node::Event,
};

/// A master that leaves this many messages unread loses its stream, and starts over from a snapshot.
const UNREAD_NEWS: usize = 16_384;
const REQUEST_BYTES: usize = 2 * QUEUED_TASK_BYTES;
/// Of one user, and as many of their masters.
const CONNECTIONS_PER_USER: usize = 4096;
const CALLS_PER_SECOND: u32 = 1000;
const READ_LOGS: &str = "read logs";
const AUDIT_BYTES: u64 = 16 << 20;

/// Says who is calling, holds them to their limits, and records refusals.
pub(super) struct Gate {
    tokens: TokenVerifier,
    roster: watch::Receiver<Arc<Roster>>,
    pace: Pace,
    audit: Audit,
}

struct Service {
    gate: Arc<Gate>,
    inbox: Inbox,
    library: Library,
}

pub(super) fn routes(gate: Gate, inbox: Inbox, library: Library) -> Routes {
    let gate = Arc::new(gate);
    let kept = KeptService { gate: gate.clone(), library: library.clone() };
    let service = Service { gate, inbox, library };
    Routes::new(AgentServer::new(service).max_decoding_message_size(REQUEST_BYTES))
        .add_service(KeptServer::new(kept))
}

impl Gate {
    pub fn new(dir: &Path, tokens: TokenVerifier, trust: &Trust) -> Self {
        let (pace, audit) = (Pace::new(CALLS_PER_SECOND), Audit::open(dir, AUDIT_BYTES));
        Self { tokens, roster: trust.roster.subscribe(), pace, audit }
    }

    /// Masters and readers come back when they are asked to wait, but not when they are refused.
    async fn admit(&self, origin: &Origin, who: &str) -> Result<(), Status> {
        self.pace.admit(who).await.map_err(ask_to_wait)?;
        self.seat(origin, who)
    }

    /// The caller, and what the logs call them.
    async fn user(
        &self,
        origin: &Origin,
        headers: &MetadataMap,
        action: &str,
    ) -> Result<(UserCaller, String), Status> {
        let caller = self.tokens.user(headers);
        let who = caller.as_ref().map(|it| format!("user {}", it.name)).unwrap_or_default();
        let caller = caller.and_then(|caller| caller.check(&self.roster.borrow()).map(|()| caller));
        let caller = caller.inspect_err(|status| self.record(origin, &who, action, status))?;
        self.admit(origin, &who).await.map(|()| (caller, who))
    }

    pub fn seat(&self, origin: &Origin, who: &str) -> Result<(), Status> {
        origin.claim(who, CONNECTIONS_PER_USER).map_err(ask_to_wait)
    }

    /// Completes once the caller's token is revoked.
    async fn revoked(&self, caller: &UserCaller) -> Status {
        let mut roster = self.roster.clone();
        loop {
            let checked = caller.check(&roster.borrow_and_update());
            if let Err(revoked) = checked {
                return revoked;
            }
            if roster.changed().await.is_err() {
                return Status::unavailable("the NodeManager is stopping");
            }
        }
    }

    pub fn record(&self, origin: &Origin, who: &str, action: &str, status: &Status) {
        if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) {
            self.audit.refused(&Deed { who, from: origin.address(), action, object: "" }, status);
        }
    }
}

fn ask_to_wait(refusal: Status) -> Status {
    Status::unavailable(refusal.message())
}

#[tonic::async_trait]
impl Agent for Service {
    type DriveStream = ReceiverStream<Result<ContainerNews, Status>>;
    type ReadLogsStream = ReceiverStream<Result<LogChunk, Status>>;

    async fn drive(
        &self,
        request: Request<Streaming<ContainerOrders>>,
    ) -> Result<Response<Self::DriveStream>, Status> {
        let (origin, master) = (Origin::of(&request), self.gate.tokens.master(request.metadata()));
        let MasterCaller { app, attempt, user } = master
            .inspect_err(|status| self.gate.record(&origin, "", "drive containers", status))?;
        self.gate.admit(&origin, &format!("the masters of user {user}")).await?;
        let (stream, inbox) = (Inbox::next_stream(), self.inbox.clone());
        let ((line, news), mut incoming) = (mpsc::channel(UNREAD_NEWS), request.into_inner());
        tokio::spawn(async move {
            inbox.input(Input::Master(stream, line.clone())).await;
            inbox.send(Event::MasterConnected { stream, app, attempt }).await;
            let relay = async {
                while let Some(orders) = incoming.message().await? {
                    inbox.send(Event::MasterOrders(stream, orders)).await;
                }
                Ok(())
            };
            if let Err(status) = until_hung_up(relay, &line, &inbox).await {
                line.try_send(Err(status)).ok();
            }
            inbox.send(Event::MasterLost(stream)).await;
        });
        Ok(Response::new(ReceiverStream::new(news)))
    }

    async fn check_listener(&self, request: Request<Listener>) -> Result<Response<Empty>, Status> {
        let origin = Origin::of(&request);
        let (caller, _) = self.gate.user(&origin, request.metadata(), "check a listener").await?;
        let Listener { user, port } = request.into_inner();
        if !caller.acts_for(&user) {
            return Err(Status::permission_denied("only an admin may ask about another user"));
        }
        let refusal =
            Status::failed_precondition(format!("{user:.256} does not listen on port {port}"));
        let listens = blocking(move || accounts::listens(&user, port)).await;
        listens.then(|| Response::new(Empty {})).ok_or(refusal)
    }

    async fn read_logs(
        &self,
        request: Request<Streaming<LogRequest>>,
    ) -> Result<Response<Self::ReadLogsStream>, Status> {
        let (gate, origin) = (self.gate.clone(), Origin::of(&request));
        let (caller, who) = gate.user(&origin, request.metadata(), READ_LOGS).await?;
        let (stream, inbox) = (Inbox::next_stream(), self.inbox.clone());
        let (line, chunks) = mpsc::channel(1);
        let mut visit =
            Visit::new(&self.library, caller.clone(), stream, inbox.clone(), line.clone())?;
        tokio::spawn(async move {
            let result = tokio::select! {
                result = until_hung_up(visit.serve(request.into_inner()), &line, &inbox) => result,
                revoked = gate.revoked(&caller) => Err(revoked),
            };
            visit.leave().await;
            if let Err(status) = result {
                gate.record(&origin, &who, READ_LOGS, &status);
                line.send(Err(status)).await.ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(chunks)))
    }
}

/// Serves a stream until either side goes. A stream that is cut short never ends as if it were whole.
async fn until_hung_up<T>(
    serve: impl Future<Output = Result<(), Status>>,
    line: &mpsc::Sender<T>,
    inbox: &Inbox,
) -> Result<(), Status> {
    tokio::select! {
        biased;
        result = serve => result,
        () = line.closed() => Ok(()),
        () = inbox.closed() => Err(Status::unavailable("the NodeManager is stopping")),
    }
}
