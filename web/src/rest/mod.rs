//! YARN's REST API, `/ws/v1/cluster`, in JSON. `clew-hadoop` has the translation into YARN's terms;
//! this only spells it as the API does.

mod apps;
mod cluster;
mod field;
mod search;
mod submit;

use axum::{
    Json, Router,
    body::to_bytes,
    extract::FromRequestParts,
    http::{StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use clew_client::Client;
use clew_hadoop::wire::Resource;
use clew_proto::{AppId, limits::Invalid};
use serde_json::{Value, json};

use crate::{
    Shared,
    problem::{Problem, Result},
    visitor::Visitor,
};

/// Of an error's text.
const MESSAGE_BYTES: usize = 64 << 10;

type Answer = Result<Json<Value>>;

/// A request with a user's token.
struct Call {
    site: Shared,
    client: Client,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(cluster::info))
        .route("/info", get(cluster::info))
        .route("/metrics", get(cluster::metrics))
        .route("/scheduler", get(cluster::scheduler))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{node}", get(cluster::node))
        .route("/appstatistics", get(search::statistics))
        .route("/apps", get(search::list).post(submit::submit))
        .route("/apps/new-application", post(submit::reserve))
        .route("/apps/{app}", get(apps::one))
        .route("/apps/{app}/state", get(apps::state).put(apps::kill))
        .route("/apps/{app}/queue", get(apps::queue).put(apps::move_to_queue))
        .route("/apps/{app}/priority", get(apps::priority).put(apps::set_priority))
        .route("/apps/{app}/appattempts", get(apps::attempts))
        .route("/apps/{app}/appattempts/{attempt}", get(apps::attempt))
        .route("/apps/{app}/appattempts/{attempt}/containers", get(apps::containers))
        .route("/apps/{app}/appattempts/{attempt}/containers/{container}", get(apps::container))
        .fallback(async || not_found("clew does not have this part of YARN's REST API"))
        .layer(map_response(as_remote_exception))
}

impl FromRequestParts<Shared> for Call {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, site: &Shared) -> Result<Self> {
        let Visitor { client, .. } = Visitor::with_token(site, &request.headers).await?;
        Ok(Self { site: site.clone(), client })
    }
}

impl Call {
    fn app_id(&self, name: &str) -> Result<AppId> {
        let example = self.site.ids.app(1);
        let strange =
            || not_found(format!("{name:?} is no app of this cluster, as {example} would be"));
        self.site.ids.parse("application", name).ok_or_else(strange)
    }
}

/// Gives every error the form that YARN's have, those of the router and its extractors too.
async fn as_remote_exception(response: Response) -> Response {
    let (status, package, exception) = match response.status().as_u16() {
        ..400 => return response,
        400 | 415 | 422 => (StatusCode::BAD_REQUEST, "yarn.webapp", "BadRequestException"),
        401 => (response.status(), "security.authorize", "AuthorizationException"),
        403 => (response.status(), "yarn.webapp", "ForbiddenException"),
        404 => (response.status(), "yarn.webapp", "NotFoundException"),
        _ => (response.status(), "yarn.exceptions", "YarnException"),
    };
    let text = to_bytes(response.into_body(), MESSAGE_BYTES).await.unwrap_or_default();
    let error = json!({ "RemoteException": {
        "exception": exception,
        "message": String::from_utf8_lossy(&text).trim_end(),
        "javaClassName": format!("org.apache.hadoop.{package}.{exception}"),
    } });
    let challenge =
        (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    (status, challenge, Json(error)).into_response()
}

fn not_found(message: impl Into<String>) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, message)
}

/// The items of a parameter that lists several.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The values of `known` that a parameter lists, each once and in whatever case.
fn some_of(list: &str, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let mut chosen = Vec::new();
    for item in items(list) {
        let value = known.iter().find(|value| value.eq_ignore_ascii_case(item));
        let value = *value.ok_or_else(|| Invalid(format!("{item} is not one of {known:?}")))?;
        if !chosen.contains(&value) {
            chosen.push(value);
        }
    }
    Ok(chosen)
}

/// A value of one of YARN's enums, without the prefix that protobuf needs.
fn bare(value: &'static str) -> &'static str {
    value.rsplit('_').next().unwrap_or(value)
}

/// Memory in MiB, and vcores.
fn size(resource: &Option<Resource>) -> (i64, i32) {
    resource.as_ref().map_or((0, 0), |it| (it.memory_mib, it.vcores))
}

fn resource(resource: &Option<Resource>) -> Value {
    let (memory, vcores) = size(resource);
    json!({ "memory": memory, "vCores": vcores })
}
