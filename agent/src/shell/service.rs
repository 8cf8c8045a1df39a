//! The `Agent` service: it checks credentials and passes the streams on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clew_net::{MasterCaller, TokenVerifier};
use clew_proto::{
    limits::QUEUED_TASK_BYTES,
    v1::{
        ContainerNews, ContainerOrders, LogChunk, LogRequest,
        agent_server::{Agent, AgentServer},
    },
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::{Inbox, Input};
use crate::{
    logs::{Library, Visit},
    node::{Event, StreamId},
};

/// A master that leaves this many messages unread loses its stream, and starts over from a snapshot.
const UNREAD_NEWS: usize = 16_384;
const REQUEST_BYTES: usize = 2 * QUEUED_TASK_BYTES;

struct Service {
    tokens: TokenVerifier,
    inbox: Inbox,
    library: Library,
    streams: AtomicU64,
}

pub(super) fn routes(tokens: TokenVerifier, inbox: Inbox, library: Library) -> Routes {
    let service = Service { tokens, inbox, library, streams: AtomicU64::new(0) };
    Routes::new(AgentServer::new(service).max_decoding_message_size(REQUEST_BYTES))
}

impl Service {
    fn next_stream(&self) -> StreamId {
        StreamId(self.streams.fetch_add(1, Relaxed))
    }
}

#[tonic::async_trait]
impl Agent for Service {
    type DriveStream = ReceiverStream<Result<ContainerNews, Status>>;
    type ReadLogsStream = ReceiverStream<Result<LogChunk, Status>>;

    async fn drive(
        &self,
        request: Request<Streaming<ContainerOrders>>,
    ) -> Result<Response<Self::DriveStream>, Status> {
        let MasterCaller { app, attempt, .. } = self.tokens.master(request.metadata())?;
        let (stream, inbox) = (self.next_stream(), self.inbox.clone());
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

    async fn read_logs(
        &self,
        request: Request<Streaming<LogRequest>>,
    ) -> Result<Response<Self::ReadLogsStream>, Status> {
        let caller = self.tokens.user(request.metadata())?;
        let (stream, inbox) = (self.next_stream(), self.inbox.clone());
        let (line, chunks) = mpsc::channel(1);
        let mut visit = Visit::new(&self.library, caller, stream, inbox.clone(), line.clone())?;
        tokio::spawn(async move {
            let result = until_hung_up(visit.serve(request.into_inner()), &line, &inbox).await;
            visit.leave().await;
            if let Err(status) = result {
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
