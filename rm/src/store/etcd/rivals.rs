//! What one ResourceManager can learn of another without etcd.

use std::{io, mem, path::Path, time::Duration};

use clew_net::{Credentials, Dialer, Role};
use clew_proto::{
    Now,
    v1::{Claims, Empty, cluster_client::ClusterClient},
};
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tonic::Code;

const PATIENCE: Duration = Duration::from_secs(2);
const REDIAL: Duration = Duration::from_millis(50);
/// Then a connection is made anew, in case the other end has forgotten it without a word.
const IDLE: Duration = Duration::from_secs(30);
const TOKEN_LIFE: Duration = Duration::from_hours(1);

/// Completes when the process at `address` has ended, which its kernel tells at once. An address
/// that never took a connection proves nothing: a firewall may be refusing for it.
pub async fn stops_listening(address: &str) {
    let mut listened = false;
    loop {
        let next_try = Instant::now() + if listened { REDIAL } else { PATIENCE };
        match timeout(PATIENCE, TcpStream::connect(address)).await {
            Ok(Ok(mut idle)) => {
                // A live server closes it too, as no TLS handshake comes.
                let _ = timeout(IDLE, idle.read_u8()).await;
                if !mem::replace(&mut listened, true) {
                    continue;
                }
            }
            Ok(Err(error)) if listened && error.kind() == io::ErrorKind::ConnectionRefused => {
                return;
            }
            _ => {}
        }
        sleep_until(next_try).await;
    }
}

/// Whether the ResourceManager at `address` says that it does not lead, or is not running.
///
/// A leader that cannot reach etcd may always go on. It stores nothing, so it accepts no app, starts
/// no master and announces no outcome; and its grants are good only on a node's current stream, so
/// no room is granted twice. But if etcd is up and has chosen another leader, it would keep its
/// nodes from that one. So it goes on only while this holds of every other ResourceManager.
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
