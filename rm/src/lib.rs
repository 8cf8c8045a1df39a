//! The ResourceManager.

mod config;

pub use config::{Config, EtcdConfig, Limits, Timeouts};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Credentials(#[from] clew_net::CredentialError),
    #[error("cannot listen on {0}")]
    Listen(std::net::SocketAddr, #[source] std::io::Error),
    #[error("cannot serve")]
    Serve(#[from] tonic::transport::Error),
}

/// Serves until `stop`. Calls `ready` once it listens.
pub async fn run(
    config: Config,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let credentials = clew_net::Credentials::load(&config.credentials)?;
    let listener = tokio::net::TcpListener::bind(config.listen).await;
    let listener = listener.map_err(|error| Error::Listen(config.listen, error))?;
    ready();
    tokio::select! {
        served = clew_net::serve(listener, &credentials, Default::default()) => Ok(served?),
        () = stop => Ok(()),
    }
}
