//! What a server in the ResourceManager's process is given.

use std::sync::Arc;

use clew_net::{Credentials, TokenSigner};
use clew_proto::v1::Roster;
use tonic::Status;

use crate::trust::Gate;

/// Such a server calls the cluster as any client does, with a token for whoever has called it.
#[derive(Clone)]
pub struct Inside {
    /// This ResourceManager's host:port.
    pub address: String,
    pub credentials: Credentials,
    pub tokens: Arc<TokenSigner>,
    pub(super) gate: Gate,
}

impl Inside {
    /// Looks at the roster. It fails, as unavailable, while this process stands by.
    pub async fn roster<T>(&self, read: impl FnOnce(&Roster) -> T) -> Result<T, Status> {
        Ok(read(&self.gate.term().await?.roster))
    }
}
