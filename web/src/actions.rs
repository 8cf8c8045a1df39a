//! What the UI's buttons do.

use axum::{Router, extract::Path, routing::post};
use clew_proto::AppId;

use crate::{Shared, problem::Result, visitor::Visitor};

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/apps/{app}/kill", post(kill))
        .route("/nodes/{node}/drain", post(drain))
        .route("/nodes/{node}/resume", post(resume))
}

async fn kill(visitor: Visitor, Path(app): Path<u64>) -> Result<()> {
    Ok(visitor.client.kill(AppId(app)).await.map(drop)?)
}

async fn drain(visitor: Visitor, Path(node): Path<String>) -> Result<()> {
    Ok(visitor.client.drain(&node, None).await.map(drop)?)
}

async fn resume(visitor: Visitor, Path(node): Path<String>) -> Result<()> {
    Ok(visitor.client.resume(&node).await.map(drop)?)
}
