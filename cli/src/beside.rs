//! Servers that run beside a daemon's core, each on a thread of its own so that none can stall it.

use std::{fs, future::pending, net::SocketAddr, path, thread};

use anyhow::{Context, Result};
use clew_hadoop::{manager, node};
use clew_web::{Server, metrics};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

/// Starts a server whose ports are open, given the daemon's inside.
type Start<Inside> = Box<dyn FnOnce(Inside)>;

/// Opens the ports that the config asks for, and gives what starts their servers.
pub fn at_resourcemanager(config: &clew_rm::Config) -> Result<Start<clew_rm::Inside>> {
    Ok(start_all([hadoop_gateway(config)?, web_and_metrics(config)?]))
}

/// As [`at_resourcemanager`].
pub fn at_node(config: &mut clew_agent::Config) -> Result<Start<clew_agent::Inside>> {
    Ok(start_all([hadoop_services(config)?, node_metrics(config)?]))
}

fn start_all<Inside: Clone + 'static>(servers: [Option<Start<Inside>>; 2]) -> Start<Inside> {
    Box::new(|inside| servers.into_iter().flatten().for_each(|start| start(inside.clone())))
}

fn hadoop_gateway(config: &clew_rm::Config) -> Result<Option<Start<clew_rm::Inside>>> {
    let Some(hadoop) = config.hadoop.clone() else { return Ok(None) };
    let (beside, dir) = (Beside::new()?, path::absolute(config.dir.join("hadoop"))?);
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let listener = beside.listen(SocketAddr::new(config.listen.ip(), hadoop.port))?;
    Ok(Some(Box::new(move |inside| {
        beside.start(async move { manager::serve(listener, inside, hadoop, &dir).await })
    })))
}

/// The gateway and the shuffle. The node gets the label by which Hadoop's containers find it.
fn hadoop_services(config: &mut clew_agent::Config) -> Result<Option<Start<clew_agent::Inside>>> {
    let Some(hadoop) = config.hadoop.clone() else { return Ok(None) };
    config.labels.insert(node::LABEL.into(), hadoop.gateway_port.to_string());
    let beside = Beside::new()?;
    let listen = |port| beside.listen(SocketAddr::new(config.listen.ip(), port));
    let listeners = [listen(hadoop.gateway_port)?, listen(hadoop.shuffle_port)?];
    Ok(Some(Box::new(move |inside| match node::start(listeners, inside, hadoop) {
        Ok(services) => beside.start(services),
        Err(error) => tracing::error!("cannot serve Hadoop's containers: {error}"),
    })))
}

fn web_and_metrics(config: &clew_rm::Config) -> Result<Option<Start<clew_rm::Inside>>> {
    if config.web.is_none() && config.metrics_listen.is_none() {
        return Ok(None);
    }
    let (beside, hadoop) = (Beside::new()?, config.hadoop.clone());
    let listen = |address| beside.listen(address);
    let web = config.web.as_ref().map(|web| Server::open(web, hadoop, listen)).transpose()?;
    let scraped = config.metrics_listen.map(listen).transpose()?;
    Ok(Some(Box::new(move |inside| {
        beside.start(async move {
            if let Some(listener) = scraped {
                let inside = inside.clone();
                tokio::spawn(async { metrics::serve_resourcemanager(listener, inside).await });
            }
            match web {
                Some(web) => web.serve(inside).await,
                None => pending().await,
            }
        });
    })))
}

fn node_metrics(config: &clew_agent::Config) -> Result<Option<Start<clew_agent::Inside>>> {
    let Some(address) = config.metrics_listen else { return Ok(None) };
    let beside = Beside::new()?;
    let listener = beside.listen(address)?;
    Ok(Some(Box::new(move |inside| {
        beside
            .start(async { metrics::serve_node(listener, move || inside.clone().census()).await });
    })))
}

/// Made before the daemon starts, so that a port in use stops it with a clear error.
struct Beside(Option<Runtime>);

impl Beside {
    fn new() -> Result<Self> {
        Ok(Self(Some(Builder::new_current_thread().enable_all().build()?)))
    }

    fn listen(&self, address: SocketAddr) -> Result<TcpListener> {
        let _entered = self.0.as_ref().map(Runtime::enter);
        let bound = std::net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        });
        bound.with_context(|| format!("cannot listen on {address}"))
    }

    /// Runs it for as long as the process lives.
    fn start(mut self, server: impl Future<Output = ()> + Send + 'static) {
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
