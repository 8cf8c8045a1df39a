//! Who sent a request, and the client that acts as them.
//!
//! The UI sets no cookie. A browser would send one to every port of this host, where users' jobs
//! may listen, and with requests that other sites cause. The script keeps the session in its
//! origin's storage instead, and sends it as a header.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::{ConnectInfo, FromRequestParts, State},
    http::{HeaderMap, StatusCode, request::Parts},
};
use clew_client::Client;
use clew_proto::v1::{Claims, SignInCode, trust_client::TrustClient};
use clew_rm::WEB_SESSION;
use serde_json::{Value, json};
use tonic::metadata::MetadataMap;

use crate::{
    Shared, Site, guard, lock,
    problem::{Problem, Result},
};

/// How many clients are kept, each with a connection to the leader. The one that has been idle longest makes room.
const CLIENTS: usize = 256;
const IDLE: Duration = Duration::from_mins(2);

/// The sender of a request. Only a call with `client` finds out if their credential was revoked.
pub struct Visitor {
    pub claims: Claims,
    pub client: Client,
}

/// By token, with when each was last used.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<String, (Client, Instant)>>);

impl Clients {
    pub fn drop_idle(&self) {
        lock(&self.0).retain(|_, (_, used)| used.elapsed() < IDLE);
    }

    fn get(&self, token: String, connect: impl FnOnce(&str) -> Client) -> Client {
        let (mut clients, now) = (lock(&self.0), Instant::now());
        if clients.len() >= CLIENTS && !clients.contains_key(&token) {
            let oldest = clients.values().map(|(_, used)| *used).min();
            clients.retain(|_, (_, used)| Some(*used) != oldest);
        }
        let entry = clients.entry(token).or_insert_with_key(|token| (connect(token), now));
        entry.1 = now;
        entry.0.clone()
    }
}

impl Visitor {
    /// `claims` must have been verified.
    pub fn new(site: &Site, claims: Claims) -> Self {
        let token = site.inside.tokens.sign(&claims);
        Self { client: site.clients.get(token, |it| crate::client(&site.inside, it)), claims }
    }

    /// The bearer of a user's token.
    pub async fn with_token(site: &Site, headers: &HeaderMap) -> Result<Self> {
        let (tokens, headers) =
            (&site.inside.credentials.tokens, MetadataMap::from_headers(headers.clone()));
        tokens.user(&headers)?;
        Self::paced(site, tokens.claims(&headers)?).await
    }

    /// Waits, or refuses, if the user is over their rate of requests.
    pub async fn paced(site: &Site, claims: Claims) -> Result<Self> {
        site.pace.admit(&claims.user).await?;
        Ok(Self::new(site, claims))
    }

    /// Whether the ResourceManager would show them the details of an app of `owner`.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.claims.admin || self.claims.user == owner
    }
}

/// The holder of a session.
impl FromRequestParts<Shared> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, site: &Shared) -> Result<Self> {
        let header = guard::text(&request.headers, "authorization");
        let session = header.and_then(|header| header.strip_prefix("Bearer "));
        let claims = session.and_then(|session| site.inside.tokens.unseal(WEB_SESSION, session));
        let ended = || Problem::new(StatusCode::UNAUTHORIZED, "the session has ended");
        Self::paced(site, claims.ok_or_else(ended)?).await
    }
}

/// Trades the code of a link from `clew ui` for a session.
pub async fn sign_in(
    State(site): State<Shared>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    code: String,
) -> Result<Json<Value>> {
    site.pace.admit(&format!("the address {}", peer.ip())).await?;
    let own = Visitor::new(&site, Claims { user: "clew/sign-in".into(), ..Claims::default() });
    let redeem = |link, it| async { TrustClient::new(link).redeem_sign_in(it).await };
    let session = own.client.call(SignInCode { code }, redeem).await?.session;
    let claims = site.inside.tokens.unseal(WEB_SESSION, &session).unwrap_or_default();
    Ok(Json(json!({ "session": session, "user": claims.user })))
}
