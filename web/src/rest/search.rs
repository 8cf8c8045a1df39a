//! Listing and counting apps.

use axum::{Json, extract::Query};
use clew_client::Error;
use clew_hadoop::{
    manager::reports,
    wire::{AppQuery, AppReport, AppState},
};
use clew_proto::{
    limits::{PAGE, require},
    v1::{AppFilter, AppStatus, app_status::State},
};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Call, apps::describe, bare, items, some_of};
use crate::problem::Result;

/// How many apps a listing looks through: the newest that the ResourceManager's own filter passes.
const SEARCHED: usize = 10_000;
/// No app is ever in the first three.
const STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const FINAL_STATUSES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    state: String,
    states: String,
    final_status: String,
    user: String,
    queue: String,
    name: String,
    application_types: String,
    application_tags: String,
    limit: Option<usize>,
    started_time_begin: Option<u64>,
    started_time_end: Option<u64>,
    finished_time_begin: Option<i64>,
    finished_time_end: Option<i64>,
}

struct Found<T> {
    /// Newest first.
    apps: Vec<T>,
    /// The search stopped at [`SEARCHED`], so older apps may match too.
    cut_short: bool,
}

impl Search {
    fn states(&self) -> Result<Vec<&'static str>> {
        some_of(&format!("{},{}", self.state, self.states), &STATES)
    }
}

pub async fn list(call: Call, Query(search): Query<Search>) -> Answer {
    let found = find(&call, &search).await?;
    let apps = Vec::from_iter(found.apps.iter().map(|app| describe(&call, app)));
    Ok(Json(json!({ "apps": { "app": apps } })))
}

pub async fn statistics(call: Call, Query(search): Query<Search>) -> Answer {
    let Found { apps, cut_short } = find(&call, &search).await?;
    require(!cut_short, || {
        format!(
            "{SEARCHED} apps or more would have to be counted; name fewer states, or a user or queue"
        )
    })?;
    let kind = if search.application_types.is_empty() { "*" } else { &search.application_types };
    let item = |state: &str| {
        let count = apps.iter().filter(|app| bare(app.state().as_str_name()) == state).count();
        json!({ "state": state, "type": kind.to_lowercase(), "count": count })
    };
    let states = search.states()?;
    let asked = if states.is_empty() { STATES.into() } else { states };
    let counts = Vec::from_iter(asked.into_iter().map(item));
    Ok(Json(json!({ "appStatInfo": { "statItem": counts } })))
}

async fn find(call: &Call, search: &Search) -> Result<Found<AppReport>> {
    let (states, limit) = (search.states()?, search.limit.unwrap_or(usize::MAX));
    let endings = some_of(&search.final_status, &FINAL_STATUSES)?;
    require(limit > 0, || "limit must be greater than 0".into())?;
    let code = |state| AppState::from_str_name(&format!("APP_STATE_{state}")).unwrap_or_default();
    let query = AppQuery {
        kinds: items(&search.application_types).map(Into::into).collect(),
        tags: items(&search.application_tags).map(Into::into).collect(),
        states: states.iter().map(|state| code(state).into()).collect(),
        name: search.name.clone(),
        finished_from: search.finished_time_begin,
        finished_until: search.finished_time_end,
        ..AppQuery::default()
    };
    query.check()?;
    // The ResourceManager's filter is coarser. It only spares the query most of the apps.
    let own_states = states.iter().flat_map(|&state| match state {
        "FINISHED" => [State::Succeeded, State::Failed],
        "FAILED" => [State::Failed; 2],
        "KILLED" => [State::Killed; 2],
        _ => [State::Waiting, State::Running],
    });
    let filter = AppFilter {
        user: search.user.clone(),
        queue: search.queue.clone(),
        name: search.name.clone(),
        states: own_states.map(Into::into).collect(),
        since_ms: search.started_time_begin,
        until_ms: search.started_time_end.map(|end| end.saturating_add(1)),
        ..AppFilter::default()
    };
    let fetch = |before, size| call.client.apps(AppFilter { before, ..filter.clone() }, size);
    let keep = |app: &AppStatus| {
        let app = reports::app(call.site.ids, app);
        let ending = bare(app.final_status().as_str_name());
        (query.admits(&app) && (endings.is_empty() || endings.contains(&ending))).then_some(app)
    };
    let _turn = call.site.listings.acquire().await;
    scan(limit, fetch, keep).await
}

/// Goes back through the apps until `limit` are kept. `fetch` gives so many from before an id.
async fn scan<T, F: Future<Output = Result<Vec<AppStatus>, Error>>>(
    limit: usize,
    fetch: impl Fn(u64, usize) -> F,
    keep: impl Fn(&AppStatus) -> Option<T>,
) -> Result<Found<T>> {
    let (mut apps, mut searched) = (Vec::new(), 0);
    let (mut before, mut size) = (0, limit.min(PAGE));
    while apps.len() < limit && searched < SEARCHED {
        let page = fetch(before, size).await?;
        apps.extend(page.iter().filter_map(&keep));
        searched += page.len();
        let Some(last) = page.get(size - 1) else { break };
        (before, size) = (last.id, PAGE.min(SEARCHED - searched));
    }
    apps.truncate(limit);
    Ok(Found { apps, cut_short: searched >= SEARCHED })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks for the multiples of 4,000 among apps 1 to `newest`.
    async fn search(newest: u64, limit: usize) -> (Vec<u64>, bool) {
        let fetch = |before, size| async move {
            let ids = (1..if before == 0 { newest + 1 } else { before }).rev().take(size);
            Ok(ids.map(|id| AppStatus { id, ..AppStatus::default() }).collect())
        };
        let keep = |app: &AppStatus| app.id.is_multiple_of(4000).then_some(app.id);
        let found = scan(limit, fetch, keep).await.unwrap();
        (found.apps, found.cut_short)
    }

    #[tokio::test]
    async fn a_search_says_that_it_was_cut_short_however_few_apps_it_kept() {
        assert_eq!(search(9999, usize::MAX).await, (vec![8000, 4000], false));
        assert_eq!(search(14_000, usize::MAX).await, (vec![12_000, 8000], true));
        assert_eq!(search(14_000, 3).await, (vec![12_000, 8000], true));
        assert_eq!(search(14_000, 1).await, (vec![12_000], false));
    }
}
