//! What the node knows of the cluster's trust, and the renewal of its own certificate.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clew_config::FileError;
use clew_net::{CredentialError, Credentials, Leader, write_durably};
use clew_proto::v1::{Empty, Roster, trust_client::TrustClient};
use prost::Message;
use tokio::sync::watch;
use tracing::warn;

use crate::{Error, blocking};

/// Beside the node's credentials, so that it holds while no leader can be reached.
const ROSTER_FILE: &str = "roster";
const PATIENCE: Duration = Duration::from_secs(5);

/// The latest roster that a leader has sent.
#[derive(Clone)]
pub(super) struct Trust {
    pub leader: Leader,
    pub roster: watch::Sender<Arc<Roster>>,
    file: PathBuf,
}

impl Trust {
    pub fn open(credentials: &Path, leader: Leader) -> Result<Self, Error> {
        let file = credentials.join(ROSTER_FILE);
        let roster = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Roster::default()),
            read => read.and_then(|bytes| Ok(Roster::decode(bytes.as_slice())?)),
        };
        let roster =
            roster.map_err(|error| CredentialError::Read(FileError::Read(file.clone(), error)))?;
        leader.learn(roster.resourcemanagers.clone());
        Ok(Self { leader, roster: watch::Sender::new(roster.into()), file })
    }

    /// Takes in a roster, and adds to it the ResourceManagers of the config.
    pub fn hear(&self, roster: &mut Roster) {
        if **self.roster.borrow() != *roster {
            self.leader.learn(roster.resourcemanagers.clone());
            self.roster.send_replace(Arc::new(roster.clone()));
        }
        roster.resourcemanagers = self.leader.addresses();
    }

    /// Stores each new roster and renews the certificate, for as long as it is polled.
    pub fn upkeep(self, credentials: Credentials) -> impl Future<Output = Result<(), Error>> {
        let changes = self.roster.subscribe();
        async move {
            tokio::select! {
                () = self.store(changes) => Ok(()),
                never = self.renew(&credentials) => never,
            }
        }
    }

    async fn store(&self, mut changes: watch::Receiver<Arc<Roster>>) {
        while changes.changed().await.is_ok() {
            let (file, bytes) = (self.file.clone(), changes.borrow_and_update().encode_to_vec());
            if let Err(error) = blocking(move || write_durably(&file, &bytes)).await {
                warn!("cannot write {}: {error}", self.file.display());
            }
        }
    }

    async fn renew(&self, credentials: &Credentials) -> ! {
        self.roster.subscribe().wait_for(|roster| roster.renew_after_ms > 0).await.map(drop).ok();
        let age = || Duration::from_millis(self.roster.borrow().renew_after_ms);
        let ask = |link| async { TrustClient::new(link).renew_certificate(Empty {}).await };
        let fetch = || async { Ok(self.leader.call(PATIENCE, ask).await?.into_inner().pem) };
        credentials.keep_renewed(age, fetch).await
    }
}
