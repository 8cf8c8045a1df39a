//! What an auxiliary service in the NodeManager's process is given.

use std::{path::PathBuf, time::Duration};

use clew_net::Leader;
use clew_proto::v1::{ContainerUpdate, Empty, NodeAddress, NodeCensus, trust_client::TrustClient};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{Inbox, Input};
use crate::node::Errand;

const PATIENCE: Duration = Duration::from_secs(5);

/// The service finds out for itself who is calling.
#[derive(Clone)]
pub struct Inside {
    pub address: NodeAddress,
    /// The node's directory, by its one true name.
    pub dir: PathBuf,
    /// The cluster's CA, in PEM.
    pub ca: String,
    pub(super) inbox: Inbox,
    pub(super) leader: Leader,
}

impl Inside {
    pub async fn errand(&self, errand: Errand) -> Result<Vec<ContainerUpdate>, Status> {
        // One place for the answer, and one that the shell keeps for a refusal.
        let (line, mut answer) = mpsc::channel(2);
        self.inbox.input(Input::Errand(errand, line)).await;
        let stopping = || Err(Status::unavailable("the NodeManager is stopping"));
        Ok(answer.recv().await.unwrap_or_else(stopping)?.containers)
    }

    /// It is empty while the NodeManager stops.
    pub async fn census(self) -> NodeCensus {
        let (answer, answered) = oneshot::channel();
        self.inbox.input(Input::Census(answer)).await;
        answered.await.unwrap_or_default()
    }

    /// Asks the leader for this node's `NodeSecret`.
    pub async fn secret(&self) -> Result<String, Status> {
        let ask = |link| async { TrustClient::new(link).get_node_secret(Empty {}).await };
        Ok(self.leader.call(PATIENCE, ask).await?.into_inner().secret)
    }
}
