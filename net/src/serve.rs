//! The listening side of a connection.

use std::time::Duration;

use tokio::net::TcpListener;
use tonic::{
    Request, Status,
    service::Routes,
    transport::{Error, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{Credentials, Role};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent peer is pinged after this long, and dropped after as long again.
const SILENCE: Duration = Duration::from_secs(15);
const STREAMS_PER_CONNECTION: u32 = 256;

/// Serves `routes`, health and reflection over TLS, until the future is dropped.
pub async fn serve(
    listener: TcpListener,
    credentials: &Credentials,
    routes: Routes,
) -> Result<(), Error> {
    // Nodes present a certificate; users and masters have none, and send a token.
    let tls = ServerTlsConfig::new()
        .identity(credentials.identity.clone())
        .client_ca_root(credentials.ca_certificate())
        .client_auth_optional(true)
        .timeout(HANDSHAKE_TIMEOUT);
    let (_reporter, health) = tonic_health::server::health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(clew_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()
        .expect("the descriptors were compiled in");
    Server::builder()
        .tls_config(tls)?
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(SILENCE))
        .http2_keepalive_timeout(Some(SILENCE))
        .add_routes(routes.add_service(health).add_service(reflection))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
}

/// The name of the node whose certificate the request came with.
pub fn calling_node<T>(request: &Request<T>) -> Result<String, Status> {
    let chain = request.peer_certs().unwrap_or_default();
    let leaf = chain
        .first()
        .ok_or_else(|| Status::unauthenticated("this call needs a node's certificate"))?;
    // TLS has verified the chain already.
    let parsed = webpki::EndEntityCert::try_from(leaf).ok();
    let name = parsed
        .and_then(|leaf| leaf.valid_dns_names().find_map(Role::node_named).map(str::to_owned));
    name.ok_or_else(|| Status::permission_denied("the certificate is not a node's"))
}
