//! The calling side of a connection.

use std::{error::Error, time::Duration};

use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::{Credentials, Role};

/// For TCP, and again for TLS: a frozen peer's kernel still accepts connections.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection with a call in progress is pinged after this much silence, and given up after as
/// much again.
const SILENCE: Duration = Duration::from_secs(3);

/// A connection that presents the caller's credential. Any generated client takes one.
pub type Link = InterceptedService<Channel, Bearer>;

/// Opens connections as one user, master or node.
#[derive(Clone)]
pub struct Dialer {
    tls: ClientTlsConfig,
    bearer: Bearer,
}

#[derive(Clone)]
pub struct Bearer(Option<MetadataValue<Ascii>>);

impl Dialer {
    /// As a user or a master. `ca` is PEM.
    pub fn with_token(ca: &str, token: &str) -> Result<Self, Status> {
        let header = format!("Bearer {}", token.trim()).parse::<MetadataValue<Ascii>>();
        let mut header = header
            .map_err(|_| Status::unauthenticated("the token holds characters that no token has"))?;
        header.set_sensitive(true);
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        Ok(Self { tls, bearer: Bearer(Some(header)) })
    }

    /// As the daemon that owns the certificate.
    pub fn with_certificate(credentials: &Credentials) -> Self {
        let tls = ClientTlsConfig::new().ca_certificate(credentials.ca_certificate());
        Self { tls: tls.identity(credentials.identity.clone()), bearer: Bearer(None) }
    }

    /// Connects to `address` (host:port), which must prove to be `peer`.
    pub async fn connect(&self, address: &str, peer: Role<'_>) -> Result<Link, Status> {
        let tls = self.tls.clone().domain_name(peer.dns_name()).timeout(CONNECT_TIMEOUT);
        let endpoint =
            Endpoint::from_shared(format!("https://{address}")).and_then(|to| to.tls_config(tls));
        let endpoint = endpoint
            .map_err(|error| Status::invalid_argument(format!("{address}: {}", root(&error))))?;
        let endpoint =
            endpoint.connect_timeout(2 * CONNECT_TIMEOUT).http2_keep_alive_interval(SILENCE);
        match endpoint.keep_alive_timeout(SILENCE).connect().await {
            Ok(channel) => Ok(InterceptedService::new(channel, self.bearer.clone())),
            Err(error) => {
                Err(Status::unavailable(format!("cannot connect to {address}: {}", root(&error))))
            }
        }
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// Whether a call failed for want of a connection or a leader, so that making it again may work.
/// tonic gives a status a source only when the transport, not the server, produced it.
pub fn is_transient(status: &Status) -> bool {
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
}

/// Why a call failed, in words for people.
pub fn describe(status: &Status) -> String {
    status.source().map_or_else(
        || status.message().to_owned(),
        |source| format!("connection lost: {}", root(source)),
    )
}

/// The layers above the first cause only say "transport error".
fn root(error: &dyn Error) -> &dyn Error {
    error.source().map_or(error, root)
}
