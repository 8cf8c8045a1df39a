//! The cluster over HTTP: the web UI, apps' own UIs, YARN's REST API and Prometheus metrics.
//!
//! It only translates. Each request becomes calls of the SDK with its user's own rights, so the
//! ResourceManager's rules, limits and audit log apply as they do to the command line.

mod actions;
mod amounts;
mod assets;
mod guard;
mod logs;
pub mod metrics;
mod pages;
mod problem;
mod proxy;
mod readings;
mod rest;
mod visitor;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::from_fn_with_state,
    routing::{get, post},
};
use clew_client::Client;
use clew_hadoop::Ids;
use clew_net::{CredentialError, Https, Pace, Seats, serve_http, serve_https};
use clew_proto::v1::Claims;
use clew_rm::{HadoopConfig, Inside, WebConfig};
use tokio::{net::TcpListener, sync::Semaphore};

/// Of one user. Further requests are slowed, then refused.
const REQUESTS_PER_SECOND: u32 = 50;
const BODY_BYTES: usize = 1 << 20;
/// Of a sign-in's code, which is the only body that is read for a stranger.
const CODE_BYTES: usize = 256;
/// How many listings of apps REST makes at once, as each may take megabytes. Further ones wait.
const LISTINGS: usize = 4;

/// The ports, which are opened before the ResourceManager starts so that a fault stops it.
pub struct Server {
    config: WebConfig,
    hadoop: Option<HadoopConfig>,
    https: Option<Https>,
    listener: TcpListener,
    /// For apps' UIs, if browsers would not find them at `listener`.
    localhost: Vec<TcpListener>,
    app_url: Option<String>,
}

/// What all requests share.
struct Site {
    inside: Inside,
    url: String,
    ids: Ids,
    hadoop: Option<HadoopConfig>,
    apps: Option<proxy::Origins>,
    clients: visitor::Clients,
    readings: readings::Readings,
    pace: Pace,
    log_streams: Seats,
    /// The open requests to apps' UIs.
    proxied: Seats,
    listings: Semaphore,
}

type Shared = Arc<Site>;

impl Server {
    pub fn open<E: From<CredentialError> + From<io::Error>>(
        config: &WebConfig,
        hadoop: Option<HadoopConfig>,
        listen: impl Fn(SocketAddr) -> Result<TcpListener, E>,
    ) -> Result<Self, E> {
        let (https, listener) = (config.https()?, listen(config.listen)?);
        let (mut localhost, mut app_url) = (Vec::new(), config.app_url.clone());
        // Browsers take every name under `localhost` to 127.0.0.1, so this needs no DNS.
        if app_url.is_none() && config.is_local() && https.is_none() {
            let mut port = config.listen.port();
            if config.listen.ip() != Ipv4Addr::LOCALHOST {
                let second = listen((Ipv4Addr::LOCALHOST, 0).into())?;
                port = second.local_addr()?.port();
                localhost.push(second);
            }
            // They try this address too, so nobody else may have it.
            let has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
            if has_ipv6 && config.listen != (Ipv6Addr::LOCALHOST, port).into() {
                localhost.push(listen((Ipv6Addr::LOCALHOST, port).into())?);
            }
            app_url = Some(format!("http://*.localhost:{port}"));
        }
        Ok(Self { config: config.clone(), hadoop, https, listener, localhost, app_url })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, inside: Inside) -> ! {
        let site = Arc::new(Site {
            url: self.config.url(&inside.address),
            apps: self.app_url.as_deref().map(proxy::Origins::new),
            ids: Ids::of(&inside.credentials.ca),
            hadoop: self.hadoop,
            inside,
            clients: visitor::Clients::default(),
            readings: readings::Readings::default(),
            pace: Pace::new(REQUESTS_PER_SECOND),
            log_streams: Seats::default(),
            proxied: Seats::default(),
            listings: Semaphore::new(LISTINGS),
        });
        let router = router(&site);
        for listener in self.localhost {
            let router = router.clone();
            tokio::spawn(async { serve_http(listener, router).await });
        }
        tokio::spawn(readings::keep(site));
        match self.https {
            Some(https) => serve_https(self.listener, https, router).await,
            None => serve_http(self.listener, router).await,
        }
    }
}

fn router(site: &Shared) -> Router {
    Router::new()
        .merge(assets::routes())
        .nest("/view", pages::routes())
        .nest("/api", actions::routes())
        .route("/api/sign-in", post(visitor::sign_in).layer(DefaultBodyLimit::max(CODE_BYTES)))
        .route("/api/apps/{app}/logs", get(logs::stream))
        .route("/api/apps/{app}/ui", post(proxy::invite))
        .nest("/ws/v1/cluster", rest::routes())
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(from_fn_with_state(site.clone(), guard::guard))
        .layer(from_fn_with_state(site.clone(), proxy::divert))
        .with_state(site.clone())
}

/// For what is done on no user's behalf. No user's name has a slash.
fn own_client(inside: &Inside, role: &str) -> Client {
    let claims = Claims { user: format!("clew/{role}"), ..Claims::default() };
    client(inside, &inside.tokens.sign(&claims))
}

/// `token` must be one of this cluster. A standby points the client to the leader.
fn client(inside: &Inside, token: &str) -> Client {
    Client::at(&inside.address, &inside.credentials.ca, token).expect("a token is plain text")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
