//! HTTP/1, for browsers and for the protocols that others have fixed.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt::TcpUserTimeout};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{CredentialError, Seats, accept, credentials::AnyError};

/// For a handshake and for a request's head, and so for a connection that is idle.
const PATIENCE: Duration = Duration::from_secs(30);
const CONNECTIONS_PER_ADDRESS: usize = 1024;
const CONNECTIONS: usize = 8192;
const UNREAD_MS: u32 = 60_000;
/// Of a request's head.
const BUFFER_BYTES: usize = 64 << 10;

/// A certificate that is not of the cluster's CA, as browsers do not trust that.
pub struct Https(TlsAcceptor);

impl Https {
    /// From PEM files.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, CredentialError> {
        let (chain_pem, key_pem) = (clew_config::read(chain)?, clew_config::read(key)?);
        let build = || {
            let chain = CertificateDer::pem_slice_iter(chain_pem.as_bytes());
            let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?;
            let config = ServerConfig::builder_with_provider(crate::crypto::provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain.collect::<Result<_, _>>()?, key)?;
            Ok::<_, AnyError>(Self(Arc::new(config).into()))
        };
        build().map_err(|error| CredentialError::Unusable(chain.into(), error))
    }
}

/// Serves until the future is dropped. Handlers can extract `ConnectInfo<SocketAddr>`.
pub async fn serve_http(listener: TcpListener, router: Router) -> ! {
    serve(listener, None, router).await
}

/// As [`serve_http`], over TLS.
pub async fn serve_https(listener: TcpListener, https: Https, router: Router) -> ! {
    serve(listener, Some(https.0), router).await
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) -> ! {
    let seats = Seats::default();
    loop {
        let (stream, peer) = accept(&listener).await;
        let seat = seats.take(peer.ip().to_string(), CONNECTIONS_PER_ADDRESS);
        let Some(seat) = seat.zip(seats.take(String::new(), CONNECTIONS)) else { continue };
        // The kernel ends a connection that takes nothing of its answer for this long.
        setsockopt(&stream, TcpUserTimeout, &UNREAD_MS).ok();
        let router = router.clone().layer(Extension(ConnectInfo::<SocketAddr>(peer)));
        let tls = tls.clone();
        tokio::spawn(async move {
            let _seat = seat;
            let Some(tls) = tls else { return converse(stream, router).await };
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                converse(stream, router).await;
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER_BYTES);
    server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.ok();
}
