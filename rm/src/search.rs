//! What a listing or a usage report asks for. The core and the history both answer by these.

use std::{collections::BTreeMap, mem, ops::Range};

use clew_proto::{
    AppId, clip,
    limits::PAGE,
    v1::{
        Allotment, AppFilter, AppList, AppStatus, Progress, UsageList, UsageRow, app_status::State,
    },
};
use prost::Message;

/// No app is added to a page of this size, so that it fits in a message.
pub(crate) const PAGE_BYTES: usize = 2 << 20;
/// Of an outcome's message in a listing.
const MESSAGE_BYTES: usize = 1 << 10;

/// Whose apps, in which queues, and when.
#[derive(Clone, Debug)]
pub struct Scope {
    user: String,
    queue: String,
    pub time: Range<u64>,
}

#[derive(Clone, Debug)]
pub struct Search {
    pub scope: Scope,
    /// In lower case.
    pub name: String,
    /// A bit for each [`State`] that is wanted.
    states: u32,
    pub before: AppId,
    pub limit: usize,
}

/// Sums by user and queue.
#[derive(Default)]
pub struct Tally(BTreeMap<(String, String), UsageRow>);

impl Scope {
    /// An empty `user` or `queue` is any.
    pub fn new(user: &str, queue: String, since_ms: Option<u64>, until_ms: Option<u64>) -> Self {
        let time = since_ms.unwrap_or(0)..until_ms.unwrap_or(u64::MAX);
        Self { user: user.to_owned(), queue, time }
    }

    /// An account is a user in a queue. A queue covers those below it.
    pub fn has_account(&self, user: &str, queue: &str) -> bool {
        let below = |rest: &str| rest.is_empty() || rest.starts_with('.');
        (self.user.is_empty() || self.user == user)
            && (self.queue.is_empty() || queue.strip_prefix(&self.queue).is_some_and(below))
    }
}

impl Search {
    /// `queue` is the filter's, as a full path.
    pub fn new(filter: &AppFilter, queue: String) -> Self {
        let states = filter.states.iter().fold(0, |all, &state| all | bit(state));
        Self {
            scope: Scope::new(&filter.user, queue, filter.since_ms, filter.until_ms),
            name: fold(&filter.name),
            states: if filter.states.is_empty() { u32::MAX } else { states },
            before: AppId(if filter.before == 0 { u64::MAX } else { filter.before }),
            limit: if filter.limit == 0 { PAGE } else { PAGE.min(filter.limit as usize) },
        }
    }

    /// Whether the app is wanted, on this page or a later one.
    pub fn has(&self, app: &AppStatus) -> bool {
        app.id < self.before.0
            && self.has_state(app.state)
            && self.scope.has_account(&app.user, &app.queue)
            && self.scope.time.contains(&app.submitted_ms)
            && self.has_name(&app.name)
    }

    pub fn has_state(&self, state: i32) -> bool {
        self.states & bit(state) != 0
    }

    pub fn has_ended_apps(&self) -> bool {
        [State::Succeeded, State::Failed, State::Killed].iter().any(|&it| self.has_state(it.into()))
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.name.is_empty() || fold(name).contains(&self.name)
    }
}

fn bit(state: i32) -> u32 {
    1u32.checked_shl(state as u32).unwrap_or(0)
}

/// Letter by letter, as `str::to_lowercase` treats a sigma at the end of a word differently.
pub(crate) fn fold(name: &str) -> String {
    name.chars().flat_map(char::to_lowercase).collect()
}

/// An app as a listing has it.
pub(crate) fn abridged(mut app: AppStatus) -> AppStatus {
    if let Some(outcome) = &mut app.outcome {
        clip(&mut outcome.message, MESSAGE_BYTES);
        outcome.failures = Vec::new();
    }
    if let Some(progress) = &mut app.progress {
        progress.counters = Vec::new();
        progress.forget_steps();
    }
    (app.events, app.nodes, app.attempts, app.gathered, app.in_history) = Default::default();
    app
}

/// The first of `apps`. The pages of two sources, merged, fill a page with no gap in it.
pub(crate) fn page(apps: impl Iterator<Item = AppStatus>, limit: usize) -> AppList {
    let mut bytes = 0;
    let fits = |app: &AppStatus| {
        let with_it = bytes + app.encoded_len();
        mem::replace(&mut bytes, with_it) < PAGE_BYTES
    };
    let apps = Vec::from_iter(apps.take(limit).take_while(fits));
    AppList { last: apps.len() < limit && bytes < PAGE_BYTES, apps }
}

/// One app's figures, with no user or queue.
pub(crate) fn usage_of(state: State, allotted: Allotment, progress: &Option<Progress>) -> UsageRow {
    UsageRow {
        apps: 1,
        succeeded: (state == State::Succeeded).into(),
        failed: (state == State::Failed).into(),
        killed: (state == State::Killed).into(),
        allotted: Some(allotted),
        used_cpu_seconds: progress
            .as_ref()
            .map_or(0.0, |progress| progress.cpu_micros as f64 / 1e6),
        ..UsageRow::default()
    }
}

impl Tally {
    pub fn add(&mut self, user: &str, queue: &str, more: &UsageRow) {
        self.0.entry((user.into(), queue.into())).or_default().add(more);
    }
}

impl From<Tally> for UsageList {
    fn from(tally: Tally) -> Self {
        let rows = tally.0.into_iter().map(|((user, queue), row)| UsageRow { user, queue, ..row });
        Self { rows: rows.collect() }
    }
}
