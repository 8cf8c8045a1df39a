//! What keeps other sites from using the UI, and users' text from running in it.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::time::timeout;

use crate::{Shared, problem::Problem};

/// For a request's body and the start of its answer.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// No inline script or style, and nothing from anywhere else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(site): State<Shared>, request: Request, next: Next) -> Response {
    // Another site may link to a page. A navigation carries no session, and gets an empty frame.
    let follows_link = request.method() == Method::GET
        && text(request.headers(), "sec-fetch-mode") == Some("navigate");
    let mut response = if follows_link || !is_foreign(request.headers(), &site.url) {
        let late = || Problem::new(StatusCode::REQUEST_TIMEOUT, "the request took too long");
        timeout(PATIENCE, next.run(request)).await.unwrap_or_else(|_| late().into_response())
    } else {
        foreign().into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Whether a browser says that a page of another origin made the request. Another port is one.
/// `own` is the origin as the config has it, which a proxy in front may keep from `Host`.
pub fn is_foreign(headers: &HeaderMap, own: &str) -> bool {
    if let Some(site) = text(headers, "sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let host = origin.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
        origin != own && (host.is_none() || host != text(headers, "host"))
    })
}

pub fn foreign() -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "requests from other sites are refused")
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
