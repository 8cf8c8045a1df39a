//! The pages. Each is the content of the frame's `<main>`, which the script fetches again every few
//! seconds. The templates escape whatever they are given.

mod app;
mod apps;
mod chart;
mod cluster;
mod graph;
mod map;
mod nodes;
mod parts;
mod queues;
mod timeline;
mod why;

use axum::{Router, response::Html, routing::get};
use maud::Markup;

use crate::{Shared, problem::Result};

type Page = Result<Html<String>>;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/cluster", get(cluster::page))
        .route("/queues", get(queues::page))
        .route("/apps", get(apps::page))
        .route("/apps/{app}", get(app::page))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{node}", get(nodes::one))
}

fn page(content: Markup) -> Page {
    Ok(Html(content.into_string()))
}
