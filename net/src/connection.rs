//! An accepted connection, and whose it is.
//!
//! A connection starts as a stranger's, counted against its address. The first call with a good
//! credential claims it for that caller. One that nobody claims is closed.

use std::{
    io::{self, IoSlice},
    net::IpAddr,
    pin::Pin,
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{Request, Status, transport::server::Connected};

use crate::{NodeCaller, Seat, Seats, lock};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const STRANGER_TIMEOUT: Duration = Duration::from_secs(30);
const STRANGERS_PER_ADDRESS: usize = 1024;

pub(crate) struct Connection {
    stream: TlsStream<TcpStream>,
    peer: Arc<Peer>,
    /// Gone once the connection is known to be claimed.
    deadline: Option<Pin<Box<Sleep>>>,
}

struct Peer {
    address: IpAddr,
    node: Option<NodeCaller>,
    seats: Seats,
    as_stranger: Mutex<Option<Seat>>,
    claim: OnceLock<Seat>,
}

impl Connection {
    pub async fn accept(stream: TcpStream, tls: TlsAcceptor, seats: Seats) -> Option<Self> {
        let address = stream.peer_addr().ok()?.ip();
        let seat = seats.take(address.to_string(), STRANGERS_PER_ADDRESS)?;
        let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?;
        let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let (node, as_stranger) = (leaf.and_then(NodeCaller::of), Mutex::new(Some(seat)));
        let peer = Arc::new(Peer { address, node, seats, as_stranger, claim: OnceLock::new() });
        Some(Self { stream, peer, deadline: Some(Box::pin(sleep(STRANGER_TIMEOUT))) })
    }

    fn check_claimed(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        self.deadline.take_if(|_| self.peer.claim.get().is_some());
        match self.deadline.as_mut().map(|deadline| deadline.as_mut().poll(context)) {
            Some(Poll::Ready(())) => Err(io::ErrorKind::TimedOut.into()),
            Some(Poll::Pending) | None => Ok(()),
        }
    }
}

/// The connection that a request came on.
#[derive(Clone)]
pub struct Origin(Arc<Peer>);

impl Origin {
    pub fn of<T>(request: &Request<T>) -> Self {
        request.extensions().get::<Self>().expect("`serve` accepted the connection").clone()
    }

    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    /// The node whose certificate it came with, which may have been revoked since.
    pub fn node(&self) -> Result<NodeCaller, Status> {
        let missing = || Status::unauthenticated("this call needs a node's certificate");
        self.0.node.clone().ok_or_else(missing)
    }

    /// Counts the connection as one of the `limit` that `caller` may have, unless it is counted.
    pub fn claim(&self, caller: &str, limit: usize) -> Result<(), Status> {
        if self.0.claim.get().is_none() {
            let seat = self.0.seats.take(caller.to_owned(), limit).ok_or_else(|| {
                let message = format!("{caller} has the limit of {limit} connections open here");
                Status::resource_exhausted(message)
            })?;
            self.0.claim.set(seat).ok();
            lock(&self.0.as_stranger).take();
        }
        Ok(())
    }
}

impl Connected for Connection {
    type ConnectInfo = Origin;

    fn connect_info(&self) -> Origin {
        Origin(self.peer.clone())
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_claimed(context)?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A peer that reads nothing keeps the server from ever coming to read.
        self.check_claimed(context)?;
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_claimed(context)?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_claimed(context)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
