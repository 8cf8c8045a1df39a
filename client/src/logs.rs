//! Reading an app's logs from a node or from the history, with nothing lost or repeated when the
//! connection breaks.

use std::{collections::BTreeMap, time::Duration};

use clew_net::{Leader, Role, describe, is_transient};
use clew_proto::{
    AppId,
    v1::{
        LogChunk, LogCursor, LogRequest, NodeAddress, agent_client::AgentClient,
        cluster_client::ClusterClient,
    },
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

/// Stands where a node's name would. No node can have it.
pub(crate) const HISTORY: &str = "the ResourceManager";
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long an agent may stay away once there is nothing else to wait for.
const PATIENCE: Duration = Duration::from_secs(10);

/// Which of an app's logs to read, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// The masters' logs and not the tasks'.
    pub masters: bool,
    pub task: Option<u64>,
    /// Go on until the app ends.
    pub follow: bool,
    /// The reader is the app's user, taking its output as the result: a task at its log's cap
    /// waits for the reader, and the output of a task that has succeeded once is not repeated.
    pub as_result: bool,
}

pub(crate) enum NodeLog {
    Chunk(LogChunk),
    /// The node did not answer, and is being tried again.
    Away(String),
    /// The node's last word: whether all of its logs were read.
    Done(String, Result<(), String>),
}

pub(crate) struct NodeReader {
    pub leader: Leader,
    pub app: AppId,
    pub selection: Selection,
    /// `None` for the history.
    pub node: Option<watch::Receiver<NodeAddress>>,
    /// Turns false when the reader should catch up and end.
    pub following: watch::Receiver<bool>,
    pub out: mpsc::Sender<NodeLog>,
    pub cursors: BTreeMap<u64, LogCursor>,
}

impl NodeReader {
    pub async fn run(mut self) {
        let name = self.node.as_ref().map_or(HISTORY.into(), |node| node.borrow().name.clone());
        let mut away_since = None;
        let result = loop {
            let before = self.cursors.clone();
            let status = match self.read().await {
                Ok(()) => break Ok(()),
                Err(status) => status,
            };
            if self.cursors != before || *self.following.borrow() {
                away_since = None;
            } else if away_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                break Err(describe(&status));
            } else {
                self.out.send(NodeLog::Away(name.clone())).await.ok();
            }
            if !is_transient(&status) {
                break Err(describe(&status));
            }
            sleep(RETRY_PAUSE).await;
        };
        self.out.send(NodeLog::Done(name, result)).await.ok();
    }

    async fn read(&mut self) -> Result<(), Status> {
        match self.node.as_ref().map(|node| node.borrow().clone()) {
            Some(node) => self.read_node(node).await,
            None => self.read_history().await,
        }
    }

    fn request(&self) -> LogRequest {
        let Selection { masters, task, .. } = self.selection;
        let cursors = self.cursors.values().copied().collect();
        LogRequest { app: self.app.0, masters, task, cursors }
    }

    async fn read_history(&mut self) -> Result<(), Status> {
        let open = |link| {
            let request = self.request();
            async move { ClusterClient::new(link).read_gathered_logs(request).await }
        };
        let mut chunks = self.leader.call(PATIENCE, open).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            let next = chunk.next.unwrap_or_default();
            self.cursors.insert(next.container, next);
            self.out.send(NodeLog::Chunk(chunk)).await.ok();
        }
        Ok(())
    }

    async fn read_node(&mut self, node: NodeAddress) -> Result<(), Status> {
        let link = self.leader.dialer().connect(&node.address, Role::Node(&node.name)).await?;
        let as_result = self.selection.as_result;
        // Unbounded, but it gets one small request for each segment of megabytes that is read.
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests.send(self.request()).ok();
        if as_result {
            requests.send(LogRequest::default()).ok();
        }
        let mut requests = Some(requests).filter(|_| *self.following.borrow());
        let mut chunks = AgentClient::new(link)
            .read_logs(UnboundedReceiverStream::new(outgoing))
            .await?
            .into_inner();
        loop {
            let chunk = tokio::select! {
                chunk = chunks.message() => chunk?,
                // The sender outlives every reader, so only a change ends this wait.
                () = async { self.following.wait_for(|on| !on).await.map(drop).unwrap_or_default() }, if requests.is_some() => {
                    requests = None;
                    continue;
                }
            };
            let Some(chunk) = chunk else {
                return requests.map_or(Ok(()), |_| Err(Status::unavailable("the agent stopped")));
            };
            let next = chunk.next.unwrap_or_default();
            self.out.send(NodeLog::Chunk(chunk)).await.ok();
            let before = self.cursors.insert(next.container, next);
            if let Some(requests) = &requests
                && as_result
                && before.map_or(0, |cursor| cursor.segment) != next.segment
            {
                requests.send(LogRequest { cursors: vec![next], ..LogRequest::default() }).ok();
            }
        }
    }
}
