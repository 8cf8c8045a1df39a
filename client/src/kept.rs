//! Reading the files that an app's tasks have left with their nodes. [`clew_proto::kept`] is for
//! writing one.

use std::time::Duration;

use clew_net::{Dialer, Link, Role, is_transient};
use clew_proto::{
    AppId,
    v1::{KeptData, KeptPiece, KeptRequest, NodeAddress, kept_client::KeptClient},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tonic::Status;

use crate::Error;

/// Long enough for an agent to be restarted or upgraded.
const PATIENCE: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_millis(50);

/// One node's kept files.
pub struct KeptFiles {
    dialer: Dialer,
    node: NodeAddress,
    app: AppId,
    secret: Vec<u8>,
    link: Mutex<Option<Link>>,
}

impl KeptFiles {
    /// `ca` is the cluster's, which a master finds in `CLEW_CA`. Connects at the first read.
    pub fn new(ca: &str, node: NodeAddress, app: AppId, secret: Vec<u8>) -> Self {
        Self { dialer: Dialer::anonymous(ca), node, app, secret, link: Mutex::default() }
    }

    /// Gives the first of the pieces, and as many more as fit. [`Error::Refused`] means that the
    /// first is gone, and [`Error::Unreachable`] that the node is.
    pub async fn read(
        &self,
        pieces: &[KeptPiece],
        most_bytes: u32,
    ) -> Result<Vec<KeptData>, Error> {
        let (app, secret, started) = (self.app.0, self.secret.clone(), Instant::now());
        let request = KeptRequest { app, secret, pieces: pieces.to_vec(), most_bytes };
        loop {
            match async { KeptClient::new(self.link().await?).read_kept(request.clone()).await }
                .await
            {
                Err(status) if is_transient(&status) && started.elapsed() < PATIENCE => {
                    self.link.lock().await.take();
                    sleep(PAUSE).await;
                }
                answer => return Ok(answer?.into_inner().pieces),
            }
        }
    }

    async fn link(&self) -> Result<Link, Status> {
        let (mut link, NodeAddress { name, address }) = (self.link.lock().await, &self.node);
        match &*link {
            Some(link) => Ok(link.clone()),
            None => Ok(link.insert(self.dialer.connect(address, Role::Node(name)).await?).clone()),
        }
    }
}
