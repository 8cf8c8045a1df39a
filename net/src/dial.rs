//! The calling side of a connection.

use std::{
    error::Error,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::{Credentials, JoinToken, Role, host::HostIdentity, lock, token::part_for_nodes};

/// For TCP, and again for TLS: a frozen peer's kernel still accepts connections.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection with a call in progress is pinged after this much silence, and given up after as
/// much again.
const SILENCE: Duration = Duration::from_secs(3);
/// HTTP/2's own 16 KiB would cost a system call for each such piece of a download.
const FRAME_BYTES: u32 = 256 << 10;

/// A connection that presents the caller's credential. Any generated client takes one.
pub type Link = InterceptedService<Channel, Bearer>;

/// Opens connections as one user, master or node.
#[derive(Clone)]
pub struct Dialer {
    tls: ClientTlsConfig,
    bearer: Bearer,
    source: Source,
}

/// Where a credential that changes comes from.
#[derive(Clone)]
enum Source {
    Fixed,
    Certificate(Credentials),
    Agent(Arc<HostIdentity>),
}

#[derive(Clone, Default)]
pub struct Bearer {
    /// The header for ResourceManagers, and that for nodes.
    headers: Arc<Mutex<Option<[MetadataValue<Ascii>; 2]>>>,
    to_node: bool,
}

impl Dialer {
    /// As a user or a master. `ca` is PEM.
    pub fn with_token(ca: &str, token: &str) -> Result<Self, Status> {
        let dialer = Self::anonymous(ca);
        dialer.bearer.set(token)?;
        Ok(dialer)
    }

    /// As the daemon that owns the certificate.
    pub fn with_certificate(credentials: &Credentials) -> Self {
        let source = Source::Certificate(credentials.clone());
        Self { source, ..Self::anonymous(&credentials.ca) }
    }

    /// As whoever the agent at `socket` finds this process to be.
    pub fn with_agent(ca: &str, socket: &Path) -> Self {
        Self { source: Source::Agent(Arc::new(HostIdentity::new(socket))), ..Self::anonymous(ca) }
    }

    /// As a host that knows nothing of the cluster but a join token.
    pub fn with_join_token(token: &JoinToken) -> Result<Self, Status> {
        let tls = ClientTlsConfig::new().trust_anchor(token.anchor.clone());
        Ok(Self { tls, ..Self::with_token("", &token.token)? })
    }

    /// With no credential, which is enough for health and reflection.
    pub fn anonymous(ca: &str) -> Self {
        crate::crypto::provider();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        Self { tls, bearer: Bearer::default(), source: Source::Fixed }
    }

    /// Fetches a new token if one is due, for every connection of this dialer. With `urgent` it
    /// asks anyway. Gives the ResourceManagers that the agent knows, if there is an agent.
    pub(crate) async fn refresh(&self, urgent: bool) -> Result<Option<Vec<String>>, Status> {
        let Source::Agent(identity) = &self.source else { return Ok(None) };
        let current = identity.current(urgent).await?;
        self.bearer.set(&current.token)?;
        Ok(Some(current.resourcemanagers))
    }

    /// Connects to `address` (host:port), which must prove to be `peer`.
    pub async fn connect(&self, address: &str, peer: Role<'_>) -> Result<Link, Status> {
        self.refresh(false).await?;
        let mut tls = self.tls.clone().domain_name(peer.dns_name()).timeout(CONNECT_TIMEOUT);
        if let Source::Certificate(credentials) = &self.source {
            tls = tls.identity(credentials.identity());
        }
        let endpoint =
            Endpoint::from_shared(format!("https://{address}")).and_then(|to| to.tls_config(tls));
        let endpoint = endpoint.map_err(|error| {
            Status::invalid_argument(format!("{address}: {}", root_cause(&error)))
        })?;
        let endpoint =
            endpoint.connect_timeout(2 * CONNECT_TIMEOUT).http2_keep_alive_interval(SILENCE);
        match endpoint.keep_alive_timeout(SILENCE).max_frame_size(FRAME_BYTES).connect().await {
            Ok(channel) => {
                let to_node = matches!(peer, Role::Node(_));
                Ok(InterceptedService::new(channel, Bearer { to_node, ..self.bearer.clone() }))
            }
            Err(error) => Err(Status::unavailable(format!(
                "cannot connect to {address}: {}",
                root_cause(&error)
            ))),
        }
    }
}

impl Bearer {
    fn set(&self, token: &str) -> Result<(), Status> {
        let header = |token: &str| {
            let mut header =
                format!("Bearer {token}").parse::<MetadataValue<Ascii>>().map_err(|_| {
                    Status::unauthenticated("the token holds characters that no token has")
                })?;
            header.set_sensitive(true);
            Ok::<_, Status>(header)
        };
        *lock(&self.headers) =
            Some([header(token.trim())?, header(&part_for_nodes(token.trim()))?]);
        Ok(())
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(headers) = &*lock(&self.headers) {
            request
                .metadata_mut()
                .insert("authorization", headers[usize::from(self.to_node)].clone());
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
        |source| format!("connection lost: {}", root_cause(source)),
    )
}

/// The layers above the first cause only say "transport error".
pub fn root_cause(error: &dyn Error) -> &dyn Error {
    error.source().map_or(error, root_cause)
}
