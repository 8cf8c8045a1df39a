//! Plain HTTP/1, for the protocols that others have fixed.

use std::{net::SocketAddr, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;

use crate::{Seats, accept};

/// For a request's head, and so for a connection that is idle.
const PATIENCE: Duration = Duration::from_secs(30);
const CONNECTIONS_PER_ADDRESS: usize = 1024;

/// Serves until the future is dropped. Handlers can extract `ConnectInfo<SocketAddr>`.
pub async fn serve_http(listener: TcpListener, router: Router) -> ! {
    let seats = Seats::default();
    loop {
        let (stream, peer) = accept(&listener).await;
        let Some(seat) = seats.take(peer.ip().to_string(), CONNECTIONS_PER_ADDRESS) else {
            continue;
        };
        let service = router.clone().layer(Extension(ConnectInfo::<SocketAddr>(peer)));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        let served =
            server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        tokio::spawn(async move {
            served.await.ok();
            drop(seat);
        });
    }
}
