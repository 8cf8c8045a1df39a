//! The way to an app's own web UI, such as Spark's.
//!
//! Its pages are a user's code, so each app gets a host name of its own. There it can reach neither
//! the UI's session nor another app's pages. The UI hands the browser a pass for that host, which
//! becomes a cookie that is good for that one app and is never passed on.

use std::{io, net::SocketAddr, time::Duration};

use axum::{
    body::Body,
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use clew_net::{Seat, TokenSigner, sha256};
use clew_proto::{AppId, Now, host_of, v1::Claims};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use maud::html;
use nix::unistd::gethostname;
use tokio::{
    net::{TcpSocket, TcpStream, lookup_host},
    time::timeout,
};

use crate::{
    Shared, Site,
    guard::{self, PATIENCE},
    problem::{Problem, Result},
    visitor::Visitor,
};

const ENTRANCE: &str = "/.clew/enter";
const COOKIE: &str = "clew-app";
/// A pass stands in an address, and so in the browser's history.
const PASS_LIFE: Duration = Duration::from_secs(30);
const REQUESTS_PER_USER: usize = 64;
/// For the whole of an answer, as a download may be long.
const LONGEST_ANSWER: Duration = Duration::from_mins(10);

/// Only these pass, so no credential goes in, and nothing comes out that outlasts a page.
const REQUEST_HEADERS: [&str; 10] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "content-length",
    "content-type",
    "if-modified-since",
    "if-none-match",
    "range",
    "user-agent",
    "x-requested-with",
];
const RESPONSE_HEADERS: [&str; 9] = [
    "content-disposition",
    "content-encoding",
    "content-length",
    "content-range",
    "content-security-policy",
    "content-type",
    "etag",
    "last-modified",
    "x-content-type-options",
];
const OWN_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "private, no-cache"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-frame-options", "sameorigin"),
];

/// The config's `app_url`, on either side of its `*`.
pub struct Origins {
    scheme: String,
    /// As in ".apps.example.com:8443".
    rest: String,
}

/// Where an app's UI listens.
struct Target {
    /// As the master reported it.
    url: Uri,
    /// The host:port to dial.
    address: String,
}

impl Origins {
    pub fn new(pattern: &str) -> Self {
        let pattern = pattern.trim_end_matches('/').to_lowercase();
        let (scheme, rest) = pattern.split_once('*').expect("the config was checked");
        Self { scheme: scheme.into(), rest: rest.into() }
    }

    /// A browser sends a host's cookie to any of its ports, so others must not be able to guess it.
    fn of(&self, app: AppId, tokens: &TokenSigner) -> String {
        let secret = sha256(tokens.seal(&purpose("host", app), &Claims::default()).as_bytes());
        format!("{}app-{app}-{secret:.20}{}", self.scheme, self.rest)
    }

    /// Ports do not count, as a proxy in front may change them.
    fn app_at(&self, host: &str) -> Option<AppId> {
        let [host, domain] = [host, &self.rest].map(|it| it.split(':').next().unwrap_or(it));
        host.to_lowercase()
            .strip_suffix(domain)?
            .strip_prefix("app-")?
            .split_once('-')
            .filter(|it| !it.1.contains('.'))?
            .0
            .parse()
            .ok()
    }
}

/// Answers with the address at which the browser enters the app's UI.
pub async fn invite(
    State(site): State<Shared>,
    visitor: Visitor,
    Path(app): Path<u64>,
) -> Result<String> {
    let (app, unset) =
        (AppId(app), "apps' own UIs need `web.app_url` in the ResourceManager's config");
    let origins = site.apps.as_ref().ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, unset))?;
    locate(&site, &visitor, app).await?;
    // The cookie is to end with the session, so the pass is sealed together with that time.
    let until = visitor.claims.expires_ms.unwrap_or_default();
    let expires_ms = Some(Now::real().after(PASS_LIFE).unix_ms.min(until));
    let pass = Claims { expires_ms, ..visitor.claims };
    let pass = site.inside.tokens.seal(&purpose(&format!("pass until {until}"), app), &pass);
    Ok(format!("{}{ENTRANCE}?{until}.{pass}", origins.of(app, &site.inside.tokens)))
}

/// Takes the requests for apps' hosts, which never reach the UI's routes.
pub async fn divert(State(site): State<Shared>, request: Request, next: Next) -> Response {
    let host = guard::text(request.headers(), "host").unwrap_or_default();
    let Some((origins, app)) = site.apps.as_ref().and_then(|it| Some((it, it.app_at(host)?)))
    else {
        return next.run(request).await;
    };
    let (origin, late) =
        (origins.of(app, &site.inside.tokens), || unreachable_ui(app, "it did not answer in time"));
    let answer = if request.uri().path() == ENTRANCE {
        enter(&site, app, &origin, request.uri().query().unwrap_or_default())
    } else if guard::is_foreign(request.headers(), &origin) {
        Err(guard::foreign())
    } else {
        timeout(PATIENCE, forward(&site, app, request)).await.unwrap_or_else(|_| Err(late()))
    };
    let mut response = answer.into_response();
    for (name, value) in OWN_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Trades a pass for the cookie, and sends the browser on to the app's first page.
fn enter(site: &Site, app: AppId, origin: &str, query: &str) -> Result<Response> {
    let redeem = || {
        let (until, pass) = query.split_once('.')?;
        let claims =
            site.inside.tokens.unseal(&purpose(&format!("pass until {until}"), app), pass)?;
        Some(Claims { expires_ms: Some(until.parse().ok()?), ..claims })
    };
    let claims = redeem().ok_or_else(|| uninvited(site, app))?;
    let cookie = site.inside.tokens.seal(&purpose("cookie", app), &claims);
    let secure = if origin.starts_with("https") { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={cookie}; Path=/; HttpOnly; SameSite=Strict{secure}");
    let base = site.ids.app(app.0).proxy_path();
    // A redirect would still count as the other site's request, and carry no cookie.
    let onward = html! { meta http-equiv="refresh" content={ "0; url=" (base) "/" }; };
    Ok(([(header::SET_COOKIE, cookie)], Html(onward.into_string())).into_response())
}

/// Passes a request on to the app, if its cookie is good.
async fn forward(site: &Site, app: AppId, request: Request) -> Result<Response> {
    let cookies = guard::text(request.headers(), "cookie").unwrap_or_default().split(';');
    let mut cookies = cookies.filter_map(|it| it.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let claims = cookies.find_map(|it| site.inside.tokens.unseal(&purpose("cookie", app), it));
    let visitor = Visitor::paced(site, claims.ok_or_else(|| uninvited(site, app))?).await?;
    let seat =
        site.proxied.take(visitor.claims.user.clone(), REQUESTS_PER_USER).ok_or_else(|| {
            let message = format!("a user can have {REQUESTS_PER_USER} requests open to apps' UIs");
            Problem(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
    let target = locate(site, &visitor, app).await?;
    let base = site.ids.app(app.0).proxy_path();

    let (head, body) = request.into_parts();
    let mut onward = Request::new(body);
    (*onward.method_mut(), *onward.headers_mut()) =
        (head.method, only(&head.headers, &REQUEST_HEADERS));
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    *onward.uri_mut() = target.path(&base, path).parse().map_err(|it| unreachable_ui(app, it))?;
    // YARN's filter in the app learns the user from this cookie.
    let user = format!("proxy-user={}", visitor.claims.user);
    let host = target.url.authority().map_or("", |host| host.as_str());
    for (name, value) in [(header::COOKIE, &*user), (header::HOST, host)] {
        onward.headers_mut().extend(value.parse().ok().map(|value| (name, value)));
    }

    let stream = dial(&site.inside.address, &target.address).await;
    let stream =
        stream.map_err(|error| unreachable_ui(app, format!("{}: {error}", target.address)))?;
    let answer = exchange(stream, onward, seat).await.map_err(|it| unreachable_ui(app, it))?;
    let (mut head, body) = answer.into_parts();
    let location = guard::text(&head.headers, "location").map(|to| target.relocate(&base, to));
    head.headers = only(&head.headers, &RESPONSE_HEADERS);
    head.headers.extend(location.and_then(|to| Some((header::LOCATION, to.parse().ok()?))));
    Ok(Response::from_parts(head, body))
}

/// Finds the UI that the app's master reports.
///
/// The master's word only picks among its own user's ports on the cluster's nodes. Otherwise any user
/// could make the ResourceManager fetch what only its host may, such as another's Spark UI.
async fn locate(site: &Site, visitor: &Visitor, app: AppId) -> Result<Target> {
    let status = visitor.client.app(app).await?;
    let reported =
        status.progress.filter(|_| status.ended_ms.is_none()).unwrap_or_default().web_url;
    if reported.is_empty() {
        let message = format!("app {app} has no UI of its own now; see {}/apps/{app}", site.url);
        return Err(Problem(StatusCode::NOT_FOUND, message));
    }
    let url =
        if reported.contains("://") { reported.clone() } else { format!("http://{reported}") };
    let url = url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
    let url = url.ok_or_else(|| unreachable_ui(app, format!("{reported:?} is no http:// URL")))?;
    let (named, nodes) =
        (url.host().unwrap_or_default(), site.readings.nodes(&visitor.client).await?);
    let master = status.attempts.last().map(|attempt| attempt.node.as_str());
    let node = nodes.iter().find(|node| node.name == named || host_of(&node.address) == named);
    let node = node.or_else(|| nodes.find(master?));
    let node = node.ok_or_else(|| unreachable_ui(app, "its master's node is not known"))?;
    let port = url.port_u16().unwrap_or(80);
    let own = visitor.client.check_listener(node, &status.user, port).await;
    own.map_err(|error| unreachable_ui(app, format!("on {}: {error}", node.name)))?;
    Ok(Target { address: format!("{}:{port}", host_of(&node.address)), url })
}

impl Target {
    /// What is under `base` here is under the reported URL there.
    fn path(&self, base: &str, path: &str) -> String {
        let Some(rest) = path.strip_prefix(base) else { return path.into() };
        format!("{}/{}", self.url.path().trim_end_matches('/'), rest.trim_start_matches('/'))
    }

    /// Keeps a redirect within the app on the proxy.
    fn relocate(&self, base: &str, location: &str) -> String {
        let own = self.url.authority().map(|host| format!("http://{host}")).unwrap_or_default();
        let path = location.strip_prefix(&own).unwrap_or(location);
        match path.strip_prefix(self.url.path().trim_end_matches('/')) {
            Some(rest) if rest.starts_with('/') && !path.starts_with(base) => {
                format!("{base}{rest}")
            }
            _ if path.starts_with('/') => path.into(),
            _ => location.into(),
        }
    }
}

/// Connects from the ResourceManager's address, `own`: YARN's filter in the app lets no other in.
async fn dial(own: &str, address: &str) -> io::Result<TcpStream> {
    let Ok(mut own) = own.parse::<SocketAddr>() else { return TcpStream::connect(address).await };
    let alike =
        async |name: &str| lookup_host(name).await.ok()?.find(|it| it.is_ipv4() == own.is_ipv4());
    let Some(peer) = alike(address).await else { return TcpStream::connect(address).await };
    // For a loopback address, YARN puts that of the host's name.
    if own.ip().is_loopback() {
        own = alike(&format!("{}:0", gethostname()?.display())).await.unwrap_or(own);
    }
    let socket = if own.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // It fails if the address is one that a router translates.
    socket.bind((own.ip(), 0).into()).ok();
    socket.connect(peer).await
}

async fn exchange(stream: TcpStream, request: Request, seat: Seat) -> hyper::Result<Response> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        timeout(LONGEST_ANSWER, connection).await.ok();
        drop(seat);
    });
    Ok(sender.send_request(request).await?.map(Body::new))
}

fn only(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// What a value is sealed for. It opens for no other purpose, and so for no other app.
fn purpose(what: &str, app: AppId) -> String {
    format!("{what} for the UI of app {app}")
}

fn uninvited(site: &Site, app: AppId) -> Problem {
    Problem(StatusCode::UNAUTHORIZED, format!("open this app's UI from {}/apps/{app}", site.url))
}

fn unreachable_ui(app: AppId, why: impl std::fmt::Display) -> Problem {
    Problem(StatusCode::BAD_GATEWAY, format!("cannot reach the UI of app {app}: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_app_has_a_host_of_its_own() {
        let origins = Origins::new("https://*.Apps.example:8443/");
        let [own, foreign] = [1, 2].map(|key| origins.of(AppId(7), &TokenSigner::new(&[key; 32])));
        assert!(
            own.starts_with("https://app-7-")
                && own.ends_with(".apps.example:8443")
                && own != foreign
        );
        assert_eq!(origins.app_at("APP-7-a.apps.example"), Some(AppId(7)));
        for other in ["apps.example", "app-7-a.apps.example.net", "app-7-a.x.apps.example", ""] {
            assert_eq!(origins.app_at(other), None);
        }
    }

    #[test]
    fn paths_and_redirects_keep_to_the_base() {
        let target = |url: &str| Target { url: url.parse().unwrap(), address: String::new() };
        let (bare, nested) = (target("http://n:1"), target("http://n:1/ui"));
        assert_eq!(["/p", "/p/a?b", "/a"].map(|it| bare.path("/p", it)), ["/", "/a?b", "/a"]);
        assert_eq!(nested.path("/p", "/p/a"), "/ui/a");
        let moved = ["http://n:1/a", "/a", "/p/a", "a", "http://n:12/a"];
        assert_eq!(
            moved.map(|it| bare.relocate("/p", it)),
            ["/p/a", "/p/a", "/p/a", "a", moved[4]]
        );
        assert_eq!(["/ui/a", "http://n:1/b"].map(|it| nested.relocate("/p", it)), ["/p/a", "/b"]);
    }
}
