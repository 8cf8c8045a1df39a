//! YARN's search for apps, which the gateway and the REST API share.

use clew_proto::limits::{Invalid, require};

use crate::wire::{AppQuery, AppReport};

const WORDS: usize = 100;
const WORD_BYTES: usize = 256;

impl AppQuery {
    /// Refuses one that is too large, as each of its words is compared with thousands of apps.
    pub fn check(&self) -> Result<(), Invalid> {
        let Self { kinds, users, queues, tags, states, .. } = self;
        let words = || [kinds, users, queues, tags].into_iter().flatten();
        let few = words().count() + states.len() <= WORDS;
        require(few && words().all(|word| word.len() <= WORD_BYTES), || {
            format!("a query may have at most {WORDS} words, of up to {WORD_BYTES} bytes")
        })
    }

    /// Whether the app is one of those asked for.
    pub fn admits(&self, app: &AppReport) -> bool {
        let any = |wanted: &[String], test: &dyn Fn(&str) -> bool| {
            wanted.is_empty() || wanted.iter().any(|it| test(it))
        };
        let within = |from: Option<i64>, until: Option<i64>, time| {
            (from.unwrap_or(0)..=until.unwrap_or(i64::MAX)).contains(&time)
        };
        any(&self.kinds, &|kind| kind.eq_ignore_ascii_case(&app.kind))
            && any(&self.users, &|user| user == app.user)
            && any(&self.queues, &|it| {
                it == app.queue || app.queue.strip_prefix("root.") == Some(it)
            })
            && any(&self.tags, &|tag| app.tags.contains(&tag.to_lowercase()))
            && (self.states.is_empty() || self.states.contains(&app.state))
            && (self.name.is_empty() || self.name == app.name())
            && within(self.started_from, self.started_until, app.started)
            && within(self.finished_from, self.finished_until, app.finished)
    }
}
