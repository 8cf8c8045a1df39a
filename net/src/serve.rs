//! The listening side of a connection.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::sleep,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    service::Routes,
    transport::{Error, Server},
};

use crate::{Credentials, Seats, connection::Connection};

/// A silent peer is pinged after this long, and dropped after as long again.
const SILENCE: Duration = Duration::from_secs(15);
const STREAMS_PER_CONNECTION: u32 = 256;
/// After `accept` has failed, which it does at once for as long as descriptors are short.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves `routes`, health and reflection over TLS, until the future is dropped. A service keeps a
/// connection open with [`crate::Origin::claim`].
pub async fn serve(
    listener: TcpListener,
    credentials: &Credentials,
    routes: Routes,
) -> Result<(), Error> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(clew_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()
        .expect("the descriptors were compiled in");
    let (accepted, connections) = mpsc::channel(1);
    let served = Server::builder()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(SILENCE))
        .http2_keepalive_timeout(Some(SILENCE))
        .add_routes(routes.add_service(health).add_service(reflection))
        .serve_with_incoming(ReceiverStream::new(connections).map(Ok::<_, Infallible>));
    tokio::select! {
        served = served => served,
        never = greet(listener, credentials, accepted) => never,
    }
}

/// The next connection, with Nagle's delay off.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if stream.set_nodelay(true).is_ok() => return (stream, peer),
            Ok(_) => {}
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// tonic's own TLS could not take a renewed certificate.
async fn greet(
    listener: TcpListener,
    credentials: &Credentials,
    accepted: mpsc::Sender<Connection>,
) -> ! {
    let seats = Seats::default();
    loop {
        let (stream, _) = accept(&listener).await;
        let handshake = Connection::accept(stream, credentials.server().into(), seats.clone());
        let accepted = accepted.clone();
        tokio::spawn(async move { accepted.send(handshake.await?).await.ok() });
    }
}
