//! Messages to and from the NodeManager, on a socket that never blocks.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
};

use clew_proto::v1::{LauncherEvent, LauncherOrder, launcher_event::Event, launcher_order::Order};
use nix::{
    poll::{PollFd, PollFlags},
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::geteuid,
};
use prost::Message;

use crate::identity::User;

/// Far above the largest message that a master can send to the NodeManager.
const ORDER_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

pub struct Connection {
    stream: UnixStream,
    scratch: Vec<u8>,
    received: Vec<u8>,
    unsent: Vec<u8>,
    /// How much of `unsent` has gone after all.
    sent: usize,
}

impl Connection {
    /// Whoever can give orders can be any user, so the socket's mode is not trusted alone.
    pub fn admit(stream: UnixStream, keeper: User) -> io::Result<Self> {
        let peer = getsockopt(&stream, PeerCredentials)?.uid();
        if peer != geteuid().as_raw() && keeper.ids().is_none_or(|(uid, _)| uid != peer) {
            return Err(io::Error::other(format!("uid {peer} is not the launcher's own")));
        }
        stream.set_nonblocking(true)?;
        let (received, unsent) = Default::default();
        Ok(Self { stream, scratch: vec![0; READ_BYTES], received, unsent, sent: 0 })
    }

    pub fn interest(&self) -> PollFd<'_> {
        let write = if self.is_flushed() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | write)
    }

    /// Reads once. Orders of a kind that only a newer launcher knows are left out.
    pub fn receive(&mut self) -> io::Result<Vec<Order>> {
        match self.stream.read(&mut self.scratch) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(read) => self.received.extend(&self.scratch[..read]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let (mut orders, mut rest) = (Vec::new(), &self.received[..]);
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > ORDER_BYTES {
                return Err(io::Error::other(format!("it sent an order of {length} bytes")));
            }
            let Some((message, after)) = after.split_at_checked(length) else { break };
            orders.extend(LauncherOrder::decode(message)?.order);
            rest = after;
        }
        self.received.drain(..self.received.len() - rest.len());
        Ok(orders)
    }

    pub fn queue(&mut self, event: Event) {
        let message = LauncherEvent { event: Some(event) };
        self.unsent.extend((message.encoded_len() as u32).to_be_bytes());
        message.encode(&mut self.unsent).expect("a Vec grows");
    }

    /// Writes what the socket will take.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.sent < self.unsent.len() {
            match self.stream.write(&self.unsent[self.sent..]) {
                Ok(written) => self.sent += written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        (self.unsent, self.sent) = (Vec::new(), 0);
        Ok(())
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }
}
