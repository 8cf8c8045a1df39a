//! The files that the binary holds. They have nothing of the cluster, so anyone may read them.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

use crate::Shared;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 5] = [
    ("/assets/clew.css", "text/css; charset=utf-8", include_str!("../assets/clew.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/assets/logs.js", SCRIPT, include_str!("../assets/logs.js")),
    ("/assets/main.js", SCRIPT, include_str!("../assets/main.js")),
    ("/assets/morph.js", SCRIPT, include_str!("../assets/morph.js")),
];

/// Each is the same frame, whose script fetches the page from under `/view`.
const PAGES: [&str; 7] =
    ["/", "/cluster", "/queues", "/apps", "/apps/{app}", "/nodes", "/nodes/{node}"];

pub fn routes() -> Router<Shared> {
    let frame = include_str!("../assets/frame.html");
    let pages = PAGES.map(|path| (path, "text/html; charset=utf-8", frame));
    FILES.into_iter().chain(pages).fold(Router::new(), |router, (path, kind, content)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], content) }))
    })
}
