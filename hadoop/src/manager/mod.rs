//! The gateway beside a ResourceManager: ApplicationClientProtocol and ApplicationMasterProtocol.
//!
//! It calls the ResourceManager as any client or master does, with the native token that the
//! caller's own stands for. So the same checks, limits and audit apply.

mod asks;
mod clients;
mod directory;
mod holdings;
mod masters;
mod query;
pub mod reports;
mod session;
mod submission;

use std::{path::Path, sync::Arc};

use clew_client::Client;
use clew_net::{Audit, UserCaller, ticket_secret};
use clew_proto::v1::Claims;
use clew_rm::{HadoopConfig, Inside};
use tokio::net::TcpListener;

use self::{clients::User, directory::Directory, masters::Sessions};
pub use self::{directory::Nodes, submission::submission};
use crate::{
    Ids,
    fault::Fault,
    ipc::{self, Call, Service},
};

struct Gateway {
    inside: Inside,
    config: HadoopConfig,
    ids: Ids,
    directory: Directory,
    sessions: Sessions,
}

struct Caller {
    claims: Claims,
    /// As the user, also for a master.
    client: Client,
}

/// Refusals are logged in `dir`.
pub async fn serve(listener: TcpListener, inside: Inside, config: HadoopConfig, dir: &Path) -> ! {
    let own = Claims { user: "the Hadoop gateway".into(), ..Claims::default() };
    let directory = Directory::new(client(&inside, &own), inside.clone());
    let ids = Ids::of(&inside.credentials.ca);
    let gateway = Gateway { inside, config, ids, directory, sessions: Sessions::default() };
    ipc::serve(listener, Arc::new(gateway), Audit::open(dir, ipc::AUDIT_BYTES)).await
}

impl Service for Gateway {
    type Caller = Caller;

    async fn password(&self, _: &[u8], claims: &Claims) -> Result<Vec<u8>, Fault> {
        Ok(ticket_secret(&self.inside.tokens.sign(claims)).into())
    }

    async fn admit(&self, claims: Claims) -> Result<Caller, Fault> {
        // A standby has no roster, and serves no call. Each call is checked again at the leader.
        let user = UserCaller::of(claims.clone());
        self.inside.roster(|roster| user.check(roster)).await.unwrap_or(Ok(()))?;
        let client = client(&self.inside, &Claims { attempt: None, ..claims.clone() });
        Ok(Caller { claims, client })
    }

    async fn call(&self, caller: &Caller, call: Call) -> Result<Vec<u8>, Fault> {
        let gateways = self.inside.roster(|it| self.config.gateways(&it.resourcemanagers)).await?;
        match (call.protocol.as_str(), caller.claims.attempt) {
            ("ApplicationClientProtocolPB", None) => {
                let (name, client) = (&caller.claims.user, &caller.client);
                User { gateway: self, gateways, name, client }.call(call).await
            }
            ("ApplicationMasterProtocolPB", Some(attempt)) => {
                self.serve_master(caller, attempt, call).await
            }
            _ => Err(Fault::refused(format!("the token is not good for {:.100}", call.protocol))),
        }
    }
}

fn client(inside: &Inside, claims: &Claims) -> Client {
    let client = Client::at(&inside.address, &inside.credentials.ca, &inside.tokens.sign(claims));
    client.expect("a token that was just signed is well formed")
}
