//! Servers that run beside a daemon's core, each on a thread of its own so that none can stall it.

use std::{net::SocketAddr, thread};

use anyhow::{Context, Result};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

/// Made before the daemon starts, so that a port in use stops it with a clear error.
pub struct Beside(Option<Runtime>);

impl Beside {
    pub fn new() -> Result<Self> {
        Ok(Self(Some(Builder::new_current_thread().enable_all().build()?)))
    }

    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener> {
        let _entered = self.0.as_ref().map(Runtime::enter);
        let bound = std::net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        });
        bound.with_context(|| format!("cannot listen on {address}"))
    }

    /// Runs it for as long as the process lives.
    pub fn start(mut self, server: impl Future<Output = ()> + Send + 'static) {
        let runtime = self.0.take().expect("only this takes it");
        thread::spawn(move || runtime.block_on(server));
    }
}

/// A runtime's own drop blocks, which the daemon's thread may not.
impl Drop for Beside {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Starts a server whose ports are open, given the daemon's inside.
pub type Start<Inside> = Box<dyn FnOnce(Inside)>;

pub fn start_all<Inside: Clone>(servers: [Option<Start<Inside>>; 2]) -> impl FnOnce(Inside) {
    |inside| servers.into_iter().flatten().for_each(|start| start(inside.clone()))
}
