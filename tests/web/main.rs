//! The web UI in Chromium, and the REST API and the metrics with their usual clients.

mod access;
mod browser;
mod http;
mod metrics;
mod pages;
mod proxy;
mod rest;
mod site;

/// The top of the repository.
const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
