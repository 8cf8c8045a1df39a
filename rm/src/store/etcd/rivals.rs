//! Whether a leader that cannot reach etcd should go on leading.
//!
//! Going on is always safe. It stores nothing, so it accepts no app, starts no master and announces
//! no outcome; and its grants are good only on a node's current stream, so no room is granted
//! twice. But if etcd is up and has chosen another leader, it would keep its nodes from that one. So
//! it goes on only while each other ResourceManager is known not to lead.

use std::{io, path::Path, time::Duration};

use clew_net::{Credentials, Dialer, Role};
use clew_proto::{
    Now,
    v1::{Claims, Empty, cluster_client::ClusterClient},
};
use tokio::{net::TcpStream, time::timeout};
use tonic::Code;

const PATIENCE: Duration = Duration::from_secs(2);
const TOKEN_LIFE: Duration = Duration::from_hours(1);

/// Whether the ResourceManager at `address` says that it does not lead, or is not running.
pub async fn stands_by(address: &str, credentials: &Path) -> bool {
    let ask = async {
        if let Err(error) = TcpStream::connect(address).await {
            return Some(error.kind() == io::ErrorKind::ConnectionRefused);
        }
        let link = dialer(credentials)?.connect(address, Role::ResourceManager).await.ok()?;
        let refusal = ClusterClient::new(link).get_cluster(Empty {}).await.err()?;
        Some(refusal.code() == Code::Unavailable && std::error::Error::source(&refusal).is_none())
    };
    timeout(PATIENCE, ask).await == Ok(Some(true))
}

fn dialer(credentials: &Path) -> Option<Dialer> {
    let credentials = Credentials::load(credentials).ok()?;
    let expires_ms = Some(Now::real().after(TOKEN_LIFE).unix_ms);
    let claims = Claims { user: "nobody".into(), expires_ms, ..Claims::default() };
    Dialer::with_token(&credentials.ca, &credentials.token_signer().ok()?.sign(&claims)).ok()
}
